"""Finding the words of cleaned documents and their spans, by our rules or a user's tokenizer."""

import re
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from unicode_segmentation_rs import split_word_bounds

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.segmenting.utf8 import (
    in_code_points,
    space_mask,
    strings_between,
    wide_lengths,
    word_edges,
)

# A tokenizer may drop words, change their case, cut them into marked pieces or replace them by
# stems. Tokens that are in the text are placed first; the others share out what lies between.


Span = tuple[int, int]

PIECE_MARKS = re.compile("^(?:##|\u2581|\u0120)(?=.)|(?<=.)(?:@@|</w>)$")
WORD = re.compile(r"\w+")
WORD_OR_MARK = re.compile(r"\w+|\S")
SPACES = re.compile(r"\s*")
# A token may not jump over a word that one of this many later tokens spells.
RIVALS = 6
# Searches run to the end of the text until they have read it this often, then only NEAR ahead.
READINGS = 200
NEAR = 200
# What a step in Python is charged, in characters read.
STEP = 50
# From Thai on, most scripts put no spaces between words.
FIRST_UNSPACED = "\u0e00"


def locate(tokens: list[str], text: str) -> list[Span]:
    """A span for each token, in order and without overlap. Takes linear time."""
    search = _Search(_folded(text), list(map(_folded, tokens)))
    spans: list[Span] = []
    cursor = 0
    for number in range(len(tokens)):
        waiting = number - len(spans)
        if span := search.place(number, cursor, waiting > 0):
            if waiting:
                spans += search.share_out(number - waiting, number, cursor, span[0])
            spans.append(span)
            cursor = span[1]
    return spans + search.share_out(len(spans), len(tokens), cursor, len(text))


