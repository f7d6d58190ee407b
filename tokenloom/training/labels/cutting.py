"""Cutting a batch of timelines at the prediction time, and making the rows of the label files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.io.parquet_input import one_chunk
from tokenloom.support.arrays import Ints, Mask, lists, offsets_of, ranges
from tokenloom.training.labels.plan import DAY_S, NEVER, LabelPlan, is_midnight

_HOURS_TO_END = "hours_to_end_time"


@dataclass(frozen=True)
class TimelineBatch:
    """Timelines joined end to end. `rows` has each one's row in the splits file.

    BOS and EOS carry the first and last times of the events, whatever notes lie between them.
    """

    rows: Ints
    offsets: Ints
    tokens: NDArray[np.uint32]
    times: Ints

    @property
    def first(self) -> Ints:
        return self.times[self.offsets[:-1]]

    @property
    def last(self) -> Ints:
        return self.times[self.offsets[1:] - 1]


@dataclass(frozen=True)
class Cut:
    """Where each timeline is cut, and its outcomes on each side.

    Each array has a row per timeline, meaningful where `labelled`. Matrices have a column per
    outcome.
    """

    labelled: Mask  # false if the timeline or the subject's record ends before the cut
    time: Ints
    past_lengths: Ints  # in tokens
    future_lengths: Ints  # up to the horizon
    in_past: Mask
    wait: Ints  # from the cut to the first outcome within the horizon, or NEVER: a false label
    censored: Mask  # the label is false, but follow-up ends before the horizon does

    def only_labelled(self) -> "Cut":
        return Cut(*(values[self.labelled] for values in vars(self).values()))


@dataclass(frozen=True)
class CutStatistics:
    """What the warnings need to know of every timeline, labelled or not."""

    rows: Ints
    lengths: Ints
    first: Ints  # other than birth
    last: Ints
    cut: Ints
    labelled: Mask
    ended: Mask  # has events up to the cut, but died or left before it
    # Three rows, with a column per word: its events, those not at midnight, and those at the
    # midnight before a cut or a horizon's end.
    word_counts: Ints

    @classmethod
    def joined(cls, parts: Sequence["CutStatistics"]) -> "CutStatistics":
        *by_timeline, by_word = zip(*(vars(part).values() for part in parts), strict=True)
        columns: list[Any] = [*map(np.concatenate, by_timeline), sum(by_word)]
        return cls(*columns)


def cut_batch(batch: TimelineBatch, plan: LabelPlan) -> tuple[Cut, CutStatistics]:
    """Cut each timeline, and find each outcome before and after the cut."""
    starts, ends, lengths = batch.offsets[:-1], batch.offsets[1:], np.diff(batch.offsets)
    # These four have an item per occurrence of an outcome or trigger.
    timeline, times, words, is_eos = _occurrences(batch, plan)

    # 1. Find each cut: at the first trigger, or a fixed time after the start.
    by_trigger = plan.settings.threshold.first_occurrence is not None
    if by_trigger:
        cut, fired = np.full(len(batch.rows), NEVER), plan.is_trigger[words]
        np.minimum.at(cut, timeline[fired], times[fired])
        reached = cut != NEVER
    else:
        cut, reached = _cut_by_time(batch, plan)
    cut = np.where(reached, cut, batch.last)
    # The future starts this many ticks after the cut: a trigger is itself past.
    future_from = int(by_trigger)
    # Results come back after a death or discharge, so the last event is not proof of follow-up.
    death, end = plan.bounds.death[batch.rows], plan.bounds.end[batch.rows]
    ended = reached & ((death < cut + future_from) | (end < cut))
    labelled = reached & ~ended

    # 2. Divide the tokens into past and future. EOS tells that nothing follows, so is never past.
    seconds = plan.settings.horizon_after_threshold_s
    horizon = NEVER if seconds is None else plan.ticks(seconds)
    since = batch.times - np.repeat(cut, lengths)
    past_end = np.minimum(_first_true(since >= future_from, batch.offsets), ends - 1)
    future_end = ends if seconds is None else _first_true(since > horizon, batch.offsets)
    past_and_future = past_end - starts, np.maximum(future_end - past_end, 0)

    # 3. Label: an outcome is true if there is a wait for it, and else it may be censored.
    delay = times - cut[timeline]
    past = (delay < future_from) & ~is_eos
    shape = len(cut), len(plan.words)
    in_past, wait = _past_and_wait(shape, timeline, words, delay, past, horizon)
    in_past, wait = in_past[:, : len(plan.outcomes)], wait[:, : len(plan.outcomes)]
    followed_until = np.minimum(batch.last, np.minimum(death, end))
    ends_early = followed_until - cut < (0 if seconds is None else horizon)
    censored = ends_early[:, None] & (wait == NEVER)

    # 4. For the warnings: a bare date reads as midnight, so on a boundary's day it is a guess.
    midnight, day = is_midnight(times, plan.time_type), plan.ticks(DAY_S)
    on_boundary_day = (delay < 0) & (delay > -day)
    if seconds is not None:
        on_boundary_day |= (delay < horizon) & (delay > horizon - day)
    if by_trigger:
        next_soon = (since[past_end] > 0) & (since[past_end] < day)
        on_boundary_day |= plan.is_trigger[words] & (delay == 0) & next_soon[timeline]
    on_boundary_day &= midnight & reached[timeline] & plan.is_event[words]
    counted = (words, words[~midnight], words[on_boundary_day])
    word_counts = np.stack([np.bincount(each, minlength=len(plan.words)) for each in counted])
    first = _first_after_birth(batch, plan)
    return (
        Cut(labelled, cut, *past_and_future, in_past, wait, censored),
        CutStatistics(batch.rows, lengths, first, batch.last, cut, labelled, ended, word_counts),
    )


def _past_and_wait(
    shape: tuple[int, int], timeline: Ints, word: Ints, delay: Ints, past: Mask, horizon: int
) -> tuple[Mask, Ints]:
    """For each timeline and word, find whether it is in the past, and the wait for its next use.

    The arrays have an item per occurrence. Here the first timeline has the word 2 ticks before its
    cut and 5 after it, and the second has it only beyond the horizon:

    >>> timeline, word, delay = np.array([[0, 0, 1], [0, 0, 0], [-2, 5, 30]])
    >>> in_past, wait = _past_and_wait((2, 1), timeline, word, delay, delay < 0, horizon=24)
    >>> in_past.tolist(), wait.tolist() == [[5], [NEVER]]
    ([[True], [False]], True)
    """
    in_past, wait = np.zeros(shape, bool), np.full(shape, NEVER)
    future = ~past & (delay <= horizon)
    in_past[timeline[past], word[past]] = True
    np.minimum.at(wait, (timeline[future], word[future]), delay[future])
    return in_past, wait


def _cut_by_time(batch: TimelineBatch, plan: LabelPlan) -> tuple[Ints, Mask]:
    """Find the time of each timeline's cut, and whether the timeline goes on beyond it."""
    threshold = plan.settings.threshold
    span = plan.ticks(threshold.duration_s or threshold.after_start_time_s or 0)
    # A subject with no start is given its last time, so that it never reaches the cut.
    start = batch.first if plan.starts is None else np.minimum(plan.starts[batch.rows], batch.last)
    return start + span, batch.last - start > span


