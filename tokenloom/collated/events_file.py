"""Reading `meds.parquet` in pieces, with its columns checked and given one name and type."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.collated import parquet_input as parquet

REQUIRED_COLUMNS = ("subject_id", "time", "code")
OPTIONAL_COLUMNS = ("numeric_value", "text_value")
_DICTIONARY_COLUMNS = ("subject_id", "code", "text_value")


class EventsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._metadata = None
        with parquet.reading(path), self._open() as file:
            self._metadata, schema = file.metadata, file.schema_arrow
        self.rows: int = self._metadata.num_rows
        self.row_groups: list[int] = [
            self._metadata.row_group(index).num_rows
            for index in range(self._metadata.num_row_groups)
        ]
        self.columns = parquet.find_columns(path, schema.names, REQUIRED_COLUMNS, OPTIONAL_COLUMNS)
        kinds = {name: schema.field(column).type for name, column in self.columns.items()}
        self.id_type = parquet.id_type(path, "subject_id", kinds["subject_id"])
        self.time_type = parquet.time_type(path, "time", kinds["time"])
        self._check_types(kinds)
        self._text_columns = [
            self.columns[name]
            for name in _DICTIONARY_COLUMNS
            if name in kinds and parquet.is_text(kinds[name])
        ]

    def read(self, row_groups: Sequence[int], most_rows: int = 1 << 20) -> Iterator[pa.Table]:
        """Tables of the five columns, each in one chunk, with all text dictionary-encoded."""
        columns = list(self.columns.values())
        with parquet.reading(self.path), self._open(self._text_columns) as file:
            if sum(self.row_groups[index] for index in row_groups) <= most_rows:
                yield self._canonical(file.read_row_groups(row_groups, columns, use_threads=False))
                return
            for batch in file.iter_batches(most_rows, row_groups, columns, use_threads=False):
                yield self._canonical(pa.table(batch))

    def _open(self, dictionaries: Sequence[str] = ()) -> pq.ParquetFile:
        # Spark's INT96 times would wrap around in nanoseconds at a placeholder year like 9999.
        return pq.ParquetFile(
            self.path,
            metadata=self._metadata,
            read_dictionary=dictionaries,
            coerce_int96_timestamp_unit="us",
            pre_buffer=False,
        )

    def _check_types(self, kinds: dict[str, pa.DataType]) -> None:
        for name, kind in kinds.items():
            if pa.types.is_null(kind):
                continue
            if name == "numeric_value" and not (parquet.is_number(kind) or kind == pa.bool_()):
                raise parquet.wrong_type(self.path, name, kind, "numbers")
            # A column with no text in it often arrives typed as float: that is checked on reading.
            readable = parquet.is_text(kind) or parquet.is_number(kind) or kind == pa.bool_()
            if name in ("code", "text_value") and not readable:
                raise parquet.wrong_type(self.path, name, kind, "text")

    def _canonical(self, table: pa.Table) -> pa.Table:
        found = {name: parquet.one_chunk(table[column]) for name, column in self.columns.items()}
        absent = pa.nulls(table.num_rows)
        subjects = found["subject_id"]
        if not parquet.is_text(subjects.type):
            subjects = parquet.as_ids(self.path, "subject_id", subjects)
        return pa.table(
            {
                "subject_id": _encoded(subjects),
                "time": found["time"].cast(self.time_type),
                "code": self._text("code", found["code"]),
                "numeric_value": found.get("numeric_value", absent).cast(pa.float32(), safe=False),
                "text_value": self._text("text_value", found.get("text_value", absent)),
            }
        )

    def _text(self, name: str, values: pa.Array) -> pa.DictionaryArray:
        if pa.types.is_floating(values.type):
            # Whole numbers are spelled without ".0"; any other float has lost its spelling.
            values = parquet.as_ids(self.path, name, values)
        return _encoded(values if parquet.is_text(values.type) else values.cast(pa.string()))


def _encoded(values: pa.Array) -> pa.DictionaryArray:
    kind = pa.string() if parquet.is_text(values.type) else values.type
    if not pa.types.is_dictionary(values.type):
        values = values.cast(kind).dictionary_encode()
    return values.cast(pa.dictionary(pa.int32(), kind))
