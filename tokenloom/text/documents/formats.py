"""Reading documents from each kind of file: plain text, JSON Lines and tables."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tokenloom.io import parquet_input
from tokenloom.io.columns import Header
from tokenloom.io.tables.csv_files import CsvPart, open_csv
from tokenloom.io.tables.lines import LineLimit, checked_lines, open_text, wrong_encoding
from tokenloom.io.tables.parquet_files import ParquetPart
from tokenloom.io.tables.parts import ROW, ReadOptions
from tokenloom.support.errors import TokenloomError
from tokenloom.text.documents import rows
from tokenloom.text.documents.finding import SourceFile
from tokenloom.text.documents.rows import MAX_DOCUMENT_CHARACTERS, Columns, Place, Row, as_document

_LONGEST_HEADER = 1000


def text_row(file: SourceFile, columns: Columns, encoding: str, notices: Counter[str]) -> Row:
    path = file.path
    with open_text(path, encoding) as stream:
        text = stream.read(MAX_DOCUMENT_CHARACTERS + 2).removeprefix("\ufeff")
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
    place = Place(file, 1)
    return Row(place, file.name, as_document(place, text))


_LONGEST_LINE = 125_000_000  # the longest document with every character as \uXXXX, and other keys
_LIMIT = LineLimit(_LONGEST_LINE, f"{_LONGEST_LINE:,} characters. Cut it into several documents.")
_decode = json.JSONDecoder().decode


@dataclass(frozen=True)
class _Keys:
    """How one line spells the columns."""

    text: str
    id: str | None
    optional: dict[str, str]


def json_rows(file: SourceFile, columns: Columns, encoding: str) -> Iterator[Row]:
    names: tuple[str, ...] | None = None
    unseen = dict.fromkeys(columns.optional)  # a line may leave these out, but not every line
    first, first_has_id = None, False
    position = 0
    with open_text(file.path, encoding) as stream:
        for number, line in enumerate(checked_lines(stream, file.path, encoding, _LIMIT), 1):
            if not line or line.isspace():
                continue
            place = Place(file, number)
            record = _parse(place, line)
            if tuple(record) != names:
                names = tuple(record)
                keys = _find_keys(place, names, columns)
                unseen = {name: None for name in unseen if name not in keys.optional}
                if first is None:
                    first, first_has_id = place, keys.id is not None
                elif first_has_id != (keys.id is not None):
                    raise rows.no_id(place if first_has_id else first)
            position += 1
            text = rows.as_document(place, record[keys.text])
            if keys.id is None:
                name = rows.made_up_id(file, position)
            else:
                name = rows.as_id(place, record[keys.id])
            if not keys.optional and not columns.extra:
                yield Row(place, name, text)
                continue
            values = {column: record[key] for column, key in keys.optional.items()}
            split = rows.as_split(place, values.get(columns.split)) if columns.split else None
            extra = [_as_text(place, values.get(column)) for column in columns.extra]
            yield Row(place, name, text, split, extra)
    if names is not None and unseen:
        raise rows.no_column(file.path, names, next(iter(unseen)))


def _parse(place: Place, line: str) -> dict[str, object]:
    try:
        record = _decode(line.removeprefix("\ufeff"))  # joined files have a mark at each joint
    except json.JSONDecodeError as error:
        # The cause is dropped, since it holds the line.
        raise TokenloomError(
            f"{place} is not valid JSON ({error.msg.removesuffix(' at')} at character "
            f"{error.pos + 1}). Each line must hold one whole object."
        ) from None
    except (RecursionError, ValueError):
        raise TokenloomError(
            f"{place} is nested too deeply, or has a number with thousands of digits. "
            "Export only the columns that are needed."
        ) from None
    if not isinstance(record, dict):
        raise TokenloomError(
            f'{place} is not a JSON object. Put one document on each line, as {{"text": "..."}}.'
        )
    return record


def _find_keys(place: Place, names: tuple[str, ...], columns: Columns) -> _Keys:
    text = rows.need_column(place, names, columns.text)
    id_at = rows.find_id_column(place, names, columns)
    found = {column: Header(place, names).position(column) for column in columns.optional}
    optional = {column: names[at] for column, at in found.items() if at is not None}
    return _Keys(names[text], None if id_at is None else names[id_at], optional)


def _as_text(place: Place, value: object) -> str | None:
    """Extra values are text, as in CSV, so that every batch has the same type."""
    if value is None:
        return None
    return rows.valid_unicode(place, value) if isinstance(value, str) else json.dumps(value)


_LONGEST_ROW = 45_000_000  # the longest document with every character doubled, and other cells
_ROW_LIMIT = LineLimit(_LONGEST_ROW, f"{_LONGEST_ROW:,} characters. Cut it into several documents.")
_BATCH_ROWS = 10_000


def table_rows(
    file: SourceFile, columns: Columns, encoding: str, notices: Counter[str]
) -> Iterator[Row]:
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
    text_at = rows.need_column(path, names, columns.text)
    id_at = rows.find_id_column(path, names, columns)
    split_at = None if columns.split is None else rows.need_column(path, names, columns.split)
    extra_at = [rows.need_column(path, names, name) for name in columns.extra]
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
            place = Place(file, number)
            yield Row(
                place,
                rows.as_id(place, ids[index]) if ids else rows.made_up_id(file, position),
                rows.as_document(place, texts[index]),
                rows.as_split(place, splits[index]) if splits else None,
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


def _values(path: Path, column: str, values: pl.Series) -> list[object]:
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
    """Parquet keeps its types, as Arrow scalars. Other cells are trimmed text."""
    if file.kind == "parquet":
        return list(values.to_arrow())
    return values.str.strip_chars().replace("", None).to_list()
