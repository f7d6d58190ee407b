"""One subject's tokens, with their bins and events, and the notes and predictions among them."""

import re
import warnings
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from duckdb import DuckDBPyConnection

from tokenloom.events import words as reserved
from tokenloom.events.code_maps.applying import TableMapper
from tokenloom.events.code_maps.rules import CodeMap
from tokenloom.events.learned import Learned
from tokenloom.events.reference import frames, steps
from tokenloom.io.collated import EventColumns
from tokenloom.support.errors import TokenloomWarning
from tokenloom.support.notices import plural
from tokenloom.views.catalog import ParquetFile

MAX_TOKENS = 200_000
_BIN = re.compile(r"_Q([0-9]+)(?=_|$)")
_BARE_BIN = re.compile(r"Q([0-9]+)")
_OWN = "subject_id = $1 AND dataset = $2 AND tokenizer = $3"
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


@dataclass(frozen=True)
class Event:
    """The event behind a token. Of an event's several tokens, one `is_main`."""

    code: str
    value: float | None
    text: str | None
    is_main: bool

    @property
    def recorded(self) -> str:
        number = "" if self.value is None else _format_value(self.value)
        return " ".join(filter(None, (number, self.text)))


@dataclass(slots=True)
class Token:
    position: int
    time: datetime | None
    token: int
    word: str
    meaning: Meaning
    note: Note | None = None  # at its opening marker
    event: Event | None = None

    @property
    def code(self) -> str:
        return self.event.code if self.event else self.meaning.code

    @property
    def stands_for(self) -> str:
        """The event's code, where the word is UNK or a broader code's."""
        is_hidden = self.token == 0 or self.code != self.meaning.code
        return self.code if self.event and is_hidden and self.code not in self.word else ""


@dataclass(frozen=True)
class Prediction:
    """A task's prediction time. A model sees the tokens whose position is below `past_tokens`."""

    task: str
    time: datetime
    past_tokens: int
    labels: str


@dataclass(frozen=True)
class Timeline:
    """A timeline to show: its first `shown` tokens of `length`, with each note as one token."""

    subject: str
    pair: str
    length: int
    shown: int
    tokens: list[Token]
    descriptions: dict[str, str]  # of those of the tokens' codes that have one
    predictions: list[Prediction]

    def describe(self, token: Token) -> str:
        return self.descriptions.get(token.code, "")


@dataclass(frozen=True)
class Source:
    """Where a timeline comes from. `remedy` is the advice for when its events have changed."""

    dataset: str
    tokenizer: str
    learned: Learned
    events: Path
    remedy: str
    code_map: CodeMap | None = None  # one that the stored events have not been through


def read_timeline(views: DuckDBPyConnection, subject: str, source: Source) -> Timeline | None:
    """Read and decode a subject's timeline from the views. None if the subject has none."""
    own = [subject, source.dataset, source.tokenizer]
    query = f"SELECT position, time, token, word FROM tokens WHERE {_OWN} ORDER BY position"
    if not (rows := views.execute(query, own).fetchall()):
        return None
    events = _read_events(views, subject, source)
    decode = _decoder(source.learned, set(events["code"].unique().to_pylist()))
    tokens, last, notes, closing = [], Meaning(""), _read_notes(views, *own), 0
    for position, time, token, word in rows:
        if position < closing:
            continue
        if note := notes.get(position):
            closing = position + note.subwords + 1
        last = decode(word, last)
        tokens.append(Token(position, time, token, word, last, note))
    if not _attach_events(tokens, events, source.learned):
        message = (
            "The subject's events do not give the stored tokens, so recorded values and the codes "
            f"behind UNK are left out. {source.remedy}"
        )
        warnings.warn(message, TokenloomWarning, stacklevel=2)

    shown = tokens[: bisect_left(tokens, MAX_TOKENS, key=lambda each: each.position)]
    described = _read_descriptions(views, source)
    return Timeline(
        subject,
        f"{source.dataset}@{source.tokenizer}",
        len(rows),
        min(len(rows), MAX_TOKENS),
        shown,
        {code: described[code] for code in {each.code for each in shown} & described.keys()},
        [each for each in _read_predictions(views, own, rows) if each.past_tokens <= MAX_TOKENS],
    )


