"""Where a CSV file's header is, and what separates its cells."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tokenloom.support.errors import TokenloomError
from tokenloom.tables.names import folded
from tokenloom.tables.parts import check_width

_HEAD_CHARACTERS = 8 * 2**20
_HEAD_LINES = 200
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    header_row: int  # from 1, as a spreadsheet shows it
    header_line: int  # where the header ends: a quoted cell may span lines
    has_titles: bool  # whether any row above the header holds text
    is_padded: bool  # whether a space follows a separator in the header


def find_layout(
    path: Path, lines: Iterable[str], delimiter: str | None, wanted: Collection[str]
) -> Layout | None:
    """The header is the first row with the most `wanted` names. None if the file is empty."""
    head, size = [], 0
    for line in islice(lines, _HEAD_LINES):
        head.append(line)
        if (size := size + len(line)) > _HEAD_CHARACTERS:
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
    with suppress(csv.Error):  # such as a very long value: the rows above it are enough
        for cells in reader:
            rows.append([cell.strip() for cell in cells])
            ends.append(reader.line_num)
    if not rows:
        return (0, 0, 0), Layout(delimiter, (), 1, 1, False, False), []
    widths = Counter(len(cells) for cells in rows if any(cells))
    width = max(widths, key=lambda width: (widths[width], width), default=0)

    def fit(cells: list[str]) -> tuple[int, bool]:
        named = len(wanted & {folded(cell) for cell in cells})
        return named, sum(map(bool, cells)) >= (2 if width > 1 else 1)

    at = max(range(len(rows)), key=lambda index: fit(rows[index]))
    has_titles = any(map(any, rows[:at]))
    is_padded = len(rows[at]) > 1 and f"{delimiter} " in head[ends[at] - 1]
    layout = Layout(delimiter, tuple(rows[at]), at + 1, ends[at], has_titles, is_padded)
    return (fit(rows[at])[0], widths[width] if width > 1 else 0, width), layout, rows[:at]
