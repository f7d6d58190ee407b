"""Each subject's range of times, which shows whose events may have an impossible one."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import pyarrow as pa

from tokenloom.io.time_checks import BIRTH, DEATH, Seconds, count_impossible, suspects
from tokenloom.sources.budget import count_impossible_times
from tokenloom.sources.collating.reference import END, START, SUBJECT, Subjects
from tokenloom.support.arrays import PER_SECOND, Ints, changes, totals
from tokenloom.support.compute import Compute

_LONGEST_STAY_S = 10 * 365 * 86_400


class TimeRanges(NamedTuple):
    """Each subject of some events, with their number, the first and last, a birth and a death."""

    ids: pa.Array
    events: Ints
    first: Seconds
    last: Seconds
    birth: Seconds
    death: Seconds

    @classmethod
    def of(cls, events: pa.RecordBatch) -> Self:
        """Sum up events whose subjects and codes are dictionary-encoded."""
        ids, codes, stamps = events["subject_id"], events["code"], events["time"]
        first, last, birth, death = np.full((4, len(ids.dictionary)), np.nan)
        # Whole numbers, unless a time is null and so NaN. They are several times faster to reduce.
        ticks = stamps.view(pa.int64()).to_numpy(zero_copy_only=False)
        second, subject = PER_SECOND[stamps.type.unit], ids.indices.to_numpy()
        for code, known, extreme in ((DEATH, death, np.fmax), (BIRTH, birth, np.fmin)):
            if (number := codes.dictionary.index(code).as_py()) >= 0:
                is_code = codes.indices.to_numpy() == number
                extreme.at(known, subject[is_code], ticks[is_code] / second)
                if code == BIRTH:
                    ticks = np.where(is_code, np.nan, ticks)
        # A subject's rows mostly lie together, so reduce each run of them first.
        starts = np.flatnonzero(changes(subject))
        least, most = (np.fmin, np.fmax) if ticks.dtype.kind == "f" else (np.minimum, np.maximum)
        np.fmin.at(first, subject[starts], least.reduceat(ticks, starts) / second)
        np.fmax.at(last, subject[starts], most.reduceat(ticks, starts) / second)
        counts = totals(subject[starts], np.diff(starts, append=len(ticks)), len(first))
        return cls(ids.dictionary, counts, first, last, birth, death)


class SubjectTimeRanges:
    """Tracks each subject's first and last time, birth and death, in seconds.

    They show which subjects may have an impossible time, so that only their events are read back.
    """

    def __init__(self, subjects: Subjects) -> None:
        self._subjects = subjects
        # The last slot takes the events of subjects that the reference lacks.
        slots = len(subjects.bounds) + 1
        self._first, self._last, self._birth, self._death = np.full((4, slots), np.nan)
        self._events = np.zeros(slots, np.int64)

    def add(self, ranges: TimeRanges) -> None:
        found = self._subjects.lookup.rows_of(pl.Series(ranges.ids))
        slots = found.fill_null(len(self._events) - 1).to_numpy()
        np.add.at(self._events, slots, ranges.events)
        np.fmin.at(self._first, slots, ranges.first)
        np.fmax.at(self._last, slots, ranges.last)
        np.fmin.at(self._birth, slots, ranges.birth)
        np.fmax.at(self._death, slots, ranges.death)

    def impossible_starts(self) -> int:
        """Count the subjects whose start cannot be true beside their end or their last event."""
        bounds = self._subjects.bounds
        start, end = (bounds[name].dt.epoch("s").cast(float).to_numpy() for name in (START, END))
        later = np.where(np.isnan(self._last[:-1]), end, self._last[:-1])
        known = ~np.isnan(later - start)
        start, later = start[known], later[known]
        # Where most records are this long they start at birth, and 1970-01-01 may be true.
        code = BIRTH if 2 * (later - start > _LONGEST_STAY_S).sum() > len(start) else START
        chosen = np.flatnonzero(suspects(start, later) & (later > start))
        times = np.append(start[chosen], later[chosen])
        codes = np.repeat([code, END], len(chosen))
        return count_impossible(np.tile(chosen, 2), times, codes)[code]

    def impossible_events(self, events_file: Path, compute: Compute) -> Counter[str]:
        """Read back the events of the subjects whose range is suspect, and count the wrong ones."""
        bounds = self._subjects.bounds
        flagged = suspects(
            self._first[:-1],
            self._last[:-1],
            start_time=bounds[START],
            end_time=bounds[END],
            birth=self._birth[:-1],
            death=self._death[:-1],
        )
        subjects = bounds.select(
            subject_id=SUBJECT, start_time=START, end_time=END, rows=pl.Series(self._events[:-1])
        )
        events = pl.scan_parquet(events_file, glob=False)
        return count_impossible_times(events, subjects.filter(flagged), compute)
