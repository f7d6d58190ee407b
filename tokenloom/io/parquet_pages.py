"""Encoding numbers, lists of numbers and dictionaries of text as Parquet pages, for `join_parts`.

Beside its values, a page has "levels", which mark nulls and the starts of lists. Arrow works them
out value by value, and that takes three quarters of its time. Here they come from a column's
bitmap and offsets, and each column is one page. Arrow still encodes every other kind of column.

`read_lists` takes the same short cut back, for the lists that were encoded here.
"""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.io.parquet_input import one_chunk, opened
from tokenloom.io.parquet_metadata import (
    BINARY,
    COLUMN_METADATA,
    COLUMNS,
    I32,
    I64,
    LIST,
    MAGIC,
    PAGE_OFFSETS,
    ROW_GROUPS,
    ROWS,
    STRUCT,
    Struct,
    decode_value,
    encode_value,
    file_ending,
    pages_and_footer,
    varint,
)
from tokenloom.support.arrays import Mask, list_offsets, offsets_of

# From parquet.thrift: physical types, encodings, codecs, and the fields of a column's metadata.
_PHYSICAL = {pa.bool_(): 0, pa.uint32(): 1, pa.int64(): 2, pa.float32(): 4, pa.float64(): 5}
_TEXT, _TEXT_DICTIONARY = 6, pa.dictionary(pa.int32(), pa.string())
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8
_CODECS = {"snappy": 1, "zstd": 6}
_PATH, _PLAIN_SIZE, _STORED_SIZE, _DATA_OFFSET, _DICTIONARY_OFFSET = 3, 6, 7, 9, 11
_MOST_BYTES = 1 << 26  # of a page, which a reader must hold whole

Codec = Literal["snappy", "zstd"]


class ColumnChunk(NamedTuple):
    """A column's pages in one row group. The offsets in `metadata` count from the first page."""

    pages: Sequence[bytes | memoryview]
    metadata: Struct


def encode_part(table: pa.Table, codec: Codec, statistics: Sequence[str] = ()) -> bytes:
    """Encode a table that has rows as one row group, for `join_parts`."""
    return as_part(encode_columns(table, codec, statistics), len(table))


def encode_columns(
    table: pa.Table, codec: Codec, statistics: Sequence[str] = ()
) -> list[ColumnChunk]:
    """Encode a table that has rows, with statistics for the columns that are named."""
    chunks: dict[str, list[ColumnChunk]] = {name: [] for name in table.column_names}
    for field, column in zip(table.schema, table.columns, strict=True):
        if field.name not in statistics and _is_simple(field, column):
            chunks[field.name].append(_encode(field.name, one_chunk(column), codec))
    if rest := [name for name in chunks if not chunks[name]]:
        pq.write_table(
            table.select(rest),
            sink := pa.BufferOutputStream(),
            store_schema=False,
            compression=codec,
            use_dictionary=[
                each.name for each in table.schema if pa.types.is_dictionary(each.type)
            ],
            row_group_size=len(table),
            write_batch_size=1 << 16,
            write_statistics=list(statistics),
        )
        for chunk in _chunks_of(memoryview(sink.getvalue())):
            chunks[chunk.metadata[_PATH][1][1][0].decode()].append(chunk)
    return [chunk for own in chunks.values() for chunk in own]


def as_part(chunks: Sequence[ColumnChunk], rows: int) -> bytes:
    """Make a row group of these columns, as a part that only `join_parts` can read."""
    columns, position = [], len(MAGIC)
    for chunk in chunks:
        columns.append({2: (I64, 0), COLUMN_METADATA: (STRUCT, _moved(chunk.metadata, position))})
        position += chunk.metadata[_STORED_SIZE][1]
    size = sum(chunk.metadata[_PLAIN_SIZE][1] for chunk in chunks)
    group = {COLUMNS: (LIST, (STRUCT, columns)), 2: (I64, size), ROWS: (I64, rows)}
    footer: Struct = {ROWS: (I64, rows), ROW_GROUPS: (LIST, (STRUCT, [group]))}
    pages = (page for chunk in chunks for page in chunk.pages)
    return b"".join([MAGIC, *pages, file_ending(footer)])


def read_lists(path: Path, metadata: pq.FileMetaData, group: int, name: str) -> pa.Array:
    """Read one row group's column of lists. Arrow reads any that `_encode` did not write."""
    with opened(path, metadata) as file:
        row_group, kind = metadata.row_group(group), file.schema_arrow.field(name).type
        for index in range(row_group.num_columns):
            chunk, described = row_group.column(index), metadata.schema.column(index)
            is_plain = not chunk.has_dictionary_page and chunk.compression == "ZSTD"
            is_ours = is_plain and described.max_definition_level == 3
            if is_ours and chunk.path_in_schema == f"{name}.list.element":
                with path.open("rb") as raw:
                    raw.seek(chunk.data_page_offset)
                    pages = raw.read(chunk.total_compressed_size)
                found = _decode_lists(pages, chunk.num_values, kind)
                if found is not None and len(found) == row_group.num_rows:
                    return found
        return one_chunk(file.read_row_group(group, [name], use_threads=False)[name])


