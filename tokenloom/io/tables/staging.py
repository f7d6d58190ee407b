"""Parsing once the files that can only be read from their start, such as `.csv.gz`.

Their columns then wait on disk in chunks. Inferring a format reads one column of those and not the
file again, and any thread or worker can take a chunk.
"""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl
import pyarrow as pa

from tokenloom.io.object_storage import SourcePath, map_files
from tokenloom.io.parquet_input import one_chunk
from tokenloom.io.spill import Column, SpillStore, read_table
from tokenloom.io.tables.dictionaries import Dictionary
from tokenloom.io.tables.parts import ROW, Batch, Part
from tokenloom.io.tables.reading import Table
from tokenloom.support.compute import Compute


@dataclass(frozen=True)
class _Chunk:
    columns: Mapping[str, Column]  # by position, and ROW
    blank_rows: int
    closing_lines: int
    null_texts: Mapping[str, int]


@dataclass(frozen=True)
class StagedPart:
    """Stands in for a part, and gives the columns that were staged."""

    path: SourcePath
    columns: list[tuple[str, pl.DataType]]
    chunks: Sequence[_Chunk]

    def pieces(self, rows: int) -> list[range]:
        return [range(index, index + 1) for index in range(len(self.chunks))]

    def batches(
        self, positions: Sequence[int], rows: int, piece: range | None = None
    ) -> Iterator[Batch]:
        for index in piece or range(len(self.chunks)):
            chunk = self.chunks[index]
            batch = Batch.of(
                _load(name, chunk.columns[name]) for name in [*map(str, positions), ROW]
            )
            yield from replace(
                batch,
                blank_rows=chunk.blank_rows,
                closing_lines=chunk.closing_lines,
                null_texts=chunk.null_texts,
            ).slices(rows)


def stage_tables(
    columns: Mapping[Table, Sequence[str]], rows: int, store: SpillStore, compute: Compute
) -> None:
    """Stage these columns of each part that has no pieces, several parts at once.

    The tables then give no other columns, and only for as long as `store` lasts.
    """
    found = [(t, at) for t in columns for at, part in enumerate(t.parts) if not part.pieces(rows)]
    # The largest takes longest, so the others are read beside it.
    paths = [table.parts[at].path for table, at in found]
    sizes = dict(zip(found, map_files(lambda path: path.stat().st_size, paths), strict=True))
    found.sort(key=lambda each: -sizes[each])
    tasks = [(table.parts[at], table.positions(at, columns[table])) for table, at in found]
    if tasks:
        work = partial(_stage, rows, replace(store, compression="lz4"))
        staged = compute.spread("Reading tables", work, tasks)
        for (table, at), part in zip(found, staged, strict=True):
            table.parts[at] = part


def _stage(rows: int, store: SpillStore, task: tuple[Part, Sequence[int]]) -> StagedPart:
    part, positions = task
    chunks = [_keep(held, store) for held in _gathered(part.batches(positions, rows), rows)]
    return StagedPart(part.path, part.columns, chunks)


def _gathered(batches: Iterable[Batch], rows: int) -> Iterator[list[Batch]]:
    held: list[Batch] = []
    for batch in batches:
        if held and sum(map(len, (*held, batch))) > rows:
            yield held
            held = []
        held.append(batch)
    if held:
        yield held


def _keep(batches: Sequence[Batch], store: SpillStore) -> _Chunk:
    def joined(name: str) -> pa.Table:
        arrays = [batch.columns[name].to_arrow() for batch in batches]
        return pa.table({name: pa.concat_arrays(arrays)})

    return _Chunk(
        store.keep(uuid.uuid4().hex, **{name: joined(name) for name in batches[0].columns}),
        sum(batch.blank_rows for batch in batches),
        sum(batch.closing_lines for batch in batches),
        sum((Counter(batch.null_texts) for batch in batches), Counter[str]()),
    )


def _load(name: str, kept: Column) -> pl.Series | Dictionary:
    column = one_chunk(read_table(kept)[name])
    is_encoded = pa.types.is_dictionary(column.type)
    return Dictionary.from_arrow(name, column) if is_encoded else pl.Series(name, column)
