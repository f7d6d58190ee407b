"""Parsing a CSV file with Arrow, a block of cells at a time."""

import codecs
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from threading import Event
from typing import TypeVar

import polars as pl
import pyarrow as pa
from pyarrow import csv

from tokenloom.support.errors import TokenloomError
from tokenloom.tables.csv_layout import MAX_ROW_BYTES, Layout, check_rows
from tokenloom.tables.lines import MARKING, is_gzip

_RELEASE_SECONDS = 2

_Function = TypeVar("_Function")


class _Loans:
    """Functions lent to Arrow's threads. One that drops them as Python exits aborts the process."""

    def __init__(self) -> None:
        self._returned: list[Event] = []

    def lend(self, function: _Function) -> _Function:
        self._returned.append(returned := Event())
        weakref.finalize(function, returned.set)
        return function

    def await_return(self) -> None:
        for returned in self._returned:
            returned.wait(_RELEASE_SECONDS)


def read_blocks(
    path: Path, encoding: str, layout: Layout, skipped: deque[int]
) -> Iterator[pl.DataFrame]:
    """Columns are named by position. `skipped` gets the numbers of blank rows of another width."""
    names = [str(position) for position in range(len(layout.names))]
    is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    loans = _Loans()
    try:
        with (
            pa.input_stream(path, "gzip" if is_gzip(path) else None) as stream,
            csv.open_csv(
                stream if is_utf8 else pa.TransformInputStream(stream, loans.lend(_utf8(encoding))),
                csv.ReadOptions(
                    column_names=names,
                    skip_rows=layout.header_line,
                    block_size=MAX_ROW_BYTES,
                    use_threads=False,  # rows are numbered only without threads
                ),
                csv.ParseOptions(
                    delimiter=layout.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=loans.lend(_skipping_blanks(layout, skipped)),
                ),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ) as reader,
        ):
            for block in reader:
                if block.num_rows:
                    yield pl.DataFrame(block)
    except (pa.ArrowInvalid, OSError, UnicodeError) as error:
        check_rows(path, encoding, layout)
        raise TokenloomError(
            f"{path} cannot be read as CSV: it is damaged, or a row is longer than "
            f"{MAX_ROW_BYTES >> 20} MiB. Export it again, as Parquet if its rows are long.",
            private=str(error),
        ) from error
    finally:
        reader = None
        loans.await_return()


def _utf8(encoding: str) -> Callable[[pa.Buffer], bytes]:
    """Wrong bytes become invalid UTF-8 for Arrow to refuse, since it would keep our exception."""
    decoder = codecs.getincrementaldecoder(encoding)(MARKING)
    return lambda data: decoder.decode(data.to_pybytes(), not data).encode(errors="surrogatepass")


def _skipping_blanks(layout: Layout, skipped: deque[int]) -> Callable[[csv.InvalidRow], str]:
    def skip_if_blank(row: csv.InvalidRow) -> str:
        if row.text.replace(layout.delimiter, "").replace('""', "").strip():
            return "error"
        skipped.append(row.number - layout.header_line + layout.header_row)
        return "skip"

    return skip_if_blank
