"""Writing the entries' events to `meds.parquet`, after aggregation and removing duplicates."""

import base64
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.io.collated import VERSION_FOOTER, events_schema
from tokenloom.io.spill import SpillStore
from tokenloom.io.time_checks import BIRTH, DEATH, count_impossible, suspects
from tokenloom.sources.budget import KeyBuckets, count_impossible_times
from tokenloom.sources.collating.entries import EntryPlan, groups_to_events
from tokenloom.sources.collating.findings import RowCounts
from tokenloom.sources.collating.reference import END, START, SUBJECT, Subjects
from tokenloom.sources.collating.texts import run_length_encode
from tokenloom.sources.config import CollationConfig
from tokenloom.support.arrays import PER_SECOND
from tokenloom.support.compute import Compute

_LONGEST_STAY_S = 10 * 365 * 86_400
_EVENT_KEY = ("subject_id", "time", "code")  # brings duplicates together
_ROWS_PER_GROUP = 1 << 18
_TEXT = pa.dictionary(pa.int32(), pa.string())


class EntrySink:
    """Takes the results of `batch_to_events` for one entry, in order, and writes its events.

    Rows go straight to the writer, but wait in buckets until `finish` if they are to be aggregated
    or checked for duplicates.
    """

    def __init__(
        self, plan: EntryPlan, out: "EventsWriter", store: SpillStore, compute: Compute
    ) -> None:
        spec = plan.transform.spec
        self.plan, self.counts, self._out = plan, RowCounts(spec.label), out
        # The entries that read one table fill their buckets at once, and so share the memory.
        holders = sum(entry.table == plan.entry.table for entry in plan.config.entries)
        self._groups = KeyBuckets(spec.label, spec.group_key, store, compute, holders)
        self._duplicates = KeyBuckets(spec.label, _EVENT_KEY, store, compute, holders)

    def add(self, rows: pl.DataFrame, counts: RowCounts) -> None:
        self.counts.add(counts)
        if self.plan.transform.aggregates:
            self._groups.add(rows)
        else:
            self._add_events(rows)

    def finish(self) -> None:
        for rows in self._groups.drain():
            events, counts = groups_to_events(self.plan, rows)
            self.counts.add(counts)
            self._add_events(events)
        for events in self._duplicates.drain():
            repeated = events.select(~pl.struct(pl.all()).is_first_distinct()).to_series()
            self._write(self.counts.drop(events, repeated, "duplicate"))

    def _add_events(self, events: pl.DataFrame) -> None:
        if self.plan.config.drop_duplicate_events:
            self._duplicates.add(events.cast({"code": pl.String, "text_value": pl.String}))
        else:
            self._write(events)

    def _write(self, events: pl.DataFrame) -> None:
        self._out.write(events)
        self.counts.kept += len(events)


class EventsWriter:
    """Gathers small frames into row groups. One is encoded while the next is prepared."""

    def __init__(
        self, writer: pq.ParquetWriter, thread: ThreadPoolExecutor, ranges: "SubjectTimeRanges"
    ) -> None:
        self._writer, self._thread, self._ranges = writer, thread, ranges
        self._held: list[pl.DataFrame] = []
        self._writing: Future[None] | None = None

    def write(self, events: pl.DataFrame) -> None:
        if len(events):
            self._held.append(events)
        if sum(map(len, self._held)) >= _ROWS_PER_GROUP:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self._wait()

    def _flush(self) -> None:
        held, self._held = self._held, []
        if held:
            group = pa.concat_tables(map(self._dictionary_encoded, held)).combine_chunks()
            for batch in group.to_batches():
                self._ranges.add(batch)
            self._wait()
            self._writing = self._thread.submit(self._writer.write_table, group, len(group))

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _dictionary_encoded(self, events: pl.DataFrame) -> pa.Table:
        ids, run_of_row = run_length_encode(events["subject_id"])
        subjects = ids.to_arrow().dictionary_encode().take(run_of_row.to_arrow())
        table = pa.table(
            {"subject_id": subjects} | {n: events[n].to_arrow() for n in events.columns[1:]}
        )
        return table.cast(self._writer.schema)


@contextmanager
def writing_events(
    path: Path, config: CollationConfig, ranges: "SubjectTimeRanges"
) -> Iterator[EventsWriter]:
    """Open `meds.parquet` for writing. Every event that is written also updates `ranges`."""
    times = pa.timestamp(config.default_time_unit, config.default_timezone)
    schema = events_schema(pa.string(), times)
    # The writer is twice as fast on dictionaries, but readers are to see plain text.
    encoded = pa.schema(f.with_type(_TEXT) if f.type == pa.string() else f for f in schema)
    file = pq.ParquetWriter(
        path,
        encoded,
        compression="snappy",
        use_dictionary=["subject_id", "code", "text_value"],
        write_statistics=False,
        write_batch_size=1 << 14,
        store_schema=False,
    )
    with file, ThreadPoolExecutor(1) as thread:
        writer = EventsWriter(file, thread, ranges)
        yield writer
        writer.finish()
        stored = base64.b64encode(schema.with_metadata(VERSION_FOOTER).serialize())
        file.add_key_value_metadata({**VERSION_FOOTER, "ARROW:schema": stored})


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

    def add(self, events: pa.RecordBatch) -> None:
        """Take in events whose subjects and codes are dictionary-encoded."""
        ids, codes, stamps = events["subject_id"], events["code"], events["time"]
        found = self._subjects.lookup.rows_of(pl.Series(ids.dictionary))
        slots = found.fill_null(len(self._events) - 1).to_numpy()
        # Whole numbers, unless a time is null and so NaN. They are several times faster to reduce.
        ticks = stamps.view(pa.int64()).to_numpy(zero_copy_only=False)
        second = PER_SECOND[stamps.type.unit]
        id_indices = ids.indices.to_numpy()
        for code, known, extreme in ((DEATH, self._death, np.fmax), (BIRTH, self._birth, np.fmin)):
            if (number := codes.dictionary.index(code).as_py()) >= 0:
                is_code = codes.indices.to_numpy() == number
                extreme.at(known, slots[id_indices[is_code]], ticks[is_code] / second)
                if code == BIRTH:
                    ticks = np.where(is_code, np.nan, ticks)
        # A subject's rows mostly lie together, so reduce each run of them first.
        starts = np.append(0, np.flatnonzero(id_indices[1:] != id_indices[:-1]) + 1)
        run_slots = slots[id_indices[starts]]
        least, most = (np.fmin, np.fmax) if ticks.dtype.kind == "f" else (np.minimum, np.maximum)
        np.fmin.at(self._first, run_slots, least.reduceat(ticks, starts) / second)
        np.fmax.at(self._last, run_slots, most.reduceat(ticks, starts) / second)
        np.add.at(self._events, run_slots, np.diff(starts, append=len(ticks)))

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
