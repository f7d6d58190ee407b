"""Small NumPy kernels on integer arrays, and on lists stored as flat values with offsets."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Keys = NDArray[np.uint64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

POSITIONS = pa.list_(pa.int32())
NO_TIME = np.iinfo(np.int64).min
LATEST_TIME = np.iinfo(np.int64).max
YEAR_1, YEAR_10000 = -62_135_596_800, 253_402_300_800  # in seconds from 1970
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def ticks_per_second(time_type: pa.DataType) -> int:
    return PER_SECOND[time_type.unit]


def filled(values: pa.Array, fill: int) -> Ints:
    """Convert an Arrow array to NumPy, with `fill` in place of nulls."""
    result: Ints = (values.fill_null(fill) if values.null_count else values).to_numpy()
    return result


def renumber(keys: Ints, bound: int) -> tuple[Ints, Ints]:
    """Find the sorted distinct keys, and each key's index among them. Keys are below `bound`.

    >>> [each.tolist() for each in renumber(np.array([7, 2, 7]), 8)]
    [[2, 7], [1, 0, 1]]
    """
    if bound > 4 * len(keys):
        found, indices = np.unique(keys, return_inverse=True)
        return found, indices.astype(np.min_scalar_type(len(found)))
    keys = keys.astype(np.intp, copy=False)  # once, or each use as an index converts them
    present = np.zeros(bound, np.bool_)
    present[keys] = True
    found = np.flatnonzero(present)
    table = np.zeros(bound, np.min_scalar_type(len(found)))
    table[found] = np.arange(len(found))
    return found, table.take(keys)


def distinct(keys: Ints, bound: int) -> Ints:
    """Find the sorted distinct keys. Keys are below `bound`."""
    if bound > 16 * len(keys):
        keys = np.sort(keys.astype(np.uint32) if bound < 1 << 32 else keys)  # twice as fast
        return keys[changes(keys)].astype(np.int64)
    present = np.zeros(bound, np.bool_)
    present[keys] = True
    return np.flatnonzero(present)


def counted(keys: Ints, bound: int) -> tuple[Ints, Ints]:
    """Find the sorted distinct keys, and the count of each. Keys are below `bound`."""
    if bound > 4 * len(keys):
        return np.unique(keys, return_counts=True)
    counts = np.bincount(keys)
    found = np.flatnonzero(counts)
    return found, counts[found]


def changes(values: NDArray[Any]) -> Mask:
    """Flag each value that differs from the one before it, and the first."""
    changed = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed


def offsets_of(lengths: Ints) -> NDArray[np.int64]:
    """Turn the lengths of lists into their offsets: [2, 3] gives [0, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> NDArray[np.int64]:
    """Concatenate `arange(start, start + length)` for each start and length.

    >>> ranges(np.array([10, 20]), np.array([2, 3])).tolist()
    [10, 11, 20, 21, 22]
    """
    offsets = offsets_of(lengths)
    joined: NDArray[np.int64] = np.repeat(starts - offsets[:-1], lengths)
    joined += np.arange(offsets[-1])
    return joined


def first_above(values: Ints, wanted: Ints, low: Ints, high: Ints) -> Ints:
    """Find the first of each sorted `values[low:high]` that is above `wanted`, or else `high`.

    >>> times = np.array([1, 5, 9, 2, 4])
    >>> first_above(times, np.array([5, 7]), np.array([0, 3]), np.array([2, 4])).tolist()
    [2, 4]
    """
    while (searching := low < high).any():
        middle = (low + high) // 2
        onward = searching & (values[middle] <= wanted)
        low, high = np.where(onward, middle + 1, low), np.where(onward, high, middle)
    return low


def totals(groups: Ints, weights: Ints, size: int) -> NDArray[np.int64]:
    """Sum the weights of each group. Groups are numbered below `size`."""
    summed = np.zeros(size, np.int64)
    np.add.at(summed, groups, weights)
    return summed


def lists(offsets: Ints, values: pa.Array | NDArray[Any]) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)


def list_offsets(column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
    """Find the offsets of an Arrow list column, from 0. A null counts as an empty list."""
    return offsets_of(pc.list_value_length(column).fill_null(0).to_numpy())


class Ragged(NamedTuple):
    """A list of numbers for each row: row i has `values[offsets[i]:offsets[i + 1]]`."""

    values: Ints
    offsets: Ints

    @classmethod
    def from_arrow(cls, column: pa.Array | pa.ChunkedArray) -> "Ragged":
        return cls(pc.list_flatten(column).to_numpy(), list_offsets(column))

    def to_arrow(self, kind: pa.DataType = POSITIONS) -> pa.Array:
        return lists(self.offsets, pa.array(self.values, kind.value_type))

    def shifted(self, by_row: Ints) -> NDArray[np.int64]:
        """Return the flat values, with `by_row[i]` added to those of row i.

        >>> Ragged(np.array([0, 4, 1]), np.array([0, 2, 3])).shifted(np.array([10, 20])).tolist()
        [10, 14, 21]
        """
        shifts = by_row[: len(self.offsets) - 1].astype(np.int64, copy=False)
        shifted = np.repeat(shifts, np.diff(self.offsets))
        shifted += self.values
        return shifted