def _decoder(learned: Learned, codes: set[str]) -> Callable[[str, Meaning], Meaning]:
    """Make a function that gives a word's meaning, from the word and the meaning before it.

    Only the events' `codes` can tell a code from a text value once they are words of their own.
    """
    breaks = dict(zip(learned.bins.codes, learned.bins.breaks, strict=True))

    @cache
    def binned(code: str, number: int) -> Meaning:
        if code not in breaks or number > len(breaks[code]):
            return Meaning(code)
        edges = [-np.inf, *breaks[code], np.inf]
        return Meaning(code, number, len(edges) - 1, _format_range(*edges[number : number + 2]))

    @cache
    def of_fused(word: str) -> Meaning:
        for match in _BIN.finditer(word):
            if word[: match.start()] in breaks:
                return binned(word[: match.start()], int(match[1]))
        beginnings = (word[:end] for end in range(len(word), 0, -1) if word[end:][:1] in ("", "_"))
        return Meaning(next((code for code in beginnings if code in codes), word))

    def decode(word: str, last: Meaning) -> Meaning:
        if learned.settings.fused:
            return of_fused(word)
        if match := _BARE_BIN.fullmatch(word):
            return binned(last.code, int(match[1]))
        opens = word in codes or word in _FIXED or reserved.PREFIX_END in word
        return Meaning(word if opens else last.code)

    return decode


def _read_events(views: DuckDBPyConnection, subject: str, source: Source) -> pa.Table:
    """Read a subject's events as the tokenizer met them: mapped, and in their own time zone."""
    query = """
        SELECT subject_id, coalesce(time_utc, time) AS time, code, numeric_value, text_value
        FROM events WHERE subject_id = ? AND dataset = ?"""
    events = views.sql(query, params=[subject, source.dataset]).to_arrow_table()
    if not len(events):
        return events
    if zone := ParquetFile.open(source.events).zone("time").name:
        in_zone = events["time"].cast(pa.timestamp("us", "UTC" if zone[0] in "+-" else zone))
        events = events.set_column(1, "time", in_zone)
    if source.code_map:
        columns = EventColumns(source.events, events.schema)
        events = TableMapper(source.code_map).apply(events, columns).cast(events.schema)
    return events


def _attach_events(tokens: list[Token], events: pa.Table, learned: Learned) -> bool:
    """Give each token its event, and say whether the events do give these tokens."""
    if not len(events):
        return False
    # Notes have no events, and may bring clocks and spacers of their own.
    is_structural = re.compile(reserved.STRUCTURAL_WORDS).match
    skipped = {n for n, word in enumerate(learned.lookup.words) if is_structural(word)}
    if learned.notes:
        skipped.update(range(learned.notes.first, learned.notes.end))
    stored = [each for each in tokens if each.token not in skipped]
    traced = [row for row in _trace_events(events, learned).rows() if row[0] not in skipped]
    uses_parents = learned.settings.fall_back_to_parents
    if len(stored) != len(traced) or not all(
        each.token == row[0] or (uses_parents and row[0] == 0)
        for each, row in zip(stored, traced, strict=True)
    ):
        return False
    for each, row in zip(stored, traced, strict=True):
        each.event = Event(*row[1:])
    return True


def _read_descriptions(views: DuckDBPyConnection, source: Source) -> dict[str, str]:
    query = "SELECT code, description FROM codes WHERE dataset = ? AND description <> ''"
    described = dict(views.execute(query, [source.dataset]).fetchall())
    rules = source.code_map.rules if source.code_map else ()
    renamed = {rule.new_code: described.pop(rule.code, "") for rule in rules}
    return {code: text for code, text in (renamed | described).items() if text}


