"""Reading and writing Parquet's footers and page headers, which no library exposes.

They are structs in Thrift's compact protocol, with the field numbers of parquet.thrift.
"""

import io
from typing import Any

Struct = dict[int, tuple[int, Any]]  # a field's number -> its Thrift type and its value

MAGIC = b"PAR1"
TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = *range(1, 10), 12
ROWS, ROW_GROUPS, COLUMNS, COLUMN_METADATA = 3, 4, 1, 3
PAGE_OFFSETS = (9, 10, 11)


def pages_and_footer(file: memoryview) -> tuple[memoryview, Struct]:
    end = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    return file[len(MAGIC) : end], decode_value(STRUCT, io.BytesIO(file[end:-8]))


def file_ending(footer: Struct) -> bytes:
    """Give all that follows a file's last page."""
    encoded = encode_value(STRUCT, footer)
    return encoded + len(encoded).to_bytes(4, "little") + MAGIC


def decode_value(kind: int, source: io.BytesIO) -> Any:
    if kind in (I16, I32, I64):
        number = _read_varint(source)
        return (number >> 1) ^ -(number & 1)
    if kind == LIST:
        size, inner = divmod(source.read(1)[0], 16)
        size = _read_varint(source) if size == 15 else size
        return inner, [decode_value(inner, source) for _ in range(size)]
    if kind == STRUCT:
        struct, field = {}, 0
        while header := source.read(1)[0]:
            step, inner = divmod(header, 16)
            field = field + step if step else decode_value(I16, source)
            struct[field] = inner, None if inner in (TRUE, FALSE) else decode_value(inner, source)
        return struct
    sizes = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}
    return source.read(_read_varint(source) if kind == BINARY else sizes[kind])


def encode_value(kind: int, value: Any) -> bytes:
    if kind in (I16, I32, I64):
        return varint((value << 1) ^ (value >> 63))
    if kind == LIST:
        inner, items = value
        header = bytes([min(len(items), 15) << 4 | inner])
        size = varint(len(items)) if len(items) >= 15 else b""
        return b"".join([header, size, *(encode_value(inner, item) for item in items)])
    if kind == STRUCT:
        parts, last = [], 0
        for field, (inner, item) in sorted(value.items()):
            step, last = field - last, field
            parts.append(
                bytes([step << 4 | inner])
                if step < 16
                else bytes([inner]) + encode_value(I16, field)
            )
            parts.append(b"" if item is None else encode_value(inner, item))
        return b"".join([*parts, b"\0"])
    return (varint(len(value)) if kind == BINARY else b"") + bytes(value)


def _read_varint(source: io.BytesIO) -> int:
    number = shift = 0
    while (byte := source.read(1)[0]) >= 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
    return number | byte << shift


def varint(number: int) -> bytes:
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
