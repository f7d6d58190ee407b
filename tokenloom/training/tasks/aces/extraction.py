"""Running an ACES task on a dataset, shard by shard, and reporting what each step removed."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.planning import ShardPlan, cut_into_shards
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.support import arrays
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, Ints, Mask
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.support.notices import Notice, first_few, plural
from tokenloom.training.tasks.aces.moments import ShardPredicates
from tokenloom.training.tasks.aces.task import (
    RECORD_END,
    RECORD_START,
    AcesTask,
    Count,
    Label,
    Plain,
    Point,
    Search,
    Window,
)
from tokenloom.training.tasks.predictions import Predictions

_MOST_HINTS = 3
_MOST_CODES_COMPARED = 20_000  # to suggest one in place of a code that no event has


class Removed(NamedTuple):
    """A row of the attrition table: how many triggers a constraint removed, and how many remain."""

    constraint: str
    removed: int
    left: int


@dataclass(frozen=True)
class _ShardResult:
    predictions: Predictions
    left: list[int]  # the triggers at first, and after each constraint
    found: set[str]  # the predicates that hold somewhere
    doubts: Counter[str]  # the predictions that a notice is about


class Extraction:
    """One run of a task. Read all of `predictions()`, and then `attrition()` and `notices()`.

    Args:
        end: For each subject, a time at which its follow-up ends at the latest.
    """

    def __init__(
        self,
        task: AcesTask,
        dataset: ScannedDataset,
        code_texts: CodeTexts,
        compute: Compute,
        end: Ints | None = None,
    ) -> None:
        self._task, self._dataset, self._code_texts = task, dataset, code_texts
        self._compute = compute
        # Results come back after a death or discharge, so the last event is no proof of follow-up.
        followed = np.minimum(dataset.spans.last, dataset.spans.death)
        self._followed_until = followed if end is None else np.minimum(followed, end)
        self._constraints = [
            f"trigger: {task.trigger}",
            *(f"the subject is {name}" for name in task.demographics),
            *(step.description for step in task.steps),
        ]
        self._left = np.zeros(len(self._constraints), np.int64)
        self._found: set[str] = set()
        self._doubts: Counter[str] = Counter()

    def predictions(self) -> Iterator[Predictions]:
        """Yield a prediction for each trigger that remains, by subject and then by time."""
        dataset, compute = self._dataset, self._compute
        shards = cut_into_shards(dataset, dataset.spans.events, compute)
        work = partial(_run_shard, self._task, dataset, self._code_texts, self._followed_until)
        for result in compute.spread("Finding predictions", work, shards):
            self._left += result.left
            self._found |= result.found
            self._doubts.update(result.doubts)
            if len(result.predictions):
                yield result.predictions

    def attrition(self) -> list[Removed]:
        """Tabulate the constraints in order. A trigger counts under the first that it fails."""
        removed = -np.diff(self._left, prepend=self._left[0])
        rows = map(Removed, self._constraints, removed.tolist(), self._left.tolist())
        # A window that runs to an end of the record is rarely a constraint.
        edges = {
            step.description
            for step in self._task.steps
            if isinstance(step, Search) and step.predicate in (RECORD_START, RECORD_END)
        }
        return [row for row in rows if row.removed or row.constraint not in edges]

    def notices(self) -> list[Notice]:
        """Warn of what makes the labels mean something else than their author would expect."""
        task, doubts, total = self._task, self._doubts, int(self._left[-1])
        notices = []
        unmatched, meant = self._unmatched()
        if unmatched:
            message = (
                f"No event matches {plural(len(unmatched), 'predicate')}: {first_few(unmatched)}. "
                "Check the codes, their letter case and any bounds against the dataset. Events "
                "with no time match only under patient_demographics, and timed ones only elsewhere."
            )
            notices.append(
                Notice("predicates_without_events", len(unmatched), message, codes=meant)
            )
        if self._left[0] and not total:
            last = next(row for row in self.attrition() if not row.left)
            message = (
                f'No trigger meets every constraint: "{last.constraint}" removed the last '
                f"{last.removed:,}. Check that constraint, and whether its window is inclusive."
            )
            notices.append(Notice("no_trigger_left", int(self._left[0]), message))
        if task.label and (count := doubts["overlapping"]):
            message = (
                f'The label\'s window "{task.label.window.name}" overlaps what the model sees in '
                f"{count:,} of {plural(total, 'prediction')}, and in {doubts['outcome_seen']:,} "
                "the outcome itself is at or before the prediction time. Start that window at "
                "the prediction time or later, with start_inclusive: false."
            )
            notices.append(Notice("label_overlaps_input", count, message))
        if task.prediction_time is None and total:
            message = (
                "No window has an index_timestamp, so each prediction is made at its trigger. "
                'Add "index_timestamp: end" to the window that the model may see.'
            )
            notices.append(Notice("no_index_timestamp", total, message))
        for name in (step.empties for step in task.steps if isinstance(step, Search)):
            if count := doubts[f"empty {name}"]:
                message = (
                    f'The window "{name}" holds nothing in {plural(count, "prediction")}, as in '
                    "ACES: the event that bounds it lies exactly at its other end, which is not "
                    "inclusive. To count that event, make both ends inclusive. To look past it, "
                    'move the other end by a second, as in "trigger + 1s".'
                )
                notices.append(Notice("empty_windows", count, message))
        if spans := task.doubtful_spans:
            message = (
                f"In a window, m means minutes: {first_few(spans)}. Write min if that is meant, "
                "or give months in days, such as 30d."
            )
            notices.append(Notice("minutes_or_months", len(spans), message))
        if task.aces_swaps_ends and total:
            message = (
                "The prediction times differ from those of ACES 0.7.3, which takes the wrong end "
                'of a window such as "start: end - 24h" for its index_timestamp.'
            )
            notices.append(Notice("differs_from_aces", total, message, needs_action=False))
        if count := doubts["repeated"]:
            message = (
                f"The subject and time of {plural(count, 'prediction')} repeat those of another, "
                "since several triggers lead to one time. All are kept, as in ACES. Check that "
                "index_timestamp names the right end. If so, has can forbid a further trigger."
            )
            notices.append(Notice("repeated_predictions", count, message))
        return notices

    def _unmatched(self) -> tuple[list[str], tuple[str, ...]]:
        """Describe the plain predicates that no event satisfies, and give the codes suggested."""
        predicates = {**self._task.demographics, **self._task.predicates}
        missing = [
            (name, each)
            for name, each in predicates.items()
            if isinstance(each, Plain) and name not in self._found
        ]
        hints = [(name, *self._hint(predicate)) for name, predicate in missing[:_MOST_HINTS]]
        names = [name + hint for name, hint, _ in hints] + [n for n, _ in missing[_MOST_HINTS:]]
        return names, tuple(code for _, _, code in hints if code)

    def _hint(self, predicate: Plain) -> tuple[str, str | None]:
        """Suggest what a code that no event has was meant to be. Also give any code it names."""
        codes = self._code_texts.codes.drop_null()
        if not predicate.codes or codes.index(code := predicate.codes[0]).as_py() >= 0:
            return "", None
        if (start := code.rstrip(".*/")) and pc.starts_with(codes, start).true_count:
            return f" (for all codes that start so, write {{regex: '^{re.escape(start)}'}})", None
        near = len(codes) <= _MOST_CODES_COMPARED and nearest(code[:200], codes.to_pylist())
        return (f' (the nearest code is "{near}")', near) if near else ("", None)


class _Triggers:
    """A shard's triggers that have met every constraint so far, with their anchors."""

    def __init__(self, predicates: ShardPredicates, trigger: str, second: int) -> None:
        self._predicates, self._moments, self._second = predicates, predicates.moments, second
        self._anchors = [predicates.holds_at(trigger).astype(np.int32)]
        self.subjects = self._moments.subjects[self._anchors[0]]
        self.left = [len(self.subjects)]
        self._last_span: dict[Window, tuple[Ints, Ints]] = {}  # for the window's next constraint

    def keep(self, passed: Mask) -> None:
        if not passed.all():
            self._anchors = [anchor[passed] for anchor in self._anchors]
            self.subjects = self.subjects[passed]
            self._last_span = {}
        self.left.append(len(self.subjects))

    def search(self, step: Search) -> None:
        # Going back, the moment wanted is the one before the first that is too late.
        edge = self._first_from(step.origin, step.inclusive == step.forwards)
        found, exists = self._nearest(step.predicate, edge, step.forwards)
        self._anchors.append(found.astype(np.int32))
        self.keep(exists)

    def count(self, step: Count) -> None:
        first, stop = self._span(step.window)
        before = self._predicates.counts_before(step.predicate)
        counts = before[stop] - before[first]
        self.keep((counts >= step.least) & (step.most is None or counts <= step.most))

    def outcomes(self, label: Label) -> tuple[Mask, Ints]:
        """Tell whether the label's predicate occurs in its window and, if so, its first time."""
        first, stop = self._span(label.window)
        found, exists = self._nearest(label.predicate, first, forwards=True)
        return exists & (found < stop), self._moments.times[found]

    def times(self, point: Point) -> Ints:
        """Give a point's time for each trigger. One that 64 bits cannot hold stops at their end."""
        ticks, rest = divmod(point.offset * self._second, 10**6)
        if rest:
            raise TokenloomError(
                f"A window's span of {point.offset / 1e6:g} s is finer than the events' times. "
                "Round it to whole seconds."
            )
        times = self._moments.times[self._anchors[point.anchor]]
        held: Ints = np.clip(times, NO_TIME - min(ticks, 0), LATEST_TIME - max(ticks, 0))
        return held + ticks

    def _first_from(self, point: Point, inclusive: bool) -> Ints:
        if not point.offset:
            return self._anchors[point.anchor] + (not inclusive)
        return self._moments.first_from(self.subjects, self.times(point), inclusive)

    def _span(self, window: Window) -> tuple[Ints, Ints]:
        """Give the first moment in each trigger's window, and the one after its last."""
        if window not in self._last_span:
            first = self._first_from(window.start, window.start_inclusive)
            stop = self._first_from(window.end, not window.end_inclusive)
            self._last_span = {window: (first, np.maximum(first, stop))}
        return self._last_span[window]

    def _nearest(self, predicate: str, edge: Ints, forwards: bool) -> tuple[Ints, Mask]:
        """Find the predicate's first moment from `edge` on, or its last before, in each subject."""
        candidates = self._predicates.holds_at(predicate)
        if not len(candidates):
            return np.zeros_like(edge), np.zeros(len(edge), np.bool_)
        index = candidates.searchsorted(edge) - (not forwards)
        found = candidates.take(index, mode="clip")
        in_shard = (index >= 0) & (index < len(candidates))
        return found, in_shard & (self._moments.subjects[found] == self.subjects)


