"""Cutting a bundle's documents into padded windows, each with the model's special tokens."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints, Mask, list_offsets, ranges
from tokenloom.support.errors import TokenloomError
from tokenloom.text.bundles.bundle import (
    LevelBundle,
    PreprocessBundle,
    in_split,
    main_level_of,
    origin_of,
)

LONGEST_WINDOW = 2**24


@dataclass(frozen=True, eq=False, repr=False)
class TextWindows:
    """Windows of equal length, as arrays with a row for each. `make_windows` makes them.

    `windows[i]`, and a slice or a list of rows, gives a model's `input_ids` and `attention_mask`.
    """

    _level: LevelBundle
    _chosen: Mask  # the bundle's documents that were asked for, with or without a window
    _documents: Ints
    _starts: Ints  # each window's first token of text, as an index into the whole level
    _sizes: Ints  # its number of tokens of text
    _window: int
    _added: tuple[int, int]  # the number of special tokens before the text, and after it

    @property
    def documents(self) -> Ints:
        """Each window's document, as an index into the bundle's `document_ids`."""
        return self._documents

    @cached_property
    def input_ids(self) -> NDArray[np.int64]:
        """The tokens, padded on the right with the tokenizer's `pad`, or else its `eos`, or 0."""
        special = self._level.vocabulary.special_tokens
        padding = special.get("pad", special.get("eos", 0))
        ids = self._spread(self._level.corpus.token_ids, padding, np.int64)
        # A document's own special tokens stand at its two ends, and every window repeats them.
        tokens, offsets = self._level.corpus.token_ids, origin_of(self._level).units.offsets
        (before, after), rows = self._added, np.arange(len(self))
        for column in range(before):
            ids[:, column] = tokens[offsets[self._documents] + column]
        for column in range(after):
            last = tokens[offsets[self._documents + 1] - after + column]
            ids[rows, before + self._sizes + column] = last
        return ids

    @cached_property
    def attention_mask(self) -> NDArray[np.int64]:
        """1 for a token, and 0 for padding."""
        lengths = self._sizes + sum(self._added)
        return (np.arange(self._window) < lengths[:, None]).astype(np.int64)

    @cached_property
    def special_tokens_mask(self) -> NDArray[np.int64]:
        """1 for an added token, such as [CLS], and for padding."""
        return (~self._is_text).astype(np.int64)

    @cached_property
    def raw_spans(self) -> NDArray[np.int32]:
        """Each token's start and end in its raw document. Added tokens and padding have (0, 0)."""
        return self._spread(origin_of(self._level).raw_spans, 0, np.int32)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, rows: Any) -> dict[str, NDArray[np.int64]]:
        return {"input_ids": self.input_ids[rows], "attention_mask": self.attention_mask[rows]}

    def __repr__(self) -> str:
        return f"TextWindows({len(self):,} windows of {self._window:,} tokens)"

    @cached_property
    def _is_text(self) -> Mask:
        columns = np.arange(self._window) - self._added[0]
        is_text: Mask = (columns >= 0) & (columns < self._sizes[:, None])
        return is_text

    def _spread(self, by_token: NDArray[Any], fill: int, dtype: type) -> NDArray[Any]:
        """Lay out a value for each of the level's tokens in windows, with `fill` around them."""
        spread: NDArray[Any] = np.full((*self._is_text.shape, *by_token.shape[1:]), fill, dtype)
        spread[self._is_text] = by_token[ranges(self._starts, self._sizes)]
        return spread

    def _merge(self, by_window: Ints) -> Ints:
        """Give each of the level's tokens its value in the window where it is nearest the middle.

        This undoes `_spread`. Two windows share their overlap half and half. Tokens that are in
        no window get 0.
        """
        firsts, stops = self._starts.copy(), self._starts + self._sizes
        pairs = np.flatnonzero(self._documents[1:] == self._documents[:-1])
        stops[pairs] = firsts[pairs + 1] = (stops[pairs] + firsts[pairs + 1]) // 2
        cells = np.arange(len(self)) * self._window + self._added[0] + firsts - self._starts
        merged = np.zeros(len(self._level.corpus.token_ids), by_window.dtype)
        merged[ranges(firsts, stops - firsts)] = by_window.ravel()[ranges(cells, stops - firsts)]
        return merged


