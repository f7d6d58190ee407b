"""Encoding plain ASCII words with compiled kernels, many times faster than the library does.

Such words need no Unicode rule, and are most of the distinct words of English text. All others are
left to the library, as is any word that needs the unknown token.
"""

import json
from collections.abc import Callable, Iterable
from functools import partial
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.text.subwords import kernels
from tokenloom.text.subwords.tokenizer import SPACE_MARK, NormalisedView, PieceSpans
from tokenloom.text.subwords.whole_texts import WholeTextEncoder, steps_of
from tokenloom.text.subwords.word_rules import WordRules
from tokenloom.text.utf8 import Texts, matches

_LONGEST_WORD = 64  # the BPE kernel is quadratic in a word's length
_BYTE_LEVEL = {" ": "Ġ", "\n": "Ċ"}


class PlainWordEncoder:
    """Runs a tokenizer's model on the words that its rules call plain."""

    def __init__(self, whole_texts: WholeTextEncoder, rules: WordRules) -> None:
        self._whole_texts, self._rules, tokenizer = whole_texts, rules, whole_texts.tokenizer
        self._trims = any(step.get("trim_offsets") for step in steps_of(tokenizer.post_processor))
        self._longest = _LONGEST_WORD
        self._model: Callable[..., None] | None = None
        if rules.plain and whole_texts.ascii_view(pa.array([], pa.large_string())) is not None:
            self._model = self._kernel_of(json.loads(tokenizer.model.__getstate__()))

    def encode(self, words: pa.LargeStringArray, with_view: bool) -> tuple[Ints, PieceSpans]:
        """Encode the words that it can. Return their indices, and their pieces."""
        chosen = np.zeros(0, np.int64)
        if self._model is None or not self._rules.plain:
            return chosen, PieceSpans(offsets_of(chosen), chosen, chosen, chosen)
        plain = matches(words, self._rules.plain)
        chosen = np.flatnonzero(plain & (pc.binary_length(words).to_numpy() <= self._longest))
        words = words.take(chosen)
        views: pa.LargeStringArray = self._whole_texts.ascii_view(words)
        seen = Texts(self._as_the_model_sees(words, views))
        offsets = np.zeros(len(words) + 1, np.int64)
        ids, ends = np.empty((2, len(seen.utf8)), np.int32)
        self._model(seen.utf8, seen.byte_offsets, offsets, ids, ends)

        done = np.flatnonzero(counts := np.diff(offsets))
        offsets, ids, ends = offsets_of(counts[done]), ids[: offsets[-1]], ends[: offsets[-1]]
        starts, firsts = np.roll(ends, 1), offsets[:-1]
        starts[firsts] = 0
        if self._rules.space == "marked":  # the mark has the span of the first character
            starts, ends = np.maximum(starts, 1), np.maximum(ends, 2)
        shifts = pc.binary_length(words).to_numpy() - np.diff(seen.byte_offsets)
        shifts = shifts.astype(np.int32).repeat(counts)
        starts, ends = starts + shifts, ends + shifts
        if self._trims:
            starts[firsts] += seen.utf8[seen.byte_offsets[done]] == ord(" ")
        view = NormalisedView(views.take(done), starts, ends) if with_view else None
        return chosen[done], PieceSpans(offsets, ids, starts, ends, view)

    def _as_the_model_sees(self, words: pa.Array, views: pa.Array) -> pa.LargeStringArray:
        """Spell the words as the model gets them, but with a space for its mark of one."""
        if self._rules.space == "kept":  # these families' normalizers change no other ASCII
            return words
        bare = pc.ascii_ltrim_whitespace(views)
        return pc.binary_replace_slice(bare, 0, 0, " ") if self._rules.space == "marked" else bare

    def _kernel_of(self, model: dict[str, Any]) -> Callable[..., None] | None:
        """Build the tables of a model from its JSON, and bind them to its kernel."""
        kind, vocab, space = model["type"], model["vocab"], self._rules.space
        byte_level = space == "kept" and self._rules.family != "llama2"
        spelling = _BYTE_LEVEL if byte_level else {" ": SPACE_MARK}
        if kind == "Unigram" and space != "kept":
            pieces, scores = [piece for piece, _ in vocab], [score for _, score in vocab]
            trie = _trie(pieces, np.arange(len(pieces)), SPACE_MARK)
            return partial(kernels.unigrams, *trie, np.array(scores, np.float64))
        if kind == "WordPiece" and space == "dropped":
            prefix = model["continuing_subword_prefix"]
            self._longest = min(self._longest, model["max_input_chars_per_word"])
            trie = _trie(list(vocab), _as_array(vocab.values()), SPACE_MARK)
            usable = prefix.isascii() and " " not in prefix
            prefix = np.frombuffer(prefix.encode(), np.uint8)
            return partial(kernels.word_pieces, *trie, prefix) if usable else None
        if kind != "BPE" or model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
            return None
        whole = vocab if model["ignore_merges"] else {}
        trie = _trie(list(whole), _as_array(whole.values()), spelling[" "])
        fallback = vocab if model["byte_fallback"] and not byte_level else {}
        id_of_byte = [
            vocab.get(spelling.get(chr(byte), chr(byte)), fallback.get(f"<0x{byte:02X}>", -1))
            for byte in range(128)
        ]
        lefts, rights = ([pair[side] for pair in model["merges"]] for side in (0, 1))
        columns = (lefts, rights, map(add, lefts, rights))
        merges = _pair_table(len(lefts))
        kernels.fill_merges(merges, *(_as_array(map(vocab.get, each)) for each in columns))
        return partial(kernels.byte_pairs, *trie, merges, np.array(id_of_byte, np.int32))


def _as_array(numbers: Iterable[int]) -> Ints:
    return np.fromiter(numbers, np.int64)


def _pair_table(pairs: int) -> Ints:
    return np.zeros(4 << pairs.bit_length(), np.int64)


def _trie(pieces: list[str], ids: Ints, space_mark: str) -> tuple[Ints, Ints]:
    """Build the trie of the ASCII pieces, spelled with a space in place of its mark."""
    strings = pa.array(pieces, pa.large_string())
    usable = matches(strings, f"^[!-~{space_mark}]+$")
    own = Texts(pc.replace_substring(strings.filter(usable), space_mark, " "))
    trie, id_at = _pair_table(len(own.utf8)), np.full(len(own.utf8) + 1, -1, np.int32)
    kernels.fill_trie(trie, id_at, own.utf8, own.byte_offsets, ids[usable])
    return trie, id_at
