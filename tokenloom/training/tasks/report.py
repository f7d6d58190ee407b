"""What a task's labels add up to, by split. Only `first_ids` holds anything of one patient."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.support.arrays import Ints, changes
from tokenloom.support.notices import Notice, plural
from tokenloom.training.labels.report import as_markdown, as_text

# A column with more values than this, or a value that is rarer, may be a patient's own text.
_MOST_CLASSES, _LEAST_LABELS = 20, 11
_MEANS = ("integer_value", "float_value")
_SUMMED = ("value", "censored", *_MEANS)


@dataclass(frozen=True)
class SplitTotals:
    """The totals of one split's labels, or of some of them."""

    labels: int = 0
    subjects: int = 0
    given: dict[str, int] = field(default_factory=dict)  # by column, the values that are not null
    sums: dict[str, float] = field(default_factory=dict)
    classes: Counter[str] | None = field(default_factory=Counter)  # None if there are too many

    @classmethod
    def of(cls, labels: pa.Table, timeline: Ints) -> "SplitTotals":
        """Add up rows of `labels.parquet`, which are sorted by `timeline`."""
        classes = pc.value_counts(labels["categorical_value"].drop_null())
        return cls(
            len(labels),
            int(changes(timeline).sum()),
            {name: len(labels) - labels[name].null_count for name in labels.column_names},
            {
                name: pc.sum(labels[name].cast(pa.float64(), safe=False), min_count=0).as_py()
                for name in _SUMMED
            },
            Counter({each["values"]: each["counts"] for each in classes.to_pylist()})
            if len(classes) <= _MOST_CLASSES
            else None,
        )

    def __add__(self, other: "SplitTotals") -> "SplitTotals":
        classes = (
            None if self.classes is None or other.classes is None else self.classes + other.classes
        )
        return SplitTotals(
            self.labels + other.labels,
            self.subjects + other.subjects,
            {
                name: self.given.get(name, 0) + other.given.get(name, 0)
                for name in self.given | other.given
            },
            {name: self.sums.get(name, 0) + other.sums.get(name, 0) for name in _SUMMED},
            classes if len(classes or ()) <= _MOST_CLASSES else None,
        )

    def share(self, count: float, column: str) -> str:
        given = self.given.get(column)
        return f"{count:,.0f} ({count / given:.1%})" if given else "0"

    def mean(self, column: str) -> str:
        return f"{self.sums[column] / given:,.6g}" if (given := self.given.get(column)) else ""


@dataclass(frozen=True)
class TaskSummary:
    """What labelling a task wrote, for summaries and warnings."""

    splits: dict[str, SplitTotals]
    flagged: Counter[str]  # labels by the kind of their notice
    first_ids: dict[str, list[str]]  # likewise, for the user's own terminal only
    # Of an ACES task: each constraint, the triggers that it removed, and those left.
    attrition: Sequence[tuple[str, int, int]]
    notices: list[Notice]

    @property
    def total(self) -> SplitTotals:
        return sum(self.splits.values(), SplitTotals())

    @property
    def counts(self) -> dict[str, int]:
        total = self.total
        counts = {"labels": total.labels, "subjects": total.subjects}
        for name, column in (("positive_labels", "value"), ("censored_labels", "censored")):
            counts |= {name: int(total.sums[column])} if total.given.get(column) else {}
        triggers = {"triggers": self.attrition[0][2]} if self.attrition else {}
        return counts | triggers | dict(self.flagged)

    def describe(self) -> str:
        total = self.total
        headline = f"{plural(total.labels, 'label')} for {plural(total.subjects, 'subject')}"
        return f"{headline}\n" + "\n\n".join(map(as_text, self._tables()))

    def markdown(self) -> str:
        return "\n\n".join(map(as_markdown, self._tables()))

    def notices_with_ids(self) -> list[Notice]:
        """The notices, with their first few subjects. They must not reach a log."""
        return [
            replace(notice, message=f"{notice.message} First subjects: {', '.join(ids)}.")
            if (ids := self.first_ids.get(notice.kind))
            else notice
            for notice in self.notices
        ]

    def _tables(self) -> list[list[list[str]]]:
        removed = [[what, f"{count:,}", f"{left:,}"] for what, count, left in self.attrition]
        attrition = [["constraint", "triggers removed", "left"], *removed]
        return [self._prevalence(), *([attrition] if removed else [])]

    def _prevalence(self) -> list[list[str]]:
        splits, total = self.splits.values(), self.total
        rows = [
            ["split", *self.splits],
            ["labels", *(f"{each.labels:,}" for each in splits)],
            ["subjects", *(f"{each.subjects:,}" for each in splits)],
        ]
        for title, name in (("true", "value"), ("censored", "censored")):
            if total.given.get(name):
                rows.append([title, *(each.share(each.sums.get(name, 0), name) for each in splits)])
        for name in _MEANS:
            if total.given.get(name):
                rows.append([f"mean {name}", *(each.mean(name) for each in splits)])
        name, classes = "categorical_value", total.classes or Counter[str]()
        if total.given.get(name):
            rows.append([f"with a {name}", *(f"{each.given.get(name, 0):,}" for each in splits)])
        for text in sorted(text for text, count in classes.items() if count >= _LEAST_LABELS):
            shares = (each.share((each.classes or Counter())[text], name) for each in splits)
            rows.append([f'"{" ".join(text.split()):.40}"', *shares])
        return rows


def task_notices(splits: dict[str, SplitTotals]) -> list[Notice]:
    """Warn of a task that no model can be trained on."""
    total = sum(splits.values(), SplitTotals())
    if not total.labels:
        message = "The task has no labels. Check that it was written for this dataset."
        return [Notice("no_labels", 0, message)]
    given = total.given["value"]
    if given and total.sums["value"] in (0, given):
        message = (
            f"All {plural(given, 'label')} are {'true' if total.sums['value'] else 'false'}, so "
            "there is nothing to learn. Check how this dataset records the outcome."
        )
        return [Notice("constant_labels", given, message)] if given > 1 else []
    return []
