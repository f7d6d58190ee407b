"""Finding where in a text its tokens came from, given only their strings.

A tokenizer may drop words, change their case, cut them into marked pieces or replace them by
stems. Tokens that are in the text are placed first; the others share out what lies between.
"""

import re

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
