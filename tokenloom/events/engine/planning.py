"""Dividing the subjects into shards, and working out when their clock tokens fall."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.events.engine.chunks import EventChunk
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.settings import MAX_CLOCKS, TokenizerSettings
from tokenloom.io.spill import Column
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints
from tokenloom.support.compute import MIN_MEMORY, Compute
from tokenloom.support.errors import TokenloomError, TokenloomWarning

_DAY = 86_400


def expected_clocks(dataset: ScannedDataset, hours: tuple[int, ...]) -> Ints:
    """Each subject's clock tokens, to within a day's worth. Refuses one with too many."""
    after, until = _seconds(dataset, slice(None))
    expected: Ints = np.maximum(until - after, 0) // _DAY * len(hours)
    if (expected > MAX_CLOCKS).any():
        subject = int(expected.argmax())
        raise TokenloomError(
            f"{dataset.source.events}: one subject's times span "
            f"{(until[subject] - after[subject]) // _DAY // 365:,} years, which would take more "
            f"than the limit of {MAX_CLOCKS:,} clock tokens. Remove its placeholder dates, or "
            "turn insert_clocks off.",
            private=f'The subject is "{dataset.subject_index.subjects["subject_id"][subject]}".',
        )
    return expected


def find_clocks(
    dataset: ScannedDataset, subjects: Ints, hours: tuple[int, ...]
) -> tuple[Ints, Ints, Ints]:
    """For each clock token: its place in `subjects`, its time, and its place in `hours`."""
    after, until = _seconds(dataset, subjects)
    # A wall clock is less than a day from UTC, so one more day at each end covers every zone.
    days = np.where(until > after, until // _DAY - after // _DAY + 3, 0)
    calendar = np.unique(arrays.ranges(after // _DAY - 1, days))
    instants = (calendar[:, None] * _DAY + np.array(hours) * 3600).ravel()
    which: Ints = np.tile(np.arange(len(hours)), len(calendar))
    if dataset.time_type.tz not in (None, "UTC"):
        instants, which = _instants_showing(instants, which, dataset.time_type.tz)
    starts = instants.searchsorted(after, "right")
    counts = np.maximum(instants.searchsorted(until, "right") - starts, 0)
    chosen = arrays.ranges(starts, counts)
    times = instants[chosen] * arrays.ticks_per_second(dataset.time_type)
    return np.repeat(np.arange(len(subjects)), counts), times, which[chosen]


def _seconds(dataset: ScannedDataset, subjects: Ints | slice) -> tuple[Ints, Ints]:
    """Clocks fall after the first of these, and up to the second."""
    second = arrays.ticks_per_second(dataset.time_type)
    spans = dataset.spans
    return spans.first_after_birth[subjects] // second, spans.last[subjects] // second


def _instants_showing(wall: Ints, which: Ints, zone: str) -> tuple[Ints, Ints]:
    """None for a skipped hour and two for a repeated one, in order."""
    # Polars' zone rules, not Arrow's, which stop following daylight saving after 2037.
    import polars as pl

    shown = pl.Series(wall * 1000).cast(pl.Datetime("ms"))
    readings = [
        shown.dt.replace_time_zone(zone, ambiguous=choice, non_existent="null").dt.epoch("s")
        for choice in ("earliest", "latest")
    ]
    found = pl.DataFrame({"instant": pl.concat(readings), "which": np.tile(which, 2)}).drop_nulls()
    instants, firsts = np.unique(found["instant"].to_numpy(), return_index=True)
    return instants, found["which"].to_numpy()[firsts]


# Input that is grouped by subject gives each shard one or two chunks, so nothing is shuffled.


_MOST_SUBJECTS = 1 << 14  # per shard, which keeps the axis short


@dataclass
class ShardPlan:
    """Each row of `parts` is a chunk's number, then the start and end of its subjects and rows."""

    name: str
    subjects: Ints
    parts: Ints
    ordered: Mapping[str, Column] | None = None  # the shard, if a pass has ordered it already

    def rows(self, dataset: ScannedDataset, column: str) -> list[NDArray[Any]]:
        chunks = dataset.chunks
        return [chunks[chunk].columns[column][a:b] for chunk, _, _, a, b in self.parts.tolist()]

    def stretches(self, dataset: ScannedDataset) -> tuple[Ints, Ints]:
        """For each stretch of one subject's rows: its place in `subjects`, and its length."""
        parts = [(dataset.chunks[chunk].columns, a, b) for chunk, a, b, _, _ in self.parts.tolist()]
        members = np.concatenate([columns["subjects"][a:b] for columns, a, b in parts])
        lengths = np.concatenate(
            [np.diff(columns["offsets"][a : b + 1]) for columns, a, b in parts]
        )
        place = np.zeros(self.subjects[-1] + 1 - self.subjects[0], np.int64)
        place[self.subjects - self.subjects[0]] = np.arange(len(self.subjects))
        return place.take(members - self.subjects[0]), lengths


def plan_shards(
    dataset: ScannedDataset, settings: TokenizerSettings, compute: Compute
) -> list[ShardPlan]:
    """The subjects that have events, in order, cut into groups of about equal work."""
    subjects, rows_per_shard = np.flatnonzero(dataset.spans.events), compute.rows_per_task
    if not len(subjects):
        return []
    rows = dataset.spans.events
    if settings.insert_clocks:
        rows = rows + expected_clocks(dataset, settings.clocks)
    _warn_of_a_huge_subject(int(rows.max()), settings, compute)
    work = np.maximum(rows[subjects], -(-rows_per_shard // _MOST_SUBJECTS))
    cuts = np.flatnonzero(arrays.changes(arrays.offsets_of(work)[:-1] // rows_per_shard))

    cut = partial(_cut, np.append(subjects[cuts], subjects[-1] + 1))
    of_chunks = list(compute.spread("Planning shards", cut, dataset.chunks))
    parts = np.concatenate(of_chunks)
    order = np.argsort(parts[:, 0], kind="stable")
    firsts = parts[order, 0].searchsorted(np.arange(1, len(cuts)))
    parts[:, 0] = np.repeat(np.arange(len(of_chunks)), [len(own) for own in of_chunks])
    shards = zip(np.split(subjects, cuts[1:]), np.split(parts[order], firsts), strict=True)
    return [ShardPlan(f"{dataset.name}-shard-{n}", *shard) for n, shard in enumerate(shards)]


def _warn_of_a_huge_subject(events: int, settings: TokenizerSettings, compute: Compute) -> None:
    """A timeline is one row of the output, so it cannot be made in parts."""
    per_event = 80 if settings.fused and not settings.include_numeric_values else 160
    if events * per_event > max(compute.memory, MIN_MEMORY):
        warnings.warn(
            f"One subject has {events:,} events, which may take {events * per_event / 1e9:.1f} GB: "
            "more than the memory budget. Check its id, or raise --memory.",
            TokenloomWarning,
            stacklevel=2,
        )


def _cut(edges: Ints, chunk: EventChunk) -> Ints:
    """As the rows of `ShardPlan.parts`, with the shard's number in place of the chunk's."""
    members = chunk["subjects"].searchsorted(edges)
    rows = chunk["offsets"][members]
    parts = np.column_stack(
        [np.arange(len(edges) - 1), members[:-1], members[1:], rows[:-1], rows[1:]]
    )
    return parts[np.diff(members) > 0].astype(np.int32)
