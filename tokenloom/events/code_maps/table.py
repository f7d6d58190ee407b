"""Reading the cells of a code map's file, as people and spreadsheets save it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from tokenloom.io.tables.finding import TableFiles
from tokenloom.io.tables.lines import EncodingError
from tokenloom.io.tables.reading import ROW, ReadOptions, Table, open_table
from tokenloom.io.tables.values import as_text, read_numbers
from tokenloom.support.errors import TokenloomError, nearest

MAX_RULES = 200_000
MAX_CHARACTERS = 64_000_000
_UNCHANGED = {"scale": 1.0, "offset": 0.0}


def read_rows(
    path: Path, columns: Sequence[str]
) -> Iterator[tuple[int, str, str, float, float, str]]:
    """Read each row's line, code, new code, scale, offset and reason, which is optional."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise TokenloomError(f"The code map {path} {problem}. Give the path of a CSV file.")
    try:
        table = open_table(TableFiles(path.name, path, (path,)), ReadOptions(by_line=True), columns)
        cells = _cells(table, columns)
    except EncodingError as error:  # which advises a setting that a code map lacks
        raise TokenloomError(
            f'{path}, line {error.line} is not UTF-8 text. Save it as "CSV UTF-8".'
        ) from None
    return cells.with_columns(_numbers(path, cells)).fill_null("").iter_rows()


def _cells(table: Table, columns: Sequence[str]) -> pl.DataFrame:
    own = {name: table.resolve(name) for name in columns}
    for name in columns[:-1]:
        if own[name] is None:
            near = nearest(name, [other for other in table.schema if other not in own.values()])
            remedy = f'Is it "{near}"? Rename it.' if near else "Add it; its cells may be blank."
            raise TokenloomError(
                f'{table.path} has no column "{name}". A code map is a CSV file or a workbook with '
                f"the columns {', '.join(columns[:-1])}. {remedy}"
            )
    read = list(filter(None, own.values()))
    characters = 0
    frames = [pl.DataFrame(schema={**{name: table.schema[name] for name in read}, ROW: pl.Int64})]
    for batch in table.batches(read, MAX_RULES):
        frames.append(batch.frame)
        characters += sum(
            int(cells.str.len_chars().sum()) for cells in batch.frame if cells.dtype == pl.String
        )
        if characters > MAX_CHARACTERS:
            raise TokenloomError(
                f"{table.path} has more than {MAX_CHARACTERS:,} characters. Is it the code map?"
            )
        if sum(map(len, frames)) > MAX_RULES:
            raise TokenloomError(
                f"{table.path} has more than {MAX_RULES:,} rules. Keep those that change a code."
            )
    frame = pl.concat(frames, how="diagonal_relaxed")
    texts = {
        name: as_text(pl.col(column), table.schema[column]) if column else pl.lit("")
        for name, column in own.items()
    }
    return frame.select(line=ROW, **texts)


def _numbers(path: Path, cells: pl.DataFrame) -> list[pl.Series]:
    """Parse the scales and offsets, with either decimal mark. An ambiguous 18,016 is refused."""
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