def _first_after_birth(batch: TimelineBatch, plan: LabelPlan) -> Ints:
    """Find each timeline's first time other than that of birth, which static events share."""
    birth = plan.bounds.birth[batch.rows]
    if (birth == NEVER).all():
        return batch.first
    if plan.starts is not None and plan.settings.threshold.duration_s is not None:
        return plan.starts[batch.rows].astype(np.int64)
    others = batch.times != np.repeat(birth, np.diff(batch.offsets))
    return batch.times[np.minimum(_first_true(others, batch.offsets), batch.offsets[1:] - 1)]


def _occurrences(batch: TimelineBatch, plan: LabelPlan) -> tuple[Ints, Ints, NDArray[Any], Mask]:
    """Find each use of an outcome or trigger: its timeline, time, word and whether it is EOS."""
    positions = np.flatnonzero((plan.word_of_token >= 0).take(batch.tokens))
    tokens = batch.tokens[positions]
    timeline = np.searchsorted(batch.offsets, positions, "right") - 1

    # Add the words that no token shows. One with no time counts at its timeline's start.
    rows = plan.from_events["row"].to_numpy()
    starts, ends = np.searchsorted(rows, batch.rows), np.searchsorted(rows, batch.rows, "right")
    from_events = plan.from_events[ranges(starts, ends - starts)]
    their_timelines = np.repeat(np.arange(len(starts)), ends - starts)
    their_times = from_events["time"].fill_null(pl.Series(batch.first[their_timelines])).to_numpy()
    return (
        np.concatenate([timeline, their_timelines]),
        np.concatenate([batch.times[positions], their_times]),
        np.concatenate([plan.word_of_token[tokens], from_events["word"].to_numpy()]),
        np.concatenate([tokens == plan.end_token, np.zeros(len(their_timelines), bool)]),
    )


