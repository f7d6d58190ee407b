"""Spelling and ranking each event type. Equals the reference's `get_pretokenized` and its sort.

Sorting events by rank sorts them by prefix and spelling without touching a string. Types that are
spelled alike share a rank. `BOS`, `EOS`, clocks and spacers have ranks too.
"""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events import words as reserved
from tokenloom.events.engine.binning import NO_BIN, EventTypes
from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.learned import Lookup
from tokenloom.events.settings import TokenizerSettings, parts_of, unmatched_patterns
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints

NO_WORD = -1
_TEXT = pa.large_string()


@dataclass(frozen=True)
class WordTable:
    """The words of each rank.

    `words` is in byte order, and `spelling[rank]` holds indices into it, padded with NO_WORD.
    `fallback[rank]` is the word that stands in for the last one if that is unknown, or NO_WORD.
    """

    words: pa.Array
    spelling: Ints
    fallback: Ints
    rank_of_type: Ints
    rank_of_key: Ints
    rank_of_clock: Ints
    rank_of_spacer: Ints
    colliding_words: int
    colliding_codes: list[str]
    unmatched_patterns: list[str]

    def __len__(self) -> int:
        return len(self.spelling)

    @property
    def begin(self) -> int:
        return 0

    @property
    def end(self) -> int:
        return len(self) - 1

    @property
    def counted_words(self) -> Ints:
        """List the words of each rank that training counts."""
        return (
            np.column_stack([self.spelling, self.fallback])
            if self.fallback.max() >= 0
            else self.spelling
        )

    def tokens(self, lookup: Lookup) -> Ints:
        """Look up the tokens of each rank, padded with NO_WORD."""
        found = pc.index_in(self.words, value_set=pa.array(lookup.words, _TEXT))
        of_word = np.append(arrays.filled(found, 0), NO_WORD)
        tokens = of_word[self.spelling]
        ranks = np.flatnonzero(self.fallback != NO_WORD)
        last = (self.spelling[ranks] != NO_WORD).sum(axis=1) - 1
        own = tokens[ranks, last]
        tokens[ranks, last] = np.where(own == 0, of_word[self.fallback[ranks]], own)
        return tokens


def build_word_table(
    event_types: EventTypes, code_texts: CodeTexts, settings: TokenizerSettings
) -> WordTable:
    """Spell each event type, clock, spacer and end as words, and rank them."""
    clocks, spacers = _clock_words(settings), _spacer_words(settings)
    added = pa.array([*clocks, *spacers, reserved.BEGIN, reserved.END], _TEXT)
    code_of = np.append(
        code_texts.code[event_types.code_text], len(code_texts.codes) + np.arange(len(added))
    )
    all_codes = pa.concat_arrays([code_texts.codes, added])
    bin_words = pa.array([f"Q{k}" for k in range(event_types.bin.max(initial=0) + 1)], _TEXT)
    nothing = pa.nulls(len(added), _TEXT)
    codes = all_codes.take(code_of)
    bins = bin_words.take(pa.array(event_types.bin, mask=event_types.bin == NO_BIN))
    bins = pa.concat_arrays([bins, nothing])
    texts = pa.concat_arrays(
        [code_texts.texts.take(code_texts.text[event_types.code_text]), nothing]
    )

    own = [codes, bins, texts]
    if settings.fused:
        own = [pc.binary_join_element_wise(*own, pa.scalar("_", _TEXT), null_handling="skip")]
    before = _broader_codes(code_texts, len(added), code_of, settings)
    fallbacks = [codes] if settings.fall_back_to_code else []
    words, indices = _number([*before, *own, *fallbacks])
    parts = indices[: len(before) + len(own)]
    own_parts = parts[len(before) :]
    fallback = np.full(len(codes), NO_WORD)
    if fallbacks:
        fallback = np.where(indices[-1] == parts[-1], NO_WORD, indices[-1])

    meanings = _meanings(words, own_parts, event_types, settings.fused)
    collides = np.append(meanings > 1, False)[own_parts].any(axis=0)
    parts = np.take_along_axis(parts, np.argsort(parts == NO_WORD, axis=0, kind="stable"), axis=0)

    priority = _priority(all_codes, settings.ordering)[code_of]
    priority[-2:] = priority.min() - 1, priority.max() + 1
    ranks, firsts = _rank([priority, *parts, *indices[len(parts) :]])
    rank_of_type, rank_of_clock, rank_of_spacer, _ = np.split(
        ranks, np.cumsum([len(event_types.code_text), len(clocks), len(spacers)])
    )
    colliding_codes = sorted(codes.filter(collides).unique().to_pylist())
    collisions = int((meanings > 1).sum()), colliding_codes
    spelling = parts.T[firsts]
    idle = unmatched_patterns(settings, code_texts.codes.to_pylist())
    return WordTable(
        words,
        spelling,
        fallback[firsts],
        rank_of_type,
        np.append(rank_of_type, 0)[event_types.of_key].astype(np.min_scalar_type(len(spelling))),
        rank_of_clock,
        rank_of_spacer,
        *collisions,
        idle,
    )