def _folded(text: str) -> str:
    """Lower case of the same length, whatever stands round a letter."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")


class _Search:
    def __init__(self, text: str, tokens: list[str]) -> None:
        self.text = text
        self.tokens = tokens
        self.allowance = READINGS * (len(text) + NEAR)
        self.skipped = (-1, -1)

    def place(self, number: int, cursor: int, after_missing: bool) -> Span | None:
        """The span of a token that is in the text, at the cursor or after it."""
        text, token = self.text, self.tokens[number]
        if not token:
            return None if after_missing else (cursor, cursor)
        start = cursor if text.startswith(token, cursor) else self._after_spaces(cursor)
        if not text.startswith(token, start):
            token = self._bare(number)
        if not text.startswith(token, start):
            return self._later(number, token, start)
        end = start + len(token)
        # After the stem `play`, the token `in` is a later word and not part of `playing`.
        doubtful = self._inside_word(end) and (after_missing or self._inside_word(start))
        if doubtful and not text.startswith(self._bare(number + 1) or " ", end):
            return self._later(number, token, end) or (start, end)
        return start, end

    def share_out(self, first: int, last: int, start: int, end: int) -> list[Span]:
        """Spans for a run of tokens that are not in the text: a word each, while words last."""
        count = last - first
        words = [match.span() for match in WORD.finditer(self.text, start, end)]
        if len(words) < count:
            words = [match.span() for match in WORD_OR_MARK.finditer(self.text, start, end)]
        if len(words) > count and self._inside_word(words[0][0]):
            del words[0]
        spans: list[Span] = []
        index = 0
        for number in range(first, last):
            # With words to spare, some were dropped: prefer one with the token's first letter.
            spare = min(len(words) - index - (last - number), RIVALS)
            initials = "".join(self.text[at] for at, _ in words[index : index + max(spare + 1, 0)])
            index += max(initials.find(self.tokens[number][:1]), 0)
            if index < len(words) and self.tokens[number]:
                spans.append(words[index])
                start = words[index][1]
                index += 1
            else:
                spans.append((start, start))
        return spans

    def _later(self, number: int, token: str, start: int) -> Span | None:
        """The next word that begins with the token, unless a later token has a better claim."""
        reach = len(self.text) if self.allowance > 0 else start + NEAR + len(token)
        found = self._find(token, start, reach, whole=False)
        if found < 0:
            return None
        end = found + len(token)
        # Each repeat of the token needs a place of its own before the next different one.
        last = end
        for rival in self.tokens[number + 1 : number + 1 + RIVALS]:
            if rival == token:
                if last == end and self.tokens[number + 1] == token:
                    last = self._find(token, end, min(reach, end + NEAR), whole=False)
                    if last < 0:
                        return None
            elif (
                WORD.match(rival)
                and self._find(rival, start, max(found + 1, last), whole=True) >= 0
            ):
                return None
        return found, end

    def _find(self, token: str, start: int, before: int, whole: bool) -> int:
        """Where the token first begins a word, or is a whole one; else -1."""
        while True:
            found = self.text.find(token, start, before + len(token) - 1)
            self.allowance -= STEP + (before if found < 0 else found) - start
            if found < 0:
                return found
            if not (self._inside_word(found) or (whole and self._inside_word(found + len(token)))):
                return found
            start = found + 1

    def _bare(self, number: int) -> str:
        return PIECE_MARKS.sub("", self.tokens[number]) if number < len(self.tokens) else ""

    def _after_spaces(self, cursor: int) -> int:
        # Remembered, as many missing tokens may wait before one long run of spaces.
        if self.skipped[0] != cursor:
            spaces = SPACES.match(self.text, cursor)
            self.skipped = cursor, spaces.end() if spaces else cursor
        return self.skipped[1]

    def _inside_word(self, position: int) -> bool:
        pair = self.text[position - 1 : position + 1] if position else ""
        return len(pair) == 2 and pair.isalnum() and max(pair) < FIRST_UNSPACED


Tokenizer = Callable[[str], Any]


def tokens_with_spans(tokenizer: Tokenizer, text: str) -> tuple[pa.Array, NDArray[np.int32]]:
    """The tokens of one text, and an (n, 2) array of spans that are in order and in range."""
    if not callable(own_spans := getattr(tokenizer, "spans", None)):
        tokens = _strings(tokenizer, tokenizer(text))
        return tokens, np.array(locate(tokens.to_pylist(), text), np.int32).reshape(-1, 2)

    result = own_spans(text)
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise _refusal(tokenizer, "must return (tokens, starts, ends) from spans()")
    tokens = _strings(tokenizer, result[0])
    starts, ends = (_positions(tokenizer, given, len(tokens)) for given in result[1:])
    if ((starts < 0) | (ends < starts) | (ends > len(text))).any():
        raise _refusal(
            tokenizer,
            "gave a span that is reversed or outside the text. Count code points from 0, not bytes",
        )
    # The pieces of one character share a span, and added tokens have (0, 0): the first keeps it.
    edges = np.maximum.accumulate(np.column_stack((starts, ends)).ravel())
    return tokens, edges.astype(np.int32).reshape(-1, 2)


def _strings(tokenizer: Tokenizer, result: object) -> pa.Array:
    wanted = "must return a sequence of strings, but returned"
    if isinstance(result, str | bytes | Mapping | Set) or not isinstance(result, Iterable):
        raise _refusal(tokenizer, f"{wanted} {type(result).__name__}")
    tokens = list(result)
    if others := [kind.__name__ for kind in set(map(type, tokens)) if not issubclass(kind, str)]:
        raise _refusal(tokenizer, f"{wanted} one that holds {min(others)}")
    try:
        return pa.array(tokens, pa.large_string())
    except UnicodeEncodeError:
        raise _refusal(tokenizer, "returned a token with half of a surrogate pair") from None


def _positions(tokenizer: Tokenizer, given: Any, count: int) -> NDArray[np.int64]:
    positions = np.asarray(given)
    if positions.shape != (count,) or (count and positions.dtype.kind not in "iu"):
        raise _refusal(tokenizer, "must give one integer start and end per token from spans()")
    return positions.astype(np.int64)


def _refusal(tokenizer: Tokenizer, problem: str) -> TokenloomError:
    name = getattr(tokenizer, "__name__", type(tokenizer).__name__)
    return TokenloomError(f"tokenizer_name: {name} {problem}.")


@dataclass(frozen=True, eq=False)
class Words:
    """Document d has words `offsets[d]:offsets[d + 1]`. Spans are in order and never overlap."""

    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    offsets: NDArray[np.int64]
    tokens: pa.DictionaryArray


def split_words(cleaned: Cleaned, config: PreprocessConfiguration) -> Words:
    if callable(config.tokenizer_name):
        return _by_callable(cleaned, config.tokenizer_name, config.preserve_empty_tokens)
    if config.tokenizer_name == "unicode":
        return _by_unicode_rules(cleaned, config)
    if config.preserve_empty_tokens:
        return _at_every_space(cleaned)
    return _at_white_space(cleaned)


def _from_edges(cleaned: Cleaned, edges: Ints, offsets: Ints) -> Words:
    """`edges` holds each word's start and end in turn, as bytes of the whole batch."""
    tokens = strings_between(cleaned.utf8, edges).take(np.arange(0, len(edges), 2))
    edges = in_code_points(cleaned.utf8, edges)
    origins = np.repeat(offsets_of(cleaned.lengths)[:-1], np.diff(offsets))
    return Words(
        (edges[::2] - origins).astype(np.int32),
        (edges[1::2] - origins).astype(np.int32),
        offsets.astype(np.int64),
        tokens.dictionary_encode(),
    )


