"""Deciding, before timelines are read, which words are outcomes and when each subject starts."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.events import words as reserved
from tokenloom.events.learned import Learned
from tokenloom.events.patterns import matching
from tokenloom.io import parquet_input as parquet
from tokenloom.io.collated import Collated, EventsFile, read_splits
from tokenloom.io.time_checks import BIRTH, DEATH, spelling_warnings
from tokenloom.support.arrays import LATEST_TIME, Ints, Mask, ticks_per_second
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.support.notices import Notice, first_few, plural
from tokenloom.training.labels.scan import first_times, search_events, tokens_are_exact
from tokenloom.training.labels.settings import DEFAULT_OUTCOMES, MAX_OUTCOMES, Winnowing

NEVER = LATEST_TIME  # a time that is unknown, or that does not come
DAY_S = 86_400
_ENOUGH_MIDNIGHTS = 10  # Fewer stays may all end at midnight by chance.
_MOST_HINTS = 5  # each compares a pattern with every word
_INSERTED = tuple(p + reserved.PREFIX_END for p in (reserved.CLOCK_PREFIX, reserved.SPACER_PREFIX))


@dataclass(frozen=True)
class RecordBounds:
    """Each subject's times, by row of the splits file, as integers in the timelines' unit."""

    start: Ints
    end: Ints
    birth: Ints
    death: Ints
    notices: list[Notice]


@dataclass(frozen=True)
class LabelPlan:
    """All that is needed to label any batch of timelines.

    Times are "ticks": integers in the timelines' own unit. A word's number is its index in `words`.
    A trigger is a word that matches `threshold.first_occurrence`.
    """

    settings: Winnowing
    time_type: pa.DataType
    outcomes: list[str]
    words: list[str]  # the outcomes, then the triggers that are not among them
    is_trigger: Mask  # by word
    is_event: Mask  # by word; false for those that the tokenizer inserts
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
    bounds = _read_bounds(dataset.splits, subjects, found.births_and_deaths, time_type, by_start)
    starts = bounds.start if by_start else None
    if threshold.duration_s is not None and (bounds.birth != NEVER).any():
        starts = _times_by_subject(subjects, first_times(events, compute))

    # The patterns may match the tokenizer's words, and those that the search found in the events.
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

    # Each word is later found by its token if that can be relied on, and else in `from_events`.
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
        end_token=learned.lookup.token(reserved.END),
        events=events,
        subjects=subjects,
        bounds=bounds,
        starts=starts,
        from_events=rows,
        notices=notices,
    )


def _is_inserted(word: str) -> bool:
    return word in (reserved.BEGIN, reserved.END) or word.startswith(_INSERTED)


def _event_words(learned: Learned) -> dict[str, int]:
    """Map the words that events can have to tokens: not UNK, a note's or a withheld word."""
    notes = range(learned.notes.first, learned.notes.end) if learned.notes else range(0)
    return {
        word: token
        for token, word in enumerate(learned.lookup.words)
        if word != reserved.UNKNOWN and token not in notes and not reserved.is_withheld(word)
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
    notices = []
    for kind, setting, missed in [
        ("partly_matched_outcomes", "outcome_tokens", outcomes),
        ("partly_matched_trigger", "threshold.first_occurrence", triggers),
    ]:
        wider = first_few([f'"{pattern}"' for pattern in sorted(missed)])
        message = (
            f"{setting} misses {plural(missed.total(), 'event')} whose word also has a bin or a "
            f"text. To count them, use {wider}."
        )
        if setting == "outcome_tokens":
            message += (
                " Each word that matches is an outcome of its own; for one outcome per code, "
                "tokenize with fused: false."
            )
        notices += [Notice(kind, missed.total(), message)] if missed else []
    return notices


def _hint(word: str, present: list[str]) -> str:
    return f' (did you mean "{near}"?)' if (near := nearest(word, present)) else ""


def _read_bounds(
    path: Path,
    subjects: pa.Table,
    births_and_deaths: pl.DataFrame,
    time_type: pa.DataType,
    needs_start: bool,
) -> RecordBounds:
    """Gather the bounds from `subjects`, the splits file at `path`, and from the events."""
    if needs_start and "start_time" not in subjects.column_names:
        raise TokenloomError(
            f'{path} has no column "start_time", which threshold.after_start_time_s needs. '
            "Add it, or use threshold.duration_s."
        )
    notices = spelling_warnings(Counter(dict(births_and_deaths["word"].value_counts().iter_rows())))
    start, end = np.full((2, len(subjects)), NEVER)
    try:
        start = _read_times(path, subjects, "start_time", time_type)
    except TokenloomError:
        if needs_start:  # Otherwise it decides no label.
            raise
    try:
        end = _read_times(path, subjects, "end_time", time_type)
    except TokenloomError as error:
        count = len(subjects) - subjects["end_time"].null_count
        message = (
            f"Ignored the end_time of {plural(count, 'subject')}, who may so be labelled after "
            f"it. {error.shareable}"
        )
        notices.append(Notice("unusable_end_time", count, message))
    if (known := end != NEVER).any() and (
        pa.types.is_date(subjects["end_time"].type)
        or (known.sum() >= _ENOUGH_MIDNIGHTS and is_midnight(end[known], time_type).all())
    ):
        # A bare date of discharge means some time on that day.
        end[known] += DAY_S * ticks_per_second(time_type) - 1

    def earliest(code: str) -> Ints:
        firsts = births_and_deaths.filter(word=code).group_by("subject_id").agg(pl.min("time"))
        return _times_by_subject(subjects, firsts)

    return RecordBounds(start, end, earliest(BIRTH), earliest(DEATH), notices)


def text_ids(subjects: pa.Table) -> pl.Series:
    return pl.Series("subject_id", subjects["subject_id"].cast(pa.string()))


def _times_by_subject(subjects: pa.Table, times: pl.DataFrame) -> Ints:
    """Look up each subject's `time` in `times`, with NEVER for a subject that it lacks."""
    joined = text_ids(subjects).to_frame().join(times, "subject_id", "left", maintain_order="left")
    return joined["time"].fill_null(NEVER).to_numpy()


def is_midnight(ticks: Ints, time_type: pa.DataType) -> Mask:
    """Whether the wall clock shows 00:00:00 at each time."""
    second = ticks_per_second(time_type)
    # Zones differ by whole quarters of an hour, so few times need the slow look at the zone.
    found: Mask = ticks % (900 * second) == 0
    wall = pc.local_timestamp(pa.array(ticks[found], time_type)).cast(pa.int64()).to_numpy()
    found[found.nonzero()] = wall % (DAY_S * second) == 0
    return found


def _read_times(path: Path, subjects: pa.Table, name: str, time_type: pa.DataType) -> Ints:
    """Convert a column of the splits file to integers in the timelines' unit, or NEVER."""
    if name not in subjects.column_names or subjects[name].null_count == len(subjects):
        return np.full(len(subjects), NEVER)
    kind = parquet.time_type(path, name, subjects[name].type)
    if (kind.tz is None) != (time_type.tz is None):
        raise TokenloomError(
            f'{path}: only one of "{name}" and the events\' "time" has a time zone. '
            "Give both a zone, or neither."
        )
    times = subjects[name].combine_chunks().cast(kind)
    ticks = times.cast(pa.int64()).fill_null(0).to_numpy()
    theirs, ours = ticks_per_second(kind), ticks_per_second(time_type)
    factor = max(ours // theirs, 1)
    # A placeholder such as the year 9999 does not fit in nanoseconds, and tells nothing.
    fits = np.abs(ticks) < NEVER // factor
    known = times.is_valid().to_numpy(zero_copy_only=False) & fits
    return np.where(known, ticks * factor // max(theirs // ours, 1), NEVER)
