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
from tokenloom.events.parents import Parents, ancestors
from tokenloom.events.settings import TokenizerSettings, parts_of, unmatched_patterns
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints, Mask, Ragged

NO_WORD = -1
_TEXT = pa.large_string()


@dataclass(frozen=True)
class WordTable:
    """The words of each rank.

    `words` is in byte order, and `spelling[rank]` holds indices into it, padded with NO_WORD.
    If the word in `own_column[rank]` is unknown, `fallback[rank]` stands in for it, unless that is
    NO_WORD or unknown too. Then the first known word of `ancestors[code_of_rank[rank]]` does.
    """

    words: pa.Array
    spelling: Ints
    own_column: Ints
    fallback: Ints
    code_of_rank: Ints
    ancestors: Ragged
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
        """List the words of each rank that training counts, apart from its ancestors."""
        return (
            np.column_stack([self.spelling, self.fallback])
            if self.fallback.max() >= 0
            else self.spelling
        )

    def tokens(self, lookup: Lookup, *, of_ancestors: bool = True) -> Ints:
        """Look up the tokens of each rank, padded with NO_WORD."""
        of_word = np.append(lookup.tokens(self.words), NO_WORD)
        tokens = of_word[self.spelling]
        stand_ins = np.maximum(of_word[self.fallback], 0)
        if of_ancestors and len(self.ancestors.values):
            nearest = _first_known(of_word[self.ancestors.values], self.ancestors.offsets)
            stand_ins = np.where(stand_ins, stand_ins, nearest[self.code_of_rank])
        ranks = np.flatnonzero(stand_ins)
        own = ranks, self.own_column[ranks]
        tokens[own] = np.where(tokens[own] == 0, stand_ins[ranks], tokens[own])
        return tokens

    def takes_ancestor(self, lookup: Lookup) -> Mask:
        """Flag the ranks that have a token only through an ancestor."""
        return np.asarray((self.tokens(lookup) != self.tokens(lookup, of_ancestors=False)).any(1))


def _first_known(tokens: Ints, offsets: Ints) -> Ints:
    """Find the first token other than 0 in each list, or 0.

    >>> _first_known(np.array([0, 7, 8, 0]), np.array([0, 3, 3, 4])).tolist()
    [7, 0, 0]
    """
    known = np.append(np.flatnonzero(tokens), len(tokens))
    first = known[known.searchsorted(offsets[:-1])]
    return np.where(first < offsets[1:], tokens.take(first, mode="clip"), 0)


def build_word_table(
    event_types: EventTypes,
    code_texts: CodeTexts,
    settings: TokenizerSettings,
    parents: Parents | None = None,
) -> WordTable:
    """Spell each event type, clock, spacer and end as words, and rank them."""
    clocks, spacers = settings.clock_words, settings.spacer_words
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
    # Events that are spelled alike may fall back to different tokens, so their codes rank them.
    bare = [codes] if settings.falls_back else []
    above, offsets = _ancestors(code_texts.codes, len(added), parents or {})
    words, indices, ancestor_words = _number([*before, *own, *bare], above)
    parts = indices[: len(before) + len(own)]
    own_parts = parts[len(before) :]
    fallback = np.full(len(codes), NO_WORD)
    own_column = (parts[: len(before)] != NO_WORD).sum(axis=0)
    if settings.fall_back_to_code:
        fallback = np.where(indices[-1] == parts[-1], NO_WORD, indices[-1])

    meanings = _meanings(words, own_parts, event_types, settings.fused)
    collides = np.append(meanings > 1, False)[own_parts].any(axis=0)
    parts = np.take_along_axis(parts, np.argsort(parts == NO_WORD, axis=0, kind="stable"), axis=0)

    priority = code_priority(all_codes, settings)[code_of]
    priority[-2:] = priority.min() - 1, priority.max() + 1
    ranks, firsts = _rank([priority, *parts, *indices[len(parts) :]])
    rank_of_type, rank_of_clock, rank_of_spacer, _ = np.split(
        ranks, np.cumsum([len(event_types.code_text), len(clocks), len(spacers)])
    )
    colliding_codes = sorted(codes.filter(collides).unique().to_pylist())
    collisions = int((meanings > 1).sum()), colliding_codes
    spelling = parts.T[firsts]
    has_patterns = settings.bins_by_code or settings.value_ranges or settings.code_parts
    idle = unmatched_patterns(settings, code_texts.codes.to_pylist()) if has_patterns else []
    return WordTable(
        words,
        spelling,
        own_column[firsts],
        fallback[firsts],
        code_of[firsts],
        Ragged(ancestor_words, offsets),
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
    parts = parts_of(code_texts.codes.to_pylist(), settings) + [[]] * added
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


def _ancestors(codes: pa.Array, added: int, parents: Parents) -> tuple[pa.Array, Ints]:
    """List the ancestors of each code, and none for the added words, with each list's offset."""
    if not parents:
        return pa.array([], _TEXT), np.zeros(len(codes) + added + 1, np.int64)
    names = codes.to_pylist()
    lists = [ancestors(code, parents) if code in parents else [] for code in names] + [[]] * added
    column = pa.array(lists, pa.large_list(_TEXT))
    return column.flatten(), column.offsets.to_numpy()


def _number(columns: list[pa.Array], more: pa.Array) -> tuple[pa.Array, Ints, Ints]:
    """Find the distinct words in byte order, and turn the columns and `more` into their indices."""
    encoded = pa.concat_arrays([more, *columns]).dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    index = np.full(len(order) + 1, NO_WORD)
    index[order] = np.arange(len(order))
    indices = index[arrays.filled(encoded.indices, len(order))]
    of_columns = indices[len(more) :].reshape(len(columns), -1)
    return encoded.dictionary.take(order), of_columns, indices[: len(more)]


def code_priority(codes: pa.Array, settings: TokenizerSettings) -> Ints:
    """Give each code a number that orders simultaneous events, before their spelling does."""
    prefixes = pc.list_element(pc.split_pattern(codes, reserved.PREFIX_END, max_splits=1), 0)
    listed = pa.array(settings.prefix_order, prefixes.type)
    priority: Ints = 2 * arrays.filled(pc.index_in(prefixes, value_set=listed), len(listed))
    if settings.repeat_spacers:  # the repeated spacer goes before the remainder's
        priority -= pc.equal(codes, settings.spacer_words[-1]).to_numpy(zero_copy_only=False)
    return priority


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
