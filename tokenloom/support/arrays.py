"""Kernels on flat arrays of integers, and on the lists that they spell."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Keys = NDArray[np.uint64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

NO_TIME = np.iinfo(np.int64).min
LATEST_TIME = np.iinfo(np.int64).max
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def ticks_per_second(time_type: pa.DataType) -> int:
    return PER_SECOND[time_type.unit]


def filled(values: pa.Array, fill: int) -> Ints:
    result: Ints = (values.fill_null(fill) if values.null_count else values).to_numpy()
    return result


def renumber(keys: Ints, bound: int) -> tuple[Ints, Ints]:
    """The distinct keys in order, and each key's place among them. Keys are below `bound`."""
    if bound > 4 * len(keys):
        found, places = np.unique(keys, return_inverse=True)
        return found, places.astype(np.min_scalar_type(len(found)))
    keys = keys.astype(np.intp, copy=False)  # once, or each use as an index converts them
    present = np.zeros(bound, np.bool_)
    present[keys] = True
    found = np.flatnonzero(present)
    table = np.zeros(bound, np.min_scalar_type(len(found)))
    table[found] = np.arange(len(found))
    return found, table.take(keys)


def distinct(keys: Ints, bound: int) -> Ints:
    """In order. Keys are below `bound`."""
    if bound > 16 * len(keys):
        keys = np.sort(keys.astype(np.uint32) if bound < 1 << 32 else keys)  # twice as fast
        return keys[changes(keys)].astype(np.int64)
    present = np.zeros(bound, np.bool_)
    present[keys] = True
    return np.flatnonzero(present)


def counted(keys: Ints, bound: int) -> tuple[Ints, Ints]:
    """The distinct keys in order, and the count of each. Keys are below `bound`."""
    if bound > 4 * len(keys):
        return np.unique(keys, return_counts=True)
    counts = np.bincount(keys)
    found = np.flatnonzero(counts)
    return found, counts[found]


def changes(values: NDArray[Any]) -> Mask:
    """True at the first of each stretch of equal values."""
    changed = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed


def offsets_of(lengths: Ints) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> NDArray[np.int64]:
    """`arange(start, start + length)` for each pair, joined."""
    offsets = offsets_of(lengths)
    joined: NDArray[np.int64] = np.repeat(starts - offsets[:-1], lengths)
    joined += np.arange(offsets[-1])
    return joined


def totals(groups: Ints, weights: Ints, size: int) -> NDArray[np.int64]:
    summed = np.zeros(size, np.int64)
    np.add.at(summed, groups, weights)
    return summed


def lists(offsets: Ints, values: pa.Array | NDArray[Any]) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)
