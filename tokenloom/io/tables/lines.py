"""Opening a text file, perhaps gzipped, in the encoding that the user stated."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import IO, Self

import pyarrow as pa

from tokenloom.io.object_storage import OBJECT_BUFFER, ObjectPath, SourcePath, for_arrow
from tokenloom.support.errors import TokenloomError

_PIECE = 2**16  # characters, so that looking for a fault never holds a huge line whole


@dataclass(frozen=True)
class LineLimit:
    characters: int
    wording: str  # the limit as users know it, and the remedy


class FormatError(TokenloomError):
    """A table cannot be read until a setting says how it is written.

    A reader of files that have no such setting gives `cause` with a remedy of its own.
    """

    cause = setting = ""

    @classmethod
    def of(cls, setting: str, cause: str, remedy: str, private: str = "") -> Self:
        error = cls(f"{cause} {remedy}", private)
        error.setting, error.cause = setting, cause
        return error


class EncodingError(FormatError):
    """A file is not text in the stated encoding."""

    line = 1


@contextmanager
def open_text(path: SourcePath, encoding: str) -> Iterator[IO[str]]:
    """Open a file as text, with its line ends as they are, and refuse undecodable bytes."""
    try:
        try:
            with _decoded(path, encoding, "strict") as file:
                yield file
        except UnicodeError:
            # The cause is dropped, since it holds the file's bytes.
            raise wrong_encoding(path, encoding, _undecodable_line(path, encoding)) from None
    except OSError as error:
        if error.errno:
            raise TokenloomError(f"{path} cannot be read: {error.strerror}.") from error
        raise TokenloomError(
            f"{path} is cut short, damaged or not gzip. Write or copy it again."
        ) from error


def checked_lines(
    file: IO[str], path: SourcePath, encoding: str, limit: LineLimit
) -> Iterator[str]:
    """Give the lines of an open file, and refuse one that is past the limit."""
    for number, line in enumerate(_pieces(file, limit.characters + 2), 1):
        if number == 1:
            line = line.removeprefix("\ufeff")
            if "\0" in line:  # UTF-16 and binary files can decode without a fault
                raise wrong_encoding(path, encoding, number)
        if len(line) > limit.characters:
            raise TokenloomError(
                f"{path}, line {number} is longer than the limit of {limit.wording}"
            )
        yield line


def wrong_encoding(path: SourcePath, encoding: str, line: int) -> EncodingError:
    error = EncodingError.of(
        "encoding",
        f"{path}, line {line} is not {encoding} text.",
        "Set encoding to the one that the file was saved in, such as utf-8, cp1252, latin-1 or "
        "utf-16."
        + (" If it is a workbook, an archive or Parquet, correct its suffix." if line == 1 else ""),
    )
    error.line = line
    return error


@contextmanager
def _decoded(path: SourcePath, encoding: str, errors: str) -> Iterator[IO[str]]:
    with _open_bytes(path) as stream:
        try:
            file = io.TextIOWrapper(stream, encoding, errors, newline="")
        except LookupError as error:
            raise TokenloomError(
                f'{path}: the encoding "{encoding}" is unknown. '
                "Try utf-8, utf-16, cp1252 or latin-1."
            ) from error
        with file:
            yield file


@contextmanager
def _open_bytes(path: SourcePath) -> Iterator[IO[bytes]]:
    # Arrow inflates a large block in one call, during which other threads can run.
    compression = "gzip" if path.suffix.lower() == ".gz" else None
    buffer_size = OBJECT_BUFFER if isinstance(path, ObjectPath) else None
    if compression or buffer_size:
        with for_arrow(path) as source, pa.input_stream(source, compression, buffer_size) as stream:
            yield stream
    else:
        with path.open("rb") as stream:
            yield stream


def _undecodable_line(path: SourcePath, encoding: str) -> int:
    """Find the first line that reads differently when wrong bytes are replaced and when dropped."""
    line, previous = 1, ""
    with (
        suppress(UnicodeError),  # UTF-16 with no byte-order mark fails in any case
        _decoded(path, encoding, "replace") as replaced,
        _decoded(path, encoding, "ignore") as dropped,
    ):
        for piece, other in zip_longest(_pieces(replaced, _PIECE), _pieces(dropped, _PIECE)):
            if piece != other:
                break
            line += piece.endswith(("\r", "\n")) and (previous[-1:], piece) != ("\r", "\n")
            previous = piece
    return line


def _pieces(file: IO[str], size: int) -> Iterator[str]:
    return iter(lambda: file.readline(size), "")
