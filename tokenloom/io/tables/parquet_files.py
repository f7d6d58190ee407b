"""Streaming the rows of one Parquet file, with text in the dictionaries that the file has."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.io import parquet_input
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.tables.dictionaries import Dictionary
from tokenloom.io.tables.parts import ROW, Batch, check_width
from tokenloom.support.errors import TokenloomError

_LARGEST_GROUP = 1 << 20  # rows, for a piece: what is made of one is held in memory
# Few, since stored sizes understate repeated notes, and say nothing of where the long ones are.
_MOST_DOCUMENTS = 128
_DOCUMENT_BLOCK_BYTES = 4 * 2**20


class ParquetPart:
    """One Parquet file of a table. With `documents`, few rows are decoded at a time."""

    def __init__(self, path: SourcePath, documents: bool = False) -> None:
        self.path, self._documents = path, documents
        with parquet_input.opened(path) as file:
            self._fields = list(file.schema_arrow)
            self._metadata = file.metadata
            self._sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            self._encoded = set() if documents else _dictionary_columns(file)
            self._utc_columns = parquet_input.utc_int96_columns(file.metadata)
        check_width(path, len(self._fields))
        self.columns = [(field.name.strip(), self._dtype(field)) for field in self._fields]

    def pieces(self, rows: int) -> list[range]:
        """Give runs of row groups, unless one of them is too large."""
        return self._runs(rows) if max(self._sizes, default=0) <= _LARGEST_GROUP else []

    def batches(
        self, positions: Sequence[int], rows: int, piece: range | None = None
    ) -> Iterator[Batch]:
        fields = {str(position): self._fields[position] for position in positions}
        names = [field.name for field in fields.values()]
        encoded = [name for name in names if name in self._encoded]
        first = 1 + sum(self._sizes[: piece.start if piece else 0])
        with parquet_input.opened(self.path, self._metadata, encoded) as file:
            for block in self._blocks(file, names, rows, piece):
                columns = [self._column(n, block[f.name], f, first) for n, f in fields.items()]
                numbers = pl.Series(ROW, np.arange(first, first + block.num_rows))
                first += block.num_rows
                yield Batch.of([*columns, numbers])

    def _runs(self, rows: int) -> list[range]:
        runs: list[range] = []
        held = 0
        for index, size in enumerate(self._sizes):
            joins = bool(runs) and held + size <= rows
            runs.append(range(runs.pop().start if joins else index, index + 1))
            held = held + size if joins else size
        return runs

    def _blocks(
        self, file: pq.ParquetFile, names: list[str], rows: int, piece: range | None
    ) -> Iterator[pa.RecordBatch]:
        if self._documents:
            yield from _small_blocks(file, names, rows)
            return
        for run in [piece] if piece else self._runs(rows):
            if len(run) > 1 and names:  # streaming would end a batch with each dictionary
                groups = file.read_row_groups(run, names, use_threads=False)
                yield from groups.combine_chunks().to_batches()
            else:
                yield from file.iter_batches(rows, run, names, use_threads=False)

    def _column(
        self, name: str, values: pa.Array, field: pa.Field, first_row: int
    ) -> pl.Series | Dictionary:
        if field.name in self._encoded:
            with suppress(pa.ArrowInvalid):  # not UTF-8, and `_converted` will name the row
                values.dictionary.validate(full=True)
                return Dictionary.from_arrow(name, values)
        return pl.Series(name, self._converted(values, field, first_row))

    def _converted(self, values: pa.Array, field: pa.Field, first_row: int) -> pa.Array:
        kind = self._arrow_type(field)
        if isinstance(values.type, pa.UuidType):
            return pa.array([value and str(value) for value in values.to_pylist()], kind)
        if not parquet_input.is_text(kind) or parquet_input.is_number(values.type):
            return values.cast(kind)
        stored = values.cast(pa.large_binary())
        try:
            return stored.cast(pa.large_string())  # which checks the bytes, as reading does not
        except pa.ArrowInvalid:
            for row, value in enumerate(stored.fill_null(b"").to_pylist(), first_row):
                if value.decode(errors="ignore").encode() != value:
                    raise TokenloomError(
                        f"{self.path}, row {row} is not UTF-8, as text in Parquet must be. "
                        "Export it again."
                    ) from None
            raise

    def _arrow_type(self, field: pa.Field) -> pa.DataType:
        """Choose the type that a column is cast to, so that Polars can hold it."""
        kind = parquet_input.plain_type(field.type)
        if pa.types.is_timestamp(kind):
            if field.name in self._utc_columns:
                return pa.timestamp(kind.unit, "UTC")
            try:
                return parquet_input.time_type(self.path, field.name, kind)
            except TokenloomError:  # an offset such as +05:30; the instants are the same
                return pa.timestamp(kind.unit, "UTC")
        if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
            return pa.large_string()  # some writers do not mark their text as text
        if pa.types.is_decimal256(kind) or isinstance(kind, pa.UuidType):
            return pa.large_string()  # Polars has no such type
        return pa.float32() if pa.types.is_float16(kind) else kind

    def _dtype(self, field: pa.Field) -> pl.DataType:
        return pl.Series(pa.nulls(0, self._arrow_type(field))).dtype


def _dictionary_columns(file: pq.ParquetFile) -> set[str]:
    """Name the columns of text that the file stores in dictionaries, judging by its start."""
    if not file.num_row_groups:
        return set()
    group = file.metadata.row_group(0)
    chunks = map(group.column, range(group.num_columns))
    texts = {field.name for field in file.schema_arrow if parquet_input.is_text(field.type)}
    return texts & {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}


def _small_blocks(file: pq.ParquetFile, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        fitting = _DOCUMENT_BLOCK_BYTES * group.num_rows // max(group.total_byte_size, 1)
        size = min(max(fitting, 1), _MOST_DOCUMENTS, rows)
        yield from file.iter_batches(size, [index], columns, use_threads=False)