def make_windows(
    bundle: PreprocessBundle,
    window: int,
    stride: int | None = None,
    *,
    overlap: int | None = None,
    split: str | None = None,
) -> TextWindows:
    """Cut each document into windows that cover all its tokens. An empty document gets none.

    Args:
        bundle: Its subwords are used if it has them, and otherwise its tokenizer's own level.
        window: The tokens in each window, with the special ones, such as [CLS], and the padding.
        stride: The tokens from one window's start to the next. By default, none is repeated.
        overlap: In place of `stride`, the tokens that a window repeats from the one before it.
            This is what Hugging Face calls the stride.
        split: Takes only the documents of this split.

    >>> from tokenloom.text import preprocess_corpus
    >>> make_windows(preprocess_corpus(["a b c d", "e"]), 3, stride=2).input_ids.tolist()
    [[2, 3, 4], [4, 5, 1], [6, 1, 1]]
    """
    level = main_level_of(bundle)
    origin = origin_of(level)
    before, after = (
        added_tokens(origin.source.tokens["subword"]) if origin.level == "subword" else (0, 0)
    )
    room, stride = _room_and_stride(window, stride, overlap, before + after)
    chosen, offsets = in_split(origin.source, split), origin.units.offsets
    lengths = np.where(chosen, np.diff(offsets) - before - after, 0)
    counts = np.where(lengths > 0, 1 - (-np.maximum(lengths - room, 0) // stride), 0)
    documents = np.repeat(np.arange(len(counts)), counts)
    skipped = ranges(np.zeros_like(counts), counts) * stride
    starts = offsets[documents] + before + skipped
    sizes = np.minimum(lengths[documents] - skipped, room)
    return TextWindows(level, chosen, documents, starts, sizes, int(window), (before, after))


def added_tokens(subwords: pa.Table) -> tuple[int, int]:
    """Count the special tokens that the tokenizer put before each text, and after it."""
    if not len(flags := subwords["is_added"]):
        return 0, 0
    longest = flags[int(np.diff(list_offsets(flags)).argmax())].values.to_numpy()
    before = int(np.append(longest, 0).argmin())
    return before, int(longest.sum()) - before


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Refuse a number of tokens that is not a whole number, or is out of range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise TokenloomError(
            f"{name} is {value!r}. Give a whole number of tokens, {least} or more."
        )
    if int(value) > LONGEST_WINDOW:
        raise TokenloomError(
            f"{name} is {value}, over the limit of {LONGEST_WINDOW:,} tokens. "
            "Give the model's context length."
        )
    return int(value)


def _room_and_stride(
    window: int, stride: int | None, overlap: int | None, added: int
) -> tuple[int, int]:
    """Check the options. Return the tokens of text in a full window, and the stride."""
    room = whole_number("window", window, added + 1) - added
    holds = f"a window of {window} holds {room} tokens of text"
    holds += f" beside {added} special ones" if added else ""
    if stride is None:
        if (overlap := whole_number("overlap", overlap or 0, 0)) >= room:
            raise TokenloomError(f"overlap is {overlap}, but {holds}. Give less than {room}.")
        return room, room - overlap
    if overlap is not None:
        raise TokenloomError("stride and overlap say the same thing. Give only one of them.")
    if stride == 0:
        raise TokenloomError(
            "stride is 0, and counts the tokens from one window's start to the next. "
            "What Hugging Face calls the stride is overlap here."
        )
    if (stride := whole_number("stride", stride)) > room:
        raise TokenloomError(
            f"stride is {stride}, but {holds}, so some would be left out. Give at most {room}."
        )
    return room, stride
