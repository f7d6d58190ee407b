"""A table of one or more files, read as a stream of frames with the same columns."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from urllib.parse import unquote

import polars as pl

from tokenloom.io.columns import Header, folded
from tokenloom.io.object_storage import SourcePath, map_files, relative
from tokenloom.io.tables.csv_files import open_csv
from tokenloom.io.tables.dictionaries import Dictionary
from tokenloom.io.tables.finding import TableFiles, is_parquet
from tokenloom.io.tables.parquet_files import ParquetPart
from tokenloom.io.tables.parts import ROW, Batch, DecimalMark, Part, ReadOptions
from tokenloom.support.errors import TokenloomError

__all__ = ["ROW", "Batch", "DecimalMark", "Piece", "ReadOptions", "Table", "open_table"]

Piece = tuple[int, range | None]  # a part's index, and one of its pieces or all
_ROWS_PER_PART = 2**40  # ROW is the part's index times this, plus the row's number in the part


class Table:
    """The parts of a table, read as one. Columns are matched by name across the parts.

    `schema` gives each column a type that holds the values of every part. `is_text` is true unless
    the parts are Parquet; every column is then a string.
    """

    def __init__(
        self, path: SourcePath, parts: Sequence[Part], decimal_mark: DecimalMark | None
    ) -> None:
        self.path = path
        self.decimal_mark = decimal_mark
        self.is_text = not is_parquet(parts[0].path)
        self.parts = list(parts)
        dtypes: dict[str, list[pl.DataType]] = {}
        for part in parts:
            own = {name for name, _ in part.columns}
            known = {folded(name): name for name in dtypes if name not in own}
            columns = [*part.columns, *((key, pl.String()) for key in self._folder_values(part))]
            for name, dtype in columns:
                if name:
                    spelling = name if name in dtypes else known.get(folded(name), name)
                    dtypes.setdefault(spelling, []).append(dtype)
        common = {name: _common_type(found) for name, found in dtypes.items()}
        self._clashes = {name: dtypes[name] for name, dtype in common.items() if dtype is None}
        self.schema: dict[str, pl.DataType] = {
            name: dtypes[name][0] if dtype is None else dtype for name, dtype in common.items()
        }
        self._header = Header(path, self.schema)
        self._headers = {p.path: Header(p.path, (name for name, _ in p.columns)) for p in parts}

    def resolve(self, name: str) -> str | None:
        """Find the table's own spelling of a column's name, or None if it has no such column."""
        if own := self._header.find(name):
            for header in self._headers.values():
                header.position(own)  # which refuses a repeated name
        return own

    def pieces(self, rows: int) -> Sequence[Piece | None]:
        """Divide the table into pieces that `batches` can read in any order. None is all of it."""
        whole: Sequence[range | None] = [None]
        parts = enumerate(self.parts)
        return [(at, piece) for at, part in parts for piece in part.pieces(rows) or whole]

    def positions(self, part: int, columns: Sequence[str]) -> list[int]:
        """Find where a part has these columns."""
        found = (self._source(self.parts[part], name) for name in columns)
        return sorted({source for source in found if isinstance(source, int)})

    def batches(
        self, columns: Sequence[str], rows: int, piece: Piece | None = None
    ) -> Iterator[Batch]:
        """Read the columns in file order, at most `rows` rows at a time. ROW rises, with gaps."""
        pieces = [piece] if piece else [(index, None) for index in range(len(self.parts))]
        by_part = [{n: self._source(self.parts[at], n) for n in columns} for at, _ in pieces]
        for (index, within), sources in zip(pieces, by_part, strict=True):
            for batch in self.parts[index].batches(self.positions(index, columns), rows, within):
                read = {name: self._column(name, source, batch) for name, source in sources.items()}
                read[ROW] = batch[ROW] + index * _ROWS_PER_PART if index else batch[ROW]
                null_texts = {
                    name: count
                    for name, source in sources.items()
                    if isinstance(source, int) and (count := batch.null_texts.get(str(source)))
                }
                yield replace(batch, columns=read, null_texts=null_texts)

    def locate(self, row: int) -> str:
        """Name the file and row that a value of ROW stands for."""
        index, number = divmod(row, _ROWS_PER_PART)
        return f"{self.parts[index].path}, row {number}"

    def _column(self, name: str, source: int | str | None, batch: Batch) -> pl.Series | Dictionary:
        if not isinstance(source, int):
            return pl.repeat(source, len(batch), dtype=pl.String, eager=True).alias(name)
        column = batch.columns[str(source)]
        if isinstance(column, pl.Series) and column.dtype != self.schema[name]:
            column = column.cast(self.schema[name])
        return column.alias(name)

    def _source(self, part: Part, name: str) -> int | str | None:
        """Give a column's position in a part, or else the value that its folder's name gives it."""
        if name in self._clashes:
            dtypes = " and ".join(sorted({str(dtype) for dtype in self._clashes[name]}))
            raise TokenloomError(
                f'{self.path}, column "{name}" is {dtypes} in different parts. '
                "Export all parts with one type."
            )
        position = self._headers[part.path].position(name)
        if position is not None:
            return position
        for key, value in self._folder_values(part).items():
            if folded(key) == folded(name):
                return value
        raise TokenloomError(
            f'{part.path} has no column "{name}". Add it, or move the file out of {self.path} '
            "if it belongs to another table."
        )

    def _folder_values(self, part: Part) -> dict[str, str | None]:
        """Give the columns that Hive and Spark keep only in folder names, such as year=2020."""
        own = {folded(name) for name, _ in part.columns}
        pairs = (step.partition("=") for step in relative(part.path, self.path).parts[:-1])
        return {
            unquote(key): None if value in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(value)
            for key, equals, value in pairs
            if equals and folded(unquote(key)) not in own
        }


def open_table(files: TableFiles, options: ReadOptions, wanted: Collection[str]) -> Table:
    """Open a table, reading only its headers.

    `wanted` holds the expected column names, which tell a CSV file's header from titles above it.
    """

    def open_part(path: SourcePath) -> Part | None:
        return ParquetPart(path) if is_parquet(path) else open_csv(path, options, wanted)

    parts = [part for part in map_files(open_part, files.files) if part]
    if not parts:
        raise TokenloomError(f"{files.path} is empty. It needs at least a row of column names.")
    return Table(files.path, parts, options.decimal_mark)


def _common_type(dtypes: Sequence[pl.DataType]) -> pl.DataType | None:
    """Find the type that holds the values of every part, if there is one."""
    distinct = list(dict.fromkeys(dtype for dtype in dtypes if dtype != pl.Null))
    if len(distinct) <= 1:
        return distinct[0] if distinct else pl.Null()
    if all(dtype.is_integer() for dtype in distinct):
        return pl.Int128() if pl.UInt64() in distinct else pl.Int64()
    if all(dtype.is_numeric() for dtype in distinct):
        return pl.Float64()
    if all(dtype.is_integer() or dtype == pl.String for dtype in distinct):
        return pl.String()
    if all(isinstance(dtype, pl.Datetime | pl.Date) for dtype in distinct):
        zoned = {getattr(dtype, "time_zone", None) is not None for dtype in distinct}
        if len(zoned) == 1:
            return pl.Datetime("us", "UTC" if True in zoned else None)
    return None
