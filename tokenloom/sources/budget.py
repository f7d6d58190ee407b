"""How reading tables divides the memory budget."""

from collections.abc import Iterable, Iterator

import polars as pl

from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

_BYTES_PER_ROW = 2048  # a row of a batch in flight, with its copies, and room for the rest
_COPIES = 4  # joining, sorting and grouping copy what they are given
_VIEW_BYTES = 16  # per cell of text, which Polars leaves out of its estimate


def batch_rows(compute: Compute) -> int:
    in_flight = compute.threads + 2
    return max(min(compute.rows_per_task, compute.memory // in_flight // _BYTES_PER_ROW), 1)


def waiting_bytes(compute: Compute, holders: int = 1) -> int:
    """What each of several holders may keep back before it spills."""
    return min(compute.memory // 32, compute.rows_per_task * 128) // holders


def size_of(rows: pl.DataFrame) -> int:
    return int(rows.estimated_size()) + _VIEW_BYTES * len(rows) * rows.dtypes.count(pl.String())


def fitting(
    frames: Iterable[pl.DataFrame], compute: Compute, what: str, remedy: str
) -> Iterator[pl.DataFrame]:
    """Frames that have to be held together. Stops as soon as they outgrow the budget."""
    held = 0
    for frame in frames:
        held += size_of(frame)
        if held * _COPIES > compute.memory:
            raise TokenloomError(
                f"{what} must be in memory at once, and outgrow a budget of "
                f"{compute.memory / 1e6:,.0f} MB. Raise --memory or compute.memory, or {remedy}."
            )
        yield frame
