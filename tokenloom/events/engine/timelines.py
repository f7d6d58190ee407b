"""The last pass: each shard becomes one row group of `tokens_times.parquet`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokenloom.events import stored
from tokenloom.events.engine.planning import ShardPlan
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.engine.shards import OrderedShard, order_shard
from tokenloom.events.engine.value_keys import NO_VALUE_BITS
from tokenloom.events.engine.word_table import NO_WORD, WordTable
from tokenloom.events.learned import Learned, Lookup
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.stored import SplitSummary
from tokenloom.io.parquet_input import time_type
from tokenloom.io.parquet_joining import join_parts
from tokenloom.io.parquet_pages import encode_part
from tokenloom.io.spill import Column, SpillStore
from tokenloom.support import arrays
from tokenloom.support.arrays import NO_TIME, Ints
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError


@dataclass(frozen=True)
class RankTokens:
    """The tokens of each rank. Rank r has `widths[r]` of them, in row r of `tokens`."""

    tokens: Ints
    widths: Ints

    @classmethod
    def of(cls, word_table: WordTable, lookup: Lookup) -> "RankTokens":
        tokens = word_table.tokens(lookup)
        return cls(tokens.astype(np.uint32), (tokens != NO_WORD).sum(axis=1, dtype=np.uint8))


def write_shards(
    dataset: ScannedDataset,
    shards: list[ShardPlan],
    word_table: WordTable,
    learned: Learned,
    path: Path,
    compute: Compute,
    provenance: stored.Footer,
) -> dict[str, SplitSummary]:
    """Write the timelines to `path`, and return the totals of each split."""
    settings = learned.settings
    schema = _schema(dataset, settings).with_metadata(
        stored.footer_for(learned.fingerprint) | provenance
    )
    rank_tokens = RankTokens.of(word_table, learned.lookup)
    end_times = None
    if settings.include_hours_to_end_time:
        subjects = dataset.subject_index.subjects
        end_times = checked_end_times(dataset.source.splits, subjects, dataset.time_type)
    make = partial(_make_timelines, dataset, word_table, rank_tokens, settings, end_times)
    encode = partial(_encode_shard, make, dataset.spill, schema, learned.fingerprint)
    lengths, unknown = np.zeros((2, len(dataset.subject_index)), np.int64)

    def parts() -> Iterator[memoryview]:
        made = compute.spread("Writing timelines", encode, shards)
        for plan, shard in zip(shards, made, strict=True):
            lengths[plan.subjects] = shard["lengths"][:]
            unknown[plan.subjects] = shard["unknown"][:]
            yield shard["parquet"][:].data

    join_parts(parts(), schema, path)
    return _by_split(dataset, lengths, unknown)


def encode_timelines(timelines: pa.Table) -> bytes:
    """Encode timelines as one row group, whose statistics let a query skip other subjects."""
    return encode_part(timelines, "zstd", statistics=["subject_id"])


def _encode_shard(
    make: Callable[[ShardPlan], tuple[list[pa.Array], Ints, Ints]],
    spill: SpillStore,
    schema: pa.Schema,
    fingerprint: str,
    plan: ShardPlan,
) -> Mapping[str, Column]:
    """Encode one shard as Parquet, unless an interrupted run finished it."""
    if finished := spill.find(name := f"{plan.name}-{fingerprint}"):
        return finished
    columns, lengths, unknown = make(plan)
    part = encode_timelines(pa.table(columns, schema=schema))
    return spill.keep(name, parquet=np.frombuffer(part, np.uint8), lengths=lengths, unknown=unknown)


def _schema(dataset: ScannedDataset, settings: TokenizerSettings) -> pa.Schema:
    lists = {"tokens": pa.uint32(), "times": dataset.time_type}
    if settings.include_numeric_values:
        lists["numeric_values"] = pa.float32()
    if settings.include_hours_to_end_time:
        lists["hours_to_end_time"] = pa.float64()
    ids = dataset.subject_index.subjects.field("subject_id")
    return pa.schema([ids, *((name, pa.list_(kind)) for name, kind in lists.items())])


def _make_timelines(
    dataset: ScannedDataset,
    word_table: WordTable,
    rank_tokens: RankTokens,
    settings: TokenizerSettings,
    end_times: pa.Array | None,
    plan: ShardPlan,
) -> tuple[list[pa.Array], Ints, Ints]:
    """Make a shard's columns, and count each timeline's tokens and unknown tokens."""
    subjects = plan.subjects
    shard, tokens = to_tokens(order_shard(dataset, word_table, settings, plan), rank_tokens)
    untimed = dataset.spans.last[subjects] == NO_TIME
    no_time = np.repeat(untimed, shard.lengths) if untimed.any() else None
    times = pa.array(np.repeat(shard.moments, shard.sizes), mask=no_time).view(dataset.time_type)
    lists = [pa.array(tokens), times]
    if settings.include_numeric_values:
        lists.append(pa.array(shard.values, mask=shard.values.view(np.uint32) == NO_VALUE_BITS))
    if end_times is not None:
        lists.append(_hours_between(times, end_times.take(np.repeat(subjects, shard.lengths))))

    offsets = arrays.offsets_of(shard.lengths)
    unknown = np.diff(np.flatnonzero(tokens == 0).searchsorted(offsets))
    columns = [arrays.lists(offsets, flat) for flat in lists]
    ids = dataset.subject_index.subjects["subject_id"].take(subjects)
    return [ids, *columns], shard.lengths, unknown


def to_tokens(shard: OrderedShard, rank_tokens: RankTokens) -> tuple[OrderedShard, Ints]:
    """Expand a shard to one row per token, and give those tokens."""
    most_words = rank_tokens.tokens.shape[1]
    if most_words == 1:
        return shard, rank_tokens.tokens.ravel().take(shard.ranks)
    widths = rank_tokens.widths.take(shard.ranks)
    lengths, sizes = (
        np.add.reduceat(widths, arrays.offsets_of(events)[:-1], dtype=np.int64)
        for events in (shard.lengths, shard.sizes)
    )
    values = np.repeat(shard.values, widths) if len(shard.values) else shard.values
    padded = rank_tokens.tokens.take(shard.ranks, axis=0).ravel()
    tokens = padded.compress(padded != np.iinfo(np.uint32).max)
    return OrderedShard(lengths, shard.ranks, shard.moments, sizes, values), tokens


def checked_end_times(path: Path, subjects: pa.Table, of_events: pa.DataType) -> pa.Array:
    """Get the `end_time` of the splits file `path`, if the events' times can be compared to it."""
    if "end_time" not in subjects.column_names:
        raise TokenloomError(
            f'{path} has no column "end_time". Add it, or turn include_hours_to_end_time off.'
        )
    kind = time_type(path, "end_time", subjects["end_time"].type)
    ends = subjects["end_time"].combine_chunks().cast(kind)
    if (kind.tz is None) != (of_events.tz is None) and ends.null_count < len(ends):
        raise TokenloomError(
            f'{path}, column "end_time" and the events\' times cannot be compared: only one of '
            "them has a time zone. Give both a zone, or neither."
        )
    return ends


