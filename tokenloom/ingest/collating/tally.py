"""Counting rows at the moment that they are dropped or found remarkable."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from tokenloom.ingest.accounting import Ledger
from tokenloom.tables.reading import Batch
from tokenloom.tables.times import ReadTimes, date_zone

# Kinds that serve a message alone. The report counts their rows under a wider kind, or not at all.
_NOT_IN_REPORT = ("comparator", "lost_text", "na_text", "infinite", "nothing_joined")


@dataclass
class Tally(Ledger):
    """A ledger that also keeps what `findings` needs to word its notices."""

    # For each kind of note, the rows by column and code. The code is empty where none is known.
    about: dict[str, Counter[tuple[str, str]]] = field(default_factory=lambda: defaultdict(Counter))
    # Rows by whether their id or key is in the reference.
    matches: Counter[bool] = field(default_factory=Counter)
    # Times by column and by form: "date" or "clock", and "zoned" or "local".
    time_forms: Counter[tuple[str, str]] = field(default_factory=Counter)
    # Each distinct `text` of the code column, with its `code` and its number of `rows`.
    spellings: pl.DataFrame | None = field(default=None, compare=False)

    def drop(self, rows: pl.DataFrame, where: pl.Series, reason: str) -> pl.DataFrame:
        if count := int(where.sum()):
            self.dropped[reason] += count
            return rows.filter(~where.fill_null(False))
        return rows

    def note(self, kind: str, column: str, where: pl.Series) -> None:
        self._note(kind, {(column, ""): int(where.sum())})

    def note_codes(self, kind: str, column: str, codes: pl.Series, where: pl.Series) -> None:
        if where.any():
            counts = codes.filter(where).alias("code").value_counts().iter_rows()
            self._note(kind, {(column, code): count for code, count in counts})

    def note_na(self, column: str, values: pl.Series) -> None:
        """Count R's NA in a column where it can mean nothing else."""
        if values.dtype == pl.String:
            self.note("na_text", column, values == "NA")

    def note_times(self, column: str, read: ReadTimes, stored: pl.DataType) -> None:
        count = read.times.count()
        self.time_forms[column, "date" if date_zone(read.times, stored) else "clock"] += count
        self.time_forms[column, "zoned"] += read.zoned
        self.time_forms[column, "local"] += count - read.zoned

    def time_columns(self, form: str) -> dict[str, int]:
        return {column: n for (column, own), n in self.time_forms.items() if own == form and n > 0}

    def date_columns(self) -> dict[str, int]:
        """The columns that held nothing but dates, with their numbers of rows."""
        timed = self.time_columns("clock")
        return {name: n for name, n in self.time_columns("date").items() if name not in timed}

    def _note(self, kind: str, counts: dict[tuple[str, str], int]) -> None:
        if kind not in _NOT_IN_REPORT:
            self.noted[kind] += sum(counts.values())
        self.about[kind] += Counter(counts)

    def add(self, other: Ledger) -> None:
        super().add(other)
        if not isinstance(other, Tally):
            return
        for kind, counts in other.about.items():
            self.about[kind].update(counts)
        self.matches.update(other.matches)
        self.time_forms.update(other.time_forms)
        if self.spellings is None or other.spellings is None:
            self.spellings = other.spellings if self.spellings is None else self.spellings
        elif self.spellings["text"].equals(other.spellings["text"]):
            rows = self.spellings["rows"] + other.spellings["rows"]
            self.spellings = self.spellings.with_columns(rows)
        else:
            both = pl.concat([other.spellings, self.spellings])
            self.spellings = both.group_by("text", "code", maintain_order=True).sum()

    def add_notes(self, other: "Tally", table: str) -> None:
        """Take over the notes on a table that was joined to this one."""
        self.noted += other.noted
        for kind, counts in other.about.items():
            self.about[kind].update({(f"{table}.{c}", code): n for (c, code), n in counts.items()})

    def count_batch(self, batch: Batch, columns: Collection[str]) -> pl.DataFrame:
        """Count what the reader left out or read as missing in these columns. Returns the rows."""
        self.read += batch.blank_rows + batch.closing_lines
        self.dropped["blank_row"] += batch.blank_rows
        self.dropped["closing_line"] += batch.closing_lines
        self._note("null_text", {(c, ""): n for c, n in batch.null_texts.items() if c in columns})
        return batch.frame
