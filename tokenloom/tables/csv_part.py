"""Streaming the rows of one CSV file or workbook, every cell as text."""

import io
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO

import polars as pl

from tokenloom.support.errors import TokenloomError
from tokenloom.tables.csv_blocks import BlockReader
from tokenloom.tables.csv_layout import Layout, find_layout
from tokenloom.tables.finding import is_workbook
from tokenloom.tables.lines import checked_lines, open_text
from tokenloom.tables.parts import ROW, Batch, ReadOptions
from tokenloom.tables.workbooks import sheet_as_csv

_Opener = Callable[[], AbstractContextManager[IO[str]]]


@dataclass
class CsvPart:
    path: Path
    options: ReadOptions
    layout: Layout
    _open: _Opener

    @cached_property
    def columns(self) -> list[tuple[str, pl.DataType]]:
        return [(name, pl.String()) for name in self.layout.names]

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        names = [str(position) for position in positions]
        reader = BlockReader(f"{self.path}, line", self.layout, self.options)
        with self._open() as file, closing(reader.blocks(file)) as blocks:
            for block in blocks:
                cells = self._without_blank_rows(block.frame)
                columns = [cells[name] for name in names]
                if not self.options.documents:
                    columns = [self._without_padded_nulls(column) for column in columns]
                null_texts = {c.name: c.null_count() for c in columns if c.has_nulls()}
                frame = pl.DataFrame([*columns, cells[ROW]])
                if not self.options.documents:
                    frame = frame.with_columns(map(_tidy, columns))
                blank = block.blank_rows + len(block.frame) - len(frame)
                if len(frame) or blank or block.closing_lines:
                    yield Batch(frame.head(rows), blank, block.closing_lines, null_texts)
                for start in range(rows, len(frame), rows):
                    yield Batch(frame.slice(start, rows))

    def _without_blank_rows(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Drop the rows of a table that have only empty cells, and refuse a repeated header."""
        header = self.layout.names
        trimmed = [
            pl.nth(at).str.strip_chars().str.strip_prefix("\ufeff") for at in range(len(header))
        ]
        suspects = cells.filter(trimmed[0].is_in(["", header[0]]))
        if suspects.is_empty():
            return cells
        repeats = suspects.filter(cell == name for cell, name in zip(trimmed, header, strict=True))
        if repeats.height and len(header) > 1:
            unit = "line" if self.options.by_line else "row"
            raise TokenloomError(
                f"{self.path}, {unit} {repeats[ROW][0]} repeats the header. Delete that {unit}, or "
                "keep the files that were joined as separate parts in a folder."
            )
        if self.options.documents:
            return cells
        blank = suspects.filter(cell == "" for cell in trimmed)
        return cells.filter(~pl.col(ROW).is_in(blank[ROW].implode()))

    def _without_padded_nulls(self, cells: pl.Series) -> pl.Series:
        """The parser knows a null text only bare, and SQL clients pad cells to one width."""
        padded = cells.str.starts_with(" ") | cells.str.ends_with(" ")
        if not padded.any():
            return cells
        is_null = padded & cells.str.strip_chars().is_in([*filter(None, self.options.null_values)])
        return cells.set(is_null.fill_null(False), None)


def open_csv(path: Path, options: ReadOptions, wanted: Collection[str]) -> CsvPart | None:
    """Find the header of a CSV file or workbook by the `wanted` names. None if it is empty."""
    opener: _Opener = partial(open_text, path, options.encoding)
    if is_workbook(path):
        opener = partial(io.StringIO, sheet_as_csv(path, options.decimal_mark or "."), newline="")
        options = replace(options, delimiter=",", by_line=False)
    with opener() as file:
        lines = checked_lines(file, path, options.encoding, options.row_limit)
        layout = find_layout(path, lines, options.delimiter, wanted)
    if layout and not layout.names:
        raise TokenloomError(f"{path} does not start with a row of column names. Add one.")
    return layout and CsvPart(path, options, layout, opener)


def _tidy(cells: pl.Series) -> pl.Expr:
    text = pl.col(cells.name)
    if cells.str.starts_with(' "').any():  # after padding, the parser takes quotes for text
        text = text.str.replace(r'^ "([^"]*)"\s*$', "${1}")
    text = text.str.strip_chars()
    return pl.when(text != "").then(text)