def _decode_lists(pages: bytes, count: int, kind: pa.DataType) -> pa.Array | None:
    """Decode a page of `count` numbers in lists, none null or empty. Any other page gives None."""
    item = kind.value_type
    if not pa.types.is_list(kind) or _physical_type(item) is None or item == pa.bool_():
        return None
    source = io.BytesIO(pages)
    try:
        header = decode_value(STRUCT, source)
    except (IndexError, KeyError):  # damaged, which Arrow will report
        return None
    # All but the repetition levels themselves is known in advance, and is checked.
    groups = (count + 7) // 8
    run = varint(groups << 1 | 1)
    opening = (len(run) + groups).to_bytes(4, "little") + run
    defined = _with_length(_repeated(3, count))
    values_at = len(opening) + groups + len(defined)
    size = values_at + count * item.byte_width
    sizes = {2: (I32, size), 3: (I32, len(pages) - source.tell())}
    if header != _data_header(count, _PLAIN) | sizes:
        return None
    plain = pa.decompress(memoryview(pages)[source.tell() :], size, "zstd")
    levels = plain[:values_at].to_pybytes()
    if not (levels.startswith(opening) and levels.endswith(defined)):
        return None
    packed = np.frombuffer(levels, np.uint8, groups, len(opening))
    starts = np.flatnonzero(np.unpackbits(~packed, count=count, bitorder="little").view(bool))
    # A copy, since Arrow wants its values aligned.
    aligned = np.frombuffer(plain, np.uint8, offset=values_at).copy()
    values = pa.Array.from_buffers(item, count, [None, pa.py_buffer(aligned)])
    return pa.ListArray.from_arrays(pa.array(np.append(starts, count), pa.int32()), values, kind)


def _moved(metadata: Struct, by: int) -> Struct:
    offsets = (field for field in PAGE_OFFSETS if field in metadata)
    return metadata | {field: (I64, metadata[field][1] + by) for field in offsets}


def _chunks_of(part: memoryview) -> list[ColumnChunk]:
    """Take apart the one row group that Arrow wrote."""
    [group] = pages_and_footer(part)[1][ROW_GROUPS][1][1]
    chunks = []
    for column in group[COLUMNS][1][1]:
        metadata = column[COLUMN_METADATA][1]
        start = metadata.get(_DICTIONARY_OFFSET, metadata[_DATA_OFFSET])[1]
        pages = part[start : start + metadata[_STORED_SIZE][1]]
        chunks.append(ColumnChunk([pages], _moved(metadata, -start)))
    return chunks


def _physical_type(kind: pa.DataType) -> int | None:
    # Parquet has no times in seconds, so Arrow converts those.
    return _PHYSICAL.get(pa.int64() if pa.types.is_timestamp(kind) and kind.unit != "s" else kind)


def _is_simple(field: pa.Field, column: pa.ChunkedArray) -> bool:
    """Whether `_encode` can take it. Its levels are those of fields that may hold nulls."""
    if not field.nullable or column.nbytes > _MOST_BYTES:
        return False
    if field.type == _TEXT_DICTIONARY:
        if column.num_chunks != 1:
            return False
        # Arrow's reader merges a text that is there twice, and gives later rows the wrong one.
        texts = column.chunk(0).dictionary
        return bool(pc.count_distinct(texts, mode="only_valid").as_py() == len(texts))
    if not pa.types.is_list(field.type):
        return _physical_type(field.type) is not None
    item = field.type.value_field
    has_nulls = column.null_count or any(chunk.values.null_count for chunk in column.chunks)
    return item.nullable and _physical_type(item.type) is not None and not has_nulls


