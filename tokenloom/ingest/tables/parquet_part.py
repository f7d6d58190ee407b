"""Streaming the rows of one Parquet file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.collated import parquet_input
from tokenloom.ingest.tables.parts import ROW, Batch
from tokenloom.support.errors import TokenloomError


class ParquetPart:
    def __init__(self, path: Path) -> None:
        self.path = path
        with parquet_input.reading(path), self._open() as file:
            self._fields = list(file.schema_arrow)
        self.columns = [(field.name.strip(), self._dtype(field)) for field in self._fields]

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        fields = {str(position): self._fields[position] for position in positions}
        next_row = 1
        with parquet_input.reading(self.path), self._open() as file:
            for block in file.iter_batches(rows, columns=[field.name for field in fields.values()]):
                columns = [
                    pl.Series(name, block[field.name].cast(self._arrow_type(field)))
                    for name, field in fields.items()
                ]
                numbers = pl.int_range(next_row, next_row + block.num_rows, eager=True)
                next_row += block.num_rows
                yield Batch(pl.DataFrame([*columns, numbers.alias(ROW)]))

    def _open(self) -> pq.ParquetFile:
        # Spark's INT96 times would wrap around in nanoseconds at a placeholder year like 9999.
        # The buffer keeps a huge row group from being loaded whole.
        return pq.ParquetFile(
            self.path, coerce_int96_timestamp_unit="us", pre_buffer=False, buffer_size=2**20
        )

    def _arrow_type(self, field: pa.Field) -> pa.DataType:
        kind = parquet_input.plain_type(field.type)
        if pa.types.is_timestamp(kind):
            try:
                return parquet_input.time_type(self.path, field.name, kind)
            except TokenloomError:  # an offset such as +05:30; the instants are the same
                return pa.timestamp(kind.unit, "UTC")
        if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
            return pa.large_string()  # some writers do not mark their text as text
        if pa.types.is_decimal256(kind):
            return pa.large_string()  # too wide for Polars
        return pa.float32() if pa.types.is_float16(kind) else kind

    def _dtype(self, field: pa.Field) -> pl.DataType:
        return pl.Series(pa.nulls(0, self._arrow_type(field))).dtype
