"""The fast path for Hugging Face tokenizers: encode each distinct word once, and cache its pieces.

It equals `WholeTextEncoder` for the tokenizers that have `word_rules`. A new word goes to the
kernels of `plain_words` if they can encode it, and else to the library.
"""

import re
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray
from tokenizers import normalizers

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.text.subwords import kernels
from tokenloom.text.subwords.plain_words import PlainWordEncoder
from tokenloom.text.subwords.tokenizer import SPACE_MARK, NormalisedView, PieceSpans
from tokenloom.text.subwords.whole_texts import WholeTextEncoder, copy_of
from tokenloom.text.subwords.word_rules import WordRules
from tokenloom.text.utf8 import Texts, matches, strings_between

# Past either limit the words are forgotten, which keeps them under about _MAX_BYTES.
MAX_WORDS = 750_000
MAX_PIECES = 4_000_000
_MAX_BYTES = 200_000_000
_LEAST_BYTES = 20_000_000  # a batch of text leaves this much of a thread's allowance
_WORDS_PER_TEXT = 64


class CachedWordEncoder:
    """Encodes texts word by word, and remembers the words. Threads may share it."""

    def __init__(self, whole_texts: WholeTextEncoder, rules: WordRules) -> None:
        self._whole_texts, self._rules = whole_texts, rules
        self._later = whole_texts  # for the words after a text's first
        if rules.marks_start:
            unmarked = copy_of(whole_texts.tokenizer)
            unmarked.normalizer = normalizers.Replace(" ", SPACE_MARK)
            self._later = WholeTextEncoder(unmarked, whole_texts.source)
        self._plain = PlainWordEncoder(self._later, rules)
        added = whole_texts.tokenizer.get_added_tokens_decoder().values()
        self._added = "|".join(re.escape(token.content) for token in added)
        self._caches = {with_view: _WordCache() for with_view in (False, True)}

    def forget_beyond(self, memory: int) -> None:
        for with_view, cache in list(self._caches.items()):
            if cache.fullness * _MAX_BYTES > max(memory, _LEAST_BYTES):
                self._caches[with_view] = _WordCache()

    def encode(self, texts: pa.LargeStringArray, with_view: bool) -> PieceSpans:
        """Cut the texts into words, encode the new words, and gather all words' pieces."""
        documents = Texts(texts)
        # An added token changes how the white space beside it is split.
        if not len(documents.utf8) or self._spells_added(texts):
            return self._whole_texts.encode(texts, with_view)
        with_view = with_view and self._whole_texts.normalises
        if (cache := self._caches[with_view]).fullness > 1:
            cache = self._caches[with_view] = _WordCache()

        edges = self._rules.edges(documents)
        words = strings_between(documents.utf8, edges)
        first_words = edges.searchsorted(documents.byte_offsets)
        rows = cache.find(documents.utf8, edges)
        if self._rules.marks_start:
            firsts = np.unique(first_words)[:-1]
            spans = self._whole_texts.encode(own := words.take(firsts), with_view)
            rows[firsts] = cache.add(own, spans, findable=False)
        if (missing := np.flatnonzero(rows < 0)).size:
            new = words.take(missing).dictionary_encode()
            rows[missing] = self._learn(new.dictionary, cache, with_view)[new.indices.to_numpy()]
        # In plain ASCII no character moves, so the view needs no spans of its own.
        plain = with_view and _is_plain_ascii(documents.utf8)
        if plain and (views := self._whole_texts.ascii_view(texts)) is not None:
            spans = cache.gather(rows, first_words, with_view=False)
            return replace(spans, view=NormalisedView(views, spans.starts, spans.ends))
        return cache.gather(rows, first_words, with_view)

    def _learn(self, words: pa.LargeStringArray, cache: "_WordCache", with_view: bool) -> Ints:
        """Encode new words, each in the fastest way that is exact. Return their rows."""
        rows = np.full(len(words), -1)
        done, spans = self._plain.encode(words, with_view)
        if len(done):
            rows[done] = cache.add(words.take(done), spans)
        rest = np.flatnonzero(rows < 0)
        joinable = np.zeros(len(rest), np.bool_)
        if pattern := self._rules.joinable:
            joinable = matches(words.take(rest), pattern)
        for indices, joined in ((rest[joinable], True), (rest[~joinable], False)):
            if len(indices):
                own = words.take(indices)
                spans = self._encode_joined(own) if joined else self._later.spans(own.to_pylist())
                spans = self._later.with_view_spans(own, spans) if with_view else spans
                rows[indices] = cache.add(own, spans)
        return rows

    def _spells_added(self, texts: pa.LargeStringArray) -> bool:
        return bool(self._added and pc.match_substring_regex(texts, self._added).true_count)

    def _encode_joined(self, words: pa.LargeStringArray) -> PieceSpans:
        """Encode many words as one text, since the library takes as long over a word as a text."""
        lines = Texts(pc.utf8_replace_slice(words, 0, 0, "\n"))
        first_words = np.append(np.arange(0, len(words), _WORDS_PER_TEXT), len(words))
        texts = strings_between(lines.utf8, lines.byte_offsets[first_words])
        if self._spells_added(texts):
            return self._later.spans(words.to_pylist())
        spans = self._later.spans(texts.to_pylist())
        positions = offsets_of(lines.lengths)
        text_starts = np.repeat(positions[first_words[:-1]], np.diff(spans.offsets))
        word = positions.searchsorted(spans.starts + text_starts, "right") - 1
        shifts = text_starts - positions[word] - 1
        starts, ends = spans.starts + shifts, spans.ends + shifts
        own = starts >= 0  # not the line break
        offsets = offsets_of(np.bincount(word[own], minlength=len(words)))
        return PieceSpans(offsets, spans.ids[own], starts[own], ends[own])