def _encode(name: str, column: pa.Array, codec: Codec) -> ColumnChunk:
    """Make one data page: its levels, then the values that are not null, or their indices."""
    dictionary = None
    if column.type == _TEXT_DICTIONARY:
        dictionary, column = column.dictionary, column.indices
    if pa.types.is_list(column.type):
        path, values = [name, "list", "element"], column.flatten()
        count, levels = _list_levels(column)
    elif column.null_count:
        path, values, count = [name], column.drop_null(), len(column)
        levels = [_packed(column.is_valid().to_numpy(zero_copy_only=False))]
    else:
        path, values, count, levels = [name], column, len(column), [_repeated(1, len(column))]
    if dictionary is None:
        kind, encoding, encoded = _physical_type(values.type), _PLAIN, _value_bytes(values)
        pages = []
    else:
        kind, encoding, encoded = _TEXT, _RLE_DICTIONARY, _index_bytes(values, len(dictionary))
        described = (STRUCT, {1: (I32, len(dictionary)), 2: (I32, _PLAIN)})
        pages = [_page({1: (I32, 2), 7: described}, _text_bytes(dictionary), codec)]
    plain = b"".join([*map(_with_length, levels), encoded])
    pages.append(_page(_data_header(count, encoding), plain, codec))
    sizes = [len(page.header) + len(page.stored) for page in pages]
    metadata: Struct = {
        1: (I32, kind),
        2: (LIST, (I32, sorted({_PLAIN, _RLE, encoding}))),
        _PATH: (LIST, (BINARY, [each.encode() for each in path])),
        4: (I32, _CODECS[codec]),
        5: (I64, count),
        _PLAIN_SIZE: (I64, sum(len(page.header) + page.plain_size for page in pages)),
        _STORED_SIZE: (I64, sum(sizes)),
        _DATA_OFFSET: (I64, sum(sizes[:-1])),
    }
    if dictionary is not None:
        metadata[_DICTIONARY_OFFSET] = (I64, 0)
    return ColumnChunk([each for page in pages for each in (page.header, page.stored)], metadata)


def _data_header(count: int, encoding: int) -> Struct:
    described = {1: (I32, count), 2: (I32, encoding), 3: (I32, _RLE), 4: (I32, _RLE)}
    return {1: (I32, 0), 5: (STRUCT, described)}


class _Page(NamedTuple):
    header: bytes
    stored: bytes
    plain_size: int


def _page(header: Struct, plain: bytes, codec: Codec) -> _Page:
    stored = pa.compress(plain, codec, asbytes=True)
    sizes = {2: (I32, len(plain)), 3: (I32, len(stored))}
    return _Page(encode_value(STRUCT, header | sizes), stored, len(plain))


def _index_bytes(indices: pa.Array, distinct: int) -> bytes:
    """Give the width in bits, and groups of eight indices. Whole bytes need no packing."""
    groups = (len(indices) + 7) // 8
    packed = np.zeros(8 * groups, np.min_scalar_type(distinct))
    packed[: len(indices)] = indices.to_numpy()
    run: list[bytes | memoryview] = [varint(groups << 1 | 1), packed.data] if groups else []
    return b"".join([bytes([8 * packed.itemsize]), *run])


def _text_bytes(texts: pa.Array) -> bytes:
    """Give each text after its length in four bytes."""
    data = texts.cast(pa.binary())
    sizes = pc.binary_length(data).view(pa.binary(4)).cast(pa.binary())
    joined = pc.binary_join_element_wise(sizes, data, b"")
    return bytes(pc.binary_join(pa.ListArray.from_arrays([0, len(joined)], joined), b"")[0].as_py())


def _value_bytes(values: pa.Array) -> bytes | memoryview:
    if not len(values):
        return b""
    if values.type != pa.bool_():
        width = values.type.byte_width
        return memoryview(values.buffers()[1].slice(values.offset * width, len(values) * width))
    if values.offset:  # which may lie within a byte
        values = pa.concat_arrays([values])
    return memoryview(values.buffers()[1].slice(0, (len(values) + 7) // 8))


def _list_levels(column: pa.Array) -> tuple[int, list[bytes]]:
    """Count the entries, of which an empty list has one too, and encode their two levels.

    The repetition level is 0 where a list starts, and else 1. The definition level is 1 for an
    empty list, and 3 for a value.
    """
    lengths = np.diff(list_offsets(column))
    starts = offsets_of(np.maximum(lengths, 1))
    starts, count = starts[:-1], int(starts[-1])
    continues = np.ones(count, bool)
    continues[starts] = False
    if lengths.all():
        return count, [_packed(continues), _repeated(3, count)]
    defined = np.ones((count, 2), bool)
    defined[starts[lengths == 0], 1] = False
    return count, [_packed(continues), _packed(defined)]


def _repeated(level: int, count: int) -> bytes:
    return varint(count << 1) + bytes([level])


def _packed(bits: Mask) -> bytes:
    """Encode levels in groups of eight. `bits` has a row for each, with its lowest bit first."""
    groups, width = (len(bits) + 7) // 8, bits.size // len(bits)
    packed = np.packbits(bits, bitorder="little").tobytes()
    return varint(groups << 1 | 1) + packed.ljust(groups * width, b"\0")


def _with_length(levels: bytes) -> bytes:
    return len(levels).to_bytes(4, "little") + levels
