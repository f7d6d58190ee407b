"""One document for each row of a CSV file, a workbook or a Parquet file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from tokenloom.collated import parquet_input
from tokenloom.support.errors import TokenloomError
from tokenloom.tables.csv_part import CsvPart, open_csv
from tokenloom.tables.lines import LineLimit
from tokenloom.tables.parquet_part import ParquetPart
from tokenloom.tables.parts import ROW, ReadOptions
from tokenloom.text.documents import rows
from tokenloom.text.documents.finding import SourceFile
from tokenloom.text.documents.rows import Columns, Place, Row

_LONGEST_ROW = 45_000_000  # the longest document with every character doubled, and other cells
_LIMIT = LineLimit(_LONGEST_ROW, f"{_LONGEST_ROW:,} characters. Cut it into several documents.")
_BATCH_ROWS = 10_000


def table_rows(
    file: SourceFile, columns: Columns, encoding: str, notices: Counter[str]
) -> Iterator[Row]:
    path = file.path
    part: ParquetPart | CsvPart | None
    if file.kind == "parquet":
        part = ParquetPart(path, documents=True)
    else:
        options = ReadOptions(encoding, row_limit=_LIMIT, by_line=True, documents=True)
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
