"""Joining Parquet files by copying their pages, so that shards can be encoded anywhere.

No library offers this. Only the footer changes.
"""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.io.parquet_metadata import (
    COLUMN_METADATA,
    COLUMNS,
    I64,
    LIST,
    MAGIC,
    PAGE_OFFSETS,
    ROW_GROUPS,
    ROWS,
    STRUCT,
    Struct,
    file_ending,
    pages_and_footer,
)

_ORDINAL, _GROUP_OFFSETS, _CHUNK_OFFSETS = 7, (5,), (2,)  # fields of parquet.thrift


def join_parts(parts: Iterable[memoryview], schema: pa.Schema, path: Path) -> None:
    """Write one Parquet file that has the row groups of all the parts, without decoding them."""
    empty = pa.BufferOutputStream()
    pq.ParquetWriter(empty, schema).close()
    footer, groups, rows = pages_and_footer(memoryview(empty.getvalue()))[1], [], 0
    with path.open("wb") as file:
        file.write(MAGIC)
        for part in parts:
            pages, part_footer = pages_and_footer(part)
            groups += [
                _shift_offsets(g, file.tell() - len(MAGIC)) for g in part_footer[ROW_GROUPS][1][1]
            ]
            rows += part_footer[ROWS][1]
            file.write(pages)
        footer |= {ROWS: (I64, rows), ROW_GROUPS: (LIST, (STRUCT, groups))}
        file.write(file_ending(footer))


def _shift_offsets(group: Struct, by: int) -> Struct:
    """Update a row group's metadata for pages that now lie `by` bytes further into the file."""
    offset_fields: list[tuple[Struct, tuple[int, ...]]] = [(group, _GROUP_OFFSETS)]
    for chunk in group[COLUMNS][1][1]:
        offset_fields += [(chunk, _CHUNK_OFFSETS), (chunk[COLUMN_METADATA][1], PAGE_OFFSETS)]
    for struct, fields in offset_fields:
        for field in fields:
            if field in struct and struct[field][1]:  # 0 stands for none
                struct[field] = (I64, struct[field][1] + by)
    group.pop(_ORDINAL, None)
    return group
