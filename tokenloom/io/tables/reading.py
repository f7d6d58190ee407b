"""A table of one or more files, read as a stream of frames with the same columns."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from tokenloom.io.columns import Header, folded
from tokenloom.io.tables.csv_files import open_csv
from tokenloom.io.tables.finding import TableFiles, is_parquet
from tokenloom.io.tables.parquet_files import ParquetPart
from tokenloom.io.tables.parts import ROW, Batch, DecimalMark, Part, ReadOptions
from tokenloom.support.errors import TokenloomError

__all__ = ["ROW", "Batch", "DecimalMark", "ReadOptions", "Table", "open_table"]

_ROWS_PER_PART = 2**40  # ROW is the part's index times this, plus the row's number in the part


class Table:
    def __init__(self, path: Path, parts: Sequence[Part], decimal_mark: DecimalMark | None) -> None:
        self.path = path
        self.decimal_mark = decimal_mark
        self.is_text = not is_parquet(parts[0].path)
        self._parts = parts
        kinds: dict[str, list[pl.DataType]] = {}
        for part in parts:
            own = {name for name, _ in part.columns}
            known = {folded(name): name for name in kinds if name not in own}
            columns = [*part.columns, *((key, pl.String()) for key in self._folder_values(part))]
            for name, dtype in columns:
                if name:
                    spelling = name if name in kinds else known.get(folded(name), name)
                    kinds.setdefault(spelling, []).append(dtype)
        common = {name: _common_type(found) for name, found in kinds.items()}
        self._clashes = {name: kinds[name] for name, dtype in common.items() if dtype is None}
        self.schema: dict[str, pl.DataType] = {
            name: kinds[name][0] if dtype is None else dtype for name, dtype in common.items()
        }
        self._header = Header(path, self.schema)
        self._headers = {p.path: Header(p.path, (name for name, _ in p.columns)) for p in parts}

    def resolve(self, name: str) -> str | None:
        """The column that a name means: spelled exactly so, or else in any letter case."""
        at = self._header.position(name)
        if at is None:
            return None
        for header in self._headers.values():
            header.position(self._header.names[at])  # which refuses a repeated name
        return self._header.names[at]

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        """At most `rows` rows at a time, in file order. ROW rises, with gaps."""
        columns = list(dict.fromkeys(columns))
        plans = [[self._source(part, name) for name in columns] for part in self._parts]
        for index, (part, plan) in enumerate(zip(self._parts, plans, strict=True)):
            positions = sorted({at for at, _ in plan if at is not None})
            selection = [*(source for _, source in plan), pl.col(ROW) + index * _ROWS_PER_PART]
            for batch in part.batches(positions, rows):
                null_texts = {
                    name: count
                    for name, (at, _) in zip(columns, plan, strict=True)
                    if (count := batch.null_texts.get(str(at)))
                }
                yield replace(batch, frame=batch.frame.select(selection), null_texts=null_texts)

    def locate(self, row: int) -> str:
        index, number = divmod(row, _ROWS_PER_PART)
        return f"{self._parts[index].path}, row {number}"

    def _source(self, part: Part, name: str) -> tuple[int | None, pl.Expr]:
        """Where a part keeps a column, and how that becomes the table's column."""
        if name in self._clashes:
            kinds = " and ".join(sorted({str(dtype) for dtype in self._clashes[name]}))
            raise TokenloomError(
                f'{self.path}, column "{name}" is {kinds} in different parts. '
                "Export all parts with one type."
            )
        at = self._headers[part.path].position(name)
        if at is not None:
            column = pl.col(str(at))
            if part.columns[at][1] != self.schema[name]:
                column = column.cast(self.schema[name])
            return at, column.alias(name)
        for key, value in self._folder_values(part).items():
            if folded(key) == folded(name):
                return None, pl.lit(value, pl.String).alias(name)
        raise TokenloomError(
            f'{part.path} has no column "{name}". Add it, or move the file out of {self.path} '
            "if it belongs to another table."
        )

    def _folder_values(self, part: Part) -> dict[str, str | None]:
        """The columns that Hive and Spark keep only in folder names, such as year=2020."""
        own = {folded(name) for name, _ in part.columns}
        pairs = (step.partition("=") for step in part.path.relative_to(self.path).parts[:-1])
        return {
            unquote(key): None if value in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(value)
            for key, equals, value in pairs
            if equals and folded(unquote(key)) not in own
        }


def open_table(files: TableFiles, options: ReadOptions, wanted: Collection[str]) -> Table:
    """Read the headers only. `wanted` names tell a CSV file's header from the titles above it."""
    parts: list[Part] = []
    for path in files.files:
        if is_parquet(path):
            parts.append(ParquetPart(path))
        elif part := open_csv(path, options, wanted):
            parts.append(part)
    if not parts:
        raise TokenloomError(f"{files.path} is empty. It needs at least a row of column names.")
    return Table(files.path, parts, options.decimal_mark)


def _common_type(kinds: Sequence[pl.DataType]) -> pl.DataType | None:
    """The type that holds the values of every part, if there is one."""
    distinct = list(dict.fromkeys(kind for kind in kinds if kind != pl.Null))
    if len(distinct) <= 1:
        return distinct[0] if distinct else pl.Null()
    if all(kind.is_integer() for kind in distinct):
        return pl.Int128() if pl.UInt64() in distinct else pl.Int64()
    if all(kind.is_numeric() for kind in distinct):
        return pl.Float64()
    if all(kind.is_integer() or kind == pl.String for kind in distinct):
        return pl.String()
    if all(isinstance(kind, pl.Datetime | pl.Date) for kind in distinct):
        zoned = {getattr(kind, "time_zone", None) is not None for kind in distinct}
        if len(zoned) == 1:
            return pl.Datetime("us", "UTC" if True in zoned else None)
    return None
