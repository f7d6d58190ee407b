"""A batch of texts as one buffer of UTF-8: its white space, slices and positions."""

from collections.abc import Sequence, Sized
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints, Mask, offsets_of

Bytes = NDArray[np.uint8]

# What str.split() takes for white space, beyond ASCII.
_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class Texts:
    """A batch of texts, with their bytes laid end to end.

    >>> texts = Texts(pa.array(["né", "ok"], pa.large_string()))
    >>> texts.lengths.tolist(), texts.byte_offsets.tolist(), texts.character_offsets().tolist()
    ([2, 2], [0, 3, 5], [0, 1, 3, 4, 5])
    """

    def __init__(self, texts: pa.LargeStringArray) -> None:
        self.texts = texts

    @cached_property
    def lengths(self) -> Ints:
        """The length of each text, in code points."""
        lengths: Ints = pc.utf8_length(self.texts).to_numpy()
        return lengths

    @cached_property
    def byte_offsets(self) -> Ints:
        return offsets_of(pc.binary_length(self.texts).to_numpy())

    @cached_property
    def utf8(self) -> NDArray[np.uint8]:
        """The bytes of all the texts, end to end."""
        if not self.byte_offsets[-1]:
            return np.zeros(0, np.uint8)
        _, offsets, data = self.texts.buffers()
        first = np.frombuffer(offsets, np.int64)[self.texts.offset]
        return np.frombuffer(data, np.uint8)[first : first + self.byte_offsets[-1]]

    def code_points(self) -> NDArray[np.uint8] | NDArray[np.uint32]:
        """Return the code points of all the texts, end to end. ASCII takes one byte each."""
        if self.lengths.sum() == len(self.utf8):
            return self.utf8
        return np.frombuffer(self.utf8.tobytes().decode().encode("utf-32-le"), np.uint32)

    def opens_character(self) -> Mask:
        """Flag the first byte of each character."""
        opens: Mask = self.utf8 & 0b1100_0000 != 0b1000_0000
        return opens

    def character_offsets(self) -> Ints:
        """Find the byte at which each character starts, and then the end."""
        return np.flatnonzero(np.append(self.opens_character(), True))

    def character_of_bytes(self) -> Ints:
        """Find the character that each byte belongs to."""
        return np.cumsum(self.opens_character()) - 1

    def space_characters(self) -> Mask:
        """Flag the characters that are white space."""
        is_space = space_mask(self.utf8)
        return is_space if is_ascii(self.utf8) else is_space[self.opens_character()]


def lengths_of(items: Sequence[Sized]) -> Ints:
    return np.fromiter(map(len, items), np.int64, len(items))


def matches(strings: pa.Array, pattern: str) -> Mask:
    """Flag the strings that an RE2 pattern finds something in."""
    if not len(strings):  # compiling takes longer than matching a batch
        return np.zeros(0, np.bool_)
    return np.array(pc.match_substring_regex(strings, pattern), np.bool_)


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


def character_sizes(leads: Bytes) -> Ints:
    """Give the bytes in each character, from its first one. It must have three at most."""
    sizes: Ints = 1 + (leads >= 0xC0) + (leads >= 0xE0)
    return sizes


def space_mask(utf8: Bytes) -> Mask:
    """Flag every byte of each white-space character."""
    # Bytes wrap round, so one comparison tests a range: 9 to 13, and 28 to 32.
    mask: Mask = utf8 - np.uint8(9) < 5
    mask |= utf8 - np.uint8(28) < 5
    if not is_ascii(utf8):
        leads = find_wide(utf8, _WIDE_SPACES)
        mask[leads] = mask[leads + 1] = mask[leads + character_sizes(utf8[leads]) - 1] = True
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


def strings_in_spans(utf8: Bytes, edges: Ints) -> pa.LargeStringArray:
    """Copy out the text of each span. `edges` has each one's start and end in turn."""
    return strings_between(utf8, edges).take(np.arange(0, len(edges), 2))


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
