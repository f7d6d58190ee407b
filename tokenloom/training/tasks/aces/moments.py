"""A shard's moments in order, and those at which each predicate holds."""

from functools import reduce

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.planning import ShardPlan
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.support import arrays
from tokenloom.support.arrays import NO_TIME, Floats, Ints, Mask
from tokenloom.training.tasks.aces.task import (
    ANY_EVENT,
    RECORD_END,
    RECORD_START,
    AcesTask,
    Plain,
)

_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    "==": np.equal,
    ">=": np.greater_equal,
    ">": np.greater,
}


class Moments:
    """Numbers (subject, time) pairs in order. Moment i is `subjects[i]` at `times[i]`.

    >>> moments = Moments(np.array([1, 0, 0, 0]), np.array([5, 9, 9, 7]))
    >>> moments.subjects.tolist(), moments.times.tolist(), moments.of_rows.tolist()
    ([0, 0, 1], [7, 9, 5], [2, 1, 1, 0])
    >>> moments.first_from(np.array([0, 0, 0]), np.array([7, 8, 10]), inclusive=True).tolist()
    [0, 1, 2]
    """

    def __init__(self, subjects: Ints, times: Ints) -> None:
        # Simultaneous events mostly stand together, so sort only the first of each stretch.
        starts = np.flatnonzero(arrays.changes(times) | arrays.changes(subjects))
        # A time's rank fits beside its subject in one integer, which the time itself may not.
        self._distinct_times, ranks = np.unique(times[starts], return_inverse=True)
        self._keys, numbers = np.unique(self._key(subjects[starts], ranks), return_inverse=True)
        self.of_rows = np.repeat(numbers.astype(np.int32), np.diff(starts, append=len(times)))
        self.subjects = (self._keys >> 32).astype(np.int32)
        self.times = self._distinct_times[self._keys & 0xFFFF_FFFF]

    def __len__(self) -> int:
        return len(self._keys)

    def first_from(self, subjects: Ints, times: Ints, inclusive: bool) -> Ints:
        """Find each subject's first moment after a time, or at it if `inclusive`.

        Where there is none, this is the number that follows the subject's last moment.
        """
        ranks = self._distinct_times.searchsorted(times, "left" if inclusive else "right")
        return self._keys.searchsorted(self._key(subjects, ranks))

    @staticmethod
    def _key(subjects: Ints, ranks: Ints) -> Ints:
        return subjects.astype(np.int64) << 32 | ranks


