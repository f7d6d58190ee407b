"""Taking events to row groups of `meds.parquet`, which any thread or worker can encode."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from tokenloom.io.parquet_pages import as_part, encode_columns
from tokenloom.io.spill import SpillStore
from tokenloom.io.tables.dictionaries import ARROW_TYPE
from tokenloom.sources.budget import KeyBuckets
from tokenloom.sources.collating.entries import EntryPlan, groups_to_events
from tokenloom.sources.collating.findings import RowCounts
from tokenloom.sources.collating.time_ranges import TimeRanges
from tokenloom.support.arrays import changes
from tokenloom.support.compute import Compute

_EVENT_KEY = ("subject_id", "time", "code")  # brings duplicates together
_TEXT_COLUMNS = ("subject_id", "code", "text_value")
_ROWS_PER_GROUP = 1 << 18
FEWEST_ROWS = 1 << 16  # a task leaves fewer events than this to be gathered with others


@dataclass(frozen=True)
class RowGroup:
    """Events encoded as Parquet, for `join_parts`."""

    encoded: bytes
    times: TimeRanges


class EntrySink:
    """Adds up an entry's counts, and holds its rows that wait for the end of their table.

    Those are the rows that are to be aggregated, or checked for duplicates.
    """

    def __init__(self, plan: EntryPlan, store: SpillStore, compute: Compute) -> None:
        spec = plan.transform.spec
        self.plan, self.counts = plan, RowCounts(spec.label)
        # The entries that read one table fill their buckets at once, and so share the memory.
        alike = (entry for entry in plan.config.entries if entry.table == plan.entry.table)
        holders = sum(bool(e.agg_expr or plan.config.drop_duplicate_events) for e in alike) or 1
        self._groups = KeyBuckets(spec.label, spec.group_key, store, compute, holders)
        self._duplicates = KeyBuckets(spec.label, _EVENT_KEY, store, compute, holders)

    def hold(self, rows: pl.DataFrame) -> None:
        (self._groups if self.plan.transform.aggregates else self._duplicates).add(rows)

    def finish(self) -> Iterator[pa.Table]:
        """Give the events of the rows that were held."""
        for rows in self._groups.drain():
            events, counts = groups_to_events(self.plan, rows)
            self.counts.add(counts)
            if self.plan.config.drop_duplicate_events:
                self._duplicates.add(as_plain_text(events))
            else:
                self.counts.kept += len(events)
                yield events
        for rows in self._duplicates.drain():
            repeated = rows.select(~pl.struct(pl.all()).is_first_distinct()).to_series()
            events = self.counts.drop(rows, repeated, "duplicate").to_arrow()
            self.counts.kept += len(events)
            kinds = (
                f.with_type(ARROW_TYPE) if f.name in _TEXT_COLUMNS else f for f in events.schema
            )
            yield events.cast(pa.schema(kinds))


def as_plain_text(events: pa.Table) -> pl.DataFrame:
    kinds = (f.with_type(pa.string()) if f.name in _TEXT_COLUMNS else f for f in events.schema)
    return pl.DataFrame(events.cast(pa.schema(kinds)))


def gathered(items: Iterable[pa.Table | RowGroup]) -> Iterator[pa.Table | RowGroup]:
    """Join small tables of events into ones of a good size for a row group, in their order."""
    held: list[pa.Table] = []
    rows = 0
    for item in items:
        size = _ROWS_PER_GROUP if isinstance(item, RowGroup) else len(item)
        stands_alone = size >= _ROWS_PER_GROUP
        if not stands_alone and size:
            held.append(item)
            rows += size
        if held and (stands_alone or rows >= _ROWS_PER_GROUP):
            yield pa.concat_tables(held)
            held, rows = [], 0
        if stands_alone:
            yield item
    if held:
        yield pa.concat_tables(held)


def encode(events: pa.Table | RowGroup) -> RowGroup:
    """Encode events whose text is in dictionaries. Readers of the file see plain text."""
    if isinstance(events, RowGroup):
        return events
    [batch] = events.combine_chunks().to_batches()
    batch = batch.set_column(0, "subject_id", _without_unused(batch["subject_id"]))
    encoded = as_part(encode_columns(pa.table(batch), "snappy"), len(batch))
    return RowGroup(encoded, TimeRanges.of(batch))


def _without_unused(ids: pa.DictionaryArray) -> pa.DictionaryArray:
    """Leave out the ids of rows that were dropped, since the file gets the whole dictionary."""
    indices, used = ids.indices.to_numpy(), np.zeros(len(ids.dictionary), np.bool_)
    used[indices[changes(indices)]] = True
    if used.all():
        return ids
    renumbered = (used.cumsum(dtype=np.int32) - 1).take(indices)
    return pa.DictionaryArray.from_arrays(renumbered, ids.dictionary.filter(used), safe=False)
