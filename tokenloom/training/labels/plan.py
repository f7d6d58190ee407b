"""Deciding, before timelines are read, which words are outcomes and which are triggers."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.events import words as reserved
from tokenloom.events.learned import Learned
from tokenloom.events.parents import Parents
from tokenloom.events.patterns import matching
from tokenloom.io.time_checks import spelling_warnings
from tokenloom.support.arrays import Mask, ticks_per_second
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.support.notices import Notice, first_few, named, plural
from tokenloom.training.labels.search import EventSearch, tokens_are_exact
from tokenloom.training.labels.settings import DEFAULT_OUTCOMES, MAX_OUTCOMES, Winnowing

_MOST_HINTS = 5  # each compares a pattern with every word


@dataclass(frozen=True)
class LabelPlan:
    """What labelling needs to know that is the same for every timeline.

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
    has_origins: bool  # whether cuts count from each subject's `origin`, and not from its BOS

    def ticks(self, seconds: float) -> int:
        return round(seconds * ticks_per_second(self.time_type))


def make_plan(
    found: EventSearch,
    time_type: pa.DataType,
    learned: Learned,
    settings: Winnowing,
    has_origins: bool,
    parents: Parents,
) -> tuple[LabelPlan, list[Notice]]:
    """Match the task's patterns. `found` is the search for its outcomes, then for its trigger."""
    trigger = settings.threshold.first_occurrence
    # The patterns may match the tokenizer's words, and those that the search found in the events.
    token_of, seen = _event_words(learned), set(found.words["word"].unique())
    exact, is_inserted = tokens_are_exact(learned.settings), learned.settings.inserts
    # A code may have a token only for its longer words or its descendants to fall back on.
    broader = found.codes.union(*parents.values())
    present = sorted({*token_of, *seen} if exact else (token_of.keys() - broader) | seen)
    missed_outcomes, missed_triggers = found.near_misses
    outcomes, notices = _outcomes(settings.outcome_tokens, present, missed_outcomes)
    triggers = _triggers(trigger, present, missed_triggers) if trigger else []
    notices += _near_miss_warnings(missed_outcomes, missed_triggers) + spelling_warnings(
        found.births_and_deaths
    )
    if new := [word for word in outcomes if word not in token_of]:
        message = f"Labelled from the events, since they have no token: {first_few(new)}."
        notices.append(
            Notice(
                "outcomes_without_token", len(new), message, needs_action=False, codes=named(new)
            )
        )

    # Each word is later found by its token if that can be relied on, and else in `found.words`.
    words = list(dict.fromkeys([*outcomes, *triggers]))
    word_of_token = np.full(len(learned.lookup), -1, np.int16)
    for index, word in enumerate(words):
        if word in token_of and (exact or is_inserted(word)):
            word_of_token[token_of[word]] = index
    plan = LabelPlan(
        settings=settings,
        time_type=time_type,
        outcomes=outcomes,
        words=words,
        is_trigger=np.array([word in triggers for word in words], bool),
        is_event=np.array([not is_inserted(word) for word in words], bool),
        word_of_token=word_of_token,
        end_token=learned.lookup.token(reserved.END),
        has_origins=has_origins,
    )
    return plan, notices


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
    meant = [nearest(pattern, present) for pattern in unmatched[:_MOST_HINTS]]
    hinted = [f'"{pattern}"{_hint(near)}' for pattern, near in zip(unmatched, meant, strict=False)]
    listed = first_few(hinted + unmatched[_MOST_HINTS:])
    codes = tuple(filter(None, meant))
    message = (
        f"No word matches these outcome_tokens, so they have no labels: {listed}. "
        "Correct or remove them."
    )
    return outcomes, [Notice("unmatched_outcomes", len(unmatched), message, codes=codes)]


def _triggers(pattern: str, present: list[str], missed: Counter[str]) -> list[str]:
    triggers = [pattern] if pattern in present else matching(present, [pattern])
    if not triggers:
        cause = f'threshold.first_occurrence: no event has the word "{pattern}".'
        if missed:
            wider = f'With their bins and texts, its events match "{min(missed)}": give that.'
            raise TokenloomError(cause, private=wider)
        raise TokenloomError(
            f"{cause} Give a whole word, with its bin or text if it has one, or a pattern.",
            private=f'Did you mean "{near}"?' if (near := nearest(pattern, present)) else "",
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
        if missed:
            notices.append(Notice(kind, missed.total(), message, codes=named(sorted(missed))))
    return notices


def _hint(near: str | None) -> str:
    return f' (did you mean "{near}"?)' if near else ""