def _first_true(flags: Mask, offsets: Ints) -> Ints:
    """Find the position of each timeline's first true flag, or its end if it has none.

    >>> _first_true(np.array([0, 1, 1, 0, 0], bool), offsets=np.array([0, 3, 5])).tolist()
    [1, 5]
    """
    rises = np.append(np.flatnonzero(flags[1:] > flags[:-1]) + 1, len(flags))
    starts = offsets[:-1]
    later = np.minimum(rises[np.searchsorted(rises, starts, "right")], offsets[1:])
    return np.where(flags[starts], starts, later)


def inference_table(
    timelines: pa.Table, batch: TimelineBatch, cut: Cut, plan: LabelPlan
) -> pa.Table:
    """Make the rows of `*_for_inference.parquet`: a timeline, its subject, its past and future."""
    starts, ends, second = batch.offsets[:-1], batch.offsets[1:], plan.ticks(1)
    elapsed = (batch.times - np.repeat(batch.first, ends - starts)) // second
    past_lengths, future_lengths = cut.past_lengths, cut.future_lengths
    past, future = ranges(starts, past_lengths), ranges(starts + past_lengths, future_lengths)
    added = {
        "s_elapsed": _lists(elapsed, ends - starts),
        "s_total_duration": elapsed[ends - 1],
        "last_valid": past_lengths.astype(np.uint32),
        "tokens_past": _lists(batch.tokens[past], past_lengths),
        "s_elapsed_past": _lists(elapsed[past], past_lengths),
        "tokens_future": _lists(batch.tokens[future], future_lengths),
    }
    if _HOURS_TO_END in timelines.column_names:
        hours = one_chunk(timelines[_HOURS_TO_END]).flatten()
        added[f"{_HOURS_TO_END}_past"] = _lists(hours.take(past), past_lengths)
        added[f"{_HOURS_TO_END}_future"] = _lists(hours.take(future), future_lengths)
    if plan.settings.horizon_after_threshold_s is not None:
        last_past = starts + np.maximum(past_lengths - 1, 0)
        lengths = ends - last_past
        since = batch.times[ranges(last_past, lengths)] - np.repeat(cut.time, lengths)
        added["s_elapsed_thresh"] = _lists(since // second, lengths)
        added["valid_future_count"] = future_lengths.astype(np.uint32)
    for index, word in enumerate(plan.outcomes):
        added[f"{word}_past"] = cut.in_past[:, index]
        added[f"{word}_future"] = cut.wait[:, index] != NEVER
    added["prediction_time"] = pa.array(cut.time, plan.time_type)
    added["censored"] = cut.censored.any(axis=1)
    for index, word in enumerate(plan.outcomes):
        added[f"{word}_seconds_to_outcome"] = _seconds(cut.wait[:, index], plan)

    stored = dict(zip(timelines.column_names, timelines.columns, strict=True))
    details = plan.subjects.take(batch.rows)
    for name in details.column_names:
        if name not in ("subject_id", "split"):
            stored[f"{name}_subject" if name in stored or name in added else name] = details[name]
    return pa.table(stored | added)


def labels_table(ids: pa.ChunkedArray, split: str, cut: Cut, plan: LabelPlan) -> pa.Table:
    """Make the rows of `labels.parquet`: one for each timeline and outcome."""
    timeline, outcomes = np.indices(cut.wait.shape).reshape(2, -1)
    return pa.table(
        {
            "subject_id": ids.take(timeline),
            "split": pa.repeat(split, len(timeline)),
            "outcome": pa.array(plan.outcomes, pa.string()).take(outcomes),
            "prediction_time": pa.array(cut.time[timeline], plan.time_type),
            "value": cut.wait.ravel() != NEVER,
            "censored": cut.censored.ravel(),
            "seconds_to_outcome": _seconds(cut.wait.ravel(), plan),
            "in_past": cut.in_past.ravel(),
        }
    )


def _lists(values: np.ndarray | pa.Array, lengths: Ints) -> pa.Array:
    return lists(offsets_of(lengths), values)


def _seconds(waits: Ints, plan: LabelPlan) -> pa.Array:
    return pa.array(waits / plan.ticks(1), mask=waits == NEVER)
