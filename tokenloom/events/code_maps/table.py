"""The cells of a code map's file, as people and spreadsheets save it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.tables.csv_layout import find_layout
from tokenloom.tables.finding import TableFiles, is_parquet
from tokenloom.tables.lines import WRONG_BYTE, open_text
from tokenloom.tables.reading import ROW, ReadOptions, Table, open_table
from tokenloom.tables.values import as_text, read_numbers

MAX_RULES = 200_000
MAX_CHARACTERS = 64_000_000
_UNCHANGED = {"scale": 1.0, "offset": 0.0}


def read_rows(
    path: Path, columns: Sequence[str]
) -> Iterator[tuple[int, str, str, float, float, str]]:
    """Each row's line, code, new code, scale, offset and reason. The last column is optional."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise TokenloomError(f"The code map {path} {problem}. Give the path of a CSV file.")
    if not is_parquet(path):
        _check_text(path)
    table = open_table(TableFiles(path.name, path, (path,)), ReadOptions(), columns)
    cells = _cells(table, columns)
    return cells.with_columns(_numbers(path, cells)).fill_null("").iter_rows()


def _check_text(path: Path) -> None:
    """The table reader would advise a setting for the encoding, which a code map lacks."""
    with open_text(path, "utf-8") as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise TokenloomError(
            f"{path} has more than {MAX_CHARACTERS:,} characters. Is it the code map?"
        )
    if (wrong := text.replace("\0", WRONG_BYTE).find(WRONG_BYTE)) >= 0:
        line = len(text[: wrong + 1].splitlines())
        raise TokenloomError(f'{path}, line {line} is not UTF-8 text. Save it as "CSV UTF-8".')


def _cells(table: Table, columns: Sequence[str]) -> pl.DataFrame:
    own = {name: table.resolve(name) for name in columns}
    for name in columns[:-1]:
        if own[name] is None:
            near = nearest(name, [other for other in table.schema if other not in own.values()])
            remedy = f'Is it "{near}"? Rename it.' if near else "Add it; its cells may be blank."
            raise TokenloomError(
                f'{table.path} has no column "{name}". A code map has the columns '
                f"{', '.join(columns[:-1])}. {remedy}"
            )
    # Notes in further columns are read only to count the lines that they span.
    read = list(table.schema) if table.is_text else list(filter(None, own.values()))
    frames = [pl.DataFrame(schema={**{name: table.schema[name] for name in read}, ROW: pl.Int64})]
    for batch in table.batches([name for name in read if _is_single(table, name)], MAX_RULES):
        frames.append(batch.frame)
        if sum(map(len, frames)) > MAX_RULES:
            raise TokenloomError(
                f"{table.path} has more than {MAX_RULES:,} rules. Keep those that change a code."
            )
    frame = pl.concat(frames, how="diagonal_relaxed")
    line = pl.col(ROW)
    if table.is_text and (layout := find_layout(table.path, "utf-8", None, columns)):
        breaks = pl.sum_horizontal(pl.col(pl.String).str.count_matches(r"\r\n?|\n"))
        line += breaks.cum_sum() - breaks + layout.header_line - layout.header_row
    texts = {
        name: as_text(pl.col(column), table.schema[column]) if column else pl.lit("")
        for name, column in own.items()
    }
    return frame.select(line=line, **texts)


def _is_single(table: Table, name: str) -> bool:
    """Further columns may repeat a name, and then cannot be read."""
    try:
        return table.resolve(name) is not None
    except TokenloomError:
        return False


def _numbers(path: Path, cells: pl.DataFrame) -> list[pl.Series]:
    """Either decimal mark will do. No factor is guessed: 18,016 could be 18 or 18 thousand."""
    readings = {
        name: (read_numbers(cells[name], "."), read_numbers(cells[name], ","))
        for name in _UNCHANGED
    }
    dots = any((dot.is_not_null() & comma.is_null()).any() for dot, comma in readings.values())
    commas = any((comma.is_not_null() & dot.is_null()).any() for dot, comma in readings.values())
    numbers = []
    for name, (dot, comma) in readings.items():
        text = cells[name]
        value = comma.fill_null(dot) if commas else dot.fill_null(comma)
        settled = text.str.contains(",") == commas
        unclear = (dot != comma) & (~settled | (dots and commas))
        for wrong, cause in (
            (value.is_null() & text.is_not_null(), "is not a finite number. Write one like 88.4"),
            (unclear, "could mark decimals or thousands. Write it like 1000 or 1.0000"),
        ):
            if len(at := wrong.arg_true()):
                raise TokenloomError(
                    f'{path}, line {cells["line"][at[0]]}: the {name} "{text[at[0]][:40]}" {cause}.'
                )
        numbers.append(value.fill_null(_UNCHANGED[name]).alias(name))
    return numbers
