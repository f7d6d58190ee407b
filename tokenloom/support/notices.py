"""What a successful run counted and the user should hear about."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

_CODES_NAMED = 5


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


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: Sequence[str]) -> str:
    more = f" and {len(names) - _CODES_NAMED:,} more" if len(names) > _CODES_NAMED else ""
    return ", ".join(names[:_CODES_NAMED]) + more


def worst_codes(counts: Counter[str]) -> str:
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return first_few([f"{code} ({count:,})" for code, count in ranked])
