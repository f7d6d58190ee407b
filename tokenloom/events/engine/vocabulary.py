"""Counting the training subjects' words. Equals the reference step `get_lookup`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events import words as reserved
from tokenloom.events.engine.binning import NO_BIN, EventTypes
from tokenloom.events.engine.clocks import count_clocks
from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.planning import ShardPlan
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.engine.shards import OrderedShard, gap_minutes, order_shard
from tokenloom.events.engine.word_table import NO_WORD, WordTable
from tokenloom.events.learned import WITHHELD, Bins, Learned, Lookup, optional_counts
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.spacers import find_spacers
from tokenloom.events.word_choice import choose_words, keeps_common_words
from tokenloom.io.parquet_input import one_chunk
from tokenloom.io.spill import Column, SpillStore
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints, Mask
from tokenloom.support.compute import Compute

_MOST_PAIRS = 1 << 20  # of a subject and an ancestor, held at once
_SHORT_GAP = 1 << 16  # minutes; most gaps are shorter, and are counted without sorting


@dataclass(frozen=True)
class _CountIndices:
    """The index at which each rank or event type is counted, or -1. Bins run through all codes."""

    type_of_key: Ints
    words_of_rank: Ints
    code_of_type: Ints
    bin_of_type: Ints
    time_ranks: Ints  # of the clocks and spacers
    codes: int
    bins: int


class _Gaps(NamedTuple):
    """The distinct lengths of training gaps in minutes, and how many have each."""

    minutes: Ints
    counts: Ints


_NO_GAPS = _Gaps(np.zeros(0, np.int64), np.zeros(0, np.int64))
_ShardCounts = tuple[list[Ints], _Gaps, Mapping[str, Column] | None]


class _Counts(NamedTuple):
    """What one dataset's training subjects have."""

    words: pa.Table  # `word` in byte order, its `count` and its `subjects`
    code_subjects: Ints
    bin_subjects: Ints
    gaps: _Gaps


def learn_words(
    datasets: Sequence[tuple[ScannedDataset, list[ShardPlan], WordTable]],
    code_texts: CodeTexts,
    event_types: EventTypes,
    bins: Bins,
    settings: TokenizerSettings,
    compute: Compute,
    order_store: SpillStore | None = None,
) -> Learned:
    """Learn the lookup, and count the training subjects behind each word, code and bin.

    Counting spacers orders the shards. They wait in `order_store` to be written.
    """
    bin_offsets = bins.offsets
    code = np.where(event_types.bin == NO_BIN, -1, event_types.index_in_bins)
    found = []
    for (dataset, shards, table), events in zip(
        datasets, event_types.training_by_dataset, strict=True
    ):
        indices = _CountIndices(
            event_types.of_key,
            table.counted_words,
            code,
            np.where(code < 0, -1, bin_offsets[code] + event_types.bin),
            np.append(table.rank_of_clock, table.rank_of_spacer),
            len(bins),
            int(bin_offsets[-1]),
        )
        count = partial(_count_shard, dataset, table, settings, indices, order_store)
        results = compute.spread("Counting words", count, shards)
        found.append(_add_up(zip(shards, results, strict=True), table, indices, events))

    words = found[0].words
    if len(found) > 1:
        words = pa.concat_tables(each.words for each in found).group_by("word", use_threads=False)
        words = words.aggregate([("count", "sum"), ("subjects", "sum")]).sort_by("word")
        words = words.rename_columns({"count_sum": "count", "subjects_sum": "subjects"})
    bins = replace(
        bins,
        subjects=np.split(np.sum([each.bin_subjects for each in found], 0), bin_offsets[1:])[:-1],
        code_subjects=np.sum([each.code_subjects for each in found], 0).tolist(),
    )
    gaps = _median_gaps(_merged([each.gaps for each in found]), settings)
    lookup = _lookup(words, bins, settings)
    lookup = _with_text_lengths(lookup, code_texts, event_types, datasets[0][2])
    return Learned(settings, bins, lookup, gaps=gaps)


