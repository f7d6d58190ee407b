"""A loaded subword tokenizer, whichever library is behind it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tokenloom.support.arrays import Ints
from tokenloom.support.errors import TokenloomError
from tokenloom.support.publishing import publish
from tokenloom.text.subword_options import expanded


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

    def save(self, path: str | Path) -> None:
        """Write a `tokenizer.json`, in place of any file that is there."""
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
        """`spare_memory` bounds, in bytes, what is remembered from one call to the next."""

    def __len__(self) -> int:
        return len(self.pieces)

    def __repr__(self) -> str:
        return f"SubwordTokenizer({self.source!r}, {self.format}, {len(self):,} pieces)"
