"""Row accounting: what became of every row that a source read, as in `collation_report.json`."""

import json
import re
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tokenloom.io.versions import check_version
from tokenloom.support.notices import Notice

REPORT_FILE = "collation_report.json"
FORMAT_VERSION = 1


@dataclass
class Ledger:
    """The row counts of one entry or table: read + added by joins = kept + merged + dropped.

    Each term is counted where it happens, never derived from the others, so that a lost row shows.
    """

    name: str
    read: int = 0
    added_by_joins: int = 0
    kept: int = 0
    merged: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    noted: Counter[str] = field(default_factory=Counter)  # worth knowing, but no row is lost

    @property
    def balances(self) -> bool:
        return self.read + self.added_by_joins == self.kept + self.merged + self.dropped.total()

    def add(self, other: "Ledger") -> None:
        self.read += other.read
        self.added_by_joins += other.added_by_joins
        self.kept += other.kept
        self.merged += other.merged
        self.dropped += other.dropped
        self.noted += other.noted

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "rows_read": self.read,
            "rows_added_by_joins": self.added_by_joins,
            "events_kept": self.kept,
            "rows_merged": self.merged,
            "rows_dropped": dict(sorted((+self.dropped).items())),
            "noted": dict(sorted((+self.noted).items())),
        }


@dataclass(frozen=True)
class Report:
    """The row counts of every entry of a source, and its notices. They must balance."""

    entries: list[Ledger]
    notices: list[Notice]
    reference: Ledger | None = None  # of the reference table, whose kept rows are the subjects

    def __post_init__(self) -> None:
        for ledger in filter(None, [*self.entries, self.reference]):
            if not ledger.balances:
                raise AssertionError(f"The rows do not add up: {ledger.as_json()}")

    @property
    def totals(self) -> Ledger:
        totals = Ledger("total")
        for ledger in self.entries:
            totals.add(ledger)
        return totals

    def write(self, path: Path) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "totals": self.totals.as_json(),
            "entries": [ledger.as_json() for ledger in self.entries],
            "reference": self.reference and self.reference.as_json(),
            "notices": [
                {key: value for key, value in asdict(notice).items() if key != "codes"}
                for notice in self.notices
            ],
        }
        path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8")

    def describe(self) -> str:
        """Give the totals as an equation, and the reasons for dropped rows."""
        total = self.totals
        balance = (
            f"{total.read:,} rows read + {total.added_by_joins:,} added by joins = "
            f"{total.kept:,} events + {total.merged:,} merged + {total.dropped.total():,} dropped"
        )
        return f"{balance}\nDropped: {_reasons(total)}" if total.dropped.total() else balance

    def describe_entries(self) -> str:
        """Give each entry's counts as a Markdown table, padded to read as plain text too."""
        rows = [["entry", "read", "added by joins", "kept", "merged", "dropped"]]
        for ledger in [*self.entries, self.totals]:
            counts = (ledger.read, ledger.added_by_joins, ledger.kept, ledger.merged)
            name = "`" + re.sub(r"[`|\s]", " ", ledger.name) + "`"
            rows.append([name, *(f"{count:,}" for count in counts), _reasons(ledger) or "0"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def read_report(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_bytes())
    check_version(path, content.get("format_version"), FORMAT_VERSION, "collate again")
    return content


def _reasons(ledger: Ledger) -> str:
    dropped = (+ledger.dropped).most_common()
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in dropped)
