"""The warnings and notes of a successful run, and helpers for wording them."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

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
    """Something that a run counted. `message` holds counts and codes, and no id or value.

    One that `needs_action` is shown as a warning, and its message must give the remedy. Any other
    is a note, which belongs in summaries and reports. `codes` must have each code or word that the
    message takes from the data, so that rare ones can be kept out of Dagster.
    """

    kind: str
    count: int
    message: str
    needs_action: bool = True
    codes: tuple[str, ...] = field(default=(), compare=False, repr=False)


def is_repeat(notice: Notice, warned: Set[str]) -> bool:
    """Whether an earlier stage already warned of this fault. `warned` has their kinds."""
    return not warned.isdisjoint((notice.kind, *_EARLIER_KINDS.get(notice.kind, ())))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: Sequence[str]) -> str:
    """List the first names, and count the rest, as in "a, b, c, d, e and 2 more"."""
    more = f" and {len(names) - _CODES_NAMED:,} more" if len(names) > _CODES_NAMED else ""
    return ", ".join(names[:_CODES_NAMED]) + more


def worst_codes(counts: Counter[str]) -> str:
    """List the most frequent codes with their counts, as in "HR (12), SBP (3)"."""
    return first_few([f"{code} ({counts[code]:,})" for code in _ranked(counts)])


def named(codes: Sequence[str] | Counter[str]) -> tuple[str, ...]:
    """The codes that `first_few` or `worst_codes` names, for a notice's `codes`."""
    return tuple((_ranked(codes) if isinstance(codes, Counter) else codes)[:_CODES_NAMED])


def _ranked(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda code: (-counts[code], code))
