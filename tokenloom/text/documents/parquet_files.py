"""One document for each row of a Parquet file."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.collated import parquet_input
from tokenloom.support.errors import TokenloomError
from tokenloom.text.documents import rows
from tokenloom.text.documents.finding import SourceFile
from tokenloom.text.documents.rows import MAX_DOCUMENT_CHARACTERS, Columns, Place, Row

# Few, since stored sizes understate repeated notes, and say nothing of where the long ones are.
_MOST_ROWS = 128
_BLOCK_BYTES = 4 * 2**20


def parquet_rows(file: SourceFile, columns: Columns) -> Iterator[Row]:
    path = file.path
    with (
        parquet_input.reading(path),
        pq.ParquetFile(
            path, coerce_int96_timestamp_unit="us", pre_buffer=False, buffer_size=2**20
        ) as table,
    ):
        names = table.schema_arrow.names
        text = names[rows.need_column(path, names, columns.text)]
        id_at = rows.find_id_column(path, names, columns)
        id_name = None if id_at is None else names[id_at]
        split = columns.split and names[rows.need_column(path, names, columns.split)]
        extra = [names[rows.need_column(path, names, name)] for name in columns.extra]
        wanted = [name for name in dict.fromkeys([text, id_name, split, *extra]) if name]
        number = 0
        for block in _blocks(table, wanted):
            texts = _values(path, block, text)
            ids = None if id_name is None else _values(path, block, id_name)
            splits = _values(path, block, split) if split else None
            others = [_plain(block[name]) for name in extra]
            for at, value in enumerate(texts):
                number += 1
                place = Place(file, number)
                yield Row(
                    place,
                    rows.made_up_id(file, number)
                    if ids is None
                    else rows.as_id(place, _decoded(place, ids[at])),
                    rows.as_document(place, _decoded(place, value)),
                    None if splits is None else rows.as_split(place, _decoded(place, splits[at])),
                    [other[at] for other in others],
                )


def _blocks(table: pq.ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for index in range(table.num_row_groups):
        group = table.metadata.row_group(index)
        fitting = _BLOCK_BYTES * group.num_rows // max(group.total_byte_size, 1)
        size = min(max(fitting, 1), _MOST_ROWS)
        yield from table.iter_batches(size, [index], columns, use_threads=False)


def _plain(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _values(path: Path, block: pa.RecordBatch, column: str) -> list[object]:
    """Text comes as bytes, so that a fault in it can be traced to its row."""
    values = _plain(block[column])
    if parquet_input.is_text(values.type):
        values = values.cast(pa.large_binary())
    elif isinstance(values.type, pa.UuidType):
        return [value and str(value) for value in values.to_pylist()]
    elif pa.types.is_decimal(values.type) and not values.type.scale:
        return [None if value is None else int(value) for value in values.to_pylist()]
    elif parquet_input.is_number(values.type) and not pa.types.is_integer(values.type):
        values = parquet_input.as_ids(path, column, values)
    elif pa.types.is_temporal(values.type) or pa.types.is_nested(values.type):
        raise parquet_input.wrong_type(path, column, values.type, "text")
    return list(values.to_pylist())


def _decoded(place: Place, value: object) -> object:
    if not isinstance(value, bytes):
        return value
    if len(value) > 4 * MAX_DOCUMENT_CHARACTERS:
        raise rows.too_long(place)
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise TokenloomError(
            f"{place} is not UTF-8, as text in Parquet must be. Export it again."
        ) from None
