"""Reading one delimited text file: finding its header, then streaming its rows as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tokenloom.io.columns import folded
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.parquet_input import one_chunk
from tokenloom.io.tables.dictionaries import ARROW_TYPE, Dictionary
from tokenloom.io.tables.finding import is_workbook
from tokenloom.io.tables.lines import checked_lines, open_text
from tokenloom.io.tables.parts import ROW, Batch, ReadOptions, check_width
from tokenloom.io.tables.workbooks import sheet_as_csv
from tokenloom.support.errors import TokenloomError

_HEAD_CHARACTERS = 8 * 2**20
_HEAD_LINES = 200
_DELIMITERS = ",;\t|"

_BLOCK_CHARACTERS = 4 * 2**20
_TAIL_CHARACTERS = 4096  # held back from each block, so that the last one has all closing lines

# What SQL clients print after a result. A spreadsheet may have added empty cells.
_CLOSING_LINE = re.compile(
    r"""\s*(?:
      \(\d+\ (?:rows?|row\(s\))(?:\ affected)?\)                      # psql, SQL Server
    | \(\d+\ (?:Zeile|ligne|fila|rig[ah]|linha|rij)[\w ()]*\)         # the same, translated
    | Completion\ time:\ \d[-+\d:.T]+                                 # SQL Server
    | (?:\d[\d,]*|no)\ (?:rows?|record\(s\))\ selected\.?(?:\ \([\d.]+\ seconds\))?  # Oracle, Db2
    | Elapsed:\ [\d:.]+ | SQL>\ *(?:spool\ off|exit|quit)?            # Oracle
    | (?:\d+\ rows?\ in|Empty)\ set(?:,\ \d+\ warnings?)?\ \([\d.,\ a-z]+\)  # MySQL
    | Time:\ [\d.,]+\ ms(?:\ \([\d:.]+\))? | COPY\ \d+                # psql
    | Time\ taken:\ [\d.]+\ seconds(?:,\ Fetched:?\ \d+\ row\(s\))?   # Hive, Spark
    | \d+\ Row\(s\)\ produced\.\ Time\ Elapsed:\ [\d.]+s              # Snowflake
    )[\s,;|]*""",
    re.VERBOSE | re.IGNORECASE,
)
_LINE_END = r"(?:\r\n?|\n)"
# Between tabs, a cell that starts with a quote but is no quoted value.
_STRAY_QUOTE = re.compile(r'"(?<![^\t\r\n]")(?!(?:[^"\t\r\n]|"")*+" *[\t\r\n])[^\t\r\n]*')

_Opener = Callable[[], AbstractContextManager[IO[str]]]


@dataclass(frozen=True)
class _Layout:
    """A file's delimiter, and its header's names and position."""

    delimiter: str
    names: tuple[str, ...]
    header_row: int  # from 1, as a spreadsheet shows it
    header_line: int  # where the header ends: a quoted cell may span lines
    has_titles: bool  # whether any row above the header holds text
    is_padded: bool  # whether a space follows a separator in the header


@dataclass
class CsvPart:
    """One CSV file or workbook of a table. Every column is text."""

    path: SourcePath
    options: ReadOptions
    layout: _Layout
    _open: _Opener
    _rounded: dict[int, int]  # by position, a workbook's first row with a rounded number

    @cached_property
    def columns(self) -> list[tuple[str, pl.DataType]]:
        return [(name, pl.String()) for name in self.layout.names]

    def pieces(self, rows: int) -> list[range]:
        """Give none, since only reading from the start tells where a row begins."""
        return []

    def batches(
        self, positions: Sequence[int], rows: int, piece: range | None = None
    ) -> Iterator[Batch]:
        if rounded := self._rounded.keys() & set(positions):
            name, row = self.layout.names[min(rounded)], self._rounded[min(rounded)]
            raise TokenloomError(
                f'{self.path}, column "{name}", row {row} has a number of over 15 digits, which a '
                "spreadsheet rounds. Export the column again as text, or delete it."
            )
        names = [str(position) for position in positions]
        reader = _BlockReader(self.path, self.layout, self.options, names)
        with self._open() as file, closing(reader.blocks(file)) as blocks:
            for block in blocks:
                cells = self._without_blank_rows(block)
                read = {name: self._column(cells, name) for name in names}
                yield from replace(
                    Batch.of([*(column for column, _ in read.values()), cells[ROW]]),
                    blank_rows=block.blank_rows + len(block) - len(cells),
                    closing_lines=block.closing_lines,
                    null_texts={name: count for name, (_, count) in read.items() if count},
                ).slices(rows)

    def _without_blank_rows(self, block: Batch) -> Batch:
        """Drop the rows of a table that have only empty cells, and refuse a repeated header."""
        header = self.layout.names
        if not _may_hold_odd_rows(block, header[0]):
            return block
        cells = block.frame
        trimmed = [
            pl.nth(at).str.strip_chars().str.strip_prefix("\ufeff") for at in range(len(header))
        ]
        candidates = cells.filter(trimmed[0].is_in(["", header[0]]))
        repeats = candidates.filter(
            cell == name for cell, name in zip(trimmed, header, strict=True)
        )
        if repeats.height and len(header) > 1:
            unit = "line" if self.options.by_line else "row"
            raise TokenloomError(
                f"{self.path}, {unit} {repeats[ROW][0]} repeats the header. Delete that {unit}, or "
                "keep the files that were joined as separate parts in a folder."
            )
        if self.options.documents:
            return block
        blank = candidates.filter(cell == "" for cell in trimmed)
        return block.filter(~cells[ROW].is_in(blank[ROW].implode()))

    def _column(self, block: Batch, name: str) -> tuple[pl.Series | Dictionary, int]:
        """Trim a table's cells, make the empty ones missing, and count the null texts."""
        column = block.columns[name]
        if not isinstance(column, Dictionary):  # documents, which stay as they are
            return column, column.null_count()
        text = column.values.str.strip_chars()
        if (padded := text != column.values).any():
            # The parser misses null texts and quotes that are padded, as SQL clients pad them.
            is_null = padded & text.is_in([*filter(None, self.options.null_values)])
            text = column.values.str.replace(r'^ "([^"]*)"\s*$', "${1}").str.strip_chars()
            column = column.with_values(text.set(is_null, None))
        null_texts = column.indices.null_count()
        if (is_empty := column.values == "").any():
            column = column.with_values(column.values.set(is_empty, None))
        return column, null_texts


