"""Keeping rare codes out of Dagster, since a mistake in a file can make a code of an id or a name.

A code is named there only if it is known to have enough subjects. A notice says which codes it
names, and those are looked for in a sample of the events. A sample takes the same time at any size,
and can only err towards withholding. A transfer report and a task have their own counts.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from tokenloom.project.inspection import spread_rows
from tokenloom.project.stage import Step
from tokenloom.support.notices import Notice
from tokenloom.support.run_cache import FileIdentity, file_identity

if TYPE_CHECKING:
    from tokenloom.events.transfer.report import TransferReport
    from tokenloom.training.labels.report import LabelSummary

MIN_SUBJECTS = 5
WITHHELD = "(withheld)"


def common_codes(step: Step) -> set[str]:
    """The codes that have at least MIN_SUBJECTS subjects in a dataset that the step reads."""
    found: set[str] = set()
    for events in (each.file for each in (step, *step.upstream) if each.name == "meds"):
        with suppress(OSError, pa.ArrowException):  # a pinned tokenizer's data may be gone
            subjects = _subjects_by_code(events, file_identity(events))
            found.update(code for code, count in subjects.items() if count >= MIN_SUBJECTS)
    return found


def notice_for_dagster(step: Step, notice: Notice) -> Notice:
    """The notice, without those of its codes that may be rare."""
    if not notice.codes or (common := common_codes(step)).issuperset(notice.codes):
        return notice
    message = withhold(notice.message, notice.codes, common)
    return replace(notice, message=f"{message} `tokenloom run` shows the codes that may be rare.")


def withhold(message: str, codes: Collection[str], common: Collection[str]) -> str:
    """Replace those of the `codes` in a message that are not `common`.

    >>> withhold("Dropped 9 values: HR (8), Dr. Li (1). Mend them.", ["HR", "Dr. Li"], {"HR"})
    'Dropped 9 values: HR (8), (withheld) (1). Mend them.'
    """
    # The longest first, since one code may be part of another.
    any_code = "|".join(map(re.escape, sorted(filter(None, codes), key=len, reverse=True)))
    pattern = rf"(?<!\w)(?:{any_code or '(?!)'})(?!\w)"
    return re.sub(pattern, lambda code: code[0] if code[0] in common else WITHHELD, message)


def report_for_dagster(report: "TransferReport") -> "TransferReport":
    """The report with its rare flags unnamed. It has some if `min_subjects` was lowered."""
    reason = "It has few subjects, so only the report's page names it."
    flagged = [
        flag
        if flag.subjects >= MIN_SUBJECTS
        else replace(flag, code=WITHHELD, description=None, reason=reason)
        for flag in report.flagged
    ]
    return replace(report, flagged=flagged)


def labels_for_dagster(step: Step, summary: "LabelSummary") -> "LabelSummary":
    """The summary with its rare outcomes unnamed. A pattern can match any word of the events."""
    splits, common = summary.splits.values(), common_codes(step)

    def is_common(index: int, word: str) -> bool:
        positive = sum(split.positive[index] for split in splits)
        in_past = sum(split.in_past[index] for split in splits)
        return word in common or max(positive, in_past) >= MIN_SUBJECTS

    outcomes = [w if is_common(n, w) else WITHHELD for n, w in enumerate(summary.outcomes)]
    return replace(summary, outcomes=outcomes)


@lru_cache(8)
def _subjects_by_code(events: Path, _: FileIdentity) -> Mapping[str, int]:
    import polars as pl  # slow to import, and `sql` loads the stages

    sample = [pl.DataFrame(batch) for _, batch in spread_rows(events, ["code", "subject_id"])]
    if not sample:
        return {}
    pairs = pl.concat(sample).drop_nulls().unique()
    return dict(pairs.group_by("code").len().iter_rows())
