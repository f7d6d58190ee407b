"""Reading each document's subject and time, and giving it the split of its subject."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import polars as pl
import pyarrow as pa

from tokenloom.io import parquet_input
from tokenloom.io.collated import TRAINING_SPLIT, Collated, EventsFile, read_splits
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.tables.reading import ROW
from tokenloom.io.tables.time_text import find_date_format, find_swapped, parse_times
from tokenloom.io.tables.times import TimeOptions, read_times
from tokenloom.io.tables.values import INFERENCE_ROWS, text_series
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents import Documents, notices_of
from tokenloom.text.documents.finding import SourceFile, find_files
from tokenloom.text.documents.rows import DocumentColumns, Location, file_rows

_NUMBERS_REMEDY = (
    'Set time_format (such as "%Y%m%d") if they spell dates. Otherwise save them as dates.'
)
_FIRST_ROWS = 1000  # enough to tell ISO 8601, which needs no second pass over the documents
_ROWS_PER_FILE = 2**40


@dataclass(frozen=True)
class SubjectColumns:
    subject_column: str | None
    time_column: str | None
    time_format: str | None = None


class SubjectReader:
    """Reads subjects and times batch by batch. With a dataset, times take its unit and zone."""

    def __init__(
        self, source: SourcePath, columns: SubjectColumns, dataset: Collated | None
    ) -> None:
        self._source, self._columns = source, columns
        splits = read_splits(dataset.splits).select(["subject_id", "split"]) if dataset else None
        self._splits = None if splits is None else pl.DataFrame(splits).sort("subject_id")
        clock = EventsFile(dataset.events).time_type if dataset else pa.timestamp("us")
        self._reading = TimeOptions(
            clock.tz or "UTC", "ns" if clock.unit == "ns" else "us", columns.time_format
        )
        self._time_type = pa.timestamp(self._reading.unit, clock.tz)
        self._counts = Counter[str]()
        self._unreadable = ""
        self.names = [name for name in (columns.subject_column, columns.time_column) if name]
        self.schema = pa.schema({"subject_id": pa.string(), "time": self._time_type})

    def detect_time_format(self, config: PreprocessConfiguration) -> None:
        """Find how times are written. Call it before `read`: the last date may decide for all."""
        if (name := self._columns.time_column) and not self._columns.time_format:
            found = _find_time_format(self._source, config, name)
            self._reading = replace(self._reading, time_format=found)

    def read(self, batch: Documents) -> tuple[Documents, pa.Table]:
        """Return the batch with its subjects' splits, and a row of `schema` for each document."""
        subjects, times = self._subjects(batch), self._times(batch)
        splits = batch.splits if self._splits is None else self._split(subjects, self._splits)
        table = pa.table([subjects.to_arrow(), times], self.schema.names).cast(self.schema)
        return replace(batch, splits=splits, extra={}), table

    def finish(self) -> list[Notice]:
        """Return the notices, or raise if the counts show a wrong column or format."""
        counts, columns = self._counts, self._columns
        if counts["documents_with_unreadable_time"] > counts["timed"]:
            raise TokenloomError(
                f'{self._source}, column "{columns.time_column}": most of its values are not times '
                f"in the format {self._reading.time_format or 'ISO 8601'}. Set time_format to "
                "their spelling, in the codes of strptime, or name another time_column.",
                private=f'One is "{self._unreadable[:100]}".',
            )
        if self._splits is not None and not counts["training"]:
            whom = "a training subject" if counts["known"] else "a subject"
            raise TokenloomError(
                f'{self._source}, column "{columns.subject_column}": no document is about {whom} '
                "of the corpus's dataset, so no vocabulary can be learned. Check subject_column, "
                "dataset, and that both spell ids alike."
            )
        return notices_of(counts)

    def _subjects(self, batch: Documents) -> pl.Series:
        if not (name := self._columns.subject_column):
            return pl.repeat(None, len(batch.ids), dtype=pl.String, eager=True)
        ids = pl.Series(parquet_input.as_ids(self._source, name, batch.extra[name]))
        ids = ids.cast(pl.String).str.strip_chars().replace("", None)
        self._counts["documents_without_subject"] += ids.null_count()
        return ids

    def _split(self, subjects: pl.Series, known: pl.DataFrame) -> list[str | None]:
        at = known["subject_id"].search_sorted(subjects.fill_null("")).clip(0, len(known) - 1)
        found = (known["subject_id"].gather(at) == subjects).fill_null(False)
        splits = known["split"].gather(at).set(~found, None)
        self._counts.update(
            known=int(found.sum()),
            training=int((splits == TRAINING_SPLIT).sum()),
            documents_of_unknown_subjects=subjects.count() - int(found.sum()),
        )
        return splits.to_list()

    def _times(self, batch: Documents) -> pa.Array:
        if not (name := self._columns.time_column):
            return pa.nulls(len(batch.ids), self._time_type)
        values, location = pl.Series(name, batch.extra[name]), f'{self._source}, column "{name}"'
        if values.dtype.is_numeric():  # numbers are times only if time_format says how
            values = text_series(values).alias(name)
        elif values.dtype not in (pl.String, pl.Datetime, pl.Date, pl.Null):
            raise TokenloomError(
                f"{location} holds {values.dtype}, not times. "
                "Name a column of timestamps, dates or text."
            )
        if self._splits is not None and not self._time_type.tz and self._has_zone(values):
            raise TokenloomError(
                f"{location} has times with a zone, and the dataset's have none, so the two cannot "
                "be put in order. Give the times as the dataset's clock shows them, with no zone."
            )
        read = read_times(values, self._reading)
        if unreadable := int(read.unreadable.sum()):
            bad, stated = values.filter(read.unreadable), self._columns.time_format
            self._unreadable = str(bad[0])
            if stated and bad.dtype == pl.String and (swapped := find_swapped(bad, stated)):
                at, cause = swapped
                raise TokenloomError(f"{location}: {cause}", private=f'The value is "{bad[at]}".')
        self._counts.update(
            timed=read.times.count(),
            documents_without_time=read.times.null_count() - unreadable,
            documents_with_unreadable_time=unreadable,
            documents_in_skipped_hours=int(read.moved.sum()),
        )
        return read.times.to_arrow().cast(self._time_type)

    def _has_zone(self, values: pl.Series) -> bool:
        if values.dtype == pl.String:
            return parse_times(values, self._reading.time_format, self._reading.unit)["zoned"].any()
        return getattr(values.dtype, "time_zone", None) is not None


