"""One document as a reader finds it, and the rules that hold in every format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tokenloom.io.columns import Header
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.text.documents.finding import SourceFile

MAX_DOCUMENT_CHARACTERS = 20_000_000
_EXACT_FLOATS = 2**53


@dataclass(frozen=True)
class Columns:
    text: str
    id: str | None  # None means "id", if there is such a column
    split: str | None
    extra: tuple[str, ...]

    @property
    def optional(self) -> tuple[str, ...]:
        """Those that only tables can have."""
        return self.extra if self.split is None else (self.split, *self.extra)


class Place(NamedTuple):
    file: SourceFile | None  # None in a list of strings
    number: int

    def __str__(self) -> str:
        if self.file is None:
            return f"The document at index {self.number}"
        if self.file.kind == "text":
            return str(self.file.path)
        unit = "row" if self.file.kind in ("parquet", "workbook") else "line"
        return f"{self.file.path}, {unit} {self.number}"


class Row(NamedTuple):
    place: Place
    id: str
    text: str
    split: str | None = None
    extra: Sequence[object] = ()


def need_column(where: object, names: Sequence[str], name: str) -> int:
    if (at := Header(where, names).position(name)) is None:
        raise no_column(where, names, name)
    return at


def find_id_column(where: object, names: Sequence[str], columns: Columns) -> int | None:
    if columns.id is None:
        return Header(where, names).position("id")
    return need_column(where, names, columns.id)


def no_column(where: object, names: Sequence[str], name: str) -> TokenloomError:
    # The names stay private: in a file with no header, they are a patient's row.
    match = nearest(name, (own for own in names if len(own) <= 100))
    hint = f'Did you mean "{match}"? ' if match else ""
    return TokenloomError(
        f'{where} has no column "{name}". {hint}The settings text_column, id_column and '
        "split_column name the columns, as do a corpus's subject_column and time_column.",
        private=f"It has: {', '.join(own[:40] for own in names[:30]) or 'none'}.",
    )


def made_up_id(file: SourceFile, position: int) -> str:
    return f"{file.name}:{position}"


def as_document(place: Place, value: object) -> str:
    if not isinstance(value, str):
        if _is_null(value):
            return ""
        raise TokenloomError(
            f"{place} has {type(value).__name__} where its text should be. Give a string."
        )
    if len(value) > MAX_DOCUMENT_CHARACTERS:
        raise too_long(place)
    return valid_unicode(place, value)


def as_id(place: Place, value: object) -> str:
    if isinstance(value, str):
        if name := value.strip():
            return valid_unicode(place, name)
    elif type(value) is int:
        return str(value)
    elif not _is_null(value):
        if isinstance(value, float) and abs(value) < _EXACT_FLOATS:
            return str(int(value) if value.is_integer() else value)
        raise TokenloomError(
            f"{place} has an id that is neither text nor an exact number. Store ids as text."
        )
    raise no_id(place)


def as_split(place: Place, value: object) -> str | None:
    if isinstance(value, str):
        return _split_name(valid_unicode(place, value))
    if _is_null(value):
        return None
    raise TokenloomError(
        f'{place} has {type(value).__name__} as its split. Give text, such as "train".'
    )


def valid_unicode(place: Place, text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise TokenloomError(
                f"{place} holds a lone surrogate, which is half of a character. The text was cut "
                "or decoded wrongly: export it again."
            ) from None
    return text


def no_id(place: Place) -> TokenloomError:
    return TokenloomError(f"{place} has no id. Give every document one, or drop the id column.")


def too_long(place: Place) -> TokenloomError:
    return TokenloomError(
        f"{place} is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters for one "
        "document. Cut it into several."
    )


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, float) and value != value)  # pandas has NaN


@lru_cache(maxsize=64)
def _split_name(written: str) -> str | None:
    return re.sub(r"^held[ -]?out$", "held_out", written.strip().lower()) or None