def _may_hold_odd_rows(block: Batch, first_name: str) -> bool:
    """Whether some row starts as a blank row or a repeated header would."""
    cells = block.values("0").str.strip_chars().str.strip_prefix("\ufeff")
    return cells.is_in(["", first_name]).any()


def open_csv(path: SourcePath, options: ReadOptions, wanted: Collection[str]) -> CsvPart | None:
    """Find the header of a CSV file or workbook by the `wanted` names. None if it is empty."""
    opener: _Opener = partial(open_text, path, options.encoding)
    rounded: dict[int, int] = {}
    if is_workbook(path):
        text, rounded = sheet_as_csv(path, options.decimal_mark or ".")
        opener = partial(io.StringIO, text, newline="")
        options = replace(options, delimiter=",", by_line=False)
    with opener() as file:
        lines = checked_lines(file, path, options.encoding, options.row_limit)
        layout = _find_layout(path, lines, options.delimiter, wanted)
    if layout and not layout.names:
        raise TokenloomError(f"{path} does not start with a row of column names. Add one.")
    return CsvPart(path, options, layout, opener, rounded) if layout else None


def _find_layout(
    path: SourcePath, lines: Iterable[str], delimiter: str | None, wanted: Collection[str]
) -> _Layout | None:
    """Find the delimiter and the header: the first row with most `wanted` names. None if empty."""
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
    choices = [_try_delimiter(head, separator, names) for separator in delimiter or _DELIMITERS]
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


