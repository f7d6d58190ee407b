"""Streaming the rows of one CSV file, every cell as text."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from tokenloom.support.errors import TokenloomError
from tokenloom.tables.csv_blocks import read_blocks
from tokenloom.tables.csv_layout import Layout, check_rows
from tokenloom.tables.parts import ROW, Batch


@dataclass
class CsvPart:
    path: Path
    encoding: str
    layout: Layout
    _quotes_checked: bool = False

    @cached_property
    def columns(self) -> list[tuple[str, pl.DataType]]:
        return [(name, pl.String()) for name in self.layout.names]

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if not self.layout.has_rows:
            return
        names = [str(position) for position in positions]
        skipped: deque[int] = deque()  # blank rows of the wrong width, which the parser drops
        next_row = self.layout.header_row + 1
        for cells in read_blocks(self.path, self.encoding, self.layout, skipped):
            numbers = pl.int_range(next_row, next_row + cells.height + len(skipped), eager=True)
            numbers = numbers.filter(~numbers.is_in(list(skipped))).head(cells.height)
            next_row = numbers[-1] + 1
            blank = 0
            while skipped and skipped[0] < next_row:
                skipped.popleft()
                blank += 1
            self._check_quotes(cells)
            cells = cells.with_columns(numbers.alias(ROW))
            frame = self._without_blank_rows(cells).select(*names, ROW)
            blank += cells.height - frame.height
            frame = frame.with_columns(_tidy(frame[name]) for name in names)
            for start in range(0, max(frame.height, 1), rows):
                yield Batch(frame.slice(start, rows), 0 if start else blank)
        if skipped:
            schema = {**dict.fromkeys(names, pl.String()), ROW: pl.Int64()}
            yield Batch(pl.DataFrame(schema=schema), len(skipped))

    def _check_quotes(self, cells: pl.DataFrame) -> None:
        """A stray quote swallows the rows after it, and the fast parser lets that pass."""
        if self._quotes_checked:
            return
        spans_lines = pl.all().str.contains(r"[\r\n]").any()
        if any(cells.select(spans_lines).row(0)):
            check_rows(self.path, self.encoding, self.layout)
            self._quotes_checked = True

    def _without_blank_rows(self, cells: pl.DataFrame) -> pl.DataFrame:
        header = self.layout.names
        trimmed = [
            pl.nth(at).str.strip_chars().str.strip_prefix("\ufeff") for at in range(len(header))
        ]
        suspects = cells.filter(trimmed[0].is_in(["", header[0]]))
        if suspects.is_empty():
            return cells
        repeats = suspects.filter(cell == name for cell, name in zip(trimmed, header, strict=True))
        if repeats.height and len(header) > 1:
            raise TokenloomError(
                f"{self.path}, row {repeats[ROW][0]} repeats the header. Delete that row, or keep "
                "the files that were joined as separate parts in a folder."
            )
        blank = suspects.filter(cell == "" for cell in trimmed)
        return cells.filter(~pl.col(ROW).is_in(blank[ROW].implode()))


def _tidy(cells: pl.Series) -> pl.Expr:
    text = pl.col(cells.name)
    if cells.str.starts_with(' "').any():  # after padding, the parser takes quotes for text
        text = text.str.replace(r'^ "([^"]*)"\s*$', "${1}")
    text = text.str.strip_chars()
    return pl.when(text != "").then(text)
