"""Making a bundle's levels from its tables."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.text.bundles.alignments import add_lazy_alignments
from tokenloom.text.bundles.bundle import (
    LevelBundle,
    Origin,
    Pair,
    PipelineMetadata,
    PreprocessBundle,
    add_lazily,
    encoded_of,
)
from tokenloom.text.bundles.corpus import (
    LEVEL_TO_OFFSETS_FIELD,
    Corpus,
    opens_character,
    word_offsets,
)
from tokenloom.text.encoded import Encoded
from tokenloom.text.vocabulary import Vocabulary, ids_of

_LOWER_LEVELS = ("byte", "character")
_ABOVE_WORDS = ("sentence", "paragraph", "document")
_LOWER_PAIRS = (("byte", "character"), ("byte", "word"), ("character", "word"))


def assemble(source: Encoded) -> PreprocessBundle:
    """Make a bundle: of subwords alone, or else of all levels, with maps among the lowest three."""
    bundle = PreprocessBundle({}, PipelineMetadata(source.config))
    if source.config.subword:
        tokens, documents = source.lists("subword", "tokens")
        corpus, origin = Corpus(tokens, document_offsets=documents), Origin(source, "subword")
        level = LevelBundle(corpus, source.vocabularies["subword"], origin)
        bundle.levels[source.config.subword.level_name] = level
    else:
        _add_lower_levels(bundle, source)
        add_word_levels(bundle, source)
        add_lazy_alignments(bundle, _LOWER_PAIRS)
    return bundle


def rebuild(source: Encoded, levels: Iterable[str], pairs: Iterable[Pair]) -> PreprocessBundle:
    """Make a bundle with just these levels and maps, as far as the tables give them."""
    bundle, wanted = assemble(source), set(levels)
    _add_lower_levels(bundle, source)
    if "word" in source.tokens and "word" not in bundle.levels:
        add_word_levels(bundle, source)
    for level in set(bundle.levels) - wanted:
        del bundle.levels[level]
    for pair in list(bundle.alignments):
        del bundle.alignments[pair]
    add_lazy_alignments(bundle, (pair for pair in pairs if set(pair) <= set(bundle.levels)))
    return bundle


def ensure_lower_levels(bundle: PreprocessBundle) -> PreprocessBundle:
    """Add the byte and character levels to `bundle` where they are missing. Return it."""
    if not all(level in bundle.levels for level in _LOWER_LEVELS):
        _add_lower_levels(bundle, encoded_of(bundle))
    return bundle


def add_word_levels(bundle: PreprocessBundle, source: Encoded) -> None:
    tokens, documents = source.lists("word", "tokens")
    offsets = {"word": _one_each(tokens), "document": documents}
    for level in ("sentence", "paragraph"):
        if _is_recorded(source, level):
            offsets[level] = word_offsets(source.tokens["word"], level)
    corpus = _corpus(source, tokens, offsets)
    for level in ("word", *_ABOVE_WORDS):
        if level not in bundle.levels and (level == "word" or _is_recorded(source, level)):
            origin = Origin(source, level)
            bundle.levels[level] = LevelBundle(corpus, source.vocabularies["word"], origin)


def _add_lower_levels(bundle: PreprocessBundle, source: Encoded) -> None:
    for level in _LOWER_LEVELS:
        add_lazily(bundle.levels, level, partial(_lower_level, source, level))


def _lower_level(source: Encoded, level: str) -> LevelBundle:
    documents, vocabulary = source.documents, source.vocabularies[level]
    numbers = documents.utf8 if level == "byte" else documents.code_points()
    offsets: dict[str, Ints] = {"document": offsets_of(documents.lengths)}
    if _is_recorded(source, level):
        offsets[level] = _one_each(numbers)
    if level == "byte":
        offsets["document"] = documents.byte_offsets
        if _is_recorded(source, "character"):
            offsets["character"] = np.flatnonzero(np.append(opens_character(documents), True))
    corpus = _corpus(source, _ids_of_numbers(numbers, vocabulary), offsets)
    return LevelBundle(corpus, vocabulary, Origin(source, level))


def _ids_of_numbers(numbers: Ints, vocabulary: Vocabulary) -> Ints:
    """Look up the id of each byte or code point. A byte is spelled as in Latin-1."""
    table = np.zeros(int(numbers.max(initial=0)) + 1, np.int32)
    table[numbers] = 1
    present = np.flatnonzero(table)
    table[present] = ids_of(list(map(chr, present.tolist())), vocabulary)
    return table[numbers]


def _one_each(tokens: Ints) -> Ints:
    return np.arange(len(tokens) + 1, dtype=np.int32 if len(tokens) < 2**31 - 1 else np.int64)


def _is_recorded(source: Encoded, level: str) -> bool:
    return bool(getattr(source.config, f"record_{level}_offsets"))


def _corpus(source: Encoded, tokens: Ints, offsets: dict[str, Ints]) -> Corpus:
    recorded = {
        LEVEL_TO_OFFSETS_FIELD[level]: vector
        for level, vector in offsets.items()
        if _is_recorded(source, level)
    }
    return Corpus(tokens, **recorded)
