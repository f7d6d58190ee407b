"""How a corpus spells its times, judged from the whole column by the rules for tables."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa

from tokenloom.collated.parquet_input import is_text
from tokenloom.tables.reading import ROW
from tokenloom.tables.time_order import find_date_format
from tokenloom.tables.values import JUDGED_ROWS
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents.finding import SourceFile, find_files
from tokenloom.text.documents.reading import file_rows
from tokenloom.text.documents.rows import Columns, Place

_NUMBERS_REMEDY = (
    'Set time_format (such as "%Y%m%d") if they spell dates. Otherwise save them as dates.'
)
_FIRST_ROWS = 1000  # enough to tell ISO 8601, which needs no second pass over the documents
_ROWS_PER_FILE = 2**40


def find_time_format(source: Path, config: PreprocessConfiguration, column: str) -> str | None:
    files = [file for file in find_files([source]) if file.kind != "text"]

    def locate(row: int) -> str:
        index, number = divmod(row, _ROWS_PER_FILE)
        return str(Place(files[index], number))

    batches = _batches(_written_times(files, config, column))
    return find_date_format(batches, column, locate, _NUMBERS_REMEDY)


def _written_times(
    files: Sequence[SourceFile], config: PreprocessConfiguration, column: str
) -> Iterator[tuple[int, object]]:
    columns = Columns(config.text_column, config.id_column, None, (column,))
    for index, file in enumerate(files):
        for row in file_rows([file], columns, config.encoding):
            (value,) = row.extra
            if isinstance(value, pa.Scalar):
                if not is_text(value.type):
                    break  # the whole file has this type, which has no spelling
                value = value.as_py()
            if value:
                yield index * _ROWS_PER_FILE + row.place.number, value


def _batches(times: Iterator[tuple[int, object]]) -> Iterator[pl.DataFrame]:
    size = _FIRST_ROWS
    while batch := list(islice(times, size)):
        yield pl.DataFrame(batch, {ROW: pl.Int64, "text": pl.String}, orient="row")
        size = JUDGED_ROWS