def _add_up(
    results: Iterable[tuple[ShardPlan, _ShardCounts]],
    word_table: WordTable,
    indices: _CountIndices,
    training_events: Ints,
) -> _Counts:
    """Add up the counts of a dataset's shards, and count its words from those of its types."""
    sizes = (len(indices.time_ranks), len(word_table.words), indices.codes, indices.bins)
    time_counts, subjects, code_subjects, bin_subjects = totals = [
        np.zeros(n, np.int64) for n in sizes
    ]
    gaps = [_NO_GAPS]
    for plan, (counted, own_gaps, ordered) in results:
        plan.ordered = ordered
        gaps.append(own_gaps)
        if sum(len(each.counts) for each in gaps) > 2 * len(gaps[0].counts) + _SHORT_GAP:
            gaps = [_merged(gaps)]
        for total, more in zip(totals, counted, strict=False):
            total += more

    by_rank = arrays.totals(word_table.rank_of_type, training_events, len(word_table))
    # An event can be spelled like a clock. Only counts from ordered timelines include such events.
    if len(word_table.rank_of_spacer):
        by_rank[indices.time_ranks] = 0
    by_rank[indices.time_ranks] += time_counts
    by_rank[[word_table.begin, word_table.end]] = subjects[word_table.spelling[word_table.begin, 0]]
    rank, part = np.nonzero(indices.words_of_rank != NO_WORD)
    counts = arrays.totals(indices.words_of_rank[rank, part], by_rank[rank], len(word_table.words))
    ancestors, offsets = word_table.ancestors
    by_code = arrays.totals(word_table.code_of_rank, by_rank, len(offsets) - 1)
    np.add.at(counts, ancestors, np.repeat(by_code, np.diff(offsets)))
    words = pa.table({"word": word_table.words, "count": counts, "subjects": subjects})
    return _Counts(words.filter(counts > 0), code_subjects, bin_subjects, _merged(gaps))


def _lookup(seen: pa.Table, bins: Bins, settings: TokenizerSettings) -> Lookup:
    """Choose the vocabulary from the words that training saw."""
    words, counts, subjects = (seen[name] for name in ("word", "count", "subjects"))
    frequent = pc.and_(
        pc.greater_equal(counts, settings.min_training_ct),
        pc.greater_equal(subjects, settings.min_training_subjects),
    )
    exempt = pc.match_substring_regex(words, reserved.STRUCTURAL_WORDS)
    kept = seen.filter(pc.and_(pc.or_(frequent, exempt), pc.not_equal(words, reserved.UNKNOWN)))
    chosen = kept["word"].to_pylist()
    if not keeps_common_words(settings):
        common = dict(zip(chosen, kept["subjects"].to_pylist(), strict=True))
        chosen = choose_words(common, bins, settings)
        kept = seen.take(pc.index_in(pa.array(chosen, words.type), one_chunk(words)))
    return Lookup(
        (reserved.UNKNOWN, *chosen),
        *((None, *kept[name].fill_null(0).to_numpy().tolist()) for name in ("count", "subjects")),
    )


