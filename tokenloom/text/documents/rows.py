"""Reading documents one by one from plain text, JSON Lines and tables, and checking each.

Tables and the decoding of text are left to `tokenloom.io.tables`.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import NamedTuple

import polars as pl

from tokenloom.io import parquet_input
from tokenloom.io.collated import split_name
from tokenloom.io.columns import Header
from tokenloom.io.object_storage import SourcePath, map_files
from tokenloom.io.tables.csv_files import CsvPart, open_csv
from tokenloom.io.tables.lines import LineLimit, checked_lines, open_text, wrong_encoding
from tokenloom.io.tables.parquet_files import ParquetPart
from tokenloom.io.tables.parts import ROW, ReadOptions
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents.finding import SourceFile

MAX_DOCUMENT_CHARACTERS = 20_000_000
_EXACT_FLOATS = 2**53
_LONGEST_HEADER = 1000

_LONGEST_LINE = 125_000_000  # the longest document with every character as \uXXXX, and other keys
_JSON_LINE_LIMIT = LineLimit(
    _LONGEST_LINE, f"{_LONGEST_LINE:,} characters. Cut it into several documents."
)
_decode = json.JSONDecoder().decode

_LONGEST_ROW = 45_000_000  # the longest document with every character doubled, and other cells
_ROW_LIMIT = LineLimit(_LONGEST_ROW, f"{_LONGEST_ROW:,} characters. Cut it into several documents.")
_BATCH_ROWS = 10_000


@dataclass(frozen=True)
class DocumentColumns:
    """The names of the columns to read."""

    text: str
    id: str | None  # None means "id", if there is such a column
    split: str | None
    extra: tuple[str, ...]

    @classmethod
    def of(cls, config: PreprocessConfiguration, extra: Sequence[str]) -> "DocumentColumns":
        return cls(config.text_column, config.id_column, config.split_column, tuple(extra))

    @property
    def optional(self) -> tuple[str, ...]:
        """The columns that a text file or a list of strings cannot have."""
        return self.extra if self.split is None else (self.split, *self.extra)


class Location(NamedTuple):
    """Where a document is, for messages: a line or row of a file, or an index in a list."""

    file: SourceFile | None  # None in a list of strings
    number: int

    def __str__(self) -> str:
        if self.file is None:
            return f"The document at index {self.number}"
        if self.file.kind == "text":
            return str(self.file.path)
        unit = "row" if self.file.kind in ("parquet", "workbook") else "line"
        return f"{self.file.path}, {unit} {self.number}"


class DocumentRow(NamedTuple):
    location: Location
    id: str
    text: str
    split: str | None = None
    extra: Sequence[object] = ()


def file_rows(
    files: Sequence[SourceFile],
    columns: DocumentColumns,
    encoding: str,
    notices: Counter[str] | None = None,
) -> Iterator[DocumentRow]:
    """Yield each document of each file, and count in `notices` what was skipped or doubtful."""
    notices = Counter() if notices is None else notices
    # Text files are many and small, so those in a bucket are fetched ahead.
    plain = (file.path for file in files if file.kind == "text")
    texts = map_files(partial(_read_text, encoding=encoding), plain)
    for file in files:
        try:
            match file.kind:
                case "text":
                    yield _text_row(file, next(texts), columns, encoding, notices)
                case "jsonl":
                    yield from _json_rows(file, columns, encoding)
                case "csv" | "workbook" | "parquet":
                    yield from _table_rows(file, columns, encoding, notices)
        except OSError as error:
            raise TokenloomError(f"{file.path} cannot be read: {error.strerror}.") from error


def _read_text(path: SourcePath, encoding: str) -> str:
    with open_text(path, encoding) as stream:
        return stream.read(MAX_DOCUMENT_CHARACTERS + 2).removeprefix("\ufeff")


def _text_row(
    file: SourceFile, text: str, columns: DocumentColumns, encoding: str, notices: Counter[str]
) -> DocumentRow:
    path = file.path
    is_binary = "\0" in text and ".txt" not in path.name.lower()
    # PDF and RTF can decode without a fault, and their markup would then pass for a note.
    if is_binary or text.startswith(("%PDF-", "{\\rtf")):
        raise TokenloomError(
            f"{path} is not plain {encoding} text. Save it as such, set encoding, or leave it out "
            'with a glob such as "notes/**/*.txt".'
        )
    if "\0" in text[:2]:  # UTF-16 with no byte-order mark
        raise wrong_encoding(path, encoding, 1)
    # Spreadsheets and databases save tables as .txt too.
    first_line = text[:_LONGEST_HEADER].partition("\n")[0].rstrip().casefold()
    names = re.split(r"[,;]| *[\t|] *", first_line.replace('"', ""))
    if len(names) > 1 and columns.text.casefold() in names and not re.search("[,;] ", first_line):
        notices["tables_as_text"] += 1
    location = Location(file, 1)
    return DocumentRow(location, file.name, as_document(location, text))


def _json_rows(file: SourceFile, columns: DocumentColumns, encoding: str) -> Iterator[DocumentRow]:
    with open_text(file.path, encoding) as stream:
        lines = enumerate(checked_lines(stream, file.path, encoding, _JSON_LINE_LIMIT), 1)
        filled = ((Location(file, n), line) for n, line in lines if line and not line.isspace())
        records = ((location, _parse_json(location, line)) for location, line in filled)
        yield from record_rows(records, columns, file)


def record_rows(
    records: Iterable[tuple[Location, Mapping[str, object]]],
    columns: DocumentColumns,
    file: SourceFile | None = None,
) -> Iterator[DocumentRow]:
    """Read the documents in the objects of a JSON Lines file, or in a list of records."""
    names: tuple[str, ...] | None = None
    unseen = list(columns.optional)  # a record may leave these out, but not every record
    first, first_has_id = None, False
    for position, (location, record) in enumerate(records, 1):
        if tuple(record) != names:  # most have the keys of the one before
            names = tuple(record)
            text_key = names[_need_column(location, names, columns.text)]
            id_at = _find_id_column(location, names, columns)
            found = {name: Header(location, names).position(name) for name in columns.optional}
            keys = {name: names[at] for name, at in found.items() if at is not None}
            unseen = [name for name in unseen if name not in keys]
            if first is None:
                first, first_has_id = location, id_at is not None
            elif first_has_id != (id_at is not None):
                raise _no_id(location if first_has_id else first)
        text = as_document(location, record[text_key])
        if id_at is None:
            name = f"{file.name}:{position}" if file else str(location.number)
        else:
            name = _as_id(location, record[names[id_at]])
        if not keys and not columns.extra:
            yield DocumentRow(location, name, text)
            continue
        values = {column: record[key] for column, key in keys.items()}
        split = _as_split(location, values.get(columns.split)) if columns.split else None
        extra = [_as_text(location, values.get(column)) for column in columns.extra]
        yield DocumentRow(location, name, text, split, extra)
    if names is not None and unseen:
        raise _no_column(file.path if file else "The list of documents", names, unseen[0])


def _parse_json(location: Location, line: str) -> dict[str, object]:
    try:
        record = _decode(line.removeprefix("\ufeff"))  # each of several joined files has one
    except json.JSONDecodeError as error:
        # The cause is dropped, since it holds the line.
        raise TokenloomError(
            f"{location} is not valid JSON ({error.msg.removesuffix(' at')} at character "
            f"{error.pos + 1}). Each line must hold one whole object."
        ) from None
    except (RecursionError, ValueError):
        raise TokenloomError(
            f"{location} is nested too deeply, or has a number with thousands of digits. "
            "Export only the columns that are needed."
        ) from None
    if not isinstance(record, dict):
        raise TokenloomError(
            f'{location} is not a JSON object. Put one document on each line, as {{"text": "..."}}.'
        )
    return record


def _as_text(location: Location, value: object) -> str | None:
    """Convert an extra value to text, so that every batch has the same type. 7.0 gives "7"."""
    if _is_null(value):
        return None
    if isinstance(value, float) and abs(value) < _EXACT_FLOATS:
        return _as_id(location, value)
    return _valid_unicode(location, value) if isinstance(value, str) else json.dumps(value)


def _table_rows(
    file: SourceFile, columns: DocumentColumns, encoding: str, notices: Counter[str]
) -> Iterator[DocumentRow]:
    path = file.path
    part: ParquetPart | CsvPart | None
    if file.kind == "parquet":
        part = ParquetPart(path, documents=True)
    else:
        options = ReadOptions(encoding, row_limit=_ROW_LIMIT, by_line=True, documents=True)
        part = open_csv(path, options, [columns.text, columns.id or "id", *columns.optional])
    if part is None:
        return
    names = [name for name, _ in part.columns]
    text_at = _need_column(path, names, columns.text)
    id_at = _find_id_column(path, names, columns)
    split_at = None if columns.split is None else _need_column(path, names, columns.split)
    extra_at = [_need_column(path, names, name) for name in columns.extra]
    read = sorted({at for at in (text_at, id_at, split_at, *extra_at) if at is not None})
    if isinstance(part, CsvPart):
        frames = _csv_frames(part, text_at, id_at, notices)
    else:
        frames = (batch.frame for batch in part.batches(read, _BATCH_ROWS))

    position = 0
    for frame in frames:
        texts, ids, splits = (
            [] if at is None else _values(path, names[at], frame[str(at)])
            for at in (text_at, id_at, split_at)
        )
        extra = [_extra(frame[str(at)], file) for at in extra_at]
        for index, number in enumerate(frame[ROW].to_list()):
            position += 1
            location = Location(file, number)
            yield DocumentRow(
                location,
                _as_id(location, ids[index]) if ids else f"{file.name}:{position}",
                as_document(location, texts[index]),
                _as_split(location, splits[index]) if splits else None,
                [values[index] for values in extra],
            )


def _csv_frames(
    part: CsvPart, text_at: int, id_at: int | None, notices: Counter[str]
) -> Iterator[pl.DataFrame]:
    """Give the rows that are documents, and count the rest."""
    layout, width = part.layout, len(part.columns)
    if width == 1 and layout.has_titles:
        raise TokenloomError(
            f"{part.path}, line {layout.header_line} names the text column, but the lines "
            "above it could be documents. Delete them, or set text_column to the first line."
        )
    notices["rows_above_header"] += layout.header_row - 1
    cells = pl.exclude(ROW)
    for batch in part.batches(range(width), _BATCH_ROWS):
        frame = batch.frame
        if layout.is_padded and len(
            padded := frame.filter(pl.any_horizontal(cells.str.starts_with(' "')))
        ):
            raise TokenloomError(
                f"{part.path}, line {padded[ROW][0]} has a space before a quote, so the quote "
                "could be part of the text. Remove the spaces after the separators, in the header "
                "too."
            )
        if id_at is not None and width > 1:  # with no id, a row of empty cells is a document
            frame = frame.filter(pl.any_horizontal(cells.str.contains(r"\S").fill_null(True)))
        notices.update(
            blank_rows=batch.blank_rows + len(batch.frame) - len(frame),
            closing_lines=batch.closing_lines,
            null_documents=batch.null_texts.get(str(text_at), 0),
        )
        yield frame


def _values(path: SourcePath, column: str, values: pl.Series) -> list[object]:
    """Give a column's cells as Python values, with whole numbers as exact integers."""
    kind = values.dtype
    if isinstance(kind, pl.Decimal) and not kind.scale:
        return [None if value is None else int(value) for value in values]
    if kind.is_numeric() and not kind.is_integer():
        return list(parquet_input.as_ids(path, column, values.to_arrow()).to_pylist())
    if kind.is_temporal() or kind.is_nested():
        raise parquet_input.wrong_type(path, column, values.to_arrow().type, "text")
    return values.to_list()