def _read_predictions(
    views: DuckDBPyConnection, own: list[str], rows: list[tuple[int, datetime, int, str]]
) -> list[Prediction]:
    query = f"""
        SELECT task, prediction_time, past_tokens, string_agg(
            if(outcome = task, 'label', outcome) || ': ' || coalesce(
                CASE WHEN censored THEN 'censored' WHEN value THEN 'yes' WHEN NOT value THEN 'no'
                END, categorical_value, integer_value::VARCHAR, float_value::VARCHAR, 'no label'
            ) || if(in_past, ' (already had it)', ''), '; ' ORDER BY outcome)
        FROM labels WHERE {_OWN} AND prediction_time IS NOT NULL GROUP BY ALL ORDER BY ALL"""
    predictions = []
    for task, time, past, labels in views.execute(query, own).fetchall():
        if past is None:  # the first release did not store it
            past = bisect_left(rows, time, key=lambda row: row[1])
        predictions.append(Prediction(task, time, past, labels))
    return predictions


@lru_cache(maxsize=4096)
def _format_value(value: float) -> str:
    """Write a number with the fewest digits that identify it among 32-bit floats."""
    return np.format_float_positional(np.float32(value), trim="-")


def _format_range(lower: float, upper: float) -> str:
    low, high = _format_value(lower), _format_value(upper)
    if lower == -np.inf:
        return "any value" if upper == np.inf else f"< {high}"
    return f">= {low}" if upper == np.inf else f"{low} to < {high}"


def _read_notes(
    views: DuckDBPyConnection, subject: str, dataset: str, tokenizer: str
) -> dict[int, Note]:
    """Read the notes in a timeline, keyed by the position of their opening markers."""
    query = f"""
        SELECT opening, corpus, document_id, subwords, text, last
        FROM (
            SELECT corpus, document_id, min(position) AS opening,
                count(raw_end) AS subwords, max(raw_end) AS last
            FROM note_tokens WHERE {_OWN} GROUP BY ALL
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


def _trace_events(events: pa.Table, learned: Learned) -> pl.DataFrame:
    """Tokenize one subject's events, and give a row for each token, in order.

    A stored timeline has only tokens, so an `UNK` says nothing, and a bin hides its value. The
    tokenizer's reference steps keep each event's columns beside its tokens.

    The columns are `token`, its event's `code`, `value` and `text`, and `is_main`. That flags one
    token of each event: the one with its bin, or else with its code. Parent codes are not tried.
    """
    settings = learned.settings
    frame = frames.with_standard_types(pl.LazyFrame(events))
    frame = frame.filter(steps.code.str.strip_chars() != "")
    if settings.insert_age:
        keeping_values = settings.model_copy(update={"value_ranges": {}})
        frame = frames.transformed(frame.collect(), keeping_values).lazy()
    frame = steps.add_ends(frame.with_columns(value=steps.value))
    frame = steps.add_clocks(frame.collect().lazy(), settings)
    frame = steps.bin_data(frame, frames.bins_frame(learned.bins, settings.n_bins), settings)
    frame = steps.insert_time_spacers(frame.collect().lazy(), settings)
    frame = steps.get_pretokenized(frame.collect().lazy(), settings)
    frame = steps.add_tokens(frame, frames.lookup_frame(learned.lookup), settings, {})

    count = pl.col("token").list.len().cast(pl.Int64)
    ends_in_text = pl.col("text_value").is_not_null() & pl.lit(not settings.fused)
    return (
        steps.in_timeline_order(frame, settings)
        .with_columns(index=pl.int_ranges(count), main=count - 1 - ends_in_text.cast(pl.Int64))
        .explode("token", "index")
        .select(
            "token", "code", "value", text="text_value", is_main=pl.col("index") == pl.col("main")
        )
        .collect()
    )
