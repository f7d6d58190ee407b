"""One integer line on which the timelines of a shard lie end to end.

A position stands for a subject and a time together, which leaves room for a rank in the same
64 bits. Each subject's first position is for `BOS` and the events that have no time.
"""

from dataclasses import dataclass

import numpy as np

from tokenloom.support import arrays
from tokenloom.support.arrays import NO_TIME, Ints
from tokenloom.support.errors import TokenloomError


@dataclass(frozen=True)
class Axis:
    """A timed position is `shifts[subject] + step`, and `starts[subject]` is the untimed one.

    A step counts `step_ticks` from the epoch, or else is a place in `distinct_times`.
    """

    starts: Ints
    shifts: Ints
    step_ticks: int
    distinct_times: Ints | None

    def times(self, positions: Ints, lengths: Ints) -> Ints:
        """The times of sorted positions, given how many each subject has.

        An untimed position gets its subject's first time, or any time if there is none.
        """
        steps: Ints = np.maximum(positions, np.repeat(self.starts[:-1] + 1, lengths))
        steps -= np.repeat(self.shifts, lengths)
        if self.distinct_times is not None:
            return self.distinct_times.take(steps, mode="clip")
        steps *= self.step_ticks
        return steps


def lay_out(
    subjects: Ints, lengths: Ints, times: Ints, first: Ints, last: Ints, second: int, room: int
) -> tuple[Axis, Ints]:
    """An axis shorter than `room`, and the position on it of each row. `times` is used up.

    The rows come in stretches: `subjects[i]` has the next `lengths[i]`.
    """
    untimed = np.flatnonzero(times == NO_TIME)
    their_subjects = subjects[np.cumsum(lengths).searchsorted(untimed, "right")]
    timed = last != NO_TIME
    first, last = np.where(timed, first, 0), np.where(timed, last, 0)
    times[untimed] = first[their_subjects]

    distinct, step_ticks = None, 1
    steps, low, high = times, first, last
    if _length(low, high) > room and np.array_equal((seconds := times // second) * second, times):
        steps, low, high, step_ticks = seconds, first // second, last // second, second
    if _length(low, high) > room:
        distinct, steps = np.unique(times, return_inverse=True)
        low, high = distinct.searchsorted(first), distinct.searchsorted(last)
        if _length(low, high) > room:
            raise TokenloomError("Too many distinct words and times to order. Split the dataset.")

    starts = arrays.offsets_of(high - low + 2)
    shifts = starts[:-1] + 1 - low
    steps += np.repeat(shifts[subjects], lengths)
    steps[untimed] = starts[their_subjects]
    return Axis(starts, shifts, step_ticks, distinct), steps


def _length(low: Ints, high: Ints) -> float:
    # In floats, since nanoseconds overflow here; the factor more than covers their rounding.
    return float((high.astype(np.float64) - low + 2).sum()) * 1.01
