"""Joining Parquet files by copying their pages, so that shards can be encoded anywhere.

No library offers this. Only the footer changes, which is a struct in Thrift's compact protocol,
with the field numbers of parquet.thrift.
"""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

Struct = dict[int, tuple[int, Any]]  # a field's number -> its Thrift type and its value

_MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = *range(1, 10), 12
_ROWS, _ROW_GROUPS, _COLUMNS, _COLUMN_METADATA, _ORDINAL = 3, 4, 1, 3, 7
_GROUP_OFFSETS, _CHUNK_OFFSETS, _PAGE_OFFSETS = (5,), (2,), (9, 10, 11)


def encode_part(table: pa.Table, **options: Any) -> pa.Buffer:
    """Encode a table as Parquet in memory, for `join_parts`. Takes `write_table`'s options."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, store_schema=False, write_page_index=False, **options)
    return sink.getvalue()


def join_parts(parts: Iterable[memoryview], schema: pa.Schema, path: Path) -> None:
    """Write one Parquet file that has the row groups of all the parts, without decoding them."""
    empty = pa.BufferOutputStream()
    pq.ParquetWriter(empty, schema).close()
    footer, groups, rows = _pages_and_footer(memoryview(empty.getvalue()))[1], [], 0
    with path.open("wb") as file:
        file.write(_MAGIC)
        for part in parts:
            pages, part_footer = _pages_and_footer(part)
            groups += [
                _shift_offsets(g, file.tell() - len(_MAGIC)) for g in part_footer[_ROW_GROUPS][1][1]
            ]
            rows += part_footer[_ROWS][1]
            file.write(pages)
        footer |= {_ROWS: (_I64, rows), _ROW_GROUPS: (_LIST, (_STRUCT, groups))}
        encoded = _write(_STRUCT, footer)
        file.write(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)


def _pages_and_footer(file: memoryview) -> tuple[memoryview, Struct]:
    end = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    return file[len(_MAGIC) : end], _read(_STRUCT, io.BytesIO(file[end:-8]))


def _shift_offsets(group: Struct, by: int) -> Struct:
    """Update a row group's metadata for pages that now lie `by` bytes further into the file."""
    offset_fields: list[tuple[Struct, tuple[int, ...]]] = [(group, _GROUP_OFFSETS)]
    for chunk in group[_COLUMNS][1][1]:
        offset_fields += [(chunk, _CHUNK_OFFSETS), (chunk[_COLUMN_METADATA][1], _PAGE_OFFSETS)]
    for struct, fields in offset_fields:
        for field in fields:
            if field in struct and struct[field][1]:  # 0 stands for none
                struct[field] = (_I64, struct[field][1] + by)
    group.pop(_ORDINAL, None)
    return group


def _read(kind: int, source: io.BytesIO) -> Any:
    if kind in (_I16, _I32, _I64):
        number = _read_varint(source)
        return (number >> 1) ^ -(number & 1)
    if kind == _LIST:
        size, inner = divmod(source.read(1)[0], 16)
        size = _read_varint(source) if size == 15 else size
        return inner, [_read(inner, source) for _ in range(size)]
    if kind == _STRUCT:
        struct, field = {}, 0
        while header := source.read(1)[0]:
            step, inner = divmod(header, 16)
            field = field + step if step else _read(_I16, source)
            struct[field] = inner, None if inner in (_TRUE, _FALSE) else _read(inner, source)
        return struct
    sizes = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}
    return source.read(_read_varint(source) if kind == _BINARY else sizes[kind])


def _write(kind: int, value: Any) -> bytes:
    if kind in (_I16, _I32, _I64):
        return _varint((value << 1) ^ (value >> 63))
    if kind == _LIST:
        inner, items = value
        header = bytes([min(len(items), 15) << 4 | inner])
        size = _varint(len(items)) if len(items) >= 15 else b""
        return b"".join([header, size, *(_write(inner, item) for item in items)])
    if kind == _STRUCT:
        parts, last = [], 0
        for field, (inner, item) in sorted(value.items()):
            step, last = field - last, field
            parts.append(
                bytes([step << 4 | inner]) if step < 16 else bytes([inner]) + _write(_I16, field)
            )
            parts.append(b"" if item is None else _write(inner, item))
        return b"".join([*parts, b"\0"])
    return (_varint(len(value)) if kind == _BINARY else b"") + bytes(value)


def _read_varint(source: io.BytesIO) -> int:
    number = shift = 0
    while (byte := source.read(1)[0]) >= 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
    return number | byte << shift


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