def _extra(values: pl.Series, file: SourceFile) -> Sequence[object]:
    """Give an extra column's cells: Arrow scalars from Parquet, and otherwise trimmed text."""
    if file.kind == "parquet":
        return list(values.to_arrow())
    return values.str.strip_chars().replace("", None).to_list()


def _need_column(where: object, names: Sequence[str], name: str) -> int:
    if (at := Header(where, names).position(name)) is None:
        raise _no_column(where, names, name)
    return at


def _find_id_column(where: object, names: Sequence[str], columns: DocumentColumns) -> int | None:
    if columns.id is None:
        return Header(where, names).position("id")
    return _need_column(where, names, columns.id)


def _no_column(where: object, names: Sequence[str], name: str) -> TokenloomError:
    # The names stay private: in a file with no header, they are a patient's row.
    match = nearest(name, (own for own in names if len(own) <= 100))
    hint = f'Did you mean "{match}"? ' if match else ""
    return TokenloomError(
        f'{where} has no column "{name}". {hint}The settings text_column, id_column and '
        "split_column name the columns, as do a corpus's subject_column and time_column.",
        private=f"It has: {', '.join(own[:40] for own in names[:30]) or 'none'}.",
    )


def as_document(location: Location, value: object) -> str:
    """Check a document's text. A null is an empty document."""
    if not isinstance(value, str):
        if _is_null(value):
            return ""
        raise TokenloomError(
            f"{location} has {type(value).__name__} where its text should be. Give a string."
        )
    if len(value) > MAX_DOCUMENT_CHARACTERS:
        raise TokenloomError(
            f"{location} is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters for "
            "one document. Cut it into several."
        )
    return _valid_unicode(location, value)


def _as_id(location: Location, value: object) -> str:
    if isinstance(value, str):
        if name := value.strip():
            return _valid_unicode(location, name)
    elif isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    elif not _is_null(value):
        if isinstance(value, float) and abs(value) < _EXACT_FLOATS:
            return str(int(value) if value.is_integer() else value)
        raise TokenloomError(
            f"{location} has an id that is neither text nor an exact number. Store ids as text."
        )
    raise _no_id(location)


def _as_split(location: Location, value: object) -> str | None:
    if isinstance(value, str):
        return split_name(_valid_unicode(location, value)) or None
    if _is_null(value):
        return None
    raise TokenloomError(
        f'{location} has {type(value).__name__} as its split. Give text, such as "train".'
    )


def _valid_unicode(location: Location, text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise TokenloomError(
                f"{location} holds a lone surrogate, which is half of a character. The text was "
                "cut or decoded wrongly: export it again."
            ) from None
    return text


def _no_id(location: Location) -> TokenloomError:
    return TokenloomError(f"{location} has no id. Give every document one, or drop the id column.")


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, float) and value != value)  # pandas has NaN
