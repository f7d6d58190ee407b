"""The text of a file, perhaps gzipped, in the encoding that the user stated."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tokenloom.support.errors import TokenloomError

WRONG_BYTE = "\udcff"  # no decoder gives this
MARKING = "tokenloom.mark"  # the handler of errors that puts it in

codecs.register_error(
    MARKING,
    lambda error: (WRONG_BYTE, getattr(error, "end")),  # noqa: B009
)


@dataclass(frozen=True)
class LineLimit:
    characters: int
    wording: str  # the limit as users know it, and the remedy


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Line ends are left as they are, and bytes outside the encoding become WRONG_BYTE."""
    opener = gzip.open if is_gzip(path) else open
    try:
        with opener(path, "rt", encoding=encoding, errors=MARKING, newline="") as file:
            yield file
    except UnicodeError as error:
        raise wrong_encoding(path, encoding, 1) from error
    except LookupError as error:
        raise TokenloomError(
            f'{path}: the encoding "{encoding}" is unknown. Try utf-8, utf-16, cp1252 or latin-1.'
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TokenloomError(
            f"{path} is cut short, damaged or not gzip. Write or copy it again."
        ) from error


@contextmanager
def open_lines(path: Path, encoding: str, limit: LineLimit) -> Iterator[Iterator[str]]:
    with open_text(path, encoding) as file:
        yield _checked(path, encoding, iter(lambda: file.readline(limit.characters + 2), ""), limit)


def _checked(path: Path, encoding: str, lines: Iterator[str], limit: LineLimit) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if number == 1:
            if line.startswith(("PK\x03\x04", "PAR1\x15")):
                raise TokenloomError(
                    f"{path} is a workbook, an archive or Parquet under another name. "
                    "Save it as CSV, or correct its suffix."
                )
            line = line.removeprefix("\ufeff")
        if WRONG_BYTE in line:
            raise wrong_encoding(path, encoding, number)
        if "\0" in line and number == 1:  # UTF-16 with no byte-order mark
            raise wrong_encoding(path, encoding, number)
        if len(line) > limit.characters:
            raise TokenloomError(
                f"{path}, line {number} is longer than the limit of {limit.wording}"
            )
        yield line


def wrong_encoding(path: Path, encoding: str, line: int) -> TokenloomError:
    return TokenloomError(
        f"{path}, line {line} is not {encoding} text. Set encoding to the one that the file was "
        "saved in, such as utf-8, cp1252, latin-1 or utf-16."
    )
