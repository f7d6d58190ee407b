"""Finding impossible times: each subject's span is kept as events are written, then checked."""

from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from tokenloom.collated.time_checks import BIRTH, DEATH, count_impossible, suspects
from tokenloom.ingest.collating.reference import END, START, SUBJECT, Subjects
from tokenloom.support.arrays import PER_SECOND
from tokenloom.support.compute import Compute

_BYTES_PER_EVENT = 400  # while its time is checked
_LONGEST_STAY = 10 * 365 * 86_400


class SubjectSpans:
    """The first and last time, birth and death of each subject of the reference, in seconds."""

    def __init__(self, subjects: Subjects) -> None:
        self._subjects = subjects
        # The last slot takes the events of subjects that the reference lacks.
        slots = len(subjects.bounds) + 1
        self._first, self._last, self._birth, self._death = np.full((4, slots), np.nan)
        self._events = np.zeros(slots, np.int64)

    def add(self, events: pa.RecordBatch) -> None:
        """Take in events whose subjects and codes are dictionary-encoded."""
        ids, codes, stamps = events["subject_id"], events["code"], events["time"]
        found = self._subjects.places(pl.Series(ids.dictionary))
        slots = found.fill_null(len(self._events) - 1).to_numpy()
        # Whole numbers, unless a time is null and so NaN. They are several times faster to reduce.
        ticks = stamps.view(pa.int64()).to_numpy(zero_copy_only=False)
        second = PER_SECOND[stamps.type.unit]
        numbers = ids.indices.to_numpy()
        for code, known, extreme in ((DEATH, self._death, np.fmax), (BIRTH, self._birth, np.fmin)):
            if (number := codes.dictionary.index(code).as_py()) >= 0:
                is_code = codes.indices.to_numpy() == number
                extreme.at(known, slots[numbers[is_code]], ticks[is_code] / second)
                if code == BIRTH:
                    ticks = np.where(is_code, np.nan, ticks)
        # A subject's rows mostly lie together, so reduce each stretch first.
        starts = np.append(0, np.flatnonzero(numbers[1:] != numbers[:-1]) + 1)
        owners = slots[numbers[starts]]
        least, most = (np.fmin, np.fmax) if ticks.dtype.kind == "f" else (np.minimum, np.maximum)
        np.fmin.at(self._first, owners, least.reduceat(ticks, starts) / second)
        np.fmax.at(self._last, owners, most.reduceat(ticks, starts) / second)
        np.add.at(self._events, owners, np.diff(starts, append=len(ticks)))

    def impossible_starts(self) -> int:
        """Count the subjects whose start cannot be true beside their end or their last event."""
        bounds = self._subjects.bounds
        start, end = (bounds[name].dt.epoch("s").cast(float).to_numpy() for name in (START, END))
        later = np.where(np.isnan(self._last[:-1]), end, self._last[:-1])
        known = ~np.isnan(later - start)
        start, later = start[known], later[known]
        # Where most records are this long they start at birth, and 1970-01-01 may be true.
        code = BIRTH if 2 * (later - start > _LONGEST_STAY).sum() > len(start) else START
        chosen = np.flatnonzero(suspects(start, later) & (later > start))
        times = np.append(start[chosen], later[chosen])
        return count_impossible(np.tile(chosen, 2), times, np.repeat([code, END], len(chosen)))[
            code
        ]

    def impossible_events(self, events_file: Path, compute: Compute) -> Counter[str]:
        """Read back the events of the subjects whose span is suspect, and count the wrong ones."""
        bounds = self._subjects.bounds
        flagged = suspects(
            self._first[:-1],
            self._last[:-1],
            start_time=bounds[START],
            end_time=bounds[END],
            birth=self._birth[:-1],
            death=self._death[:-1],
        )
        passes = self._events[:-1][flagged].cumsum() * _BYTES_PER_EVENT // compute.memory
        counts: Counter[str] = Counter()
        for number in np.unique(passes):
            chosen = bounds.filter(flagged).filter(passes == number)
            rows = (
                pl.scan_parquet(events_file, glob=False)
                .select("subject_id", "time", "code")
                .join(chosen.lazy(), left_on="subject_id", right_on=SUBJECT)
                .collect(engine="streaming")
            )
            counts += count_impossible(
                rows["subject_id"],
                rows["time"],
                rows["code"],
                start_time=rows[START],
                end_time=rows[END],
            )
        return counts
