"""Batches and their results as files that a cluster's workers share. Results outlive a crash."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.support.compute import Compute
from tokenloom.support.shelf import Column, Shelf
from tokenloom.text.documents import Documents
from tokenloom.text.passes.spool import Tables
from tokenloom.text.stored import RowGroup

Batch = Documents | RowGroup
_RAW_SCHEMA = pa.schema({"id": pa.string(), "text": pa.large_string(), "split": pa.string()})


@dataclass(frozen=True)
class Parcel(Mapping[str, pa.Table]):
    """Tables that stay in their file until they are asked for."""

    packed: Mapping[str, Column]

    def __getitem__(self, name: str) -> pa.Table:
        return pa.ipc.open_stream(pa.py_buffer(self.packed[name][:])).read_all()

    def __iter__(self) -> Iterator[str]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)

    def only(self, *names: str) -> "Parcel":
        return Parcel({name: self.packed[name] for name in names})


@dataclass(frozen=True)
class _Task:
    result: Path
    source: Mapping[str, Column] | RowGroup


def on_cluster(
    compute: Compute,
    work: Callable[[Batch], Tables],
    work_key: str,
    batches: Iterable[Batch],
) -> Iterator[Parcel]:
    """`work` on each batch, in order. What is kept under the same `work_key` is not done again."""
    assert compute.cluster is not None
    assert compute.scratch is not None
    folder = compute.scratch

    def task(number: int, batch: Batch) -> _Task:
        digest = hashlib.sha256(work_key.encode())
        source: Mapping[str, Column] | RowGroup
        if isinstance(batch, RowGroup):
            digest.update(batch.mark.encode())
            source = batch
        else:
            columns = [batch.ids, batch.texts, batch.splits or [None] * len(batch.ids)]
            packed = _packed(pa.table(columns, schema=_RAW_SCHEMA))
            digest.update(packed.data)
            source = Shelf(folder).keep(f"input-{number}", documents=packed)
        return _Task(folder / f"batch-{number}-{digest.hexdigest()[:32]}", source)

    tasks = (task(number, batch) for number, batch in enumerate(batches))
    for number, result in enumerate(compute.cluster.run(partial(_run, work), tasks, folder)):
        (folder / f"input-{number}").unlink(missing_ok=True)
        yield Parcel(result)


def _run(work: Callable[[Batch], Tables], task: _Task) -> Mapping[str, Column]:
    shelf, name = Shelf(task.result.parent), task.result.name
    if finished := shelf.find(name):
        return finished
    batch: Batch | Mapping[str, Column] = task.source
    if isinstance(batch, Mapping):
        batch = Documents(*Parcel(batch)["documents"].to_pydict().values())
    return shelf.keep(name, **{key: _packed(table) for key, table in work(batch).items()})


def _packed(table: pa.Table) -> NDArray[np.uint8]:
    packed = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(packed, table.schema, options=options) as writer:
        writer.write_table(table)
    return np.frombuffer(packed.getvalue(), np.uint8)
