"""Counting rows at the moment that they are dropped or found remarkable."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from tokenloom.ingest.accounting import Ledger
from tokenloom.support.notices import Notice, first_few, plural, worst_codes
from tokenloom.tables.reading import Batch

_MESSAGES = {
    "not_a_number": "Kept {} with no numeric value, since theirs is not a number",
    "not_finite": "Kept {} whose value is NaN or, as a float32, infinite",
    "unreadable_in_expression": "Read as missing, in {}, text that an expression needs as a "
    "number, time or boolean",
    "moved_out_of_skipped_hour": "Moved the time of {} out of an hour that the clocks skipped",
    "subject_not_in_reference": "Kept {} of subjects that have no reference row, and so no split",
    "unreadable_bound": "Left empty an unreadable start or end in {} of the reference",
    "ends_before_start": "Kept {} of the reference whose end_time is before its start_time. "
    "Check that the two are not swapped",
    "no_match": "Found no match in an augmentation table for {}",
}


@dataclass
class Tally(Ledger):
    """A ledger that also knows which codes or columns each of its notes concerns."""

    about: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def drop(self, rows: pl.DataFrame, where: pl.Series, reason: str) -> pl.DataFrame:
        if count := int(where.sum()):
            self.dropped[reason] += count
            return rows.filter(~where.fill_null(False))
        return rows

    def note(self, kind: str, concerning: str, where: pl.Series) -> None:
        self._note(kind, {concerning: int(where.sum())})

    def note_codes(self, kind: str, codes: pl.Series, where: pl.Series) -> None:
        if where.any():
            self._note(kind, dict(codes.filter(where).alias("code").value_counts().iter_rows()))

    def _note(self, kind: str, counts: dict[str, int]) -> None:
        self.noted[kind] += sum(counts.values())
        self.about[kind] += Counter(counts)

    def add(self, other: Ledger) -> None:
        super().add(other)
        for kind, counts in other.about.items() if isinstance(other, Tally) else ():
            self.about[kind].update(counts)

    def add_notes(self, other: "Tally") -> None:
        self.add(Tally("", noted=other.noted, about=other.about))

    def without_blanks(self, batch: Batch) -> pl.DataFrame:
        self.read += batch.blank_rows
        self.dropped["blank_row"] += batch.blank_rows
        return batch.frame


def notices_of(tallies: Sequence[Tally]) -> list[Notice]:
    total = Tally("total")
    for tally in tallies:
        total.add(tally)
    notices = [
        Notice(kind, count, f"{message.format(plural(count, 'row'))}: {worst_codes(about)}.")
        for kind, message in _MESSAGES.items()
        if (count := (about := total.about[kind]).total())
    ]
    if count := total.dropped["bad_time"]:
        names = first_few([tally.name for tally in tallies if tally.dropped["bad_time"]])
        message = f"Dropped {plural(count, 'row')} whose time cannot be read: {names}."
        notices.append(Notice("bad_time", count, message))
    if names_of_empty := [tally.name for tally in tallies if not tally.kept]:
        message = f"Kept nothing from {first_few(names_of_empty)}."
        notices.append(Notice("empty_entries", len(names_of_empty), message))
    return notices
