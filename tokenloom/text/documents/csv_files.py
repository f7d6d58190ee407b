"""One document for each row of a CSV file. Unlike the cells of a table, texts are not tidied."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from tokenloom.support.errors import TokenloomError
from tokenloom.tables.csv_layout import Layout, find_layout
from tokenloom.tables.lines import WRONG_BYTE, LineLimit, open_lines
from tokenloom.text.documents import rows
from tokenloom.text.documents.finding import SourceFile
from tokenloom.text.documents.rows import MAX_DOCUMENT_CHARACTERS, Columns, Place, Row

_LONGEST_LINE = 45_000_000  # the longest document with every character doubled, and other cells
_LIMIT = LineLimit(_LONGEST_LINE, f"{_LONGEST_LINE:,} characters. Cut it into several documents.")

csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_CHARACTERS + 1))


def csv_rows(
    file: SourceFile, columns: Columns, encoding: str, notices: Counter[str]
) -> Iterator[Row]:
    path = file.path
    wanted = [columns.text, columns.id or "id", *columns.optional]
    layout = find_layout(path, encoding, None, wanted, _LIMIT)
    if layout is None:
        return
    names = layout.names
    text_at = rows.need_column(path, names, columns.text)
    id_at = rows.find_id_column(path, names, columns)
    split_at = None if columns.split is None else rows.need_column(path, names, columns.split)
    extra_at = [rows.need_column(path, names, name) for name in columns.extra]
    notices["rows_above_header"] += layout.header_row - 1
    position = 0
    for place, cells in _records(file, encoding, layout):
        if len(names) == 1:
            cells = cells or [""]  # how most programs write an empty document
        elif len(cells) != len(names) or (id_at is not None and not cells[id_at].strip()):
            if not "".join(cells).strip():
                notices["blank_rows"] += 1
                continue
            if len(cells) != len(names):
                raise TokenloomError(
                    f"{place} has {len(cells)} field(s), but the header has {len(names)}. A text "
                    f"that holds {layout.delimiter!r} or a line break needs double quotes, right "
                    "after the separator."
                )
        elif cells[-1].strip() == names[-1] and _is_header(cells, names):
            raise TokenloomError(
                f"{place} repeats the header. Delete that line, or keep the files that were "
                "joined apart, in a folder."
            )
        position += 1
        yield Row(
            place,
            rows.made_up_id(file, position) if id_at is None else rows.as_id(place, cells[id_at]),
            rows.as_document(place, cells[text_at]),
            None if split_at is None else rows.as_split(place, cells[split_at]),
            [cells[at].strip() or None for at in extra_at],
        )


def _is_header(cells: list[str], names: tuple[str, ...]) -> bool:
    return tuple(cell.removeprefix("\ufeff").strip() for cell in cells) == names


def _records(file: SourceFile, encoding: str, layout: Layout) -> Iterator[tuple[Place, list[str]]]:
    # With one column there is nothing to separate, so a comma is part of the text.
    delimiter = layout.delimiter if len(layout.names) > 1 else WRONG_BYTE
    place = Place(file, layout.header_line + 1)
    with open_lines(file.path, encoding, _LIMIT) as lines:
        *above, header = islice(lines, layout.header_line)
        if len(layout.names) == 1 and any(line.strip() and "sep=" not in line for line in above):
            raise TokenloomError(
                f"{file.path}, line {layout.header_line} names the text column, but the lines "
                "above it could be documents. Delete them, or set text_column to the first line."
            )
        is_padded = f"{delimiter} " in header
        reader = csv.reader(lines, delimiter=delimiter, strict=True)
        try:
            for cells in reader:
                if is_padded and any(cell.startswith(' "') for cell in cells):
                    raise TokenloomError(
                        f"{place} has a space before a quote, so the quote could be part of the "
                        "text. Remove the spaces after the separators, in the header too."
                    )
                yield place, cells
                place = Place(file, layout.header_line + reader.line_num + 1)
        except csv.Error as error:
            if "field limit" in str(error):
                raise TokenloomError(
                    f"{rows.too_long(place).shareable} Or close its quote, if that is missing."
                ) from None
            raise TokenloomError(
                f"{place} opens a quote that does not close at the end of a value. Close it, and "
                'write a quote inside a quoted value twice ("").'
            ) from None
