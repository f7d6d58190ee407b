"""Where a CSV file's header is, what separates its cells, and which line breaks its rules."""

import codecs
import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tokenloom.support.errors import TokenloomError

MAX_ROW_BYTES = 4 * 2**20
_HEAD_LINES = 200
_DELIMITERS = ",;\t|"
_WRONG_BYTE = "\udcff"  # no decoder gives this

codecs.register_error(
    "tokenloom.mark",
    lambda error: (_WRONG_BYTE, getattr(error, "end")),  # noqa: B009
)
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES))


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    header_row: int  # from 1, as a spreadsheet shows it
    header_line: int  # where the header ends: a quoted cell may span lines
    has_rows: bool


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def find_layout(
    path: Path, encoding: str, delimiter: str | None, wanted: Collection[str]
) -> Layout | None:
    """The header is the first row with the most `wanted` names. None if the file is empty."""
    with _lines(path, encoding) as lines:
        head = list(islice(lines, _HEAD_LINES))
    if not any(line.strip() for line in head):
        return None
    if stated := re.match(r'"?sep=(.)"?[,;\s]*$', head[0], re.IGNORECASE):
        delimiter, head[0] = delimiter or stated[1], "\n"
    names = {name.strip().casefold() for name in wanted} - {""}
    choices = [_header(head, mark, names) for mark in delimiter or _DELIMITERS]
    _, layout, above = max(choices, key=lambda choice: choice[0])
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
        named = len(wanted & {cell.casefold() for cell in cells})
        return named, sum(map(bool, cells)) >= (2 if width > 1 else 1)

    at = max(range(len(rows)), key=lambda index: fit(rows[index]))
    layout = Layout(delimiter, tuple(rows[at]), at + 1, ends[at], ends[at] < len(head))
    return (fit(rows[at])[0], widths[width] if width > 1 else 0, width), layout, rows[:at]


def check_rows(path: Path, encoding: str, layout: Layout) -> None:
    """Refuse the first faulty line. This is slow, so it runs only when there is cause."""
    with _lines(path, encoding) as lines:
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
                        "separator, set delimiter.",
                        private=layout.delimiter.join(cells)[:200],
                    )
                line = layout.header_line + reader.line_num + 1
        except csv.Error as error:
            raise TokenloomError(
                f"{path}, line {line} opens a quote that does not close at the end of a value. "
                'Close it, and write a quote inside a quoted value twice ("").'
            ) from error


@contextmanager
def _lines(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    opener = gzip.open if is_gzip(path) else open
    try:
        with opener(path, "rt", encoding=encoding, errors="tokenloom.mark", newline="") as file:
            yield _checked(path, encoding, iter(lambda: file.readline(2 * MAX_ROW_BYTES), ""))
    except UnicodeError as error:
        raise _wrong_encoding(path, encoding, 1) from error
    except LookupError as error:
        raise TokenloomError(
            f'{path}: the encoding "{encoding}" is unknown. Try utf-8, utf-16, cp1252 or latin-1.'
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TokenloomError(
            f"{path} is cut short, damaged or not gzip. Write or copy it again."
        ) from error


def _checked(path: Path, encoding: str, lines: Iterator[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if number == 1:
            if line.startswith(("PK\x03\x04", "PAR1\x15")):
                raise TokenloomError(
                    f"{path} is a workbook, an archive or Parquet under another name. "
                    "Save it as CSV, or correct its suffix."
                )
            if line.startswith("ï»¿"):  # the mark of UTF-8, read as single bytes
                raise _wrong_encoding(path, encoding, 1)
            line = line.removeprefix("\ufeff")
        if _WRONG_BYTE in line:
            raise _wrong_encoding(path, encoding, number)
        if "\0" in line and number == 1:  # UTF-16 with no byte-order mark
            raise _wrong_encoding(path, encoding, number)
        if len(line) > MAX_ROW_BYTES:
            raise TokenloomError(
                f"{path}, line {number} is longer than the limit of {MAX_ROW_BYTES >> 20} MiB. "
                "Store the table as Parquet."
            )
        yield line


def _wrong_encoding(path: Path, encoding: str, line: int) -> TokenloomError:
    return TokenloomError(
        f"{path}, line {line} is not {encoding} text. Set encoding to the one that the file was "
        "saved in, such as utf-8, cp1252, latin-1 or utf-16."
    )
