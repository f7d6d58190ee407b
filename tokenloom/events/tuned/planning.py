"""Cutting the subjects into shards, and finding each shard's rows among the runs.

Input that is grouped by subject gives each shard one or two runs, so nothing is shuffled.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.tuned.clocks import expected_clocks
from tokenloom.events.tuned.runs import StoredRun
from tokenloom.events.tuned.scan import Dataset
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints
from tokenloom.support.compute import MIN_MEMORY, Compute
from tokenloom.support.errors import TokenloomWarning
from tokenloom.support.shelf import Column

_MOST_SUBJECTS = 1 << 14  # per shard, which keeps the axis short


@dataclass
class Plan:
    """Each row of `parts` is a run's number, then the start and end of its subjects and rows."""

    name: str
    subjects: Ints
    parts: Ints
    ordered: Mapping[str, Column] | None = None  # the shard, if a pass has ordered it already

    def rows(self, dataset: Dataset, column: str) -> list[NDArray[Any]]:
        runs = dataset.runs
        return [runs[run].columns[column][a:b] for run, _, _, a, b in self.parts.tolist()]

    def stretches(self, dataset: Dataset) -> tuple[Ints, Ints]:
        """For each stretch of one subject's rows: its place in `subjects`, and its length."""
        parts = [(dataset.runs[run].columns, a, b) for run, a, b, _, _ in self.parts.tolist()]
        members = np.concatenate([columns["subjects"][a:b] for columns, a, b in parts])
        lengths = np.concatenate(
            [np.diff(columns["offsets"][a : b + 1]) for columns, a, b in parts]
        )
        place = np.zeros(self.subjects[-1] + 1 - self.subjects[0], np.int64)
        place[self.subjects - self.subjects[0]] = np.arange(len(self.subjects))
        return place.take(members - self.subjects[0]), lengths


def plan_shards(dataset: Dataset, settings: TokenizerSettings, compute: Compute) -> list[Plan]:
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
    of_runs = list(compute.spread("Planning shards", cut, dataset.runs))
    parts = np.concatenate(of_runs)
    order = np.argsort(parts[:, 0], kind="stable")
    firsts = parts[order, 0].searchsorted(np.arange(1, len(cuts)))
    parts[:, 0] = np.repeat(np.arange(len(of_runs)), [len(own) for own in of_runs])
    shards = zip(np.split(subjects, cuts[1:]), np.split(parts[order], firsts), strict=True)
    return [Plan(f"{dataset.name}-shard-{n}", *shard) for n, shard in enumerate(shards)]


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


def _cut(edges: Ints, run: StoredRun) -> Ints:
    """As the rows of `Plan.parts`, with the shard's number in place of the run's."""
    members = run["subjects"].searchsorted(edges)
    rows = run["offsets"][members]
    parts = np.column_stack(
        [np.arange(len(edges) - 1), members[:-1], members[1:], rows[:-1], rows[1:]]
    )
    return parts[np.diff(members) > 0].astype(np.int32)
