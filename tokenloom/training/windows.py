"""Choosing which spans of which timelines make each item of a dataset.

Only lengths are used here. `dataset.py` reads the spans' tokens, and assembles the item.
"""

from bisect import bisect_right
from collections import deque
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

MOST_PADDING = 0.02  # the share of packed items from which spans are cut to fill them


class Span(NamedTuple):
    """The tokens `start:stop` of one subject's timeline."""

    subject: int
    start: int
    stop: int


class Layout(Protocol):
    """The spans of each item, in the order in which they stand in it."""

    def __len__(self) -> int: ...

    def spans(self, item: int) -> list[Span]: ...


class WholeTimelines:
    """An item for each timeline."""

    def __init__(self, lengths: Ints) -> None:
        self._lengths = lengths

    def __len__(self) -> int:
        return len(self._lengths)

    def spans(self, item: int) -> list[Span]:
        return [Span(item, 0, int(self._lengths[item]))]


class Windows:
    """Windows that cover each timeline, and overlap by `window - stride` tokens.

    Each of a subject's windows but the first leaves room for `reserved[subject]` other tokens.
    With `pack`, the timelines' last windows, which alone can be short, share items. A cut costs
    context, so they are cut further only while the padding is `MOST_PADDING` or more.

    >>> windows = Windows(np.array([7, 1]), 4, 4, reserved=np.array([0, 0]), pack=True)
    >>> [[tuple(span) for span in windows.spans(item)] for item in range(len(windows))]
    [[(0, 0, 4)], [(0, 4, 7), (1, 0, 1)]]
    """

    def __init__(self, lengths: Ints, window: int, stride: int, reserved: Ints, pack: bool) -> None:
        self._lengths, self._window, self._stride = lengths, window, stride
        self._reserved, self._steps = reserved, stride - reserved
        self._last = -(-np.maximum(lengths - window, 0) // self._steps)
        # Windows are worked out on demand, so that memory grows only with the subjects.
        self._first_items = _offsets(self._last + (not pack))
        last_sizes = lengths - self._last * self._steps
        self._packed, self._bounds = pack_bins(last_sizes if pack else last_sizes[:0], window)
        self._pieces: dict[int, list[Span]] = {}  # by bin, the spans that fill its gap
        gaps = window - np.diff(_offsets(last_sizes[self._packed])[self._bounds])
        self._bins = np.delete(np.arange(len(gaps)), self._fill_gaps(gaps))

    def __len__(self) -> int:
        return int(self._first_items[-1]) + len(self._bins)

    def spans(self, item: int) -> list[Span]:
        if (packed := item - self._first_items[-1]) >= 0:
            own = int(self._bins[packed])
            return self._spans_of_bin(own) + self._pieces.get(own, [])
        subject = int(self._first_items.searchsorted(item, "right")) - 1
        return [self._span(subject, item - int(self._first_items[subject]))]

    def _spans_of_bin(self, number: int) -> list[Span]:
        subjects = self._packed[self._bounds[number] : self._bounds[number + 1]].tolist()
        return [self._span(subject, int(self._last[subject])) for subject in subjects]

    def _fill_gaps(self, gaps: Ints) -> list[int]:
        """Cut the spans of some bins to fill the widest gaps of others. Return the emptied bins."""
        items, padding = int(self._first_items[-1]) + len(gaps), int(gaps.sum())
        overlap = self._window - self._stride
        waiting = deque(np.argsort(-gaps, kind="stable").tolist())
        emptied: list[int] = []
        target, room = 0, 0
        while waiting and padding >= MOST_PADDING * self._window * (items - len(emptied)):
            source, moved = waiting.popleft(), []
            for subject, start, stop in self._spans_of_bin(source):
                end = start
                while end < stop:
                    reserved = int(self._reserved[subject]) if start else 0
                    if room - reserved > overlap or room - reserved >= stop - start:
                        end = min(start + room - reserved, stop)
                        moved.append((target, Span(subject, start, end)))
                        size = reserved + end - start
                        room, padding, start = room - size, padding - size, end - overlap
                    elif waiting:
                        target = waiting.popleft()
                        room = int(gaps[target])
                    else:
                        return emptied  # the gaps cannot take all of this bin, so it stays
            for number, span in moved:
                self._pieces.setdefault(number, []).append(span)
            emptied.append(source)
            padding -= int(gaps[source])
        return emptied

    def _span(self, subject: int, number: int) -> Span:
        step = int(self._steps[subject])
        start = self._stride + (number - 1) * step if number else 0
        return Span(subject, start, min(self._window + number * step, int(self._lengths[subject])))


def pack_bins(sizes: Ints, capacity: int) -> tuple[Ints, Ints]:
    """Pack sizes into bins, first-fit decreasing. Bin i holds `members[bounds[i]:bounds[i + 1]]`.

    Bins of the same sizes are made together, so the loop runs by distinct size, and not by member.

    >>> members, bounds = pack_bins(np.array([3, 7, 5, 5, 2]), 10)
    >>> members.tolist(), bounds.tolist()
    ([1, 0, 2, 3, 4], [0, 2, 4, 5])
    """
    order = np.argsort(sizes, kind="stable")
    distinct, firsts = np.unique(sizes[order], return_index=True)
    available = distinct.tolist()
    waiting = dict(zip(available, np.split(order, firsts[1:]), strict=False))
    members, counts = [order[:0]], [order[:0]]
    while available:
        room, pattern, below = capacity, {}, len(available)
        while below := bisect_right(available, room, hi=below):
            size = available[below := below - 1]
            pattern[size] = min(len(waiting[size]), room // size)
            room -= pattern[size] * size
        bins = min(len(waiting[size]) // each for size, each in pattern.items())
        columns = []
        for size, each in pattern.items():
            columns.append(waiting[size][: bins * each].reshape(bins, each))
            waiting[size] = waiting[size][bins * each :]
            if not len(waiting[size]):
                available.remove(size)
        members.append(np.hstack(columns).ravel())
        counts.append(np.full(bins, sum(pattern.values())))
    return np.concatenate(members), _offsets(np.concatenate(counts))


def _offsets(lengths: Ints) -> Ints:
    # Not `support.arrays.offsets_of`, so that a training process loads no Arrow.
    return np.append(0, lengths).cumsum()