def _at_white_space(cleaned: Cleaned) -> Words:
    is_space, documents = space_mask(cleaned.utf8), cleaned.byte_offsets
    edges = word_edges(is_space)
    # Where one document's last word touches the next one's first, part them.
    joins = np.unique(documents[(documents > 0) & (documents < len(is_space))])
    joins = joins[~is_space[joins - 1] & ~is_space[joins]].repeat(2)
    edges = np.insert(edges, edges.searchsorted(joins), joins)
    return _from_edges(cleaned, edges, edges.searchsorted(documents, "right") >> 1)


def _at_every_space(cleaned: Cleaned) -> Words:
    utf8, documents = cleaned.utf8, cleaned.byte_offsets
    spaces = np.flatnonzero(space_mask(utf8) & (utf8.view(np.int8) >= -64))
    after = spaces + np.where(utf8[spaces] < 0x80, 1, wide_lengths(utf8, spaces))
    filled = np.diff(documents) > 0
    edges = np.concatenate((documents[:-1][filled], documents[1:][filled], spaces, after))
    edges.sort(kind="stable")
    offsets = np.add(spaces.searchsorted(documents), offsets_of(filled.astype(np.int64)))
    return _from_edges(cleaned, edges, offsets)


def _by_unicode_rules(cleaned: Cleaned, config: PreprocessConfiguration) -> Words:
    sentinels = _sentinel_pattern(config)
    segments: list[str] = []
    for text in cleaned.texts.to_pylist():
        for number, part in enumerate(sentinels.split(text)):
            segments += [part] if number % 2 else split_word_bounds(part)
    strings = pa.array(segments, pa.large_string())
    bounds = offsets_of(pc.binary_length(strings).to_numpy())
    kept = np.flatnonzero(~np.asarray(pc.utf8_is_space(strings), np.bool_))
    edges = np.column_stack((bounds[kept], bounds[kept + 1])).ravel()
    return _from_edges(cleaned, edges, bounds[kept].searchsorted(cleaned.byte_offsets))


def _sentinel_pattern(config: PreprocessConfiguration) -> re.Pattern[str]:
    """Finds the sentinels that the rules would cut up. A plain word such as NUM needs no help."""
    named = config.url_sentinel, config.mail_sentinel, config.number_sentinel, config.emoji_sentinel
    cut_up = [name for name in named if len(split_word_bounds(name)) > 1]
    longest_first = sorted(cut_up, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def _by_callable(cleaned: Cleaned, tokenizer: Tokenizer, keep_empty: bool) -> Words:
    documents = [tokens_with_spans(tokenizer, text) for text in cleaned.texts.to_pylist()]
    tokens = pa.chunked_array([found for found, _ in documents], pa.large_string()).combine_chunks()
    spans = np.concatenate([np.zeros((0, 2), np.int32), *(spans for _, spans in documents)])
    offsets = offsets_of(np.array([len(found) for found, _ in documents], np.int64))
    kept = np.flatnonzero((pc.binary_length(tokens).to_numpy() > 0) | keep_empty)
    return Words(
        spans[kept, 0],
        spans[kept, 1],
        kept.searchsorted(offsets).astype(np.int64),
        tokens.take(kept).dictionary_encode(),
    )
