"""One subject's tokens, each with its code and the range of its bin, and the notes among them."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache

import numpy as np
from duckdb import DuckDBPyConnection

from tokenloom.events import words as reserved
from tokenloom.support.notices import plural

MAX_TOKENS = 200_000
_BIN = re.compile(r"_Q([0-9]+)(?=_|$)")
_BARE_BIN = re.compile(r"Q([0-9]+)")
_FIXED = (reserved.BEGIN, reserved.END, reserved.UNKNOWN)


@dataclass(frozen=True)
class Note:
    corpus: str
    document: str
    subwords: int
    text: str  # raw, as far as the timeline holds it
    left_out: int  # characters, if max_tokens cut it

    @property
    def heading(self) -> str:
        cut = f", without its last {plural(self.left_out, 'character')}" if self.left_out else ""
        return f"{self.document} in {self.corpus}, {plural(self.subwords, 'subword')}{cut}"


@dataclass(frozen=True)
class Meaning:
    """What a word stands for: its code and, if it has one, its bin and that bin's range."""

    code: str
    bin: int | None = None
    bins: int = 0
    range: str = ""

    @property
    def prefix(self) -> str:
        prefix, cut, _ = self.code.partition(reserved.PREFIX_END)
        return prefix if cut else ""


@dataclass(frozen=True)
class Token:
    position: int
    time: datetime | None
    token: int
    word: str
    meaning: Meaning
    note: Note | None = None  # at its opening marker

    @property
    def value(self) -> str:
        return self.note.heading if self.note else self.meaning.range


@dataclass(frozen=True)
class Timeline:
    """A timeline to show: its first `shown` tokens of `length`, with each note as one token."""

    subject: str
    pair: str
    length: int
    shown: int
    tokens: list[Token]
    descriptions: dict[str, str]  # of those of the tokens' codes that have one

    def describe(self, token: Token) -> str:
        return self.descriptions.get(token.meaning.code, "")


def read_timeline(
    views: DuckDBPyConnection, subject: str, dataset: str, tokenizer: str, fused: bool
) -> Timeline | None:
    """Read and decode a subject's timeline from the views. None if the subject has none."""
    own = {"subject": subject, "dataset": dataset}
    of_subject = "dataset = $dataset AND subject_id = $subject"
    found = views.sql(
        f"SELECT position, time, token, word FROM tokens WHERE {of_subject} "
        "AND tokenizer = $tokenizer ORDER BY position",
        params=own | {"tokenizer": tokenizer},
    ).to_arrow_table()
    if not len(found):
        return None
    query = "SELECT code, list(upper ORDER BY bin) FROM bins WHERE tokenizer = ? GROUP BY code"
    uppers = dict(views.execute(query, [tokenizer]).fetchall())
    # Only the events can tell a code from a text value once they are words of their own.
    query = f"SELECT DISTINCT code FROM events WHERE {of_subject}"
    codes = {code for (code,) in views.execute(query, own).fetchall()}
    query = "SELECT code, description FROM codes WHERE dataset = ? AND description <> ''"
    described = dict(views.execute(query, [dataset]).fetchall())

    @cache
    def binned(code: str, number: int) -> Meaning:
        edges = [-np.inf, *uppers.get(code, ())]
        if number + 1 >= len(edges):
            return Meaning(code)
        return Meaning(code, number, len(edges) - 1, _format_range(*edges[number : number + 2]))

    @cache
    def of_fused(word: str) -> Meaning:
        for match in _BIN.finditer(word):
            if word[: match.start()] in uppers:
                return binned(word[: match.start()], int(match[1]))
        beginnings = (word[:end] for end in range(len(word), 0, -1) if word[end:][:1] in ("", "_"))
        return Meaning(next((code for code in beginnings if code in codes), word))

    tokens, last = [], Meaning("")
    notes, closing = _read_notes(views, subject, dataset, tokenizer), 0
    for row in found[:MAX_TOKENS].to_pylist():
        word, position = row["word"], row["position"]
        if position < closing:
            continue
        if note := notes.get(position):
            closing = position + note.subwords + 1
        if fused:
            last = of_fused(word)
        elif match := _BARE_BIN.fullmatch(word):
            last = binned(last.code, int(match[1]))
        else:
            opens = word in codes or word in _FIXED or reserved.PREFIX_END in word
            last = Meaning(word if opens else last.code)
        tokens.append(Token(**row, meaning=last, note=note))
    used = {each.meaning.code for each in tokens} & described.keys()
    return Timeline(
        subject,
        f"{dataset}@{tokenizer}",
        len(found),
        min(len(found), MAX_TOKENS),
        tokens,
        {code: described[code] for code in used},
    )


def _format_range(lower: float, upper: float) -> str:
    """Write a bin's range with the fewest digits that identify each 32-bit break."""
    low, high = (np.format_float_positional(np.float32(x), trim="-") for x in (lower, upper))
    if lower == -np.inf:
        return "any value" if upper == np.inf else f"< {high}"
    return f">= {low}" if upper == np.inf else f"{low} to < {high}"


def _read_notes(
    views: DuckDBPyConnection, subject: str, dataset: str, tokenizer: str
) -> dict[int, Note]:
    """Read the notes in a timeline, keyed by the position of their opening markers."""
    query = """
        SELECT opening, corpus, document_id, subwords, text, last
        FROM (
            SELECT corpus, document_id, min(position) AS opening,
                count(raw_end) AS subwords, max(raw_end) AS last
            FROM note_tokens WHERE subject_id = $1 AND dataset = $2 AND tokenizer = $3 GROUP BY ALL
        ) JOIN (FROM documents WHERE subject_id = $1) USING (corpus, document_id)"""
    rows = views.execute(query, [subject, dataset, tokenizer]).fetchall()
    ends = _last_subword_ends(views, [row[2] for row in rows]) if rows else {}
    notes = {}
    for opening, corpus, document, subwords, text, last in rows:
        # What follows a note's last subword was removed by cleaning, and not by max_tokens.
        left_out = len(text[last:].rstrip()) if ends.get((corpus, document), 0) > last else 0
        notes[opening] = Note(corpus, document, subwords, text[:last], left_out)
    return notes


def _last_subword_ends(
    views: DuckDBPyConnection, documents: list[str]
) -> dict[tuple[str, str], int]:
    # Unlike a join, this filter is applied before the documents' tokens are unnested.
    query = """
        SELECT corpus, document_id, max(raw_end) FROM text_tokens
        WHERE level = 'subword' AND list_contains($1, document_id) AND raw_end > raw_start
        GROUP BY ALL"""
    rows = views.execute(query, [documents]).fetchall()
    return {(corpus, document): end for corpus, document, end in rows}
