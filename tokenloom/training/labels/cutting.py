"""Cutting a batch of timelines at the prediction time, and finding the outcomes on each side."""

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.io.parquet_input import one_chunk
from tokenloom.support.arrays import NO_TIME, Ints, Mask, filled, list_offsets
from tokenloom.training.labels.bounds import DAY_S, NEVER, is_midnight
from tokenloom.training.labels.plan import LabelPlan

NO_SPLIT = -1
LONG_RECORD_YEARS = 2  # A stay, even with a year's follow-up for death, is shorter.
_EARLY_S = 3600  # Triage and registration come this long before admission, and move a cut little.


class Records(NamedTuple):
    """What the splits file and the events tell of a batch's timelines. Unknown times are NEVER."""

    # These have an item per timeline.
    split: Ints  # its index among the task's splits, or NO_SPLIT
    origin: Ints  # from which a cut by time counts, if the plan `has_origins`
    start: Ints
    end: Ints
    death: Ints
    # These have an item per use of an outcome or trigger that no token shows.
    word_timeline: Ints
    word_time: Ints  # or NO_TIME
    word: Ints


@dataclass(frozen=True)
class TimelineBatch:
    """Timelines joined end to end.

    BOS and EOS carry the first and last times of the events, whatever notes lie between them.
    """

    offsets: Ints
    tokens: NDArray[np.uint32]
    times: Ints
    timed: Mask  # false for a subject with only static events, whose times are all 0 here

    @classmethod
    def of(cls, table: pa.Table) -> "TimelineBatch":
        tokens, times = one_chunk(table["tokens"]), one_chunk(table["times"]).flatten()
        offsets, ticks = list_offsets(tokens), filled(times.view(pa.int64()), 0)
        timed = times.take(offsets[:-1]).is_valid().to_numpy(zero_copy_only=False)
        return cls(offsets, tokens.flatten().to_numpy(), ticks, timed)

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
    ended: Mask  # has events up to the cut, but died or left before it
    time: Ints
    past_lengths: Ints  # in tokens
    future_lengths: Ints  # up to the horizon
    in_past: Mask
    wait: Ints  # from the cut to the first outcome within the horizon, or NEVER: a false label
    censored: Mask  # the label is false, but follow-up ends before the horizon does
    followed: Ints  # from the cut to the end of follow-up or of the horizon, whichever is first

    def only(self, timelines: Ints) -> "Cut":
        return Cut(*(values.take(timelines, axis=0) for values in vars(self).values()))


@dataclass(frozen=True)
class CutStatistics:
    """What the warnings need to know of the timelines in the task's splits, labelled or not."""

    # Three rows, with a column per word: its events, those not at midnight, and those at the
    # midnight before a cut or a horizon's end.
    word_counts: Ints
    # The labelled subjects with a `start_time`, those whose `duration_s` counts from well before
    # it, and those of them who are cut at or before it.
    early_starts: Ints
    no_start: int
    long_records: int  # labelled subjects who are cut by time, and followed for years

    def __add__(self, other: "CutStatistics") -> "CutStatistics":
        return CutStatistics(*map(operator.add, vars(self).values(), vars(other).values()))


def cut_batch(batch: TimelineBatch, records: Records, plan: LabelPlan) -> tuple[Cut, CutStatistics]:
    """Cut each timeline, and find each outcome before and after the cut."""
    starts, ends, lengths = batch.offsets[:-1], batch.offsets[1:], np.diff(batch.offsets)
    wanted = batch.timed & (records.split != NO_SPLIT)
    # These four have an item per occurrence of an outcome or trigger.
    timeline, times, words, is_eos = _occurrences(batch, records, wanted, plan)

    # 1. Find each cut: at the first trigger, or a fixed time after the start.
    by_trigger = plan.settings.threshold.first_occurrence is not None
    if by_trigger:
        cut, fired = np.full(len(lengths), NEVER), plan.is_trigger[words]
        np.minimum.at(cut, timeline[fired], times[fired])
        reached = cut != NEVER
    else:
        cut, reached = _cut_by_time(batch, records, plan)
        reached &= wanted
    cut = np.where(reached, cut, batch.last)
    # The future starts this many ticks after the cut: a trigger is itself past.
    future_from = int(by_trigger)
    # Results come back after a death or discharge, so the last event is not proof of follow-up.
    death, end = records.death, records.end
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
    followed = np.clip(followed_until - cut, 0, horizon)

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
    no_start = int((wanted & (records.origin == NEVER)).sum()) if plan.has_origins else 0
    starts_known = labelled & (records.start != NEVER)
    early_starts = _count_early_starts(cut[starts_known], records.start[starts_known], plan)
    origin = records.origin if plan.has_origins else batch.first
    is_long = followed_until - plan.ticks(LONG_RECORD_YEARS * 365 * DAY_S) > origin
    long_records = 0 if by_trigger else int((labelled & is_long).sum())
    return (
        Cut(labelled, ended, cut, *past_and_future, in_past, wait, censored, followed),
        CutStatistics(word_counts, early_starts, no_start, long_records),
    )


def _count_early_starts(cut: Ints, start: Ints, plan: LabelPlan) -> Ints:
    """Make `CutStatistics.early_starts` from the labelled subjects that have a `start_time`."""
    counted_from = cut - plan.ticks(plan.settings.threshold.duration_s or 0)
    early = counted_from + plan.ticks(_EARLY_S) < start
    return np.array([len(cut), early.sum(), (early & (cut <= start)).sum()])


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


def _cut_by_time(batch: TimelineBatch, records: Records, plan: LabelPlan) -> tuple[Ints, Mask]:
    """Find the time of each timeline's cut, and whether the timeline goes on beyond it."""
    threshold = plan.settings.threshold
    span = plan.ticks(threshold.duration_s or threshold.after_start_time_s or 0)
    # A subject with no start is given its last time, so that it never reaches the cut.
    start = np.minimum(records.origin, batch.last) if plan.has_origins else batch.first
    return start + span, batch.last - start > span


def _occurrences(
    batch: TimelineBatch, records: Records, wanted: Mask, plan: LabelPlan
) -> tuple[Ints, Ints, NDArray[Any], Mask]:
    """Find each use of an outcome or trigger: its timeline, time, word and whether it is EOS."""
    positions = np.flatnonzero((plan.word_of_token >= 0).take(batch.tokens))
    tokens = batch.tokens[positions]
    timeline = np.searchsorted(batch.offsets, positions, "right") - 1

    # Add the words that no token shows. One with no time counts at its timeline's start.
    static = records.word_time == NO_TIME
    their_times = np.where(static, batch.first[records.word_timeline], records.word_time)
    timeline = np.concatenate([timeline, records.word_timeline])
    kept = wanted[timeline]
    return (
        timeline[kept],
        np.concatenate([batch.times[positions], their_times])[kept],
        np.concatenate([plan.word_of_token[tokens], records.word])[kept],
        np.concatenate([tokens == plan.end_token, np.zeros(len(static), bool)])[kept],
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
