"""Making a bundle's levels from its tables, and the maps from finer levels to coarser ones."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np
import pyarrow as pa

from tokenloom.support.arrays import Ints, Ragged, offsets_of, ranges
from tokenloom.support.errors import TokenloomError
from tokenloom.text.bundles.bundle import (
    CrossMap,
    LazyMapping,
    LevelBundle,
    Origin,
    Pair,
    PipelineMetadata,
    PreprocessBundle,
    encoded_of,
    level_of,
    origin_of,
    subword_name,
)
from tokenloom.text.bundles.corpus import (
    LEVEL_TO_OFFSETS_FIELD,
    Corpus,
    Units,
    stored_units,
    validate_offsets,
    word_offsets,
)
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import records
from tokenloom.text.encoded import Encoded
from tokenloom.text.subword_options import LEVELS
from tokenloom.text.utf8 import lengths_of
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
        _add_alignments(bundle, _LOWER_PAIRS)
    return bundle


def rebuild(source: Encoded, levels: Iterable[str], pairs: Iterable[Pair]) -> PreprocessBundle:
    """Make a bundle with just these levels and maps, as far as the tables give them."""
    bundle, wanted = assemble(source), set(levels)
    _add_lower_levels(bundle, source)
    if "word" in source.tokens and "word" not in bundle.levels:
        add_word_levels(bundle, source)
    for level in set(bundle.levels) - wanted:
        del bundle.levels[level]
    bundle.alignments.data.clear()
    _add_alignments(bundle, (pair for pair in pairs if set(pair) <= set(bundle.levels)))
    return bundle


def ensure_lower_levels(bundle: PreprocessBundle) -> PreprocessBundle:
    """Add the byte and character levels to `bundle` where they are missing. Return it.

    A bundle of the user's own ids has no text, so its words are spelled out by their vocabulary.
    """
    if all(level in bundle.levels for level in _LOWER_LEVELS):
        return bundle
    if not bundle.levels or any(_has_text(bundle, level) for level in bundle.levels):
        _add_lower_levels(bundle, encoded_of(bundle))
        return bundle
    for lower, upper in (("character", "word"), ("byte", "character")):
        if lower not in bundle.levels and upper in bundle.levels:
            bundle.levels[lower] = _spelled_out(bundle.levels[upper], upper, lower)
    return bundle


def _has_text(bundle: PreprocessBundle, name: str) -> bool:
    level = bundle.levels.loaded.get(name)
    return level is None or level._origin is not None  # only levels with text are made lazily


def _spelled_out(level: LevelBundle, name: str, lower: str) -> LevelBundle:
    """Spell a level's tokens as characters or bytes, with nothing between the tokens."""
    tokens, strings = level.corpus.token_ids, level.vocabulary.id_to_token_strings
    if len(odd := tokens[(tokens < 0) | (tokens >= len(strings))]):
        raise TokenloomError(
            f'The level "{name}" has the id {odd[0]}, and its vocabulary has only '
            f"{len(strings):,} strings. Ids count from 0."
        )
    if lower == "byte":
        strings = [string.encode().decode("latin-1") for string in strings]
    lengths = lengths_of(strings)
    points = np.frombuffer("".join(strings).encode("utf-32-le"), np.uint32)
    spelled = points[ranges(offsets_of(lengths)[tokens], lengths[tokens])]
    present, ids, counts = np.unique(spelled, return_inverse=True, return_counts=True)
    edges = offsets_of(lengths[tokens])
    offsets = {lower: _one_each(ids), name: edges}
    for above in LEVELS[LEVELS.index(name) + 1 :]:
        if (own := getattr(level.corpus, LEVEL_TO_OFFSETS_FIELD[above])) is not None:
            validate_offsets(level.corpus, above)
            offsets[above] = edges[own]
    corpus = Corpus(ids, **{LEVEL_TO_OFFSETS_FIELD[key]: own for key, own in offsets.items()})
    return LevelBundle(corpus, Vocabulary(list(map(chr, present.tolist())), counts))