def _count_shard(
    dataset: ScannedDataset,
    word_table: WordTable,
    settings: TokenizerSettings,
    indices: _CountIndices,
    order_store: SpillStore | None,
    plan: ShardPlan,
) -> _ShardCounts:
    """Count a shard's training clocks and spacers, and its subjects by word, code and bin."""
    shard = plan.subjects
    trains = dataset.subject_index.trains[shard]
    if not trains.any():
        return [], _NO_GAPS, None
    width = len(word_table.rank_of_type)
    members, lengths = plan.stretches(dataset)
    # The other subjects' events all go to one last subject, whose pairs are then cut off.
    pairs = indices.type_of_key.take(np.concatenate(plan.rows(dataset, "type_keys")))
    pairs += np.repeat(np.where(trains[members], members, len(shard)) * width, lengths)
    pairs = arrays.distinct(pairs, (len(shard) + 1) * width)
    pairs = pairs[: pairs.searchsorted(len(shard) * width)]
    owners = pairs // width
    event_types = pairs - owners * width

    everyone = np.flatnonzero(trains)
    rank_owners: list[Ints] = [owners, everyone, everyone]
    ranks = [
        word_table.rank_of_type[event_types],
        *(np.full(len(everyone), end) for end in (word_table.begin, word_table.end)),
    ]
    time_counts: Ints = np.zeros(0, np.int64)
    kept, gaps = None, _NO_GAPS
    if kinds := len(indices.time_ranks):
        counts: Ints
        if len(word_table.rank_of_spacer):  # these exist only in ordered timelines
            ordered = order_shard(dataset, word_table, settings, plan)
            if order_store:
                kept = order_store.keep(f"{plan.name}-ordered", **vars(ordered))
            gaps = _count_gaps(ordered, trains, arrays.ticks_per_second(dataset.time_type))
            kind_of_rank = np.full(len(word_table), kinds, np.min_scalar_type(kinds))
            kind_of_rank[indices.time_ranks] = np.arange(kinds)
            cells = np.repeat(np.arange(len(shard)) * (kinds + 1), ordered.lengths)
            cells += kind_of_rank.take(ordered.ranks)
            counts = np.bincount(cells, minlength=len(shard) * (kinds + 1)).reshape(len(shard), -1)
        else:
            counts = count_clocks(dataset, shard, settings.clocks)
        having, kind = np.nonzero(counts[everyone, :kinds])
        rank_owners.append(everyone[having])
        ranks.append(indices.time_ranks[kind])
        time_counts = counts[everyone, :kinds].sum(axis=0)
    return (
        [
            time_counts,
            _subjects_of_words(
                np.concatenate(rank_owners), np.concatenate(ranks), word_table, indices
            ),
            _subjects_of_each(owners, indices.code_of_type[event_types], indices.codes),
            _subjects_of_each(owners, indices.bin_of_type[event_types], indices.bins),
        ],
        gaps,
        kept,
    )


def _count_gaps(shard: OrderedShard, trains: Mask, second: int) -> _Gaps:
    openings = arrays.offsets_of(shard.sizes).searchsorted(arrays.offsets_of(shard.lengths))
    minutes = gap_minutes(shard.moments, openings, second)
    minutes = minutes[np.repeat(trains, np.diff(openings)) & (minutes >= 0)]
    short = np.bincount(np.minimum(minutes, _SHORT_GAP))[:_SHORT_GAP]
    long, counts = np.unique(minutes[minutes >= _SHORT_GAP], return_counts=True)
    return _Gaps(np.append(np.flatnonzero(short), long), np.append(short[short > 0], counts))


def _merged(gaps: list[_Gaps]) -> _Gaps:
    minutes, counts = map(np.concatenate, zip(*gaps, strict=True))
    minutes, groups = np.unique(minutes, return_inverse=True)
    return _Gaps(minutes, arrays.totals(groups, counts, len(minutes)))


