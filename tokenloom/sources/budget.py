"""Dividing the memory budget among the batches being read and the rows that wait."""

from collections.abc import Iterable, Iterator

import polars as pl

from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

_BYTES_PER_ROW = 2048  # a row of a batch in flight, with its copies, and room for the rest
_COPIES = 4  # joining, sorting and grouping copy what they are given
_VIEW_BYTES = 16  # per cell of text, which Polars leaves out of its estimate


def batch_rows(compute: Compute) -> int:
    """Choose how many rows to read at a time, given the batches that are in flight at once."""
    in_flight = compute.threads + 2
    return max(min(compute.rows_per_task, compute.memory // in_flight // _BYTES_PER_ROW), 1)


def waiting_bytes(compute: Compute, holders: int = 1) -> int:
    """Give the bytes that each of several holders may keep in memory before it spills."""
    return min(compute.memory // 32, compute.rows_per_task * 128) // holders


def size_of(rows: pl.DataFrame) -> int:
    return int(rows.estimated_size()) + _VIEW_BYTES * len(rows) * rows.dtypes.count(pl.String())


def within_budget(
    frames: Iterable[pl.DataFrame], memory: int, what: str, remedy: str
) -> Iterator[pl.DataFrame]:
    """Pass on frames that must be held together, and refuse as soon as they outgrow `memory`."""
    held = 0
    for frame in frames:
        held += size_of(frame)
        if held * _COPIES > memory:
            raise TokenloomError(
                f"{what} must be in memory at once, and outgrow a budget of "
                f"{memory / 1e6:,.0f} MB. Raise --memory or compute.memory, or {remedy}."
            )
        yield frame