class ShardPredicates:
    """Evaluates a task's predicates on a shard. Subjects are indices into the plan's."""

    def __init__(
        self, task: AcesTask, dataset: ScannedDataset, code_texts: CodeTexts, plan: ShardPlan
    ) -> None:
        local = zip(plan.parts[:, 0], plan.rows(dataset, "local_ids"), strict=True)
        ids = np.concatenate([dataset.chunks[at]["code_text_ids"].take(own) for at, own in local])
        used, kinds = arrays.renumber(ids, len(code_texts.code))
        times, values = (np.concatenate(plan.rows(dataset, name)) for name in ("times", "values"))
        members, lengths = plan.stretches(dataset)
        offsets = arrays.offsets_of(lengths)

        def subjects_of(rows: Ints) -> Ints:
            return np.repeat(members, np.diff(rows.searchsorted(offsets)))

        self._task, self._kinds_of = task, _KindMatcher(code_texts, used)

        # 1. Static predicates, from the events with no time.
        static = np.flatnonzero(times == NO_TIME)
        self.demographics: dict[str, Mask] = {}
        for name, predicate in task.demographics.items():
            rows = static[self._matching(predicate, kinds[static], values[static])]
            self.demographics[name] = (
                np.bincount(subjects_of(rows), minlength=len(plan.subjects)) > 0
            )

        # 2. The moments that matter: those of a code that the task names, and each record's ends.
        plain = {name: each for name, each in task.predicates.items() if isinstance(each, Plain)}
        wanted = np.zeros(len(used), np.bool_)
        for predicate in plain.values():
            wanted |= self._kinds_of(predicate)
        kept = wanted.take(kinds)
        if task.uses(ANY_EVENT):  # Then all do, but one of each stretch of events is enough.
            kept |= arrays.changes(times)
            kept[offsets[:-1]] = True
        kept[static] = False
        rows = np.flatnonzero(kept)
        first, last = dataset.spans.first[plan.subjects], dataset.spans.last[plan.subjects]
        timed = np.flatnonzero(last != NO_TIME)
        self.moments = Moments(
            np.concatenate([subjects_of(rows), timed, timed]),
            np.concatenate([times[rows], first[timed], last[timed]]),
        )
        self._kinds, self._values = kinds[rows], values[rows]
        _, starts, ends = np.split(self.moments.of_rows, [len(rows), len(rows) + len(timed)])

        # 3. Where each predicate holds, as one bit for each moment, since there may be hundreds.
        self._bits = {
            ANY_EVENT: self._as_bits(slice(None)),
            RECORD_START: self._as_bits(starts),
            RECORD_END: self._as_bits(ends),
        }
        for name, each in task.predicates.items():
            if isinstance(each, Plain):
                self._bits[name] = self._as_bits(self._moments_of_events(each))
            else:
                join = np.bitwise_and if each.operator == "and" else np.bitwise_or
                self._bits[name] = reduce(join, (self._bits[source] for source in each.inputs))

    def found(self) -> set[str]:
        """Name the predicates that hold somewhere in the shard."""
        return {name for name, held in (self._bits | self.demographics).items() if held.any()}

    def holds_at(self, name: str) -> Ints:
        """List the moments at which a predicate holds, in order."""
        return np.flatnonzero(np.unpackbits(self._bits[name]).view(np.bool_))

    def counts_before(self, name: str) -> Ints:
        """Count a predicate over all moments before each one, and then over all of them.

        A plain predicate counts each of its events. Any other counts a moment once.
        """
        predicate = self._task.predicates.get(name)
        if isinstance(predicate, Plain):
            at = self._moments_of_events(predicate)
        else:
            at = self.holds_at(name)
        return arrays.offsets_of(np.bincount(at, minlength=len(self.moments)))

    def _moments_of_events(self, predicate: Plain) -> Ints:
        return self.moments.of_rows[self._matching(predicate, self._kinds, self._values)]

    def _matching(self, predicate: Plain, kinds: Ints, values: Floats) -> Ints:
        """List the rows that satisfy a predicate. A missing value or NaN meets no bound."""
        rows = np.flatnonzero(self._kinds_of(predicate).take(kinds))
        for bound in predicate.bounds:
            # Values are 32-bit, so a recorded 1.3 equals the bound 1.3 only at that width.
            with np.errstate(over="ignore"):
                limit = np.float32(bound.value)
            rows = rows[_COMPARISONS[bound.operator](values[rows], limit)]
        return rows

    def _as_bits(self, moments: Ints | slice) -> NDArray[np.uint8]:
        held = np.zeros(len(self.moments), np.bool_)
        held[moments] = True
        return np.packbits(held)


class _KindMatcher:
    """Tells which of a shard's distinct code-texts, its *kinds* of event, a predicate accepts."""

    def __init__(self, code_texts: CodeTexts, used: Ints) -> None:
        codes, self._code_of_kind = arrays.renumber(code_texts.code[used], len(code_texts.codes))
        self._codes = code_texts.codes.take(codes)
        self._texts, self._text_of_kind = code_texts.texts, code_texts.text[used]
        self._matched: dict[Plain, Mask] = {}  # by code, as a regex is costly

    def __call__(self, predicate: Plain) -> Mask:
        if predicate not in self._matched:
            if predicate.regex is None:
                matched = pc.is_in(self._codes, pa.array(predicate.codes, self._codes.type))
            else:
                matched = pl.Series(self._codes).str.contains(predicate.regex).to_arrow()
            self._matched[predicate] = matched.to_numpy(zero_copy_only=False)
        accepted: Mask = self._matched[predicate].take(self._code_of_kind)
        if predicate.text is not None:
            accepted &= self._text_of_kind == self._texts.index(predicate.text).as_py()
        return accepted