def _is_plain_ascii(utf8: NDArray[np.uint8]) -> bool:
    """Tell whether there are only printable ASCII characters, tabs and line feeds."""
    return not ((utf8 - np.uint8(ord(" ")) > 94) & (utf8 - np.uint8(ord("\t")) > 1)).any()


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


class _Spellings:
    """Words as they are written, or as they are normalised, with their pieces' spans in them."""

    def __init__(self) -> None:
        self.utf8, self.edges = _GrowingArray(np.uint8), _GrowingArray(np.int64, 1)
        self.lengths = _GrowingArray(np.int32)  # in code points
        self.pieces = _GrowingArray(np.int32)  # the id, start and end of each

    def extend(self, words: pa.LargeStringArray, ids: Ints, starts: Ints, ends: Ints) -> None:
        more = Texts(words)
        self.edges.extend(more.byte_offsets[1:] + len(self.utf8.values))
        self.utf8.extend(more.utf8)
        self.lengths.extend(more.lengths)
        self.pieces.extend(np.stack([ids, starts, ends], axis=1).ravel())

    def join(self, rows: Ints, first_words: Ints, stored: Ints, count: int) -> list[Ints]:
        """Give the ids, starts and ends of the `count` pieces of some texts."""
        columns: list[Ints] = [np.empty(count, np.int32) for _ in range(3)]
        own = self.lengths.values, self.pieces.values
        kernels.join_pieces(rows, first_words, stored, *own, *columns)
        return columns

    def texts(self, rows: Ints, first_words: Ints) -> pa.LargeStringArray:
        offsets = kernels.totals_of_texts(rows, first_words, self.edges.values)
        utf8 = np.empty(offsets[-1], np.uint8)
        kernels.join_strings(rows, self.utf8.values, self.edges.values, utf8)
        return strings_between(utf8, offsets)


class _WordCache:
    """A row for each word met so far: its pieces, their spans within it, and its view."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._slots = np.zeros(2, np.int64)  # the hash table of `kernels.find_words`
        self._words, self._views = _Spellings(), _Spellings()
        self._offsets = _GrowingArray(np.int64, 1)

    @property
    def fullness(self) -> float:
        # An unknown word is one piece however long it is, so bytes count too.
        pieces = max(self._offsets.values[-1], len(self._words.utf8.values) // 8)
        return max(len(self._offsets.values) / MAX_WORDS, float(pieces) / MAX_PIECES)

    def find(self, utf8: NDArray[np.uint8], edges: Ints) -> Ints:
        """Return the row of each word, or -1."""
        rows = np.empty(len(edges) - 1, np.int64)
        with self._lock:
            table = self._slots, self._words.utf8.values, self._words.edges.values
        kernels.find_words(*table, utf8, edges, rows)
        return rows

    def add(self, words: pa.LargeStringArray, spans: PieceSpans, findable: bool = True) -> Ints:
        """Give each word a new row, and return those."""
        with self._lock:
            first = len(self._offsets.values) - 1
            if view := spans.view:
                self._views.extend(view.texts, spans.ids, view.starts, view.ends)
            self._offsets.extend(spans.offsets[1:] + self._offsets.values[-1])
            self._words.extend(words, spans.ids, spans.starts, spans.ends)
            if findable:
                self._index_from(first)
        return np.arange(first, first + len(words))

    def _index_from(self, first: int) -> None:
        """Put the rows from `first` into the hash table, which grows to stay half empty."""
        edges = self._words.edges.values
        if 2 * len(edges) > len(self._slots):
            entries = self._slots[self._slots != 0]
            self._slots = np.zeros(2 << len(edges).bit_length(), np.int64)
            kernels.insert_entries(self._slots, entries)
        entries = np.empty(len(edges) - 1 - first, np.int64)
        kernels.word_entries(self._words.utf8.values, edges[first:], first, entries)
        kernels.insert_entries(self._slots, entries)

    def gather(self, rows: Ints, first_words: Ints, with_view: bool) -> PieceSpans:
        """Join the cached pieces of words into those of texts.

        Word w is row `rows[w]`, and text t starts at word `first_words[t]`.
        """
        # These rows are complete and never change, so no lock is needed.
        stored = self._offsets.values
        offsets = kernels.totals_of_texts(rows, first_words, stored)
        ids, starts, ends = self._words.join(rows, first_words, stored, offsets[-1])
        view = None
        if with_view:
            _, *in_view = self._views.join(rows, first_words, stored, offsets[-1])
            view = NormalisedView(self._views.texts(rows, first_words), *in_view)
        return PieceSpans(offsets, ids, starts, ends, view)
