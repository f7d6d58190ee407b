"""Where an entry's rows go once they are read: aggregation, duplicates, then `meds.parquet`."""

import base64
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.collated.dataset import MARKS
from tokenloom.collated.events_file import events_schema
from tokenloom.ingest.collating.buckets import Buckets
from tokenloom.ingest.collating.entries import EntryReader
from tokenloom.ingest.collating.subject_spans import SubjectSpans
from tokenloom.ingest.collating.tally import Tally
from tokenloom.ingest.collating.texts import stretches
from tokenloom.ingest.config import CollationConfig
from tokenloom.support.compute import Compute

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
        stored = base64.b64encode(schema.with_metadata(MARKS).serialize())
        file.add_key_value_metadata({**MARKS, "ARROW:schema": stored})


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
