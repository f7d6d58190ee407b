"""Deciding, before timelines are read, which words are outcomes and when each subject starts."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.events.learned import Learned
from tokenloom.events.patterns import matching
from tokenloom.events.words import (
    BEGIN,
    CLOCK_PREFIX,
    END,
    PREFIX_END,
    SPACER_PREFIX,
    UNKNOWN,
    is_withheld,
)
from tokenloom.io.collated import Collated, EventsFile, read_splits
from tokenloom.support.arrays import Ints, ticks_per_second
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.support.notices import Notice, first_few, plural
from tokenloom.training.labels.bounds import (
    NEVER,
    RecordBounds,
    read_bounds,
    text_ids,
    times_by_subject,
)
from tokenloom.training.labels.scan import first_times, search_events, tokens_are_exact
from tokenloom.training.labels.settings import DEFAULT_OUTCOMES, MAX_OUTCOMES, Winnowing

_MOST_HINTS = 5  # each compares a pattern with every word
_INSERTED = (CLOCK_PREFIX + PREFIX_END, SPACER_PREFIX + PREFIX_END)


@dataclass(frozen=True)
class LabelPlan:
    """All that is needed to label any batch of timelines.

    Times are integers, in the timelines' own unit. A word's number is its index in `words`. A
    trigger is a word that matches `threshold.first_occurrence`.
    """

    settings: Winnowing
    time_type: pa.DataType
    outcomes: list[str]
    words: list[str]  # the outcomes, then the triggers that are not among them
    is_trigger: NDArray[np.bool_]  # by word
    is_event: NDArray[np.bool_]  # by word; false for those that the tokenizer inserts
    word_of_token: NDArray[np.int16]  # -1 for all other tokens
    end_token: int
    events: EventsFile
    subjects: pa.Table  # the splits file
    bounds: RecordBounds
    starts: Ints | None  # by row of `subjects`, or NEVER; None if a timeline's first time will do
    from_events: pl.DataFrame  # words that tokens do not show: `row`, `time`, `word`; sorted by row
    notices: list[Notice]

    def ticks(self, seconds: float) -> int:
        return round(seconds * ticks_per_second(self.time_type))


def make_plan(
    dataset: Collated,
    time_type: pa.DataType,
    learned: Learned,
    settings: Winnowing,
    compute: Compute,
) -> LabelPlan:
    """Match the task's patterns against the dataset, and read each subject's bounds."""
    subjects, events = read_splits(dataset.splits), EventsFile(dataset.events)
    if events.time_type != time_type:
        raise TokenloomError(
            f"{dataset.events} has times as {events.time_type}, and its timelines as {time_type}. "
            "Tokenize it again."
        )
    threshold, trigger = settings.threshold, settings.threshold.first_occurrence
    patterns = [settings.outcome_tokens, [trigger] if trigger else []]
    found = search_events(events, patterns, learned, compute)
    by_start = threshold.after_start_time_s is not None
    bounds = read_bounds(dataset.splits, subjects, found.births_and_deaths, time_type, by_start)
    starts = bounds.start if by_start else None
    if threshold.duration_s is not None and (bounds.birth != NEVER).any():
        starts = times_by_subject(subjects, first_times(events, compute))

    token_of, seen = _event_words(learned), set(found.words["word"].unique())
    exact = tokens_are_exact(learned.settings)
    # A code may have a token only for its longer words to fall back on.
    present = sorted({*token_of, *seen} if exact else (token_of.keys() - found.codes) | seen)
    missed_outcomes, missed_triggers = found.near_misses
    outcomes, notices = _outcomes(settings.outcome_tokens, present, missed_outcomes)
    triggers = _triggers(trigger, present, missed_triggers) if trigger else []
    notices += _near_miss_warnings(missed_outcomes, missed_triggers) + bounds.notices
    if new := [word for word in outcomes if word not in token_of]:
        message = f"Labelled from the events, since they have no token: {first_few(new)}."
        notices.append(Notice("outcomes_without_token", len(new), message, needs_action=False))

    words = list(dict.fromkeys([*outcomes, *triggers]))
    word_of_token = np.full(len(learned.lookup), -1, np.int16)
    for index, word in enumerate(words):
        if word in token_of and (exact or _is_inserted(word)):
            word_of_token[token_of[word]] = index
    numbered = pl.DataFrame({"word": words}, {"word": pl.String}).with_row_index("index")
    ids = text_ids(subjects).to_frame()
    rows = found.words.join(numbered, "word").join(ids.with_row_index("row"), "subject_id")
    rows = rows.select(pl.col("row").cast(pl.Int64), "time", word="index").sort("row").rechunk()
    return LabelPlan(
        settings=settings,
        time_type=time_type,
        outcomes=outcomes,
        words=words,
        is_trigger=np.array([word in triggers for word in words], bool),
        is_event=np.array([not _is_inserted(word) for word in words], bool),
        word_of_token=word_of_token,
        end_token=learned.lookup.token(END),
        events=events,
        subjects=subjects,
        bounds=bounds,
        starts=starts,
        from_events=rows,
        notices=notices,
    )


def _is_inserted(word: str) -> bool:
    return word in (BEGIN, END) or word.startswith(_INSERTED)


def _event_words(learned: Learned) -> dict[str, int]:
    """The token of each word that an event can have: not UNK, nor a note's, nor a withheld one."""
    notes = range(learned.notes.first, learned.notes.end) if learned.notes else range(0)
    return {
        word: token
        for token, word in enumerate(learned.lookup.words)
        if word != UNKNOWN and token not in notes and not is_withheld(word)
    }


