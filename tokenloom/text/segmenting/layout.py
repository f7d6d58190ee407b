"""The words, lines and paragraphs of a batch of texts, which the rules for sentences look at.

A word here is a run between white space, with its punctuation. Positions count bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.support.arrays import Ints, Mask
from tokenloom.text.utf8 import (
    Bytes,
    find_wide,
    is_ascii,
    matches,
    space_mask,
    strings_between,
    word_edges,
)

BLANK_LINE = "\n\n"
LINE_FEED, RETURN, SPACE = b"\n\r "


@dataclass(frozen=True, eq=False)
class Layout:
    """Texts end to end, each closed by a blank line. Word i is `utf8[starts[i]:ends[i]]`.

    The masks have a flag for each word, and a last one that is set.

    >>> layout = Layout.of(["No pain\\ntoday.", "Well."])
    >>> layout.opens_line.tolist(), layout.opens_paragraph.tolist()
    ([True, False, True, True, True], [True, False, False, True, True])
    """

    utf8: Bytes
    edges: Ints
    opens_line: Mask
    opens_paragraph: Mask

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Layout":
        utf8 = np.frombuffer(BLANK_LINE.join([*texts, ""]).encode(errors="replace"), np.uint8)
        edges = word_edges(space_mask(utf8))
        opens_line, opens_paragraph = np.zeros((2, len(edges) // 2 + 1), np.bool_)
        # For each line end, the number of the next word. Two before one word make a blank line.
        following = edges.searchsorted(_line_ends(utf8), "right") >> 1
        opens_line[0] = opens_line[following] = True
        opens_paragraph[0] = opens_paragraph[following[1:][following[1:] == following[:-1]]] = True
        return cls(utf8, edges, opens_line, opens_paragraph)

    @property
    def starts(self) -> Ints:
        return self.edges[::2]

    @property
    def ends(self) -> Ints:
        return self.edges[1::2]

    @cached_property
    def paragraph_starts(self) -> Ints:
        return self.starts[np.flatnonzero(self.opens_paragraph[:-1])]

    @cached_property
    def _strings(self) -> pa.Array:
        return strings_between(self.utf8, self.edges)

    def word_at(self, positions: Ints) -> Ints:
        """Find the word that holds each position or, in white space, the next word."""
        return self.edges.searchsorted(positions, "right") >> 1

    def words(self, numbers: Ints) -> pa.Array:
        return self._strings.take(2 * numbers)

    def matches(self, numbers: Ints, pattern: str) -> Mask:
        """Flag those of these words that the pattern finds something in."""
        return matches(self.words(numbers), pattern)

    def find(self, characters: str) -> Ints:
        """Find where any of these characters is."""
        found = np.zeros(len(self.utf8), np.bool_)
        for byte in characters.encode("ascii", "ignore"):
            found |= self.utf8 == byte
        if not (characters.isascii() or is_ascii(self.utf8)):
            found[find_wide(self.utf8, "".join(c for c in characters if not c.isascii()))] = True
        return np.flatnonzero(found)


def is_among(strings: pa.Array, words: str) -> Mask:
    """Flag the strings that are one of these words, which white space parts."""
    return np.asarray(pc.is_in(strings, _listed(words)), np.bool_)


@cache
def _listed(words: str) -> pa.Array:
    return pa.array(words.split(), pa.large_string())


def _line_ends(utf8: Bytes) -> Ints:
    """Find the line ends. CRLF counts once, and Unicode's paragraph separator twice."""
    is_end = utf8 == LINE_FEED
    is_end[:-1] |= (utf8[:-1] == RETURN) & ~is_end[1:]
    if not is_ascii(utf8):
        is_end[find_wide(utf8, "\x85\u2028\u2029")] = True
        is_end[find_wide(utf8, "\u2029") + 1] = True
    return np.flatnonzero(is_end)
