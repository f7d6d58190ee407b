"""Streaming the rows of one Parquet file."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.collated import parquet_input
from tokenloom.support.errors import TokenloomError
from tokenloom.tables.parts import ROW, Batch, check_width

_Fields = Mapping[str, pa.Field]
_LARGEST_GROUP = 1 << 20  # rows


def _is_ordinary(file: pq.ParquetFile) -> bool:
    """Polars loads several row groups whole, and trips on odd types in any column."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    kinds = file.schema_arrow.types
    return (
        all(group.num_rows <= _LARGEST_GROUP for group in groups)
        and all(column.physical_type != "INT96" for column in file.schema)
        and all(getattr(kind, "tz", None) in (None, "UTC") for kind in kinds)
        and not any(map(pa.types.is_decimal256, kinds))
        and len(set(file.schema_arrow.names)) == len(kinds)
    )


class ParquetPart:
    def __init__(self, path: Path) -> None:
        self.path = path
        with parquet_input.opened(path) as file:
            self._fields = list(file.schema_arrow)
            self._is_ordinary = _is_ordinary(file)
        check_width(path, len(self._fields))
        self.columns = [(field.name.strip(), self._dtype(field)) for field in self._fields]

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        fields = {str(position): self._fields[position] for position in positions}
        plain = self._is_ordinary and fields and all(map(self._is_plain, fields.values()))
        next_row = 1
        with parquet_input.reading(self.path):
            for columns, count in (self._by_polars if plain else self._by_arrow)(fields, rows):
                numbers = pl.int_range(next_row, next_row + count, eager=True)
                next_row += count
                yield Batch(pl.DataFrame([*columns, numbers.alias(ROW)]))

    def _by_polars(self, fields: _Fields, rows: int) -> Iterator[tuple[list[pl.Series], int]]:
        """More than twice as fast as Arrow, whose text has to be copied into Polars' layout."""
        scan = pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
        chosen = scan.select(pl.nth(int(position)).alias(position) for position in fields)
        try:
            for frame in chosen.collect_batches(chunk_size=rows):
                yield frame.get_columns(), len(frame)
        except pl.exceptions.PolarsError as error:
            raise pa.ArrowInvalid(str(error)) from error

    def _by_arrow(self, fields: _Fields, rows: int) -> Iterator[tuple[list[pl.Series], int]]:
        with parquet_input.opened(self.path) as file:
            for block in file.iter_batches(rows, columns=[field.name for field in fields.values()]):
                columns = [
                    pl.Series(name, block[field.name].cast(self._arrow_type(field)))
                    for name, field in fields.items()
                ]
                yield columns, block.num_rows

    def _is_plain(self, field: pa.Field) -> bool:
        return bool(self._arrow_type(field) == field.type)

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
