"""Settling, before timelines are read, which words count and where each subject's clock starts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.collated import parquet_input as parquet
from tokenloom.collated.dataset import Collated
from tokenloom.collated.events_file import EventsFile
from tokenloom.collated.splits_file import read_splits
from tokenloom.events.learned import Learned
from tokenloom.events.words import END, UNKNOWN, is_withheld
from tokenloom.support.arrays import ticks_per_second
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.support.notices import Notice, first_few
from tokenloom.training.labels.settings import DEFAULT_OUTCOMES, MAX_OUTCOMES, Winnowing
from tokenloom.training.labels.unseen import find_unseen, first_times, matching

_MOST_HINTS = 5  # each compares a pattern with every word


@dataclass(frozen=True)
class Plan:
    """Times are integers, in the timelines' own unit. Words are numbered by place in `words`."""

    settings: Winnowing
    time_type: pa.DataType
    outcomes: list[str]
    words: list[str]  # the outcomes, then the trigger if it is not one of them
    word_of_token: NDArray[np.int16]  # -1 for all other tokens
    end_token: int
    subjects: pa.Table  # the splits file
    starts: pa.Array | None  # by row of `subjects`; None if a timeline's first time will do
    unseen: pl.DataFrame  # `row` of `subjects`, `time` and `word`, sorted by row
    notices: list[Notice]

    def ticks(self, seconds: float) -> int:
        return round(seconds * ticks_per_second(self.time_type))


def make_plan(
    dataset: Collated,
    time_type: pa.DataType,
    learned: Learned,
    settings: Winnowing,
    compute: Compute,
) -> Plan:
    subjects, events = read_splits(dataset.splits), EventsFile(dataset.events)
    if events.time_type != time_type:
        raise TokenloomError(
            f"{dataset.events} has times as {events.time_type}, and its timelines as {time_type}. "
            "Tokenize it again."
        )
    threshold, starts = settings.threshold, None
    if threshold.after_start_time_s is not None:
        starts = _start_times(dataset.splits, subjects, time_type)
    triggers = [threshold.first_occurrence] if threshold.first_occurrence else []
    unseen = find_unseen(events, [*settings.outcome_tokens, *triggers], learned, compute)
    ids = pl.DataFrame(pa.table({"subject_id": subjects["subject_id"].cast(pa.string())}))
    if unseen.has_births and threshold.duration_s is not None:
        firsts = first_times(events, compute)
        starts = ids.join(firsts, "subject_id", "left", maintain_order="left")["time"].to_arrow()

    known, unknown = _event_words(learned), set(unseen.events["word"].unique())
    present = sorted({*known, *unknown})
    outcomes, notices = _outcomes(settings.outcome_tokens, present)
    for trigger in set(triggers).difference(present):
        raise TokenloomError(
            f'threshold.first_occurrence: no event has the word "{trigger}"'
            f"{_hint(trigger, present)}. Give one whole word, with its bin or text if it has one."
        )
    if new := sorted(unknown.intersection(outcomes)):
        message = f"Labelled from the events, since they have no token: {first_few(new)}."
        notices.append(Notice("outcomes_without_token", len(new), message))

    words = list(dict.fromkeys([*outcomes, *triggers]))
    word_of_token = np.full(len(learned.lookup), -1, np.int16)
    for place, word in enumerate(words):
        if word in known:
            word_of_token[known[word]] = place
    numbered = pl.DataFrame({"word": words}, {"word": pl.String}).with_row_index("place")
    rows = unseen.events.join(numbered, "word").join(ids.with_row_index("row"), "subject_id")
    rows = rows.select(pl.col("row").cast(pl.Int64), "time", word="place").sort("row").rechunk()
    end = learned.lookup.token(END)
    return Plan(
        settings, time_type, outcomes, words, word_of_token, end, subjects, starts, rows, notices
    )


def _event_words(learned: Learned) -> dict[str, int]:
    notes = range(learned.notes.first, learned.notes.end) if learned.notes else range(0)
    return {
        word: token
        for token, word in enumerate(learned.lookup.words)
        if word != UNKNOWN and token not in notes and not is_withheld(word)
    }


def _outcomes(patterns: tuple[str, ...], present: list[str]) -> tuple[list[str], list[Notice]]:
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
    idle = [pattern for pattern in patterns if not matching(outcomes, [pattern])]
    # The default names the outcomes of several kinds of data, and none has them all.
    if not idle or (outcomes and patterns == DEFAULT_OUTCOMES):
        return outcomes, []
    hinted = [f'"{pattern}"{_hint(pattern, present)}' for pattern in idle[:_MOST_HINTS]]
    named = first_few(hinted + idle[_MOST_HINTS:])
    message = f"No word matches these outcome_tokens, so they have no labels: {named}."
    return outcomes, [Notice("unmatched_outcomes", len(idle), message)]


def _hint(word: str, present: list[str]) -> str:
    return f' (did you mean "{near}"?)' if (near := nearest(word, present)) else ""


def _start_times(path: Path, subjects: pa.Table, time_type: pa.DataType) -> pa.Array:
    if "start_time" not in subjects.column_names:
        raise TokenloomError(
            f'{path} has no column "start_time", which threshold.after_start_time_s needs. '
            "Add it, or use threshold.duration_s."
        )
    starts = subjects["start_time"].combine_chunks()
    kind = parquet.time_type(path, "start_time", starts.type)
    if (kind.tz is None) != (time_type.tz is None):
        raise TokenloomError(
            f'{path}: only one of "start_time" and the events\' "time" has a time zone. '
            "Give both a zone, or neither."
        )
    try:
        ticks = pc.cast(starts, options=pc.CastOptions(time_type, allow_time_truncate=True))
    except pa.ArrowInvalid:
        raise TokenloomError(
            f'{path}, column "start_time" has a time that {time_type} cannot hold. '
            "Look for a placeholder date."
        ) from None
    return ticks.cast(pa.int64())
