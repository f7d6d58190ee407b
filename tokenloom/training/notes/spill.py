"""The subwords that notes keep, in a flat file from which any note can be read at once.

A corpus is in the order of its source and timelines are by subject, so neither follows the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints, offsets_of, ranges
from tokenloom.support.compute import Compute
from tokenloom.text import stored
from tokenloom.text.encoded import SCHEMAS
from tokenloom.training.notes.sources import NoteSource

_COPIED = ("tokens", "raw_starts", "raw_ends")
_READ = pa.schema(SCHEMAS["subword"].field(name) for name in (*_COPIED, "is_added"))
_RECORD = np.dtype([(name, np.int32) for name in (*_COPIED, "subword_positions")])


@dataclass(frozen=True)
class Spill:
    """Notes are numbered through the corpora. Each keeps `kept` subwords and loses `lost`."""

    path: Path
    starts: Ints
    kept: Ints
    lost: Ints

    def read(self, notes: Ints) -> NDArray[Any]:
        # One read per note: the pages of a mapped file would count against the memory budget.
        sizes, starts = ((n[notes] * _RECORD.itemsize).tolist() for n in (self.kept, self.starts))
        with pa.OSFile(str(self.path)) as file:
            return np.frombuffer(b"".join(map(file.read_at, sizes, starts)), _RECORD)


def spill_subwords(
    sources: Sequence[NoteSource], max_tokens: int, path: Path, compute: Compute
) -> Spill:
    groups = [group for source in sources for group in _row_groups(source.subwords)]
    counts = [np.empty((2, 0), np.int64)]
    with path.open("wb") as file:
        for records, own in compute.map("Reading notes", partial(_cut, max_tokens), groups):
            file.write(records.data)
            counts.append(own)
    kept, lost = np.concatenate(counts, axis=1)
    return Spill(path, offsets_of(kept), kept, lost)


def _row_groups(path: Path) -> list[stored.RowGroup]:
    mark, total = stored.read_mark(path), pq.read_metadata(path).num_row_groups
    return [stored.RowGroup(path, mark, number) for number in range(total)]


def _cut(max_tokens: int, group: stored.RowGroup) -> tuple[NDArray[Any], NDArray[np.int64]]:
    table = group.read(_READ)
    offsets = offsets_of(pc.list_value_length(table["tokens"]).to_numpy())
    own = np.flatnonzero(pc.list_flatten(table["is_added"]).to_numpy() == 0)
    firsts = own.searchsorted(offsets)
    lengths = np.diff(firsts)
    kept = np.minimum(lengths, min(max_tokens, len(own)))
    chosen = own[ranges(firsts[:-1], kept)]
    records = np.empty(len(chosen), _RECORD)
    for name in _COPIED:
        records[name] = pc.list_flatten(table[name]).to_numpy()[chosen]
    records["subword_positions"] = chosen - np.repeat(offsets[:-1], kept)
    return records, np.stack([kept, lengths - kept])