def _broader_codes(
    code_texts: CodeTexts, added: int, code_of: Ints, settings: TokenizerSettings
) -> list[pa.Array]:
    """Make a column for each word that hierarchical codes put before an event's own."""
    if not settings.code_parts:
        return []
    parts = parts_of(code_texts.codes.to_pylist(), settings.code_parts) + [[]] * added
    return [pa.array(column, _TEXT).take(code_of) for column in zip_longest(*parts)]


def _meanings(words: pa.Array, parts: Ints, event_types: EventTypes, fused: bool) -> Ints:
    """Count the different things that each word stands for. UNK stands for one already."""
    unknown = pc.equal(words, reserved.UNKNOWN).to_numpy(zero_copy_only=False)
    if not fused:
        roles = [np.bincount(part + 1, minlength=len(words) + 1)[1:] > 0 for part in parts]
        return np.asarray(np.sum(roles, axis=0) + unknown)
    # Values that were denied a bin repeat the type that has no value.
    is_new = arrays.changes(event_types.code_text) | arrays.changes(event_types.bin)
    spelled = np.delete(parts[0], np.flatnonzero(~is_new))
    return np.asarray(np.bincount(spelled, minlength=len(words)) + unknown)


def _clock_words(settings: TokenizerSettings) -> list[str]:
    hours = settings.clocks if settings.insert_clocks else ()
    return [f"{reserved.CLOCK_PREFIX}{reserved.PREFIX_END}{hour:02d}" for hour in hours]


def _spacer_words(settings: TokenizerSettings) -> list[str]:
    labels = settings.spacers if settings.insert_spacers else {}
    return [f"{reserved.SPACER_PREFIX}{reserved.PREFIX_END}{label}" for label in labels]


def _number(columns: list[pa.Array]) -> tuple[pa.Array, Ints]:
    """Find the distinct words in byte order, and turn each column into indices among them."""
    encoded = pa.concat_arrays(columns).dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    index = np.full(len(order) + 1, NO_WORD)
    index[order] = np.arange(len(order))
    indices = index[arrays.filled(encoded.indices, len(order))]
    return encoded.dictionary.take(order), indices.reshape(len(columns), -1)


def _priority(codes: pa.Array, ordering: tuple[str, ...]) -> Ints:
    prefixes = pc.list_element(pc.split_pattern(codes, reserved.PREFIX_END, max_splits=1), 0)
    listed = ordering if reserved.SPACER_PREFIX in ordering else (reserved.SPACER_PREFIX, *ordering)
    return arrays.filled(pc.index_in(prefixes, value_set=pa.array(listed, _TEXT)), len(listed))


def _rank(keys: list[Ints]) -> tuple[Ints, Ints]:
    """Rank the rows by these keys, and find one row of each rank.

    >>> [each.tolist() for each in _rank([np.array([1, 0, 1, 1]), np.array([5, 9, 2, 5])])]
    [[2, 0, 1, 2], [1, 2, 0]]
    """
    order = np.lexsort(keys[::-1])
    firsts = np.logical_or.reduce([arrays.changes(key[order]) for key in keys])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(firsts) - 1
    return ranks, order[firsts]
