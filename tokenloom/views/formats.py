"""Formatting the rows of a query as a table, CSV or JSON. Each format yields its text in parts."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyRelation
from rich.cells import cell_len

from tokenloom.views.catalog import identifier

TABLE_ROWS = 100
TABLE_CELL_CHARACTERS = 120
BATCH_ROWS = 2048

_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|BIGNUM|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)")
_FORMULA_START = r"^(\s*[=+@-]|[\t\r])"
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_CONTROLS_BUT_NEWLINE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def as_table(rows: DuckDBPyRelation) -> Iterator[str]:
    """Format rows as aligned columns for reading. A last line says what was left out."""
    texts = ", ".join(f"coalesce({column}::VARCHAR, 'NULL')" for column, _ in _columns(rows))
    fetched = rows.project(texts).limit(TABLE_ROWS + 1).fetchall()
    whole = [[_escape(cell, _CONTROLS) for cell in row] for row in (rows.columns, *fetched)]
    shown = [[_shorten(cell) for cell in row] for row in whole[: TABLE_ROWS + 1]]
    widths = [max(map(cell_len, column)) for column in zip(*shown, strict=True)]
    numeric = [bool(_NUMBER.fullmatch(kind)) for _, kind in _columns(rows)]
    for row in (shown[0], ["-" * width for width in widths], *shown[1:]):
        yield "  ".join(map(_pad, row, widths, numeric)).rstrip() + "\n"
    if len(fetched) > TABLE_ROWS:
        yield f"Only the first {TABLE_ROWS} rows are shown. Use --format csv or json for all.\n"
    elif shown != whole:
        yield "Long values are cut at '...'. Use --format csv or json for all.\n"
    elif not fetched:
        yield "No rows.\n"


def as_csv(rows: DuckDBPyRelation) -> Iterator[str]:
    """Format rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    cells = ", ".join(
        f"{column}::VARCHAR"
        if _NUMBER.fullmatch(kind)
        else rf"regexp_replace({column}::VARCHAR, '{_FORMULA_START}', '''\1')"
        for column, kind in _columns(rows)
    )
    header = _csv_lines([[re.sub(_FORMULA_START, r"'\1", name) for name in rows.columns]])
    batches = map(_csv_lines, _batches(rows.project(cells)))
    yield header + next(batches, "")
    yield from batches


def as_json(rows: DuckDBPyRelation) -> Iterator[str]:
    """Format rows as one array of objects. NaN and infinities, which JSON lacks, become null."""
    members = ", ".join(
        f"{identifier(name)} := {_shortest_floats(column, kind)}"
        for name, (column, kind) in zip(_distinct(rows.columns), _columns(rows), strict=True)
    )
    objects = rows.project(f"to_json(struct_pack({members}))::VARCHAR")
    batches = (",\n".join(_strict(text) for (text,) in batch) for batch in _batches(objects))
    yield "[" + next(batches, "")
    yield from (",\n" + batch for batch in batches)
    yield "]\n"


def for_terminal(text: str) -> str:
    """Escape control characters as JSON does, so that a terminal does not obey them."""
    return _escape(text.replace("\r\n", "\n"), _CONTROLS_BUT_NEWLINE)


def _columns(rows: DuckDBPyRelation) -> list[tuple[str, str]]:
    """Each column's reference and type. References are by position, as names may repeat."""
    return [(f"#{position}", str(kind)) for position, kind in enumerate(rows.types, start=1)]


def _batches(rows: DuckDBPyRelation) -> Iterator[list[tuple[Any, ...]]]:
    # Only the Arrow reader streams. It reports a query's failure as an Arrow or OS error.
    try:
        with rows.to_arrow_reader(BATCH_ROWS) as reader:
            for batch in reader:
                yield list(zip(*(column.to_pylist() for column in batch.columns), strict=True))
    except (OSError, pa.ArrowException) as error:
        raise duckdb.Error(str(error)) from error


def _escape(text: str, controls: re.Pattern[str]) -> str:
    return controls.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _shorten(cell: str) -> str:
    return cell if len(cell) <= TABLE_CELL_CHARACTERS else cell[: TABLE_CELL_CHARACTERS - 3] + "..."


def _pad(cell: str, width: int, numeric: bool) -> str:
    padding = " " * (width - cell_len(cell))
    return padding + cell if numeric else cell + padding


def _csv_lines(rows: Sequence[Sequence[str | None]]) -> str:
    lines = io.StringIO()
    csv.writer(lines).writerows(rows)
    return lines.getvalue()


def _shortest_floats(column: str, kind: str) -> str:
    # Otherwise the float32 0.1 is written as 0.10000000149011612.
    if kind.rstrip("[]") != "FLOAT":
        return column
    return f"{column}::{kind.replace('FLOAT', 'VARCHAR')}::{kind.replace('FLOAT', 'DOUBLE')}"


def _distinct(names: Sequence[str]) -> list[str]:
    """Give each repeated name a suffix, since an object would keep only one of the values."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, repeat = name, 0
        while candidate.lower() in taken:
            repeat += 1
            candidate = f"{name}_{repeat}"
        taken[candidate.lower()] = candidate
    return list(taken.values())


def _strict(text: str) -> str:
    """Replace NaN and infinities in a JSON text with null."""
    if "NaN" not in text and "Infinity" not in text:
        return text
    value = json.loads(text, parse_constant=lambda _: None)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
