"""Float32 values as integers that sort as they do."""

import numpy as np
from numpy.typing import NDArray

from tokenloom.support.arrays import Floats, Ints, Keys

# A missing value is this NaN, whose `ordered_bits` are 0: it sorts first, and other NaNs last.
NO_VALUE_BITS = 0xFFFF_FFFF
NO_VALUE = np.uint32(NO_VALUE_BITS).view(np.float32)

_SIGN = np.int32(-(1 << 31))


def ordered_bits(values: Floats) -> NDArray[np.uint32]:
    """Turn floats into unsigned integers that sort as they do."""
    bits = values.view(np.int32)
    flips = bits >> 31
    flips |= _SIGN
    flips ^= bits
    return flips.view(np.uint32)


def from_ordered_bits(ordered: NDArray[np.uint32]) -> Floats:
    bits = ordered.view(np.int32)
    return (bits ^ ((~bits >> 31) | _SIGN)).view(np.float32)


def pack(high: Ints, values: Floats) -> Keys:
    """Make keys that sort by `high`, then by value."""
    keys = high.astype(np.uint64)
    keys <<= np.uint64(32)
    keys |= ordered_bits(values)
    return keys


def unpack_values(keys: Keys) -> Floats:
    return from_ordered_bits(keys.astype(np.uint32))
