"""What a bundle needs from a subword tokenizer, whichever library is behind it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import pyarrow as pa

from tokenloom.text.cleaned import Ints


@dataclass(frozen=True, eq=False)
class View:
    """The texts as the tokenizer normalises them, and each piece's span in those."""

    texts: pa.LargeStringArray
    starts: Ints
    ends: Ints


@dataclass(frozen=True, eq=False)
class Pieces:
    """Text t has the pieces `offsets[t]:offsets[t + 1]`.

    Spans count code points within the text that was given. `is_added` is 1 for a special token
    that the tokenizer put in, whose span is (0, 0), and 0 for one that the text spells out.
    """

    offsets: Ints
    ids: Ints
    starts: Ints
    ends: Ints
    type_ids: Ints
    is_added: Ints
    view: View | None  # None unless asked for, and also if it would equal the texts


class SubwordTokenizer(ABC):
    """Never truncates, pads or samples. Threads may share one."""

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

    @abstractmethod
    def encode(
        self,
        texts: pa.LargeStringArray,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool = False,
        with_view: bool = False,
        spare_memory: int | None = None,
    ) -> Pieces:
        """`spare_memory` bounds, in bytes, what is remembered from one call to the next."""

    def __len__(self) -> int:
        return len(self.pieces)

    def __repr__(self) -> str:
        return f"SubwordTokenizer({self.source!r}, {self.format}, {len(self):,} pieces)"