def _outcomes(
    patterns: tuple[str, ...], present: list[str], missed: Counter[str]
) -> tuple[list[str], list[Notice]]:
    """Find the words that the patterns match, and warn of patterns that match none."""
    outcomes = matching(present, patterns)
    if len(outcomes) > MAX_OUTCOMES:
        raise TokenloomError(
            f"outcome_tokens matches {len(outcomes):,} words, and the limit is {MAX_OUTCOMES:,}. "
            "Narrow the patterns."
        )
    if clash := {"tokens", "s_elapsed", "hours_to_end_time"}.intersection(outcomes):
        raise TokenloomError(
            f'outcome_tokens matches "{min(clash)}", whose columns would take the names of others. '
            "Rename its code in a code map."
        )
    # A near miss has a warning of its own. Without its * and escapes, it is the word asked for.
    explained = [*outcomes, *(re.sub(r"\[(.)\]|\*", r"\1", wider) for wider in missed)]
    unmatched = [pattern for pattern in patterns if not matching(explained, [pattern])]
    # The default names the outcomes of several kinds of data, and none has them all.
    if not unmatched or (outcomes and patterns == DEFAULT_OUTCOMES):
        return outcomes, []
    hinted = [f'"{pattern}"{_hint(pattern, present)}' for pattern in unmatched[:_MOST_HINTS]]
    named = first_few(hinted + unmatched[_MOST_HINTS:])
    message = (
        f"No word matches these outcome_tokens, so they have no labels: {named}. "
        "Correct or remove them."
    )
    return outcomes, [Notice("unmatched_outcomes", len(unmatched), message)]


def _triggers(pattern: str, present: list[str], missed: Counter[str]) -> list[str]:
    triggers = [pattern] if pattern in present else matching(present, [pattern])
    if not triggers:
        remedy = (
            f'. With their bins and texts, its events match "{min(missed)}": give that.'
            if missed
            else f"{_hint(pattern, present)}. Give a whole word, with its bin or text if it has "
            "one, or a pattern."
        )
        raise TokenloomError(
            f'threshold.first_occurrence: no event has the word "{pattern}"{remedy}'
        )
    if len(triggers) > MAX_OUTCOMES:
        raise TokenloomError(
            f"threshold.first_occurrence matches {len(triggers):,} words, and the limit is "
            f"{MAX_OUTCOMES:,}. Narrow the pattern."
        )
    return triggers


def _near_miss_warnings(outcomes: Counter[str], triggers: Counter[str]) -> list[Notice]:
    """Warn of events that are the outcome or the trigger in all but a bin or text."""

    def quoted(missed: Counter[str]) -> str:
        return first_few([f'"{pattern}"' for pattern in sorted(missed)])

    each_apart = (
        " Each word that matches is an outcome of its own; for one outcome per code, tokenize "
        "with fused: false."
    )
    return [
        Notice(
            kind,
            missed.total(),
            f"{setting} misses {plural(missed.total(), 'event')} whose word also has a bin or a "
            f"text. To count them, use {quoted(missed)}.{more}",
        )
        for kind, setting, missed, more in [
            ("partly_matched_outcomes", "outcome_tokens", outcomes, each_apart),
            ("partly_matched_trigger", "threshold.first_occurrence", triggers, ""),
        ]
        if missed
    ]


def _hint(word: str, present: list[str]) -> str:
    return f' (did you mean "{near}"?)' if (near := nearest(word, present)) else ""
