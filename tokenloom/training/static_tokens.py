"""Finding the static tokens and the current age, with which a later window can start."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.support.errors import TokenloomWarning
from tokenloom.support.notices import plural
from tokenloom.training.export_format import ExportIndex
from tokenloom.training.windows import Ints, Span


class StaticTokens:
    """The tokens to repeat before a span: `BOS`, the subject's static tokens, and its last age.

    Timelines give static events their subject's first time, and do not mark them. So all tokens
    of that time count, up to any age or note. With `insert_age` and a birth, that is exact.
    `most` limits the repeated tokens of a span.
    """

    def __init__(self, tensors: Mapping[str, NDArray[Any]], index: ExportIndex, most: int) -> None:
        self._is_age = np.zeros(index.vocab_size, bool)
        self._is_age[index.age_tokens] = True
        self._ages = int(bool(index.age_tokens))
        ends_static = self._is_age.copy()
        if index.note_start_token is not None:
            ends_static[index.note_start_token] = True
        limit = most - self._ages
        counts = _count_static(tensors, ends_static, limit + 1)
        self._counts = np.minimum(counts, limit)
        self.reserved = self._counts + self._ages  # by subject, the most that `before` gives
        # A timeline that fits in one stride has no later window to lose them in.
        if cut := np.count_nonzero((counts > limit) & (np.diff(tensors["offsets"]) > 2 * most)):
            warnings.warn(
                f"repeat_static repeats only the first {plural(limit, 'token')} of "
                f"{plural(int(cut), 'timeline')} with more at their first time, so as to leave "
                "half of each window for new tokens. Give a longer window and stride.",
                TokenloomWarning,
                stacklevel=3,
            )

    def before(self, span: Span, timeline: NDArray[np.int32]) -> Ints:
        """List the positions in `timeline` of the tokens to repeat. All are before the span."""
        static = np.arange(min(self._counts[span.subject], span.start))
        age = last_position(self._is_age, timeline[: span.start]) if self._ages else -1
        return np.append(static, age) if age >= 0 else static


def last_position(is_wanted: NDArray[np.bool_], tokens: NDArray[np.int32]) -> int:
    """Find the last of `tokens` that `is_wanted` flags, or -1.

    >>> last_position(np.array([False, True]), np.array([1, 0, 1, 0]))
    2
    """
    # It is mostly near the end, so search backwards in growing steps.
    stop, size = len(tokens), 1024
    while stop:
        start = max(stop - size, 0)
        if len(found := np.flatnonzero(is_wanted.take(tokens[start:stop]))):
            return start + int(found[-1])
        stop, size = start, 4 * size
    return -1


def _count_static(
    tensors: Mapping[str, NDArray[Any]], ends_static: NDArray[np.bool_], limit: int
) -> Ints:
    """Count each timeline's `BOS` and static tokens, up to `limit`, for all subjects at once."""
    tokens, times, offsets = tensors["tokens"], tensors["times"], tensors["offsets"]
    counts, subjects = np.ones(len(offsets) - 1, np.int64), np.arange(len(offsets) - 1)
    for position in range(1, limit):
        subjects = subjects[offsets[subjects] + position < offsets[subjects + 1] - 1]  # not EOS
        first = offsets[subjects]
        is_static = times[first + position] == times[first]
        subjects = subjects[is_static & ~ends_static[tokens[first + position]]]
        if not len(subjects):
            break
        counts[subjects] += 1
    return counts
