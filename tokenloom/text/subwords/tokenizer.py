"""A loaded subword tokenizer, whichever library is behind it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.io.publishing import publish
from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.subword_options import expanded

_NOTHING = pa.scalar("", pa.large_string())


@dataclass(frozen=True, eq=False)
class NormalisedView:
    """The texts as the tokenizer normalises them, and each piece's span in those."""

    texts: pa.LargeStringArray
    starts: Ints
    ends: Ints


@dataclass(frozen=True, eq=False)
class Pieces:
    """The subwords of a batch of texts. Text t has the pieces `offsets[t]:offsets[t + 1]`.

    Spans count code points within the text that was given. `is_added` is 1 for a special token
    that the tokenizer put in, whose span is (0, 0), and 0 for one that the text spells out.
    """

    offsets: Ints
    ids: Ints
    starts: Ints
    ends: Ints
    type_ids: Ints
    is_added: Ints
    view: NormalisedView | None  # None unless asked for, and also if it would equal the texts


class SubwordTokenizer(ABC):
    """A loaded tokenizer. It never truncates, pads or samples, and threads may share it."""

    source: str
    format: str

    @property
    @abstractmethod
    def pieces(self) -> list[str]:
        """The string of each id. They are distinct, and an unused id has a placeholder."""

    @property
    @abstractmethod
    def special_tokens(self) -> dict[str, int]:
        """Ids by role, where it has them: unk, pad, bos, eos, cls, sep and mask."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for tokenizers of one format that give the same ids, wherever they came from."""

    def save(self, path: str | Path) -> None:
        """Write a `tokenizer.json` at `path`, replacing any file that is there."""
        content, file = self._as_json(), expanded(path)
        with publish(file.parent, tidy=False) as staging:
            staging.path(file.name).write_text(content, "utf-8")

    def _as_json(self) -> str:
        raise TokenloomError(
            f"{self.source} is in the format {self.format}, which cannot be saved as a "
            "tokenizer.json. Keep the file that it came from."
        )

    @abstractmethod
    def _encode(
        self,
        texts: pa.LargeStringArray,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool = False,
        with_view: bool = False,
        spare_memory: int | None = None,
    ) -> Pieces:
        """Cut each text into pieces. `spare_memory` bounds the bytes cached between calls."""

    def __len__(self) -> int:
        return len(self.pieces)

    def __repr__(self) -> str:
        return f"SubwordTokenizer({self.source!r}, {self.format}, {len(self):,} pieces)"


def spans_of(texts: pa.Array, sizes: Ints, offsets: Ints) -> tuple[Ints, Ints]:
    """Give the span in code points of each piece, from its size in bytes.

    The pieces of each text cover it, in order. Those of one character share its span.

    >>> texts = pa.array(["né"], pa.large_string())
    >>> [each.tolist() for each in spans_of(texts, np.array([1, 1, 1]), np.array([0, 3]))]
    [[0, 1, 1], [1, 2, 2]]
    """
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


def pieces_cover(texts: pa.Array, sizes: Ints, offsets: Ints) -> bool:
    """Tell whether the sizes of each text's pieces, in bytes, add up to that text's."""
    expected = offsets_of(pc.binary_length(texts).to_numpy())
    return np.array_equal(offsets_of(sizes)[offsets], expected)
