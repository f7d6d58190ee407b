"""Maps from the units of a finer level to those of a coarser one."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np
import pyarrow as pa

from tokenloom.support.arrays import Ints, Ragged
from tokenloom.support.errors import TokenloomError
from tokenloom.text.bundles.bundle import (
    CrossMap,
    LazyMapping,
    LevelBundle,
    Pair,
    PreprocessBundle,
    add_lazily,
    level_of,
    origin_of,
    subword_name,
)
from tokenloom.text.bundles.corpus import (
    LEVEL_TO_OFFSETS_FIELD,
    Units,
    character_of_bytes,
    stored_units,
    validate_offsets,
    word_offsets,
)
from tokenloom.text.subword_options import LEVELS


def build_alignments(
    bundle: PreprocessBundle, pairs: Iterable[Pair] | None = None
) -> PreprocessBundle:
    """Add maps between the levels of `bundle`, and return it.

    `pairs` lists (fine, coarse) level names, such as ("word", "sentence"). By default, all pairs.
    """
    order = [*LEVELS[:2], subword_name(bundle), *LEVELS[2:]]
    present = [level for level in order if level and level in bundle.levels]
    possible = list(combinations(present, 2))
    wanted = possible if pairs is None else [p if isinstance(p, str) else tuple(p) for p in pairs]
    for pair in wanted:
        if pair not in possible:
            for name in pair if len(pair) == 2 else ():
                level_of(bundle, name)
            raise TokenloomError(
                f"No map can be built for {pair}. Give a list of (fine, coarse) pairs, in this "
                f"order: {', '.join(present)}."
            )
    add_lazy_alignments(bundle, [pair for pair in possible if pair in wanted])
    return bundle


def add_lazy_alignments(bundle: PreprocessBundle, pairs: Iterable[Pair]) -> None:
    for pair in pairs:
        add_lazily(bundle.alignments, pair, partial(_cross_map, bundle.levels, *pair))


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
        found = (
            _containing_units(firsts[coarse], firsts[fine])
            if fine in firsts
            else _by_overlap(inner, outer)
        )
        within = Ragged(found, inner.offsets).shifted(-outer.offsets)
        yield fine, coarse, Ragged(np.where(found < 0, -1, within), inner.offsets)


def _containing_units(offsets: Ints, positions: Ints) -> Ints:
    """Find the unit of an offset vector that each position falls in."""
    return offsets.searchsorted(positions, "right") - 1


def _cross_map(levels: LazyMapping[str, LevelBundle], fine: str, coarse: str) -> CrossMap:
    return CrossMap(
        fine, coarse, _alignment(levels[fine], fine, levels[coarse], coarse).astype(np.int32)
    )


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
        return character_of_bytes(origin_of(inner).source.documents)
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
