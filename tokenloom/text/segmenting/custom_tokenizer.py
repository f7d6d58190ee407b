"""Running a user's function as the word tokenizer, and finding its tokens in the text.

Such a function may drop words, change their case, cut them into subwords or stem them. Tokens that
are in the text get their spans first, and the others share out the words that lie between.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.support.errors import TokenloomError

Span = tuple[int, int]

SUBWORD_AFFIXES = re.compile("^(?:##|\u2581|\u0120)(?=.)|(?<=.)(?:@@|</w>)$")
WORD = re.compile(r"\w+")
WORD_OR_SIGN = re.compile(r"\w+|\S")
SPACES = re.compile(r"\s*")
# A token may not jump over a word that one of this many later tokens spells.
LOOK_AHEAD = 6
# Searches run to the end of the text until they have read it this often, then only NEAR ahead.
READINGS = 200
NEAR = 200
# What a step in Python is charged, in characters read.
STEP = 50
# From Thai on, most scripts put no spaces between words.
FIRST_UNSPACED = "\u0e00"

Tokenizer = Callable[[str], Any]


def tokens_with_spans(tokenizer: Tokenizer, text: str) -> tuple[pa.Array, NDArray[np.int32]]:
    """Tokenize one text. Return the tokens, and an (n, 2) array of ordered, in-range spans."""
    if not callable(own_spans := getattr(tokenizer, "spans", None)):
        tokens = _strings(tokenizer, tokenizer(text))
        return tokens, np.array(_locate(tokens.to_pylist(), text), np.int32).reshape(-1, 2)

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


def _locate(tokens: list[str], text: str) -> list[Span]:
    """Give each token a span, in order and without overlap, in linear time.

    >>> _locate(["the", "mouse", "ran"], "The mice ran.")
    [(0, 3), (4, 8), (9, 12)]
    """
    search = _TokenSearch(_folded(text), list(map(_folded, tokens)))
    spans: list[Span] = []
    cursor = 0
    for number in range(len(tokens)):
        waiting = number - len(spans)
        if span := search.find(number, cursor, waiting > 0):
            if waiting:
                spans += search.share_out(number - waiting, number, cursor, span[0])
            spans.append(span)
            cursor = span[1]
    return spans + search.share_out(len(spans), len(tokens), cursor, len(text))


def _folded(text: str) -> str:
    """Lower-case the text without changing its length, and whatever surrounds a letter."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")


class _TokenSearch:
    def __init__(self, text: str, tokens: list[str]) -> None:
        self.text = text
        self.tokens = tokens
        self.budget = READINGS * (len(text) + NEAR)
        self.skipped = (-1, -1)

    def find(self, number: int, cursor: int, after_missing: bool) -> Span | None:
        """Find the span of token `number` at the cursor or after it. None if it is absent."""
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
        """Give spans to a run of tokens that are not in the text: a word each, while they last."""
        count = last - first
        words = [match.span() for match in WORD.finditer(self.text, start, end)]
        if len(words) < count:
            words = [match.span() for match in WORD_OR_SIGN.finditer(self.text, start, end)]
        if len(words) > count and self._inside_word(words[0][0]):
            del words[0]
        spans: list[Span] = []
        index = 0
        for number in range(first, last):
            # With words to spare, some were dropped: prefer one with the token's first letter.
            spare = min(len(words) - index - (last - number), LOOK_AHEAD)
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
        """Find the next word that begins with the token, unless a later token fits earlier."""
        reach = len(self.text) if self.budget > 0 else start + NEAR + len(token)
        found = self._find(token, start, reach, whole=False)
        if found < 0:
            return None
        end = found + len(token)
        # Each repeat of the token needs a place of its own before the next different one.
        last = end
        for later in self.tokens[number + 1 : number + 1 + LOOK_AHEAD]:
            if later == token:
                if last == end and self.tokens[number + 1] == token:
                    last = self._find(token, end, min(reach, end + NEAR), whole=False)
                    if last < 0:
                        return None
            elif (
                WORD.match(later)
                and self._find(later, start, max(found + 1, last), whole=True) >= 0
            ):
                return None
        return found, end

    def _find(self, token: str, start: int, before: int, whole: bool) -> int:
        """Find where the token first begins a word, or is a whole one; else -1."""
        while True:
            found = self.text.find(token, start, before + len(token) - 1)
            self.budget -= STEP + (before if found < 0 else found) - start
            if found < 0:
                return found
            if not (self._inside_word(found) or (whole and self._inside_word(found + len(token)))):
                return found
            start = found + 1

    def _bare(self, number: int) -> str:
        return SUBWORD_AFFIXES.sub("", self.tokens[number]) if number < len(self.tokens) else ""

    def _after_spaces(self, cursor: int) -> int:
        # Remembered, as many missing tokens may wait before one long run of spaces.
        if self.skipped[0] != cursor:
            spaces = SPACES.match(self.text, cursor)
            self.skipped = cursor, spaces.end() if spaces else cursor
        return self.skipped[1]

    def _inside_word(self, position: int) -> bool:
        pair = self.text[position - 1 : position + 1] if position else ""
        return len(pair) == 2 and pair.isalnum() and max(pair) < FIRST_UNSPACED
