"""The warnings and notes of a successful run, and helpers for wording them."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass

_CODES_NAMED = 5

# Stages report one fault under one kind. These were released under several, so each is listed
# with the kinds that earlier stages give the same fault.
_EARLIER_KINDS = {
    "punctuation_removed": ("numbers_changed",),
    "infinite_values": ("not_finite",),
    "subjects_without_split": ("no_split", "subject_not_in_reference"),
    "exported_without_split": ("no_split", "subjects_without_split"),
    "notes_without_time": ("documents_without_time", "documents_with_unreadable_time"),
    "notes_of_unknown_subjects": ("documents_without_subject", "documents_of_unknown_subjects"),
}


@dataclass(frozen=True)
class Notice:
    """Something that a run counted. `message` holds counts and codes only, so it is safe to log.

    One that `needs_action` is shown as a warning, and its message must give the remedy. Any other
    is a note, which belongs in summaries and reports.
    """

    kind: str
    count: int
    message: str
    needs_action: bool = True


def is_repeat(notice: Notice, warned: Set[str]) -> bool:
    """Whether an earlier stage already warned of this fault. `warned` has their kinds."""
    return not warned.isdisjoint((notice.kind, *_EARLIER_KINDS.get(notice.kind, ())))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: Sequence[str]) -> str:
    more = f" and {len(names) - _CODES_NAMED:,} more" if len(names) > _CODES_NAMED else ""
    return ", ".join(names[:_CODES_NAMED]) + more


def worst_codes(counts: Counter[str]) -> str:
    """List the most frequent codes with their counts, as in "HR (12), SBP (3)"."""
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return first_few([f"{code} ({count:,})" for code, count in ranked])
