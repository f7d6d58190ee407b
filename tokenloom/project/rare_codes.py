"""Keeping rare codes out of Dagster, since a mistake in a file can make a code of an id or a name.

A code is named there only if a sample of the events shows it in enough subjects. A sample takes
the same time at any size, and can only err towards withholding.
"""

import re
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from tokenloom.project.inspection import spread_rows
from tokenloom.project.stage import Step
from tokenloom.support.notices import Notice
from tokenloom.support.run_cache import FileIdentity, file_identity

MIN_SUBJECTS = 5

# Notices that list the data's codes. So does any with the counts of `worst_codes`.
_LISTING_KINDS = {"collapsed_bins", "mixed_modifiers", "outcomes_without_token", "word_collisions"}
_COUNT = re.compile(r" \(\d[\d,]*(?: values)?\)")
_END_OF_LIST = re.compile(r"(?: and [\d,]+ more)?\.(?: |$)")


def common_codes(step: Step) -> set[str]:
    """The codes that have at least MIN_SUBJECTS subjects in a dataset that the step reads."""
    found: set[str] = set()
    for events in (each.file for each in (step, *step.upstream) if each.name == "meds"):
        with suppress(OSError, pa.ArrowException):  # a pinned tokenizer's data may be gone
            subjects = _subjects_by_code(events, file_identity(events))
            found.update(code for code, count in subjects.items() if count >= MIN_SUBJECTS)
    return found


def for_dagster(step: Step, notice: Notice) -> Notice:
    """The notice, without its list of codes if one of them may be rare."""
    if notice.kind in _LISTING_KINDS or _COUNT.search(notice.message):
        return replace(notice, message=without_rare_codes(notice.message, common_codes(step)))
    return notice


def without_rare_codes(message: str, common: Set[str]) -> str:
    """Cut a message at its colon, unless each code in the list after that is common.

    >>> without_rare_codes("Dropped 9 values: HR (8), SBP (1). Mend them.", {"HR", "SBP"})
    'Dropped 9 values: HR (8), SBP (1). Mend them.'
    >>> without_rare_codes("Dropped 9 values: HR (8), Dr. Li (1). Mend them.", {"HR"})
    'Dropped 9 values. The codes may be rare, so only `tokenloom run` shows the rest.'
    """
    head, colon, rest = message.partition(": ")
    listed = _END_OF_LIST.split(rest, maxsplit=1)[0].split(", ")
    if not colon or all(_COUNT.sub("", code) in common for code in listed):
        return message
    return f"{head}. The codes may be rare, so only `tokenloom run` shows the rest."


@lru_cache(8)
def _subjects_by_code(events: Path, _: FileIdentity) -> Mapping[str, int]:
    import polars as pl  # slow to import, and `sql` loads the stages

    sample = [pl.DataFrame(batch) for _, batch in spread_rows(events, ["code", "subject_id"])]
    if not sample:
        return {}
    pairs = pl.concat(sample).drop_nulls().unique()
    return dict(pairs.group_by("code").len().iter_rows())
