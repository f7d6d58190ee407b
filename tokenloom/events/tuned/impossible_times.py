"""Applying the check of times to a dataset that has been read."""

from collections import Counter

import numpy as np
import pyarrow as pa

from tokenloom.collated import time_checks
from tokenloom.events.tuned.runs import StoredRun
from tokenloom.events.tuned.scan import Dataset
from tokenloom.events.tuned.stems import Stems
from tokenloom.support import arrays
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, Ints
from tokenloom.support.compute import Compute


def count_impossible_times(dataset: Dataset, stems: Stems, compute: Compute) -> Counter[str]:
    """Count by code the events whose time cannot be true. Call it before values are binned.

    Only the events of subjects whose first or last time is suspect are looked at.
    """
    spans, subjects = dataset.spans, dataset.roster.subjects

    def seconds(ticks: Ints) -> time_checks.Seconds:
        unknown = (ticks == NO_TIME) | (ticks == LATEST_TIME)
        return np.where(unknown, np.nan, ticks // arrays.ticks_per_second(dataset.time_type))

    stays = {
        name: np.asarray(subjects[name])
        for name in ("start_time", "end_time")
        if name in subjects.column_names and pa.types.is_temporal(subjects[name].type)
    }
    first, last, birth, death = map(
        seconds, (spans.first_after_birth, spans.last, spans.birth, spans.death)
    )
    suspects = np.flatnonzero(
        time_checks.suspects(first, last, birth=birth, death=death, **stays) & (spans.events > 0)
    )
    counts = Counter[str]()
    if not len(suspects):
        return counts
    batch_numbers = spans.events[suspects].cumsum() // compute.rows_per_task
    for batch in np.split(suspects, np.flatnonzero(np.diff(batch_numbers)) + 1):
        found = [rows for run in dataset.runs if (rows := _events_of(batch, run))]
        owners, ticks, stem = map(np.concatenate, zip(*found, strict=True))
        counts += time_checks.count_impossible(
            owners,
            seconds(ticks),
            pa.DictionaryArray.from_arrays(stems.code[stem], stems.codes),
            **{name: times[owners] for name, times in stays.items()},
        )
    return counts


def _events_of(subjects: Ints, run: StoredRun) -> tuple[Ints, Ints, Ints] | None:
    """The subject, time and stem of each event that these subjects have in the run."""
    members = run["subjects"]
    chosen = np.flatnonzero(np.isin(members, subjects))
    if not len(chosen):
        return None
    starts, ends = run["offsets"][chosen], run["offsets"][chosen + 1]
    rows = arrays.ranges(starts - starts[0], ends - starts)
    times, labels = (run.columns[name][starts[0] : ends[-1]][rows] for name in ("times", "labels"))
    return np.repeat(members[chosen], ends - starts), times, run["kinds"][labels]
