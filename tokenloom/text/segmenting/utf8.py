"""White space, slices and positions in a buffer of UTF-8, found without decoding it."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints, Mask

Bytes = NDArray[np.uint8]

# What str.split() takes for white space, beyond ASCII.
_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def find_wide(utf8: Bytes, characters: str) -> Ints:
    """Find where any of these characters, each of two or three bytes, begins."""
    encoded = [character.encode() for character in characters]
    is_lead = np.zeros(len(utf8), np.bool_)
    for lead in {code[0] for code in encoded}:
        is_lead |= utf8 == lead
    leads = np.flatnonzero(is_lead)
    codes = utf8[leads].astype(np.int32) << 8 | utf8[leads + 1]
    codes = np.where(codes >= 0xE000, codes << 8 | utf8.take(leads + 2, mode="clip"), codes)
    return leads[np.isin(codes, [int.from_bytes(code) for code in encoded])]


def is_ascii(utf8: Bytes) -> bool:
    return bool(utf8.max(initial=0) < 0x80)


def wide_lengths(utf8: Bytes, leads: Ints) -> Ints:
    return np.where(utf8[leads] >= 0xE0, 3, 2)


def space_mask(utf8: Bytes) -> Mask:
    """Flag every byte of each white-space character."""
    # Bytes wrap round, so one comparison tests a range: 9 to 13, and 28 to 32.
    mask: Mask = utf8 - np.uint8(9) < 5
    mask |= utf8 - np.uint8(28) < 5
    if not is_ascii(utf8):
        leads = find_wide(utf8, _WIDE_SPACES)
        mask[leads] = mask[leads + 1] = mask[leads + wide_lengths(utf8, leads) - 1] = True
    return mask


def word_edges(is_space: Mask) -> Ints:
    """Find the start and end of each run between white space, in turn.

    >>> word_edges(space_mask(np.frombuffer(b"no  fever", np.uint8))).tolist()
    [0, 2, 4, 9]
    """
    padded = np.concatenate(([True], is_space, [True]))
    return np.flatnonzero(padded[1:] != padded[:-1])


def strings_between(utf8: Bytes, edges: Ints) -> pa.LargeStringArray:
    """Slice the text from each edge to the next, sharing the buffer's memory."""
    if not len(edges):
        return pa.array([], pa.large_string())
    offsets = pa.py_buffer(np.ascontiguousarray(edges, np.int64))
    return pa.LargeStringArray.from_buffers(len(edges) - 1, offsets, pa.py_buffer(utf8))


def in_code_points(utf8: Bytes, positions: Ints) -> Ints:
    """Convert sorted byte positions to positions in code points."""
    if is_ascii(utf8):
        return positions
    continuations = np.flatnonzero(utf8.view(np.int8) < -64)
    if len(continuations) > len(positions):
        return positions - continuations.searchsorted(positions)
    following = positions.searchsorted(continuations, "right")
    skipped: Ints = np.bincount(following, minlength=len(positions) + 1)[:-1].cumsum()
    return positions - skipped


def in_bytes(utf8: Bytes, positions: Ints) -> Ints:
    """Convert positions in code points to byte positions."""
    if is_ascii(utf8):
        return positions
    # The bytes that continue a character, each at the code point that follows it.
    continuations = np.flatnonzero(utf8.view(np.int8) < -64)
    following = continuations - np.arange(len(continuations))
    return positions + following.searchsorted(positions, "right")
