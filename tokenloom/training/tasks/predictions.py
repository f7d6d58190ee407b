"""A task's predictions: the record that holds them, and sorting them on disk by timeline.

They come in any order, and may not fit in memory. So they are stored and counted first. The counts
divide the timelines into shards, and each stored batch is then cut into a piece for each shard.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tokenloom.io.spill import KeptTable, SpillStore, read_table
from tokenloom.support.arrays import Ints, changes, offsets_of
from tokenloom.support.errors import TokenloomError

BATCH_ROWS = 1 << 18
MAX_OF_A_SUBJECT = 5_000_000  # They are in one shard, and so in memory together.

VALUE_COLUMNS = {
    "boolean_value": pa.bool_(),
    "integer_value": pa.int64(),
    "float_value": pa.float32(),
    "categorical_value": pa.string(),
}
"""The columns in which MEDS gives a label's value."""


@dataclass(frozen=True)
class Predictions:
    """Some of a task's predictions, in any order. Each field has an item for each prediction.

    `columns` has any of `VALUE_COLUMNS`, and one that is left out is null. For survival models it
    may also have `censored`, and two spans that count from the prediction time:

    - `seconds_to_outcome` is null where the label is false.
    - `follow_up_seconds` ends at the outcome, or else where the label's window or the subject's
      record ends, whichever is first.
    """

    subjects: Ints  # their numbers in the scanned dataset's `subject_index`
    times: Ints  # in ticks, by default the events'; a model sees all up to and including it
    columns: dict[str, pa.Array]

    def __len__(self) -> int:
        return len(self.subjects)


@dataclass(frozen=True)
class Shard:
    """Neighbouring timelines of one row group, and their stored predictions."""

    row_group: int
    first_of_group: int  # the number of the row group's first timeline
    timelines: slice
    pieces: list[KeptTable]

    def read(self) -> pa.Table:
        """Read the predictions, sorted by `timeline` and `time`. Ties stay as they came."""
        table = _joined(map(read_table, self.pieces))
        order = np.lexsort((table["time"].to_numpy(), table["timeline"].to_numpy()))
        return table.take(order).combine_chunks()


class StoredPredictions:
    """Stores tables that have the columns `timeline` and `time`, and divides them into shards.

    >>> rows = pa.table({"timeline": [2, 0, 2], "time": [9, 5, 7]})
    >>> stored = StoredPredictions([rows], timelines=3, store=SpillStore())
    >>> for shard in stored.shards([slice(0, 2), slice(2, 3)], most_rows=10):
    ...     print(shard.row_group, shard.read().to_pydict())
    0 {'timeline': [0], 'time': [5]}
    1 {'timeline': [2, 2], 'time': [7, 9]}
    """

    def __init__(self, tables: Iterable[pa.Table], timelines: int, store: SpillStore) -> None:
        self.column_names: set[str] = set()
        self._store, self._batches = store, list[KeptTable]()
        self._counts = np.zeros(timelines, np.int64)
        for number, rows in enumerate(_in_batches(tables)):
            timeline = rows["timeline"].to_numpy()
            np.add.at(self._counts, timeline, 1)
            if self._counts[timeline].max() > MAX_OF_A_SUBJECT:
                raise TokenloomError(
                    f"One subject has more labels than the limit of {MAX_OF_A_SUBJECT:,}. Check "
                    "the labels' subject_id, or the task's trigger."
                )
            self.column_names.update(rows.column_names)
            self._batches.append(store.keep(f"predictions-{number}", rows=rows)["rows"])

    def shards(self, row_groups: Sequence[slice], most_rows: int) -> list[Shard]:
        """Divide the timelines that have predictions.

        A shard ends with its row group, or with the timeline that takes it past `most_rows`.
        """
        group_starts = np.array([group.start for group in row_groups], np.int64)
        opens = changes(offsets_of(self._counts)[:-1] // most_rows)
        opens[group_starts[group_starts < len(opens)]] = True
        bounds = np.append(np.flatnonzero(opens), len(opens))
        groups = (group_starts.searchsorted(bounds[:-1], "right") - 1).tolist()
        shards = [
            Shard(group, row_groups[group].start, slice(*ends), [])
            for group, ends in zip(groups, pairwise(bounds.tolist()), strict=True)
        ]
        # NumPy sorts integers of 16 bits or fewer in linear time.
        shard_of = (opens.cumsum() - 1).astype(np.min_scalar_type(len(shards)))
        for number, batch in enumerate(self._batches):
            pieces = _by_shard(read_table(batch), shard_of)
            for index, piece in self._store.keep(f"pieces-{number}", **pieces).items():
                shards[int(index)].pieces.append(piece)
        return [shard for shard in shards if shard.pieces]


def _by_shard(rows: pa.Table, shard_of: Ints) -> dict[str, pa.Table]:
    """Cut rows into a piece for each shard that has any, named by the shard's index."""
    shard = shard_of[rows["timeline"].to_numpy()]
    if (shard[1:] < shard[:-1]).any():
        order = np.argsort(shard, kind="stable")
        rows, shard = rows.take(order), shard[order]
    starts = np.flatnonzero(changes(shard)).tolist()
    return {str(shard[start]): rows[start:stop] for start, stop in pairwise([*starts, len(rows)])}


def _in_batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Join small tables, or thousands of label files would each make a piece of every shard."""
    held, rows = [], 0
    for table in tables:
        held.append(table)
        if (rows := rows + len(table)) >= BATCH_ROWS:
            yield _joined(held).combine_chunks()
            held, rows = [], 0
    if rows:
        yield _joined(held).combine_chunks()


def _joined(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")
