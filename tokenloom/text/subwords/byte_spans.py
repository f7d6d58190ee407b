"""Spans in code points for pieces that are measured in bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.support.arrays import Ints, offsets_of

_NOTHING = pa.scalar("", pa.large_string())


def spans_of(texts: pa.Array, sizes: Ints, offsets: Ints) -> tuple[Ints, Ints]:
    """The pieces of each text cover it, in order. Those of one character share its span."""
    edges = offsets_of(sizes)
    starts, ends = edges[:-1], edges[1:]
    firsts = offsets_of(pc.utf8_length(texts).to_numpy())
    if firsts[-1] != edges[-1]:
        whole = pc.binary_join(pa.LargeListArray.from_arrays([0, len(texts)], texts), _NOTHING)
        utf8 = np.frombuffer(whole[0].as_buffer(), np.uint8)
        begun = np.cumsum(utf8 & 0xC0 != 0x80)
        starts, ends = begun[starts] - 1, begun[ends - 1]
    shifts = np.repeat(firsts[:-1], np.diff(offsets))
    return (starts - shifts).astype(np.int32), (ends - shifts).astype(np.int32)


def cover(texts: pa.Array, sizes: Ints, offsets: Ints) -> bool:
    expected = offsets_of(pc.binary_length(texts).to_numpy())
    return np.array_equal(offsets_of(sizes)[offsets], expected)