def add_word_levels(bundle: PreprocessBundle, source: Encoded) -> None:
    tokens, documents = source.lists("word", "tokens")
    offsets = {"word": _one_each(tokens), "document": documents}
    for level in ("sentence", "paragraph"):
        if records(source.config, level):
            offsets[level] = word_offsets(source.tokens["word"], level)
    corpus = _corpus(source, tokens, offsets)
    for level in ("word", *_ABOVE_WORDS):
        if level not in bundle.levels and (level == "word" or records(source.config, level)):
            origin = Origin(source, level)
            bundle.levels[level] = LevelBundle(corpus, source.vocabularies["word"], origin)


def _add_lower_levels(bundle: PreprocessBundle, source: Encoded) -> None:
    for level in _LOWER_LEVELS:
        bundle.levels.data.setdefault(level, partial(_lower_level, source, level))


def _lower_level(source: Encoded, level: str) -> LevelBundle:
    documents, vocabulary = source.documents, source.vocabularies[level]
    tokens, by_document = lower_level_ids(documents, level, vocabulary)
    offsets = {"document": by_document}
    if records(source.config, level):
        offsets[level] = _one_each(tokens)
    if level == "byte" and records(source.config, "character"):
        offsets["character"] = documents.character_offsets()
    return LevelBundle(_corpus(source, tokens, offsets), vocabulary, Origin(source, level))


def lower_level_ids(documents: Cleaned, level: str, vocabulary: Vocabulary) -> Ragged:
    """Give the ids of each document's bytes or characters."""
    if level == "byte":
        return Ragged(_ids_of_numbers(documents.utf8, vocabulary), documents.byte_offsets)
    ids = _ids_of_numbers(documents.code_points(), vocabulary)
    return Ragged(ids, offsets_of(documents.lengths))


def _ids_of_numbers(numbers: Ints, vocabulary: Vocabulary) -> Ints:
    """Look up the id of each byte or code point. A byte is spelled as in Latin-1."""
    table = np.zeros(int(numbers.max(initial=0)) + 1, np.int32)
    table[numbers] = 1
    present = np.flatnonzero(table)
    table[present] = ids_of(list(map(chr, present.tolist())), vocabulary)
    return table[numbers]


def _one_each(tokens: Ints) -> Ints:
    return np.arange(len(tokens) + 1, dtype=np.int32 if len(tokens) < 2**31 - 1 else np.int64)


def _corpus(source: Encoded, tokens: Ints, offsets: dict[str, Ints]) -> Corpus:
    recorded = {
        LEVEL_TO_OFFSETS_FIELD[level]: vector
        for level, vector in offsets.items()
        if records(source.config, level)
    }
    return Corpus(tokens, **recorded)


def build_alignments(
    bundle: PreprocessBundle, pairs: Iterable[Pair] | None = None
) -> PreprocessBundle:
    """Add maps between the levels of `bundle`, and return it.

    `pairs` lists (fine, coarse) level names, such as ("word", "sentence"). By default, all pairs.
    """
    order = [*LEVELS[:2], subword_name(bundle), *LEVELS[2:]]
    present = [level for level in order if level and level in bundle.levels]
    possible = list(combinations(present, 2))
    if pairs is None:
        pairs = [pair for pair in possible if _can_align(bundle, *pair)]
    wanted = [pair if isinstance(pair, str) else tuple(pair) for pair in pairs]
    for pair in wanted:
        if pair not in possible:
            for name in pair if len(pair) == 2 else ():
                level_of(bundle, name)
            raise TokenloomError(
                f"No map can be built for {pair}. Give a list of (fine, coarse) pairs, in this "
                f"order: {', '.join(present)}."
            )
    _add_alignments(bundle, [pair for pair in possible if pair in wanted])
    return bundle