def _find_time_format(
    source: SourcePath, config: PreprocessConfiguration, column: str
) -> str | None:
    files = [file for file in find_files([source]) if file.kind != "text"]

    def locate(row: int) -> str:
        index, number = divmod(row, _ROWS_PER_FILE)
        return str(Location(files[index], number))

    batches = _batches(_written_times(files, config, column))
    return find_date_format(batches, column, locate, _NUMBERS_REMEDY)


def _written_times(
    files: Sequence[SourceFile], config: PreprocessConfiguration, column: str
) -> Iterator[tuple[int, object]]:
    columns = DocumentColumns(config.text_column, config.id_column, None, (column,))
    for index, file in enumerate(files):
        for row in file_rows([file], columns, config.encoding):
            (value,) = row.extra
            if isinstance(value, pa.Scalar):
                if not parquet_input.is_text(value.type):
                    break  # the whole file has this type, which needs no format
                value = value.as_py()
            if value:
                yield index * _ROWS_PER_FILE + row.location.number, value


def _batches(times: Iterator[tuple[int, object]]) -> Iterator[pl.DataFrame]:
    size = _FIRST_ROWS
    while batch := list(islice(times, size)):
        yield pl.DataFrame(batch, {ROW: pl.Int64, "text": pl.String}, orient="row")
        size = INFERENCE_ROWS
