"""Keeping predictions on disk as they come, to read them back in the order of the timelines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.io.spill import Column, SpillStore
from tokenloom.support.arrays import Ints, changes, offsets_of


@dataclass(frozen=True)
class Batch:
    """Rows sorted by their column `timeline`, as flat arrays, so that any slice is one read."""

    schema: pa.Schema
    arrays: Mapping[str, Column]

    @classmethod
    def keep(cls, rows: pa.RecordBatch, store: SpillStore, name: str) -> "Batch":
        """Sort rows of numbers, flags and text, and put them in the store.

        >>> rows = pa.record_batch({"timeline": [7, 2, 5], "kind": ["home", "ward", None]})
        >>> Batch.keep(rows, SpillStore(), "first").read(slice(1, 3)).to_pydict()
        {'timeline': [5, 7], 'kind': [None, 'home']}
        """
        rows = rows.take(np.argsort(rows["timeline"].to_numpy(), kind="stable"))
        arrays: dict[str, NDArray[Any]] = {}
        for key, column in zip(rows.column_names, rows.columns, strict=True):
            if column.null_count:
                arrays[f"{key}/null"] = column.is_null().to_numpy(False)
            if column.type == pa.string():
                _, offsets, text = column.buffers()
                arrays[f"{key}/offsets"] = np.frombuffer(offsets, np.int32, len(column) + 1)
                arrays[key] = np.frombuffer(text or b"", np.uint8)
            else:
                arrays[key] = column.fill_null(pa.scalar(0).cast(column.type)).to_numpy(False)
        return cls(rows.schema, store.keep(name, **arrays))

    def read(self, rows: slice) -> pa.Table:
        return pa.table([self._column(field, rows) for field in self.schema], schema=self.schema)

    def _column(self, field: pa.Field, rows: slice) -> pa.Array:
        nulls = self.arrays[key][rows] if (key := f"{field.name}/null") in self.arrays else None
        if field.type != pa.string():
            return pa.array(self.arrays[field.name][rows], mask=nulls)
        offsets = self.arrays[f"{field.name}/offsets"][rows.start : rows.stop + 1]
        text = self.arrays[field.name][int(offsets[0]) : int(offsets[-1])]
        valid = None if nulls is None else pa.array(~nulls).buffers()[1]
        buffers = [valid, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(text)]
        return pa.Array.from_buffers(field.type, len(offsets) - 1, buffers)


@dataclass(frozen=True)
class Shard:
    """Neighbouring timelines of one row group, and where their predictions wait."""

    row_group: int
    first_of_group: int  # the number of the row group's first timeline
    timelines: slice
    pieces: list[tuple[Batch, slice]]

    def read(self) -> pa.Table:
        """Read the predictions, sorted by `timeline` and `time`. Ties stay as they came."""
        tables = (batch.read(rows) for batch, rows in self.pieces)
        table = pa.concat_tables(tables, promote_options="default")
        order = np.lexsort((table["time"].to_numpy(), table["timeline"].to_numpy()))
        return table.take(order).combine_chunks()


def plan_shards(
    batches: Sequence[Batch], counts: Ints, row_groups: Sequence[slice], most_rows: int
) -> list[Shard]:
    """Divide the timelines that have predictions. `counts` has each timeline's number of them.

    A shard ends with its row group, or with the timeline that takes it past `most_rows`.
    """
    group_starts = np.array([group.start for group in row_groups], np.int64)
    opens = changes(offsets_of(counts)[:-1] // most_rows)
    opens[group_starts[group_starts < len(counts)]] = True
    bounds = np.append(np.flatnonzero(opens), len(counts))
    groups = (group_starts.searchsorted(bounds[:-1], "right") - 1).tolist()
    shards = [
        Shard(group, row_groups[group].start, slice(*ends), [])
        for group, ends in zip(groups, pairwise(bounds.tolist()), strict=True)
    ]
    for batch in batches:
        rows = batch.arrays["timeline"][:].searchsorted(bounds)
        for index in np.flatnonzero(np.diff(rows)):
            shards[index].pieces.append((batch, slice(*rows[index : index + 2].tolist())))
    return [shard for shard in shards if shard.pieces]
