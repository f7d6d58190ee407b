"""What a transfer report holds, its files, and the limits past which its checks fail."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from tokenloom.config.settings import Integer, Number, Settings
from tokenloom.io.versions import check_version
from tokenloom.support.notices import Notice, first_few, named, plural

FORMAT_VERSION = 1
JSON_FILE = "transfer_report.json"
HTML_FILE = "transfer_report.html"
CODES_FILE = "transfer_codes.parquet"
DRAFT_FILE = "code_map_draft.csv"
CHECKS = ("unknown_rate", "flagged_codes")
_FLAGS_SHOWN = 20
Kind = Literal["mixed_units", "unit", "out_of_range", "pile_up", "unknown_code", "unknown_words"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # the worst first
_FOUND = {
    "mixed_units": "values that seem to be in two units",
    "unit": "a likely change of unit",
    "out_of_range": "most values outside the plausible range",
    "pile_up": "values piled in one bin",
    "unknown_code": "being frequent but unknown to the tokenizer",
    "unknown_words": "mostly unknown words",
}
_CONVERT = "If the unit differs, give a scale or offset in a code map"
_LEARN = "or learn or extend a tokenizer on this data."
REMEDIES = {
    "mixed_units": "In the collation config, convert one unit or make the unit part of the code.",
    "unit": "Review the conversions in transfer_report.html, and apply them as a code map.",
    "out_of_range": f"{_CONVERT}; or learn a tokenizer with wider value_ranges.",
    "pile_up": f"{_CONVERT}; or learn a tokenizer on this data.",
    "unknown_code": f"Rename them to known codes in a code map, {_LEARN}",
    "unknown_words": "Spell their texts as the training data did, or extend the tokenizer on this "
    "data. If it was learned here, set fall_back_to_code: true to give them their code's token.",
}


class Thresholds(Settings):
    """The limits past which a report's checks fail."""

    max_unknown_rate: Number = Field(default=0.02, ge=0, le=1)
    max_flagged: Integer = Field(default=0, ge=0)
    min_subjects: Integer = Field(default=5, ge=1)  # that a flag rests on, on each side
    fail: bool = False


@dataclass(frozen=True)
class Flag:
    """A code to review. The proposed remedy is `value * scale + offset`, and `rename_to`."""

    code: str
    kind: Kind
    reason: str
    events: int
    subjects: int
    scale: float | None = None
    offset: float | None = None
    nearest: tuple[str, ...] = ()
    rename_to: str | None = None
    description: str | None = None


@dataclass(frozen=True)
class Proposal:
    """A rule for a code map. A firm one goes into the draft, and a doubtful one is only listed."""

    code: str
    new_code: str
    scale: float
    offset: float
    reason: str
    firm: bool
    events: int
    mended_tokens: int = 0  # the unknown tokens that it would make known, estimated


@dataclass(frozen=True)
class Skipped:
    """A check that could not be made, and why."""

    check: str
    reason: str


@dataclass(frozen=True)
class TransferCheck:
    name: str
    passed: bool
    description: str


@dataclass(frozen=True)
class Rate:
    tokens: int
    unknown_tokens: int

    @property
    def unknown_rate(self) -> float:
        return self.unknown_tokens / max(self.tokens, 1)


@dataclass(frozen=True)
class TransferReport:
    """How well a tokenizer fits a dataset. `codes` has the rows of `transfer_codes.parquet`."""

    tokenizer_fingerprint: str
    total: Rate
    by_split: dict[str, Rate]
    by_prefix: dict[str, Rate]
    by_split_and_prefix: dict[tuple[str, str], Rate]
    flagged: list[Flag]
    skipped: list[Skipped]
    unseen_source_codes: list[str]
    codes: pa.Table
    proposals: list[Proposal]

    def rules(self, *, firm: bool) -> list[Proposal]:
        return [rule for rule in self.proposals if rule.firm == firm]

    def unknown_tokens_by_remedy(self) -> dict[str, int]:
        """Split the unknown tokens by what would mend them."""
        firm, doubtful = (
            sum(rule.mended_tokens for rule in self.rules(firm=firm)) for firm in (True, False)
        )
        rest = self.total.unknown_tokens - firm - doubtful
        return {"firm_rules": firm, "doubtful_rules": doubtful, "extending": rest}

    @property
    def unknown_rate(self) -> float:
        return self.total.unknown_rate

    def worst(self, column: str, *, zero_too: bool = False) -> pa.Table:
        """Select the codes whose `column` is above zero, the highest first."""
        has_some = (pc.greater_equal if zero_too else pc.greater)(self.codes[column], 0)
        return self.codes.filter(has_some).sort_by([(column, "descending")])

    def counts(self) -> dict[str, float]:
        kinds = Counter(flag.kind for flag in self.flagged)
        return {
            "unknown_rate": self.unknown_rate,
            "tokens": self.total.tokens,
            "unknown_tokens": self.total.unknown_tokens,
            "codes": len(self.codes),
            "unseen_source_codes": len(self.unseen_source_codes),
            "flagged_codes": len(self.flagged),
            **{f"flagged_{kind}": kinds[kind] for kind in KINDS},
        }

    def checks(self, thresholds: Thresholds) -> list[TransferCheck]:
        rate, flagged = self.unknown_rate, [flag.code for flag in self.flagged]
        listed = f": {first_few(flagged)}" if flagged else ""
        return [
            TransferCheck(
                CHECKS[0],
                rate <= thresholds.max_unknown_rate,
                f"{rate:.2%} of tokens are unknown. "
                f"The limit is {thresholds.max_unknown_rate:.2%}.",
            ),
            TransferCheck(
                CHECKS[1],
                len(flagged) <= thresholds.max_flagged,
                f"Flagged {plural(len(flagged), 'code')}{listed}. "
                f"The limit is {thresholds.max_flagged:,}.",
            ),
        ]

    def notices(self) -> list[Notice]:
        notices = []
        for kind in KINDS:
            if codes := [flag.code for flag in self.flagged if flag.kind == kind]:
                found = f"Flagged {plural(len(codes), 'code')} for {_FOUND[kind]}"
                message = f"{found}: {first_few(codes)}. {REMEDIES[kind]}"
                notices.append(Notice(f"transfer_{kind}", len(codes), message, codes=named(codes)))
        return notices

    def markdown(self) -> str:
        lines = [
            f"**{self.unknown_rate:.2%}** of {plural(self.total.tokens, 'token')} are unknown. "
            f"Flagged {len(self.flagged):,} of {plural(len(self.codes), 'code')}.",
        ]
        if self.flagged:
            lines += ["", "| Code | Finding |", "| --- | --- |"]
            shown = self.flagged[:_FLAGS_SHOWN]
            for flag in shown:
                names = " ".join(map(_code_span, filter(None, (flag.code, flag.description))))
                lines.append(f"| {names} | {flag.reason} |")
        if (more := len(self.flagged) - _FLAGS_SHOWN) > 0:
            lines += ["", f"The report lists {more:,} more."]
        for skipped in self.skipped:
            lines += ["", f"Skipped `{skipped.check}`: {skipped.reason}"]
        return "\n".join(lines)


def read_transfer_report(folder: Path) -> dict[str, Any]:
    path = folder / JSON_FILE
    report: dict[str, Any] = json.loads(path.read_bytes())
    check_version(path, report.get("format_version"), FORMAT_VERSION, "make the report again")
    return report


def _code_span(text: str) -> str:
    """Quote text as a code span, since Markdown turns even escaped addresses into links."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    cell = re.sub(r"\\*\|", r"\\|", " ".join(text.split()))
    return f"{fence} {cell} {fence}"
