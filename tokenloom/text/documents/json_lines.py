"""One document for each line of a JSON Lines file."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from tokenloom.support.errors import TokenloomError
from tokenloom.tables.lines import LineLimit, checked_lines, open_text
from tokenloom.tables.names import Header
from tokenloom.text.documents import rows
from tokenloom.text.documents.finding import SourceFile
from tokenloom.text.documents.rows import Columns, Place, Row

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
