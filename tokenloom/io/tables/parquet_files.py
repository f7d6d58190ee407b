"""Streaming the rows of one Parquet file: with Polars where that is safe, and else with Arrow."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.io import parquet_input
from tokenloom.io.tables.parts import ROW, Batch, check_width
from tokenloom.support.errors import TokenloomError

_Fields = Mapping[str, pa.Field]
_LARGEST_GROUP = 1 << 20  # rows
# Few, since stored sizes understate repeated notes, and say nothing of where the long ones are.
_MOST_DOCUMENTS = 128
_DOCUMENT_BLOCK_BYTES = 4 * 2**20


class ParquetPart:
    """One Parquet file of a table. With `documents`, few rows are decoded at a time."""

    def __init__(self, path: Path, documents: bool = False) -> None:
        self.path, self._documents = path, documents
        with parquet_input.opened(path) as file:
            self._fields = list(file.schema_arrow)
            self._suits_polars = not documents and _suits_polars(file)
            self._utc_columns = parquet_input.utc_int96_columns(file.metadata)
        check_width(path, len(self._fields))
        self.columns = [(field.name.strip(), self._dtype(field)) for field in self._fields]

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        fields = {str(position): self._fields[position] for position in positions}
        use_polars = (
            self._suits_polars and fields and all(map(self._needs_no_cast, fields.values()))
        )
        next_row = 1
        with parquet_input.reading(self.path):
            for columns, count in (self._by_polars if use_polars else self._by_arrow)(fields, rows):
                numbers = pl.int_range(next_row, next_row + count, eager=True)
                next_row += count
                yield Batch(pl.DataFrame([*columns, numbers.alias(ROW)]))

    def _by_polars(self, fields: _Fields, rows: int) -> Iterator[tuple[list[pl.Series], int]]:
        """Read with Polars, which is over twice as fast as Arrow because text is not copied."""
        scan = pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
        chosen = scan.select(pl.nth(int(position)).alias(position) for position in fields)
        try:
            for frame in chosen.collect_batches(chunk_size=rows):
                yield frame.get_columns(), len(frame)
        except pl.exceptions.PolarsError as error:
            raise pa.ArrowInvalid(str(error)) from error

    def _by_arrow(self, fields: _Fields, rows: int) -> Iterator[tuple[list[pl.Series], int]]:
        with parquet_input.opened(self.path) as file:
            names = [field.name for field in fields.values()]
            blocks = (
                _small_blocks(file, names, rows)
                if self._documents
                else file.iter_batches(rows, columns=names)
            )
            first_row = 1
            for block in blocks:
                columns = [
                    pl.Series(name, self._converted(block[field.name], field, first_row))
                    for name, field in fields.items()
                ]
                first_row += block.num_rows
                yield columns, block.num_rows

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

    def _needs_no_cast(self, field: pa.Field) -> bool:
        return bool(self._arrow_type(field) == field.type)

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


def _suits_polars(file: pq.ParquetFile) -> bool:
    """Whether Polars can stream the file.

    It loads several row groups whole, and fails on odd types even in columns that are not read.
    """
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    kinds = file.schema_arrow.types
    return (
        all(group.num_rows <= _LARGEST_GROUP for group in groups)
        and all(column.physical_type != "INT96" for column in file.schema)
        and all(getattr(kind, "tz", None) in (None, "UTC") for kind in kinds)
        and not any(map(pa.types.is_decimal256, kinds))
        and len(set(file.schema_arrow.names)) == len(kinds)
    )


def _small_blocks(file: pq.ParquetFile, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        fitting = _DOCUMENT_BLOCK_BYTES * group.num_rows // max(group.total_byte_size, 1)
        size = min(max(fitting, 1), _MOST_DOCUMENTS, rows)
        yield from file.iter_batches(size, [index], columns, use_threads=False)
