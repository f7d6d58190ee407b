"""Converting one piece of a table for all the entries that read it, on any thread or worker."""

import pickle
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from tokenloom.io.spill import Column, SpillStore
from tokenloom.io.tables.parts import Batch
from tokenloom.io.tables.reading import Piece
from tokenloom.sources.collating.entries import EntryPlan, batch_to_events, batch_to_groups
from tokenloom.sources.collating.events_output import (
    FEWEST_ROWS,
    RowGroup,
    as_plain_text,
    encode,
    gathered,
)
from tokenloom.sources.collating.findings import RowCounts


@dataclass(frozen=True)
class Task:
    entries: tuple[int, ...]  # the indices of plans that read one table
    piece: Piece | None  # of that table, or None for all of it


@dataclass(frozen=True)
class Converted:
    """What a task gives. Entries are known by the index of their plan."""

    counts: dict[int, RowCounts]
    held: list[tuple[int, pl.DataFrame]]  # rows that need the rest of their table
    events: list[pa.Table | RowGroup]


@dataclass(frozen=True)
class _Kept:
    name: str
    pickled: Column


@dataclass(frozen=True)
class Converter:
    """Runs tasks. With a `store`, results pass through it, as those of a cluster must."""

    plans: Sequence[EntryPlan]
    batch_rows: int
    store: SpillStore | None

    def __call__(self, task: Task) -> Converted | _Kept:
        result = Converted({entry: RowCounts() for entry in task.entries}, [], [])
        for events in gathered(self._events(task, result)):
            is_few = isinstance(events, pa.Table) and len(events) < FEWEST_ROWS
            result.events.append(events if is_few else encode(events))
        if self.store is None:
            return result
        name, pickled = uuid.uuid4().hex, np.frombuffer(pickle.dumps(result), np.uint8)
        return _Kept(name, self.store.keep(name, result=pickled)["result"])

    def receive(self, result: Converted | _Kept) -> Converted:
        if isinstance(result, Converted):
            return result
        assert self.store is not None
        converted: Converted = pickle.loads(result.pickled[:].data)
        self.store.discard(result.name)
        return converted

    def _events(self, task: Task, result: Converted) -> Iterator[pa.Table]:
        """Give the events that are final, and put all else in `result`."""
        first = self.plans[task.entries[0]].transform
        for batch in first.rebatch(self._read(task, result)):
            for entry in task.entries:
                plan, counts = self.plans[entry], RowCounts()
                if plan.transform.aggregates:
                    result.held.append((entry, batch_to_groups(plan, batch, counts)))
                elif plan.config.drop_duplicate_events:
                    result.held.append((entry, as_plain_text(batch_to_events(plan, batch, counts))))
                else:
                    events = batch_to_events(plan, batch, counts)
                    counts.kept += len(events)
                    yield events
                result.counts[entry].add(counts)

    def _read(self, task: Task, result: Converted) -> Iterator[Batch]:
        """Read the columns that the entries need, and count what the reader left out."""
        inputs = {entry: self.plans[entry].transform.raw_columns for entry in task.entries}
        columns = [name for names in inputs.values() for name in names]
        table = self.plans[task.entries[0]].transform.table
        for batch in table.batches(columns, self.batch_rows, task.piece):
            for entry, names in inputs.items():
                result.counts[entry].count_batch(batch, names)
            yield batch
