"""A loaded subword tokenizer, whichever library is behind it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenloom.io.publishing import publish
from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.subword_options import expanded
from tokenloom.text.utf8 import Texts

SPACE_MARK = "▁"  # SentencePiece's spelling of a space


@dataclass(frozen=True, eq=False)
class NormalisedView:
    """The texts as the tokenizer normalises them, and each piece's span in those."""

    texts: pa.LargeStringArray
    starts: Ints
    ends: Ints


@dataclass(frozen=True, eq=False)
class PieceSpans:
    """The subwords of a batch of texts. Text t has the pieces `offsets[t]:offsets[t + 1]`.

    Spans count code points within the text that was given.
    """

    offsets: Ints
    ids: Ints
    starts: Ints
    ends: Ints
    view: NormalisedView | None = None  # None unless asked for, or if it would equal the texts


@dataclass(frozen=True, eq=False, kw_only=True)
class Pieces(PieceSpans):
    """The same, with the special tokens that the tokenizer adds. Their span is (0, 0)."""

    type_ids: Ints
    is_added: Ints  # 0 for a special token that the text spells out


class Template(NamedTuple):
    """The ids around each text, such as [CLS] text [SEP]. The text stands in at `text_at`."""

    ids: Sequence[int] = (0,)
    type_ids: Sequence[int] = (0,)
    text_at: int = 0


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

    def _encode(
        self,
        texts: pa.LargeStringArray,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool = False,
        with_view: bool = False,
        spare_memory: int | None = None,
    ) -> Pieces:
        """Cut each text into pieces. `spare_memory` bounds the bytes cached between calls.

        All of `tokenloom.text` calls this. The underscore only keeps it out of the users' API.
        """
        spans = self._cut(texts, split_special_tokens, with_view, spare_memory)
        return _with_added_tokens(spans, self._template(add_special_tokens))

    @abstractmethod
    def _cut(
        self, texts: pa.Array, split_special: bool, with_view: bool, spare_memory: int | None
    ) -> PieceSpans:
        """Have the library cut each text into pieces, without adding any token."""

    def _template(self, add_special_tokens: bool) -> Template:
        return Template()

    def __len__(self) -> int:
        return len(self.pieces)

    def __repr__(self) -> str:
        return f"SubwordTokenizer({self.source!r}, {self.format}, {len(self):,} pieces)"


def _with_added_tokens(spans: PieceSpans, template: Template) -> Pieces:
    """Put the template's tokens around the pieces of each text."""
    at, added = template.text_at, len(template.ids) - 1
    offsets = spans.offsets + added * np.arange(len(spans.offsets))
    before, after = np.arange(at), np.arange(at - added, 0)
    around = np.hstack([offsets[:-1, None] + before, offsets[1:, None] + after])
    is_added = np.zeros(offsets[-1], np.int8)
    is_added[around] = 1
    type_ids = np.full(offsets[-1], template.type_ids[at], np.int8)
    type_ids[around] = np.delete(template.type_ids, at)
    ids, starts, ends, view = spans.ids, spans.starts, spans.ends, spans.view
    if added:
        own = is_added == 0

        def spread(values: Ints) -> Ints:
            wider = np.zeros(len(own), np.int32)
            wider[own] = values
            return wider

        ids, starts, ends = map(spread, (ids, starts, ends))
        ids[around] = np.delete(template.ids, at)
        view = view and NormalisedView(view.texts, spread(view.starts), spread(view.ends))
    return Pieces(offsets, ids, starts, ends, view, type_ids=type_ids, is_added=is_added)


def spans_of(texts: pa.Array, sizes: Ints, offsets: Ints) -> tuple[Ints, Ints]:
    """Give the span in code points of each piece, from its size in bytes.

    The pieces of each text cover it, in order. Those of one character share its span.

    >>> texts = pa.array(["né"], pa.large_string())
    >>> [each.tolist() for each in spans_of(texts, np.array([1, 1, 1]), np.array([0, 3]))]
    [[0, 1, 1], [1, 2, 2]]
    """
    edges: Ints = offsets_of(sizes)
    starts, ends = edges[:-1], edges[1:]
    batch = Texts(texts)
    firsts = offsets_of(batch.lengths)
    if firsts[-1] != edges[-1]:
        characters = batch.character_of_bytes()
        starts, ends = characters[starts], characters[ends - 1] + 1
    shifts = np.repeat(firsts[:-1], np.diff(offsets))
    return (starts - shifts).astype(np.int32), (ends - shifts).astype(np.int32)


def pieces_cover(texts: pa.Array, sizes: Ints, offsets: Ints) -> bool:
    """Tell whether the sizes of each text's pieces, in bytes, add up to that text's."""
    return np.array_equal(offsets_of(sizes)[offsets], Texts(texts).byte_offsets)
