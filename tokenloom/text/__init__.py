"""Documents to bundles of tokens, at every level, traceable to the raw text."""

from tokenloom.text.access import (
    build_ensure_alignments,
    get_covering_units,
    get_raw_spans,
    get_token_ids,
)
from tokenloom.text.alignments import build_alignments
from tokenloom.text.bundle import CrossMap, LevelBundle, PipelineMetadata, PreprocessBundle
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.corpus import LEVEL_TO_OFFSETS_FIELD, Corpus, validate_offsets
from tokenloom.text.levels import ensure_lower_levels
from tokenloom.text.loading import load_bundle
from tokenloom.text.preprocessing import (
    clean_documents,
    preprocess_corpus,
    preprocess_corpus_streaming,
    preprocess_corpus_streaming_chunks,
    preprocess_corpus_streaming_full,
)
from tokenloom.text.saving import save_bundle
from tokenloom.text.vocabulary import Vocabulary

__all__ = [
    "LEVEL_TO_OFFSETS_FIELD",
    "Corpus",
    "CrossMap",
    "LevelBundle",
    "PipelineMetadata",
    "PreprocessBundle",
    "PreprocessConfiguration",
    "Vocabulary",
    "build_alignments",
    "build_ensure_alignments",
    "clean_documents",
    "ensure_lower_levels",
    "get_covering_units",
    "get_raw_spans",
    "get_token_ids",
    "load_bundle",
    "preprocess_corpus",
    "preprocess_corpus_streaming",
    "preprocess_corpus_streaming_chunks",
    "preprocess_corpus_streaming_full",
    "save_bundle",
    "validate_offsets",
]
