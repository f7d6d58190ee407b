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
    _rounded: dict[int, int]  # by position, a workbook's first row with a rounded number

    @cached_property
    def columns(self) -> list[tuple[str, pl.DataType]]:
        return [(name, pl.String()) for name in self.layout.names]

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if rounded := self._rounded.keys() & set(positions):
            name, row = self.layout.names[min(rounded)], self._rounded[min(rounded)]
            raise TokenloomError(
                f'{self.path}, column "{name}", row {row} has a number of over 15 digits, which a '
                "spreadsheet rounds. Export the column again as text, or delete it."
            )
        names = [str(position) for position in positions]
        reader = BlockReader(f"{self.path}, line", self.layout, self.options)
        with self._open() as file, closing(reader.blocks(file)) as blocks:
            for block in blocks:
                cells = self._without_blank_rows(block.frame)
                read = [self._column(cells[name]) for name in names]
                null_texts = {column.name: count for column, count in read if count}
                frame = pl.DataFrame([*(column for column, _ in read), cells[ROW]])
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

    def _column(self, cells: pl.Series) -> tuple[pl.Series, int]:
        """Trim a table's cells, make the empty ones missing, and count the null texts."""
        if self.options.documents:
            return cells, cells.null_count()
        text = cells.str.strip_chars()
        lengths = text.str.len_bytes()
        if (padded := lengths != cells.str.len_bytes()).any():
            # The parser misses null texts and quotes that are padded, as SQL clients pad them.
            is_null = padded & text.is_in([*filter(None, self.options.null_values)])
            text = cells.str.replace(r'^ "([^"]*)"\s*$', "${1}").str.strip_chars()
            text = text.set(is_null.fill_null(False), None)
            lengths = text.str.len_bytes()
        null_texts = text.null_count()
        if lengths.min() == 0:
            text = pl.select(pl.when(lengths > 0).then(text).alias(text.name)).to_series()
        return text, null_texts


def open_csv(path: Path, options: ReadOptions, wanted: Collection[str]) -> CsvPart | None:
    """Find the header of a CSV file or workbook by the `wanted` names. None if it is empty."""
    opener: _Opener = partial(open_text, path, options.encoding)
    rounded: dict[int, int] = {}
    if is_workbook(path):
        text, rounded = sheet_as_csv(path, options.decimal_mark or ".")
        opener = partial(io.StringIO, text, newline="")
        options = replace(options, delimiter=",", by_line=False)
    with opener() as file:
        lines = checked_lines(file, path, options.encoding, options.row_limit)
        layout = find_layout(path, lines, options.delimiter, wanted)
    if layout and not layout.names:
        raise TokenloomError(f"{path} does not start with a row of column names. Add one.")
    return CsvPart(path, options, layout, opener, rounded) if layout else None