def _hours_between(starts: pa.Array, ends: pa.Array) -> pa.Array:
    """Subtract times of any two units, in hours. Parts of a second are dropped."""
    (start, start_rest), (end, end_rest) = _split_seconds(starts), _split_seconds(ends)
    seconds = end - start
    seconds += (seconds < 0) & (end_rest > start_rest)
    seconds -= (seconds > 0) & (end_rest < start_rest)
    missing = starts.is_null().to_numpy(False) | ends.is_null().to_numpy(False)
    return pa.array(seconds / 3600, mask=missing)


def _split_seconds(times: pa.Array) -> tuple[Ints, Ints]:
    """Split times into seconds and the nanoseconds that remain."""
    second = arrays.ticks_per_second(times.type)
    ticks = arrays.filled(times.view(pa.int64()), 0)
    seconds = ticks // second
    return seconds, (ticks - seconds * second) * (10**9 // second)


def _by_split(dataset: ScannedDataset, lengths: Ints, unknown: Ints) -> dict[str, SplitSummary]:
    encoded = dataset.subject_index.encoded_splits()
    sums = [
        arrays.totals(encoded.indices.to_numpy(), counts, len(encoded.dictionary)).tolist()
        for counts in (np.sign(lengths), lengths, unknown)
    ]
    summaries = zip(encoded.dictionary.to_pylist(), map(SplitSummary, *sums), strict=True)
    largest_first = sorted(summaries, key=lambda item: (-item[1].timelines, item[0]))
    return {name: summary for name, summary in largest_first if summary.timelines}