def _can_align(bundle: PreprocessBundle, fine: str, coarse: str) -> bool:
    """Tell whether there is text, or else an offset vector, to find the map from."""
    if _has_text(bundle, fine) and _has_text(bundle, coarse):
        return True
    needed = [coarse, fine] if fine in ("sentence", "paragraph") else [coarse]
    corpus = bundle.levels[fine].corpus
    return all(getattr(corpus, f"{level}_offsets", None) is not None for level in needed)


def _add_alignments(bundle: PreprocessBundle, pairs: Iterable[Pair]) -> None:
    for pair in pairs:
        bundle.alignments.data.setdefault(pair, partial(_cross_map, bundle.levels, *pair))


def links_within_documents(
    words: pa.Table, levels_above: Sequence[str], subwords: pa.Table | None
) -> Iterator[tuple[str, str, Ragged]]:
    """Yield each pair of stored levels, and the coarse unit that holds each fine one, or -1.

    Units are counted within their document.
    """
    units = {"word": stored_units(words)} | {
        level: stored_units(words, level) for level in levels_above
    }
    firsts = {level: word_offsets(words, level)[:-1] for level in levels_above}
    firsts["word"] = np.arange(len(units["word"].starts))
    if subwords is not None:
        units = {"subword": stored_units(subwords)} | units
    for (fine, inner), (coarse, outer) in combinations(units.items(), 2):
        if fine in firsts:
            found = _containing_units(firsts[coarse], firsts[fine])
        else:
            found = _by_overlap(inner, outer)
        within = Ragged(found, inner.offsets).shifted(-outer.offsets)
        yield fine, coarse, Ragged(np.where(found < 0, -1, within), inner.offsets)


def _containing_units(offsets: Ints, positions: Ints) -> Ints:
    """Find the unit of an offset vector that each position falls in."""
    return offsets.searchsorted(positions, "right") - 1


def _cross_map(levels: LazyMapping[str, LevelBundle], fine: str, coarse: str) -> CrossMap:
    alignment = _alignment(levels[fine], fine, levels[coarse], coarse)
    return CrossMap(fine, coarse, alignment.astype(np.int32))


def _alignment(inner: LevelBundle, fine: str, outer: LevelBundle, coarse: str) -> Ints:
    # Offsets are exact where there are any, also for empty tokens and levels that have no text.
    outer_offsets = getattr(inner.corpus, LEVEL_TO_OFFSETS_FIELD.get(coarse, ""), None)
    if outer_offsets is not None:
        validate_offsets(inner.corpus, coarse)
        if fine not in ("sentence", "paragraph"):
            return np.repeat(np.arange(len(outer_offsets) - 1), np.diff(outer_offsets))
        if (offsets := getattr(inner.corpus, LEVEL_TO_OFFSETS_FIELD[fine])) is not None:
            validate_offsets(inner.corpus, fine)
            return _containing_units(outer_offsets, offsets[:-1])
    if (fine, coarse) == ("byte", "character"):
        return origin_of(inner).source.documents.character_of_bytes()
    if coarse == "document":
        return origin_of(inner).units.document_of
    return _by_overlap(origin_of(inner).units, origin_of(outer).units)


def _by_overlap(fine: Units, coarse: Units) -> Ints:
    """Find the first coarse unit that shares a character with each fine one, or -1.

    >>> subwords = Units(np.array([0, 0, 3, 6]), np.array([0, 2, 6, 8]), np.array([0, 4]))
    >>> words = Units(np.array([0, 3]), np.array([2, 8]), np.array([0, 2]))
    >>> _by_overlap(subwords, words).tolist()  # the first is an added token, with no text
    [-1, 0, 1, 1]
    """
    (starts, ends), (outer_starts, outer_ends) = fine.corpus_spans(), coarse.corpus_spans()
    filled = np.flatnonzero(outer_ends > outer_starts)
    first = np.append(filled, -1)[outer_ends[filled].searchsorted(starts, "right")]
    overlaps = (np.append(outer_starts, 0)[first] < ends) & (starts < ends)
    return np.where(overlaps, first, -1)
