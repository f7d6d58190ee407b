"""Where an entry's rows go once they are read: aggregation, duplicates, then `meds.parquet`."""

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
from tokenloom.io.time_checks import BIRTH, DEATH, count_impossible, suspects
from tokenloom.sources.collating.buckets import Buckets
from tokenloom.sources.collating.entries import EntryReader
from tokenloom.sources.collating.findings import Tally
from tokenloom.sources.collating.reference import END, START, SUBJECT, Subjects
from tokenloom.sources.collating.texts import stretches
from tokenloom.sources.config import CollationConfig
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


_ROWS_PER_GROUP = 1 << 18
_TEXT = pa.dictionary(pa.int32(), pa.string())


class EventsWriter:
    """Gathers small frames into row groups. One is encoded while the next is prepared."""

    def __init__(
        self, writer: pq.ParquetWriter, thread: ThreadPoolExecutor, spans: SubjectSpans
    ) -> None:
        self._writer, self._thread, self._spans = writer, thread, spans
        self._held: list[pl.DataFrame] = []
        self._writing: Future[None] | None = None

    def write(self, events: pl.DataFrame) -> None:
        if len(events):
            self._held.append(events)
        if sum(map(len, self._held)) >= _ROWS_PER_GROUP:
            self._hand_over()

    def finish(self) -> None:
        self._hand_over()
        self._wait()

    def _hand_over(self) -> None:
        held, self._held = self._held, []
        if held:
            group = pa.concat_tables(map(self._encoded, held)).combine_chunks()
            for batch in group.to_batches():
                self._spans.add(batch)
            self._wait()
            self._writing = self._thread.submit(self._writer.write_table, group, len(group))

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _encoded(self, events: pl.DataFrame) -> pa.Table:
        ids, stretch = stretches(events["subject_id"])
        subjects = ids.to_arrow().dictionary_encode().take(stretch.to_arrow())
        table = pa.table(
            {"subject_id": subjects} | {n: events[n].to_arrow() for n in events.columns[1:]}
        )
        return table.cast(self._writer.schema)


@contextmanager
def writing_events(
    path: Path, config: CollationConfig, spans: SubjectSpans
) -> Iterator[EventsWriter]:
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
        writer = EventsWriter(file, thread, spans)
        yield writer
        writer.finish()
        stored = base64.b64encode(schema.with_metadata(VERSION_FOOTER).serialize())
        file.add_key_value_metadata({**VERSION_FOOTER, "ARROW:schema": stored})


class EntrySink:
    """Takes an entry's batches in order, and holds back what needs all of them.

    `peers` counts the entries that read its table, and so share the memory.
    """

    def __init__(
        self, reader: EntryReader, out: EventsWriter, scratch: Path, compute: Compute, peers: int
    ):
        self.reader, self.tally = reader, Tally(reader.shape.use.label)
        self._out = out
        use = reader.shape.use
        self._groups = Buckets(use.label, use.group_key, scratch, compute, peers)
        self._repeats = Buckets(use.label, ["subject_id", "time", "code"], scratch, compute, peers)

    def take(self, rows: pl.DataFrame, tally: Tally) -> None:
        self.tally.add(tally)
        if self.reader.shape.aggregates:
            self._groups.add(rows)
        else:
            self._take_events(rows)

    def finish(self) -> None:
        for events, tally in map(self.reader.read_groups, self._groups.drain()):
            self.tally.add(tally)
            self._take_events(events)
        for events in self._repeats.drain():
            repeated = events.select(~pl.struct(pl.all()).is_first_distinct()).to_series()
            self._write(self.tally.drop(events, repeated, "duplicate"))

    def _take_events(self, events: pl.DataFrame) -> None:
        if self.reader.config.drop_duplicate_events:
            self._repeats.add(events.cast({"code": pl.String, "text_value": pl.String}))
        else:
            self._write(events)

    def _write(self, events: pl.DataFrame) -> None:
        self._out.write(events)
        self.tally.kept += len(events)
