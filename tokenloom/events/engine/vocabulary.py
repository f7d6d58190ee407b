"""Counting the training subjects' words. Equals the reference step `get_lookup`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events import words as reserved
from tokenloom.events.engine.binning import NO_BIN, EventTypes
from tokenloom.events.engine.clocks import count_clocks
from tokenloom.events.engine.planning import ShardPlan
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.engine.shards import order_shard
from tokenloom.events.engine.word_table import NO_WORD, WordTable
from tokenloom.events.learned import Bins, Learned, Lookup
from tokenloom.events.settings import TokenizerSettings
from tokenloom.io.spill import Column, SpillStore
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints
from tokenloom.support.compute import Compute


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


def learn_words(
    datasets: Sequence[tuple[ScannedDataset, list[ShardPlan]]],
    event_types: EventTypes,
    word_table: WordTable,
    bins: Bins,
    settings: TokenizerSettings,
    compute: Compute,
    order_store: SpillStore | None = None,
) -> Learned:
    """Learn the lookup, and count the training subjects behind each word, code and bin.

    Counting spacers orders the shards. They wait in `order_store` to be written.
    """
    bin_offsets = arrays.offsets_of(np.array([len(each) + 1 for each in bins.breaks], np.int64))
    code = np.where(event_types.bin == NO_BIN, -1, event_types.index_in_bins)
    indices = _CountIndices(
        event_types.of_key,
        word_table.counted_words,
        code,
        np.where(code < 0, -1, bin_offsets[code] + event_types.bin),
        np.append(word_table.rank_of_clock, word_table.rank_of_spacer),
        len(bins),
        int(bin_offsets[-1]),
    )
    sizes = (len(indices.time_ranks), len(word_table.words), indices.codes, indices.bins)
    time_counts, subjects, code_subjects, bin_subjects = totals = [
        np.zeros(n, np.int64) for n in sizes
    ]
    for dataset, shards in datasets:
        count = partial(_count_shard, dataset, word_table, settings, indices, order_store)
        results = compute.spread("Counting words", count, shards)
        for plan, (counted, ordered) in zip(shards, results, strict=True):
            plan.ordered = ordered
            for total, more in zip(totals, counted, strict=False):
                total += more

    by_rank = arrays.totals(word_table.rank_of_type, event_types.training_events, len(word_table))
    # An event can be spelled like a clock. Only counts from ordered timelines include such events.
    if len(word_table.rank_of_spacer):
        by_rank[indices.time_ranks] = 0
    by_rank[indices.time_ranks] += time_counts
    by_rank[[word_table.begin, word_table.end]] = subjects[word_table.spelling[word_table.begin, 0]]
    rank, part = np.nonzero(indices.words_of_rank != NO_WORD)
    counts = arrays.totals(indices.words_of_rank[rank, part], by_rank[rank], len(word_table.words))
    by_code = np.split(bin_subjects, bin_offsets[1:])[:-1]
    bins = replace(bins, subjects=[*by_code], code_subjects=code_subjects.tolist())
    return Learned(settings, bins, _lookup(word_table.words, counts, subjects, settings))


def _lookup(words: pa.Array, counts: Ints, subjects: Ints, settings: TokenizerSettings) -> Lookup:
    frequent = (counts >= settings.min_training_ct) & (subjects >= settings.min_training_subjects)
    kept = pc.and_(
        pc.or_(pa.array(frequent), _is_exempt(words)), pc.not_equal(words, reserved.UNKNOWN)
    )
    kept = kept.to_numpy(zero_copy_only=False) & (counts > 0)
    return Lookup(
        (reserved.UNKNOWN, *words.filter(kept).to_pylist()),
        (None, *counts[kept].tolist()),
        (None, *subjects[kept].tolist()),
    )


def _count_shard(
    dataset: ScannedDataset,
    word_table: WordTable,
    settings: TokenizerSettings,
    indices: _CountIndices,
    order_store: SpillStore | None,
    plan: ShardPlan,
) -> tuple[list[Ints], Mapping[str, Column] | None]:
    """Count a shard's training clocks and spacers, and its subjects by word, code and bin."""
    shard = plan.subjects
    trains = dataset.subject_index.trains[shard]
    if not trains.any():
        return [], None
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
    kept = None
    if kinds := len(indices.time_ranks):
        counts: Ints
        if len(word_table.rank_of_spacer):  # these exist only in ordered timelines
            ordered = order_shard(dataset, word_table, settings, plan)
            if order_store:
                kept = order_store.keep(f"{plan.name}-ordered", **vars(ordered))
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
    words = indices.words_of_rank[np.concatenate(ranks)]
    return [
        time_counts,
        _subjects_of_each(np.concatenate(rank_owners)[:, None], words, len(word_table.words)),
        _subjects_of_each(owners, indices.code_of_type[event_types], indices.codes),
        _subjects_of_each(owners, indices.bin_of_type[event_types], indices.bins),
    ], kept


def _subjects_of_each(owners: Ints, things: Ints, size: int) -> Ints:
    """Count the distinct owners of each thing. The thing -1 is skipped.

    >>> _subjects_of_each(np.array([0, 0, 1, 1]), np.array([2, 2, 2, -1]), 3).tolist()
    [0, 0, 2]
    """
    width, rows = size + 1, int(owners.max()) + 1
    keys = (owners * width + things + 1).ravel()
    if rows * width > 16 * len(keys):
        return np.bincount(arrays.distinct(keys, rows * width) % width, minlength=width)[1:]
    present = np.zeros((rows, width), np.uint8)
    present.ravel()[keys] = 1
    counts: Ints = present.sum(axis=0, dtype=np.int32)
    return counts[1:]


def _is_exempt(words: pa.Array) -> pa.Array:
    """Flag the words that give a timeline its shape, which stay however rare they are."""
    ends = f"{reserved.BEGIN}|{reserved.END}"
    times = f"{reserved.CLOCK_PREFIX}|{reserved.SPACER_PREFIX}"
    return pc.match_substring_regex(words, f"^(({ends})$|({times}){reserved.PREFIX_END})")
