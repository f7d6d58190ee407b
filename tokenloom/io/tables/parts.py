"""What the readers of every kind of table file share: their options, and their batches."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import polars as pl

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
    row_limit: LineLimit = _TABLE_ROWS
    by_line: bool = False  # ROW is the line on which a CSV row starts, as a text editor shows it
    # Cells are documents. They are not trimmed, a row of empty ones is kept, a lone column needs
    # no quotes round commas, and Parquet is decoded a few rows at a time.
    documents: bool = False


@dataclass(frozen=True)
class Batch:
    """Some rows of a table, with counts of what the reader left out or read as missing."""

    frame: pl.DataFrame  # the columns asked for, and ROW
    blank_rows: int = 0  # wholly empty rows left out of the frame
    closing_lines: int = 0  # a SQL client's last lines, such as "(2 rows)", left out too
    # For each column, how many values were read as missing through `null_values`.
    null_texts: Mapping[str, int] = field(default_factory=dict)


def in_natural_order(name: str) -> tuple[str, str]:
    """Give a sort key that puts part-2 before part-10."""
    return re.sub(r"\d+", lambda run: run[0].zfill(20), name), name


def check_width(path: Path, columns: int) -> None:
    if columns > _MAX_COLUMNS:
        raise TokenloomError(
            f"{path} has {columns:,} columns, more than the limit of {_MAX_COLUMNS:,}. "
            "Export only those that are needed."
        )