def _try_delimiter(
    head: list[str], delimiter: str, wanted: set[str]
) -> tuple[tuple[int, int, int], _Layout, list[list[str]]]:
    """Give a score for this delimiter, the layout under it, and the rows above the header."""
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows, ends = [], []
    with suppress(csv.Error):  # such as a very long value: the rows above it are enough
        for cells in reader:
            rows.append([cell.strip() for cell in cells])
            ends.append(reader.line_num)
    if not rows:
        return (0, 0, 0), _Layout(delimiter, (), 1, 1, False, False), []
    widths = Counter(len(cells) for cells in rows if any(cells))
    width = max(widths, key=lambda width: (widths[width], width), default=0)

    def fit(cells: list[str]) -> tuple[int, bool]:
        named = len(wanted & {folded(cell) for cell in cells})
        return named, sum(map(bool, cells)) >= (2 if width > 1 else 1)

    at = max(range(len(rows)), key=lambda index: fit(rows[index]))
    has_titles = any(map(any, rows[:at]))
    is_padded = len(rows[at]) > 1 and f"{delimiter} " in head[ends[at] - 1]
    layout = _Layout(delimiter, tuple(rows[at]), at + 1, ends[at], has_titles, is_padded)
    return (fit(rows[at])[0], widths[width] if width > 1 else 0, width), layout, rows[:at]


