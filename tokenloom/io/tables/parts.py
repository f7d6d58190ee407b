"""What the readers of every kind of table file share: their options, and their batches."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Protocol, Self

import polars as pl

from tokenloom.io.object_storage import SourcePath
from tokenloom.io.tables.dictionaries import Dictionary
from tokenloom.io.tables.lines import LineLimit
from tokenloom.support.errors import TokenloomError

ROW = "__row__"  # a column added to every batch, so that an error can name its row
_MAX_COLUMNS = 20_000  # a spreadsheet has at most 16,384
_TABLE_ROWS = LineLimit(4 * 2**20, "4 MiB. Store the table as Parquet.")

DecimalMark = Literal[".", ","]


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table's files. Only `documents` applies to Parquet."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal_mark: DecimalMark | None = None
    null_values: tuple[str, ...] = ("NULL", "\\N")  # unquoted texts that mean missing in CSV
    # In a tab-separated file, a quote that does not enclose a whole cell on one line is text.
    keep_stray_quotes: bool = False
    row_limit: LineLimit = _TABLE_ROWS
    by_line: bool = False  # ROW is the line on which a CSV row starts, as a text editor shows it
    # Cells are documents. They are not trimmed, a row of empty ones is kept, a lone column needs
    # no quotes round commas, and Parquet is decoded a few rows at a time.
    documents: bool = False


@dataclass(frozen=True)
class Batch:
    """Some rows of a table, with counts of what the reader left out or read as missing."""

    columns: Mapping[str, pl.Series | Dictionary]  # those asked for, and ROW
    blank_rows: int = 0  # wholly empty rows left out of the frame
    closing_lines: int = 0  # a SQL client's last lines, such as "(2 rows)", left out too
    # For each column, how many values were read as missing through `null_values`.
    null_texts: Mapping[str, int] = field(default_factory=dict)
    _decoded: dict[str, pl.Series] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, columns: Iterable[pl.Series | Dictionary]) -> Self:
        return cls({column.name: column for column in columns})

    def __len__(self) -> int:
        return len(self[ROW])

    def __getitem__(self, name: str) -> pl.Series:
        """Give a column's value for each row. A dictionary is decoded when first asked for."""
        if not isinstance(column := self.columns[name], Dictionary):
            return column
        if name not in self._decoded:
            self._decoded[name] = column.decode()
        return self._decoded[name]

    @cached_property
    def frame(self) -> pl.DataFrame:
        return self.select(self.columns)

    def select(self, names: Iterable[str]) -> pl.DataFrame:
        return pl.DataFrame([self[name] for name in names])

    def values(self, name: str) -> pl.Series:
        """Give every value of a column, in any order, with few repeats and perhaps some others."""
        column = self.columns[name]
        return column.values if isinstance(column, Dictionary) else column

    def filter(self, keep: pl.Series) -> Self:
        return replace(self, columns={name: c.filter(keep) for name, c in self.columns.items()})

    def slices(self, rows: int) -> Iterator["Batch"]:
        """Cut it into batches of at most `rows` rows. The first takes all the counts."""
        if len(self) or self.blank_rows or self.closing_lines:
            for start in range(0, max(len(self), 1), rows):
                cut = {name: column.slice(start, rows) for name, column in self.columns.items()}
                yield Batch(cut) if start else replace(self, columns=cut)


class Part(Protocol):
    """One file of a table.

    Its `columns` may have empty or repeated names, so `batches` takes positions, and names each
    column by its position.
    """

    @property
    def path(self) -> SourcePath: ...

    @property
    def columns(self) -> list[tuple[str, pl.DataType]]: ...

    def pieces(self, rows: int) -> list[range]:
        """Divide it into pieces of about `rows` rows that can each be read alone, if it has any."""

    def batches(
        self, positions: Sequence[int], rows: int, piece: range | None = None
    ) -> Iterator[Batch]:
        """Read one piece or all, at most `rows` rows at a time."""


def in_natural_order(name: str) -> tuple[str, str]:
    """Give a sort key that puts part-2 before part-10."""
    return re.sub(r"\d+", lambda run: run[0].zfill(20), name), name


def check_width(path: SourcePath, columns: int) -> None:
    if columns > _MAX_COLUMNS:
        raise TokenloomError(
            f"{path} has {columns:,} columns, more than the limit of {_MAX_COLUMNS:,}. "
            "Export only those that are needed."
        )
