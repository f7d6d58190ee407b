"""Array kernels that the passes share."""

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
# A missing value is this NaN, whose `ordered_bits` are 0: it sorts first, and other NaNs last.
NO_VALUE_BITS = 0xFFFF_FFFF
NO_VALUE = np.uint32(NO_VALUE_BITS).view(np.float32)

_SIGN = np.int32(-(1 << 31))
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def ticks_per_second(time_type: pa.DataType) -> int:
    return _TICKS_PER_SECOND[time_type.unit]


def filled(values: pa.Array, fill: int) -> Ints:
    result: Ints = (values.fill_null(fill) if values.null_count else values).to_numpy()
    return result


def ordered_bits(values: Floats) -> NDArray[np.uint32]:
    """Unsigned integers that sort as the floats do."""
    bits = values.view(np.int32)
    flips = bits >> 31
    flips |= _SIGN
    flips ^= bits
    return flips.view(np.uint32)


def from_ordered_bits(ordered: NDArray[np.uint32]) -> Floats:
    bits = ordered.view(np.int32)
    return (bits ^ ((~bits >> 31) | _SIGN)).view(np.float32)


def pack(high: Ints, values: Floats) -> Keys:
    """Keys that sort by `high`, then by value."""
    keys = high.astype(np.uint64)
    keys <<= np.uint64(32)
    keys |= ordered_bits(values)
    return keys


def unpack_values(keys: Keys) -> Floats:
    return from_ordered_bits(keys.astype(np.uint32))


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