class _BlockReader:
    """Parses the rows below a header, a block of text at a time. Columns are named by position.

    Arrow is fast but lenient: it reads `"2" long"` as `2 long"`, and lets a stray quote swallow the
    rows after it. So it sees only text that has been checked. A block in which each line is one
    valid row is checked by a single search. Any other block is checked row by row.
    """

    def __init__(
        self, path: SourcePath, layout: _Layout, options: ReadOptions, wanted: Sequence[str]
    ) -> None:
        self._path, self._layout, self._options = path, layout, options
        self._next = (layout.header_line if options.by_line else layout.header_row) + 1
        self._line = layout.header_line + 1
        width = len(layout.names)
        self._names = [str(position) for position in range(width)]
        self._converted = list(dict.fromkeys(["0", *wanted]))
        self._is_lone_text = options.documents and width == 1

        separator = rf"\x{ord(layout.delimiter):02x}"
        ends = r"\r\n" if self._is_lone_text else rf"{separator}\r\n"
        blanks = "".join({" ", "\t"} - {layout.delimiter})
        padding = "" if options.documents else f"[{blanks}]*"
        bare = rf'[^"{ends}][^{ends}]*'
        inside = r'"[^"]*+(?:""[^"]*+)*+'
        cell = rf'(?>{inside}"{padding}|{bare}|)'
        self._cell = re.compile(cell)
        self._full_row = re.compile(rf"{cell}(?:{separator}{cell}){{{width - 1}}}{_LINE_END}")
        self._any_row = re.compile(rf"{cell}(?:{separator}{cell})*+{_LINE_END}")
        self._open_row = re.compile(rf"(?:{cell}{separator})*+{inside}\Z")
        self._rule = re.compile(rf"[ +{separator}]*--[-+ {separator}]*{_LINE_END}")
        self._simple_rows = rf'\A(?:(?:(?:"[^"\r\n]*")+{padding}|{bare})?[{ends}])*\z'

    def blocks(self, file: IO[str]) -> Generator[Batch, None, None]:
        """Give the rows of a file that is open at its start."""
        for _ in range(self._layout.header_line):
            file.readline()
        text = file.read(_TAIL_CHARACTERS)
        # sqlcmd, psql and SQL*Plus draw a line of dashes under the header.
        if rule := len(self._names) > 1 and self._rule.match(text):
            text = text[rule.end() :]
            self._advance(1, 1)
        limit = self._options.row_limit
        with closing(_read_ahead(file)) as pieces:
            for piece in pieces:
                if len(text) > limit.characters + _TAIL_CHARACTERS:
                    cause = "opens a quote that does not close, or " if '"' in text else ""
                    raise self._error(f"{cause}is longer than the limit of {limit.wording}")
                text += piece
                if end := _last_line_end(text, len(text) - _TAIL_CHARACTERS):
                    batch, used = self._rows(text[:end], is_last=False)
                    text = text[used:]
                    yield batch
        text, closing_lines, blank = _without_closing_lines(text)
        if text and not text.endswith(("\r", "\n")):
            text += "\n"
        batch, _ = self._rows(text, is_last=True)
        yield replace(
            batch, blank_rows=batch.blank_rows + blank, closing_lines=closing_lines + bool(rule)
        )

    def _rows(self, text: str, is_last: bool) -> tuple[Batch, int]:
        """Parse the whole rows that the text starts with, and say how many characters they take."""
        if self._options.keep_stray_quotes and self._layout.delimiter == "\t":
            quoted = _STRAY_QUOTE.sub(lambda cell: '"' + cell[0].replace('"', '""') + '"', text)
            return self._quoted_rows(quoted, is_last=True)[0], len(text)
        return self._quoted_rows(text, is_last)

    def _quoted_rows(self, text: str, is_last: bool) -> tuple[Batch, int]:
        # Among documents an empty line differs from a row of empty cells, but not to Arrow.
        if not self._options.documents and (data := self._simple_bytes(text)) is not None:
            with suppress(pa.ArrowInvalid):  # a row of another width, which the slow path will name
                batch = self._parse(data)
                self._advance(len(batch), len(batch))
                return batch, len(text)
        return self._parse_row_by_row(text, is_last)

    def _simple_bytes(self, text: str) -> bytes | None:
        """Encode the text, if each of its quotes is valid and closes on the line that it opens."""
        data = text.encode()
        if b'"' in data:
            block = pa.scalar(data, pa.large_binary())
            if not pc.match_substring_regex(block, self._simple_rows).as_py():
                return None
        return data

    def _parse_row_by_row(self, text: str, is_last: bool) -> tuple[Batch, int]:
        rows, numbers, blank, at = [], [], 0, 0
        while at < len(text):
            if found := self._full_row.match(text, at):
                row = found[0]
                if self._is_lone_text and row[0] != '"' and self._layout.delimiter in row:
                    row = '"' + row.rstrip("\r\n").replace('"', '""') + '"\n'
                # Joined to the row before, a lone LF could complete that row's CR.
                rows.append('""\n' if row == "\n" else row)
                numbers.append(self._next)
            elif found := self._any_row.match(text, at):
                if found[0].replace(self._layout.delimiter, "").replace('""', "").strip():
                    raise self._wrong_width(found[0])
                blank += 1
            elif not is_last and self._open_row.match(text, at):
                break  # the quote may close in the next block
            else:
                raise self._wrong_quote(text[at:])
            row, at = found[0], found.end()
            lines = row.count("\n")
            self._advance(1, lines + row.count("\r") - row.count("\r\n") if "\r" in row else lines)
        return replace(self._parse("".join(rows).encode(), numbers), blank_rows=blank), at

    def _advance(self, rows: int, lines: int) -> None:
        self._line += lines
        self._next += lines if self._options.by_line else rows

    def _parse(self, rows: bytes, numbers: Sequence[int] | None = None) -> Batch:
        """Parse whole rows. Without their `numbers`, each must be one line, and is the next row."""
        # Arrow gets a copy: a thread of its own that drops a Python object as Python exits aborts.
        copy = pa.BufferOutputStream()
        copy.write((self._layout.delimiter.join(f'"{n}"' for n in self._names) + "\r\n").encode())
        copy.write(rows)
        data = copy.getvalue()
        batch = self._convert(data, numbers)
        if self._converted != self._names and _may_hold_odd_rows(batch, self._layout.names[0]):
            self._converted = self._names  # it takes all of a row's cells to tell
            return self._convert(data, numbers)
        return batch

    def _convert(self, data: pa.Buffer, numbers: Sequence[int] | None) -> Batch:
        documents = self._options.documents
        with arrow_csv.open_csv(
            data,
            arrow_csv.ReadOptions(block_size=data.size + 1, use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=self._layout.delimiter,
                newlines_in_values=numbers is not None,  # which costs a pass over the text
                ignore_empty_lines=False,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(self._names, pa.string() if documents else ARROW_TYPE),
                include_columns=self._converted,
                null_values=[value for value in self._options.null_values if value],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        ) as reader:
            cells = reader.read_all()
        convert = pl.Series if documents else Dictionary.from_arrow
        following = np.arange(self._next, self._next + len(cells))
        columns = [convert(name, one_chunk(cells[name])) for name in self._converted]
        return Batch.of([*columns, pl.Series(ROW, numbers or following, pl.Int64)])

    def _error(self, cause: str, row: str = "") -> TokenloomError:
        return TokenloomError(f"{self._path}, line {self._line} {cause}", private=row.strip()[:200])

    def _wrong_width(self, row: str) -> TokenloomError:
        if '\\"' in row:
            return self._wrong_quote(row)
        if _CLOSING_LINE.fullmatch(row):
            return self._error(
                "closes a SQL client's result, but more rows follow. Delete the line, or keep "
                "each result as a separate part in a folder."
            )
        fields, at = 0, 0
        while at < len(row.rstrip("\r\n")) + 1 and (cell := self._cell.match(row, at)):
            fields, at = fields + 1, cell.end() + 1
        escaped = ", not a backslash" if "\\" in row else ""
        return self._error(
            f"has {fields} field(s), but the header has {len(self._names)}. Mend or delete the "
            f"line; a value that holds {self._layout.delimiter!r} or a line break needs double "
            f"quotes, right after the separator{escaped}. If that is not the "
            "separator, set delimiter in a collation config, or save with commas.",
            row,
        )

    def _wrong_quote(self, text: str) -> TokenloomError:
        """Describe the misplaced quote in the row that `text` starts with."""
        at = 0
        while (cell := self._cell.match(text, at)) and text[cell.end()] == self._layout.delimiter:
            at = cell.end() + 1
        # Past a quote that never closes, the rest of the file may seem part of the row.
        first_line = re.split("[\r\n]", text, maxsplit=1)[0]
        if '\\"' in first_line or (cell and '\\"' in cell[0]):
            return self._error(
                'writes a quote inside a value as \\", as Spark and MySQL do, where CSV has "". '
                """Export it as Parquet, or with quotes doubled: in Spark, option("escape", '"')."""
            )
        return self._error(
            "opens a quote that does not close at the end of a value. Close it, and write a quote "
            'inside a quoted value twice ("").'
            + " If the file quotes nothing, set stray_quotes: keep in a collation config."
            * (self._layout.delimiter == "\t")
        )


def _read_ahead(file: IO[str]) -> Generator[str, None, None]:
    """Give a file's text in pieces, reading and inflating the next while the caller works."""
    with ThreadPoolExecutor(1) as thread:
        piece = file.read(_BLOCK_CHARACTERS)
        while len(piece) == _BLOCK_CHARACTERS:
            coming = thread.submit(file.read, _BLOCK_CHARACTERS)
            yield piece
            piece = coming.result()
        yield piece


def _last_line_end(text: str, before: int) -> int:
    """Find where the last whole line ends, of those whose line break starts before `before`."""
    at = max(text.rfind(end, 0, max(before, 0)) for end in "\r\n")
    return at + 1 + (at >= 0 and text.startswith("\r\n", at))


def _without_closing_lines(text: str) -> tuple[str, int, int]:
    """Cut off a SQL client's closing lines. Count them, and the blank lines round them."""
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text[-2 * _TAIL_CHARACTERS :])
    size = found = blank = 0
    for line in reversed(lines[len(text) > 2 * _TAIL_CHARACTERS :]):
        if line.isspace():
            blank += 1
        elif _CLOSING_LINE.fullmatch(line):
            found += 1
        else:
            break
        size += len(line)
    return (text[: len(text) - size], found, blank) if found else (text, 0, 0)
