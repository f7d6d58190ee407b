"""The fast path for Hugging Face tokenizers: encode each distinct word once, and cache its pieces.

It equals `WholeTextEncoder` for the tokenizers that `cuts_between_words` accepts. A word here keeps
the white space before it, so the words of a text, end to end, are that text.
"""

import re
from itertools import repeat
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.segmenting.utf8 import in_code_points, space_mask, strings_between
from tokenloom.text.subwords.tokenizer import NormalisedView, PieceSpans
from tokenloom.text.subwords.whole_texts import (
    CUT_CHARACTERS,
    WholeTextEncoder,
    as_documents,
    cuts_at_punctuation,
)

# Past either limit the words are forgotten, which keeps them under about _MAX_BYTES.
MAX_WORDS = 750_000
MAX_PIECES = 4_000_000
_MAX_BYTES = 200_000_000
_LEAST_BYTES = 20_000_000  # a batch of text leaves this much of a thread's allowance
_WORDS_PER_TEXT = 64


class CachedWordEncoder:
    def __init__(self, whole_texts: WholeTextEncoder) -> None:
        self._whole_texts = whole_texts
        self._at_punctuation = cuts_at_punctuation(whole_texts.tokenizer)
        added = whole_texts.tokenizer.get_added_tokens_decoder().values()
        self._added = "|".join(re.escape(token.content) for token in added)
        self._caches = {with_view: _WordCache(with_view) for with_view in (False, True)}

    def forget_beyond(self, memory: int) -> None:
        for with_view, cache in list(self._caches.items()):
            if cache.fullness * _MAX_BYTES > max(memory, _LEAST_BYTES):
                self._caches[with_view] = _WordCache(with_view)

    def encode(self, texts: pa.LargeStringArray, with_view: bool) -> PieceSpans:
        """Cut the texts into words, encode the new words, and gather all words' pieces."""
        documents = as_documents(texts)
        # An added token changes how the white space beside it is split.
        if not len(documents.utf8) or self._spells_added(texts):
            return self._whole_texts.encode(texts, with_view)
        with_view = with_view and self._whole_texts.normalises
        if (cache := self._caches[with_view]).fullness > 1:
            cache = self._caches[with_view] = _WordCache(with_view)

        edges = _word_edges(documents, self._at_punctuation)
        words = strings_between(documents.utf8, edges).dictionary_encode()
        rows = cache.find(words.dictionary)
        if (new := np.flatnonzero(rows < 0)).size:
            regular = np.array(_is_regular(words.dictionary.take(new)), np.bool_)
            for indices, encode in (
                (new[regular], self._encode_joined),
                (new[~regular], self._encode_apart),
            ):
                if len(indices):
                    own = words.dictionary.take(indices)
                    spans = encode(own)
                    spans = self._whole_texts.with_view_spans(own, spans) if with_view else spans
                    rows[indices] = cache.add(own, spans)
        first_words = edges.searchsorted(documents.byte_offsets)
        positions = in_code_points(documents.utf8, edges)
        return cache.gather(rows.take(words.indices.to_numpy()), positions, first_words)

    def _spells_added(self, texts: pa.LargeStringArray) -> bool:
        return bool(self._added and pc.match_substring_regex(texts, self._added).true_count)

    def _encode_apart(self, words: pa.LargeStringArray) -> PieceSpans:
        return self._whole_texts.spans(words.to_pylist())

    def _encode_joined(self, words: pa.LargeStringArray) -> PieceSpans:
        """Encode many words as one text, since the library takes as long over a word as a text."""
        lines = as_documents(pc.utf8_replace_slice(words, 0, 0, "\n"))
        first_words = np.append(np.arange(0, len(words), _WORDS_PER_TEXT), len(words))
        texts = strings_between(lines.utf8, lines.byte_offsets[first_words])
        if self._spells_added(texts):
            return self._encode_apart(words)
        spans = self._whole_texts.spans(texts.to_pylist())
        positions = offsets_of(lines.lengths)
        text_starts = np.repeat(positions[first_words[:-1]], np.diff(spans.offsets))
        word = positions.searchsorted(spans.starts + text_starts, "right") - 1
        shifts = text_starts - positions[word] - 1
        starts, ends = spans.starts + shifts, spans.ends + shifts
        own = starts >= 0  # not the line break
        offsets = offsets_of(np.bincount(word[own], minlength=len(words)))
        return PieceSpans(offsets, spans.ids[own], starts[own], ends[own])