def _run_shard(
    task: AcesTask,
    dataset: ScannedDataset,
    code_texts: CodeTexts,
    followed_until: Ints,
    plan: ShardPlan,
) -> _ShardResult:
    predicates = ShardPredicates(task, dataset, code_texts, plan)
    second = arrays.ticks_per_second(dataset.time_type)
    triggers = _Triggers(predicates, task.trigger, second)
    for has_it in predicates.demographics.values():
        triggers.keep(has_it[triggers.subjects])
    for step in task.steps:
        if isinstance(step, Search):
            triggers.search(step)
        else:
            triggers.count(step)

    # A later trigger never has an earlier anchor, so these are in order.
    subjects = plan.subjects[triggers.subjects]
    times = triggers.times(task.prediction_time or Point())
    if ((times == NO_TIME) | (times == LATEST_TIME)).any():
        raise TokenloomError(
            f"A prediction time lies beyond what the events' {dataset.time_type} can hold. "
            "Check the window that has index_timestamp."
        )
    distinct = np.count_nonzero(arrays.changes(subjects) | arrays.changes(times))
    doubts, columns = Counter(repeated=len(times) - int(distinct)), {}
    searches = (step for step in task.steps if isinstance(step, Search))
    for anchor, step in enumerate(searches, 1):
        if step.empties:
            at_origin = triggers.times(Point(anchor)) == triggers.times(step.origin)
            doubts[f"empty {step.empties}"] = int(at_origin.sum())
    if task.label:
        window = task.label.window
        occurred, outcome_times = triggers.outcomes(task.label)
        start, end = triggers.times(window.start), triggers.times(window.end)
        doubts["overlapping"] = int(
            (start <= times if window.start_inclusive else start < times).sum()
        )
        doubts["outcome_seen"] = int((occurred & (outcome_times <= times)).sum())
        followed = followed_until[subjects]
        until = np.where(occurred, outcome_times, np.minimum(end, followed))
        seconds = _seconds_between(times, until, second)
        columns = {
            "boolean_value": pa.array(occurred),
            "censored": pa.array(~occurred & (followed < end)),
            "seconds_to_outcome": pa.array(seconds, mask=~occurred),
            "follow_up_seconds": pa.array(np.maximum(seconds, 0)),
        }
    predictions = Predictions(subjects, times, columns)
    return _ShardResult(predictions, triggers.left, predicates.found(), doubts)


def _seconds_between(start: Ints, end: Ints, second: int) -> NDArray[np.float64]:
    # Whole seconds apart from the rest, since a difference of nanoseconds can overflow.
    whole: Ints = end // second - start // second
    return np.asarray(whole + (end % second - start % second) / second, np.float64)
