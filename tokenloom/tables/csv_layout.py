"""Where a CSV file's header is, what separates its cells, and which line breaks its rules."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tokenloom.support.errors import TokenloomError
from tokenloom.tables.lines import LineLimit, open_lines
from tokenloom.tables.names import folded
from tokenloom.tables.parts import check_width

MAX_ROW_BYTES = 4 * 2**20
_HEAD_LINES = 200
_DELIMITERS = ",;\t|"
_TABLE_LINES = LineLimit(MAX_ROW_BYTES, f"{MAX_ROW_BYTES >> 20} MiB. Store the table as Parquet.")

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES))


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    header_row: int  # from 1, as a spreadsheet shows it
    header_line: int  # where the header ends: a quoted cell may span lines
    has_rows: bool


def find_layout(
    path: Path,
    encoding: str,
    delimiter: str | None,
    wanted: Collection[str],
    limit: LineLimit = _TABLE_LINES,
) -> Layout | None:
    """The header is the first row with the most `wanted` names. None if the file is empty."""
    head, size = [], 0
    with open_lines(path, encoding, limit) as lines:
        for line in islice(lines, _HEAD_LINES):
            head.append(line)
            if (size := size + len(line)) > 2 * MAX_ROW_BYTES:
                break
    if not any(line.strip() for line in head):
        return None
    if stated := re.match(r'"?sep=(.)"?[,;\s]*$', head[0], re.IGNORECASE):
        delimiter, head[0] = delimiter or stated[1], "\n"
    names = {folded(name) for name in wanted} - {""}
    choices = [_header(head, mark, names) for mark in delimiter or _DELIMITERS]
    _, layout, above = max(choices, key=lambda choice: choice[0])
    check_width(path, len(layout.names))
    filled = sum(map(bool, layout.names))
    for number, cells in enumerate(above, 1):
        if len(cells) == len(layout.names) and sum(map(bool, cells)) >= max(filled, 2):
            raise TokenloomError(
                f"{path}, row {number} looks like data, but the header is in row "
                f"{layout.header_row}. Move the header up, or delete the rows above it."
            )
    return layout


def _header(
    head: list[str], delimiter: str, wanted: set[str]
) -> tuple[tuple[int, int, int], Layout, list[list[str]]]:
    """How well this delimiter fits, the layout that it gives, and the rows above the header."""
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows, ends = [], []
    with suppress(csv.Error):  # reading the rows reports it, with its line
        for cells in reader:
            rows.append([cell.strip() for cell in cells])
            ends.append(reader.line_num)
    if not rows:
        return (0, 0, 0), Layout(delimiter, (), 1, 1, False), []
    widths = Counter(len(cells) for cells in rows if any(cells))
    width = max(widths, key=lambda width: (widths[width], width), default=0)

    def fit(cells: list[str]) -> tuple[int, bool]:
        named = len(wanted & {folded(cell) for cell in cells})
        return named, sum(map(bool, cells)) >= (2 if width > 1 else 1)

    at = max(range(len(rows)), key=lambda index: fit(rows[index]))
    layout = Layout(delimiter, tuple(rows[at]), at + 1, ends[at], ends[at] < len(head))
    return (fit(rows[at])[0], widths[width] if width > 1 else 0, width), layout, rows[:at]


def check_rows(path: Path, encoding: str, layout: Layout) -> None:
    """Refuse the first faulty line. This is slow, so it runs only when there is cause."""
    with open_lines(path, encoding, _TABLE_LINES) as lines:
        reader = csv.reader(
            islice(lines, layout.header_line, None), delimiter=layout.delimiter, strict=True
        )
        line = layout.header_line + 1
        try:
            for cells in reader:
                if len(cells) != len(layout.names) and "".join(cells).strip():
                    raise TokenloomError(
                        f"{path}, line {line} has {len(cells)} field(s), but the header has "
                        f"{len(layout.names)}. Mend or delete the line; a value that holds "
                        f"{layout.delimiter!r} needs double quotes. If that is not the "
                        "separator, set delimiter in a collation config, or save with commas.",
                        private=layout.delimiter.join(cells)[:200],
                    )
                line = layout.header_line + reader.line_num + 1
        except csv.Error as error:
            raise TokenloomError(
                f"{path}, line {line} opens a quote that does not close at the end of a value. "
                'Close it, and write a quote inside a quoted value twice ("").'
            ) from error