def _word_edges(documents: Cleaned, at_punctuation: bool) -> Ints:
    """Find the byte at which each word starts, and then the end.

    Cuts fall where white space begins, and before a space that a word follows.

    >>> _word_edges(as_documents(pa.array(["no fever."], pa.large_string())), True).tolist()
    [0, 2, 8, 9]
    """
    utf8, is_space = documents.utf8, space_mask(documents.utf8)
    cuts = np.zeros(len(utf8) + 1, np.bool_)
    cuts[documents.byte_offsets] = True
    in_one_text = ~cuts[1:-1]  # of each byte and the next
    for character in CUT_CHARACTERS.encode():
        cuts[1:-1] |= (utf8[1:] == character) & ~is_space[:-1]
    cuts[:-2] |= (utf8[:-1] == ord(" ")) & ~is_space[1:] & in_one_text
    if at_punctuation:
        # Bytes wrap round, so one comparison tests a range.
        letter = (utf8 | np.uint8(0x20)) - np.uint8(ord("a")) < 26
        sign = (utf8 - np.uint8(ord("!")) < 94) & ~letter & (utf8 - np.uint8(ord("0")) >= 10)
        cuts[1:-1] |= letter[:-1] & sign[1:]
        cuts[1:-1] |= sign[:-1] & letter[1:] & (utf8[:-1] != ord("'"))  # GPT-2 keeps "'s" whole
        opens_line = (utf8[:-1] == ord("\n")) & (letter | sign)[1:] & in_one_text
        cuts[:-2] |= opens_line
        cuts[1:-1] |= opens_line
    return np.flatnonzero(cuts)


def _is_regular(words: pa.LargeStringArray) -> pa.BooleanArray:
    """Flag words with no white space but one leading space. A line break beside them is inert."""
    return pc.match_substring_regex(words, r"^ ?[^\pZ\pC]+$")


class _GrowingArray:
    """An array that is only appended to, so what a thread has read of it stays true."""

    def __init__(self, dtype: DTypeLike, size: int = 0) -> None:
        self._room: NDArray[Any] = np.zeros(size, dtype)
        self.values = self._room

    def extend(self, more: NDArray[Any]) -> None:
        size = len(self.values) + len(more)
        if size > len(self._room):
            self._room = np.empty(2 * size, self._room.dtype)
            self._room[: len(self.values)] = self.values
        self._room[len(self.values) : size] = more
        self.values = self._room[:size]


class _WordCache:
    """A row for each word met so far: its pieces, their spans within it, and its view."""

    def __init__(self, with_view: bool) -> None:
        self._with_view, self._lock = with_view, Lock()
        self._rows: dict[str, int] = {}
        self._offsets, self._view_offsets = _GrowingArray(np.int64, 1), _GrowingArray(np.int64, 1)
        self._columns = [_GrowingArray(np.int32) for _ in range(5 if with_view else 3)]
        self._view_bytes = _GrowingArray(np.uint8)
        self._bytes = 0

    @property
    def fullness(self) -> float:
        # An unknown word is one piece however long it is, so bytes count too.
        pieces = max(self._offsets.values[-1], self._bytes // 8)
        return max(len(self._rows) / MAX_WORDS, float(pieces) / MAX_PIECES)

    def find(self, words: pa.LargeStringArray) -> Ints:
        """Return the row of each word, or -1."""
        strings = words.to_numpy(zero_copy_only=False).tolist()  # twice as fast as to_pylist
        return np.fromiter(map(self._rows.get, strings, repeat(-1)), np.int64, len(words))

    def add(self, words: pa.LargeStringArray, spans: PieceSpans) -> Ints:
        columns = [spans.ids, spans.starts, spans.ends]
        with self._lock:
            first = len(self._offsets.values) - 1
            if view := spans.view:
                columns += [view.starts, view.ends]
                texts = as_documents(view.texts)
                self._view_bytes.extend(texts.utf8)
                self._view_offsets.extend(texts.byte_offsets[1:] + self._view_offsets.values[-1])
            for column, values in zip(self._columns, columns, strict=True):
                column.extend(values)
            self._offsets.extend(spans.offsets[1:] + self._offsets.values[-1])
            self._rows.update(zip(words.to_pylist(), range(first, first + len(words)), strict=True))
            self._bytes += words.nbytes
        return np.arange(first, first + len(words))

    def gather(self, rows: Ints, positions: Ints, first_words: Ints) -> PieceSpans:
        """Join the cached pieces of words into those of texts.

        Word w is row `rows[w]` and starts at `positions[w]`. Text t starts at `first_words[t]`.
        """
        with self._lock:
            stored, columns = self._offsets.values, [each.values for each in self._columns]
            views = strings_between(self._view_bytes.values, self._view_offsets.values)
        firsts = stored[rows]
        counts = stored[rows + 1] - firsts
        offsets = offsets_of(counts)
        word = np.repeat(np.arange(len(rows)), counts)
        picks = (firsts - offsets[:-1]).take(word) + np.arange(offsets[-1])
        ids, *edges = (column.take(picks) for column in columns)

        def shift_into_texts(positions: Ints, starts: Ints, ends: Ints) -> None:
            in_text = positions[:-1] - np.repeat(positions[first_words[:-1]], np.diff(first_words))
            shifts = in_text.astype(np.int32).take(word)
            starts += shifts
            ends += shifts

        shift_into_texts(positions, *edges[:2])
        view = None
        if self._with_view:
            own = as_documents(views.take(rows))
            shift_into_texts(in_code_points(own.utf8, own.byte_offsets), *edges[2:])
            view = NormalisedView(
                strings_between(own.utf8, own.byte_offsets[first_words]), *edges[2:]
            )
        return PieceSpans(offsets[first_words], ids, edges[0], edges[1], view)