def _median_gaps(gaps: _Gaps, settings: TokenizerSettings) -> dict[str, int]:
    """For the label of each spacer in training, find the lower median of its minutes."""
    if not settings.insert_spacers:
        return {}
    which, labels, minutes = find_spacers(gaps.minutes, settings)
    order = np.lexsort((minutes, labels))
    below = arrays.offsets_of(gaps.counts[which[order]])
    edges = below[labels[order].searchsorted(np.arange(len(settings.spacers) + 1))]
    seen = np.flatnonzero(np.diff(edges))
    middles = below.searchsorted((edges[seen] + edges[seen + 1] - 1) // 2, "right") - 1
    names = list(settings.spacers)
    return {names[at]: int(gap) for at, gap in zip(seen, minutes[order[middles]], strict=True)}


def _subjects_of_words(
    owners: Ints, ranks: Ints, word_table: WordTable, indices: _CountIndices
) -> Ints:
    """Count the distinct owners of each word, given the ranks that each owner has."""
    words, size = indices.words_of_rank[ranks], len(word_table.words)
    ancestors, offsets = word_table.ancestors
    subjects = _subjects_of_each(owners[:, None], words, size)
    if not len(ancestors):
        return subjects

    # The words that are ancestors are counted apart, a few owners at a time: a code may have
    # hundreds. `narrow` numbers them, and its last entry is for NO_WORD.
    above, ancestors = arrays.renumber(ancestors, size)
    narrow = np.full(size + 1, -1)
    narrow[above] = np.arange(len(above))
    subjects[above] = 0
    row, part = np.nonzero(narrow[words] >= 0)
    own_owners, own_words = owners[row], narrow[words[row, part]]
    codes, depths = word_table.code_of_rank[ranks], np.diff(offsets)
    row = np.flatnonzero(depths[codes])
    owners, codes = owners[row], codes[row]
    load = arrays.totals(
        owners, depths[codes], int(own_owners.max(initial=owners.max(initial=0))) + 1
    )
    firsts = np.flatnonzero(arrays.changes(load.cumsum() // _MOST_PAIRS)).tolist()
    for first, end in pairwise([*firsts, len(load)]):
        own, below = ((each >= first) & (each < end) for each in (own_owners, owners))
        lengths = depths[codes[below]]
        who = np.append(own_owners[own], np.repeat(owners[below], lengths)) - first
        what = np.append(own_words[own], ancestors[arrays.ranges(offsets[codes[below]], lengths)])
        subjects[above] += _subjects_of_each(who, what, len(above))
    return subjects


def _subjects_of_each(owners: Ints, things: Ints, size: int) -> Ints:
    """Count the distinct owners of each thing. The thing -1 is skipped.

    >>> _subjects_of_each(np.array([0, 0, 1, 1]), np.array([2, 2, 2, -1]), 3).tolist()
    [0, 0, 2]
    """
    width, rows = size + 1, int(owners.max(initial=0)) + 1
    keys = (owners * width + things + 1).ravel()
    if rows * width > 16 * len(keys):
        return np.bincount(arrays.distinct(keys, rows * width) % width, minlength=width)[1:]
    present = np.zeros((rows, width), np.uint8)
    present.ravel()[keys] = 1
    counts: Ints = present.sum(axis=0, dtype=np.int32)
    return counts[1:]


def _with_text_lengths(
    lookup: Lookup, code_texts: CodeTexts, event_types: EventTypes, word_table: WordTable
) -> Lookup:
    """Give each word the length of the text that it ends in, as training events spell it.

    Where different events are spelled alike, the shortest text holds, and no text is shortest.
    `to_events` takes words apart by it. Equals the reference's `with_text_lengths`.
    """
    types = np.flatnonzero(event_types.training_events)
    of_text = arrays.filled(pc.utf8_length(code_texts.texts), WITHHELD)
    own = of_text[code_texts.text[event_types.code_text[types]]]
    spelling = word_table.spelling[word_table.rank_of_type[types]]
    lengths = np.full(spelling.shape, WITHHELD)
    lengths[np.arange(len(types)), (spelling != NO_WORD).sum(axis=1) - 1] = own

    used = spelling != NO_WORD
    unseen = np.iinfo(np.int64).max
    by_token = np.full(len(lookup), unseen)
    np.minimum.at(by_token, lookup.tokens(word_table.words)[spelling[used]], lengths[used])
    by_token[by_token == unseen] = WITHHELD
    by_token[0] = WITHHELD  # UNK stands for all unknown words
    return replace(lookup, text_lengths=optional_counts(by_token))
