"""Turn documents into bundles of token ids, in which every token leads back to the raw text.

A bundle holds one corpus at several levels: bytes, characters, subwords, words, sentences,
paragraphs and documents. One document goes through these modules, in this order:

1. `preprocessing` (from Python) or `jobs` (from the command or a project) starts the work.
2. `documents` finds its file, and reads it into a batch.
3. `cleaning.steps` cleans it, and records the edits that lead back to the raw text (`cleaned`).
4. `passes.encoders` cuts it into words (`segmenting`) or `subwords`, and counts them.
5. `passes.both_passes` drives 3 and 4, then learns the `vocabulary` and gives the final ids.
6. `bundles` presents the resulting tables (`encoded`) as a `PreprocessBundle`, or saves them.
7. `inputs` cuts a bundle into windows, tags and chunks for a model.
"""

from tokenloom.text.bundles.access import (
    build_ensure_alignments,
    get_covering_units,
    get_raw_spans,
    get_subword_attention_mask,
    get_subword_metadata,
    get_subword_offsets,
    get_subword_special_tokens_mask,
    get_subword_token_type_ids,
    get_token_ids,
)
from tokenloom.text.bundles.bundle import CrossMap, LevelBundle, PipelineMetadata, PreprocessBundle
from tokenloom.text.bundles.corpus import LEVEL_TO_OFFSETS_FIELD, Corpus, validate_offsets
from tokenloom.text.bundles.levels import build_alignments, ensure_lower_levels
from tokenloom.text.bundles.storage import load_bundle, save_bundle
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.inputs.chunks import make_chunks
from tokenloom.text.inputs.tags import spans_to_tags, tags_to_spans
from tokenloom.text.inputs.windows import TextWindows, make_windows
from tokenloom.text.preprocessing import (
    clean_documents,
    preprocess_corpus,
    preprocess_corpus_streaming,
    preprocess_corpus_streaming_chunks,
    preprocess_corpus_streaming_full,
)
from tokenloom.text.subword_options import FilesSpec, SubwordOptions
from tokenloom.text.subwords.loading import load_tokenizer
from tokenloom.text.subwords.results import as_callable, encode_result
from tokenloom.text.training import train_tokenizer
from tokenloom.text.vocabulary import Vocabulary

__all__ = [
    "LEVEL_TO_OFFSETS_FIELD",
    "Corpus",
    "CrossMap",
    "FilesSpec",
    "LevelBundle",
    "PipelineMetadata",
    "PreprocessBundle",
    "PreprocessConfiguration",
    "SubwordOptions",
    "TextWindows",
    "Vocabulary",
    "as_callable",
    "build_alignments",
    "build_ensure_alignments",
    "clean_documents",
    "encode_result",
    "ensure_lower_levels",
    "get_covering_units",
    "get_raw_spans",
    "get_subword_attention_mask",
    "get_subword_metadata",
    "get_subword_offsets",
    "get_subword_special_tokens_mask",
    "get_subword_token_type_ids",
    "get_token_ids",
    "load_bundle",
    "load_tokenizer",
    "make_chunks",
    "make_windows",
    "preprocess_corpus",
    "preprocess_corpus_streaming",
    "preprocess_corpus_streaming_chunks",
    "preprocess_corpus_streaming_full",
    "save_bundle",
    "spans_to_tags",
    "tags_to_spans",
    "train_tokenizer",
    "validate_offsets",
]
