"""Writing a transfer report's files."""

import json
from dataclasses import asdict
from typing import Any

import pyarrow.parquet as pq

from tokenloom.collated.dataset import Collated
from tokenloom.events.code_maps.draft import write_draft
from tokenloom.events.code_maps.rules import CodeMap, Rule
from tokenloom.events.learned import Learned
from tokenloom.events.summary import SplitSummary
from tokenloom.events.transfer.building import build_report
from tokenloom.events.transfer.files import (
    CODES_FILE,
    DRAFT_FILE,
    FORMAT_VERSION,
    HTML_FILE,
    JSON_FILE,
)
from tokenloom.events.transfer.page import render_page
from tokenloom.events.transfer.report import Flag, Rate, Report
from tokenloom.events.transfer.thresholds import Thresholds
from tokenloom.events.tuned.jobs import Binned, read_binned
from tokenloom.support.compute import Compute
from tokenloom.support.publishing import Staging

_MOST_LISTED = 1000


def write_report(
    dataset: Collated,
    learned: Learned,
    staging: Staging,
    compute: Compute,
    thresholds: Thresholds,
    *,
    title: str,
    applied: CodeMap | None = None,
) -> Report:
    binned = read_binned(dataset, learned, compute)
    return report_on(binned, learned, staging, compute, thresholds, title=title, applied=applied)


def report_on(
    binned: Binned,
    learned: Learned,
    staging: Staging,
    compute: Compute,
    thresholds: Thresholds,
    *,
    title: str,
    applied: CodeMap | None = None,
    written: dict[str, SplitSummary] | None = None,
) -> Report:
    """For data that has been read already. `written` describes its timelines, if they exist."""
    report = build_report(binned, learned, compute, thresholds, written)
    described = json.dumps(_describe(report, thresholds, title), indent=1, allow_nan=False)
    staging.path(JSON_FILE).write_text(described + "\n", "utf-8")
    staging.path(HTML_FILE).write_text(render_page(report, thresholds, title), "utf-8", "replace")
    pq.write_table(report.codes, staging.path(CODES_FILE), compression="zstd")
    remedies = [_rule(flag) for flag in report.flagged if flag.scale or flag.rename_to]
    write_draft(remedies, staging.path(DRAFT_FILE), applied, binned.dataset.source.events)
    return report


def _rule(flag: Flag) -> Rule:
    new_code = flag.rename_to or flag.code
    return Rule(flag.code, new_code, flag.scale or 1, flag.offset or 0, flag.reason)


def _describe(report: Report, thresholds: Thresholds, title: str) -> dict[str, Any]:
    unknown = report.worst("unknown_tokens").slice(0, _MOST_LISTED)
    numeric = report.worst("distance", zero_too=True).slice(0, _MOST_LISTED)
    about_bins = ["code", "values", "source_subjects", "distance", "source_shares", "target_shares"]
    return {
        "format_version": FORMAT_VERSION,
        "title": title,
        "tokenizer_fingerprint": report.tokenizer_fingerprint,
        **_rate(report.total),
        "flagged": [asdict(flag) for flag in report.flagged],
        "checks": [asdict(check) for check in report.checks(thresholds)],
        "skipped": [asdict(skipped) for skipped in report.skipped],
        "counts": report.counts(),
        "by_split": [{"split": name, **_rate(rate)} for name, rate in report.by_split.items()],
        "by_prefix": [{"prefix": name, **_rate(rate)} for name, rate in report.by_prefix.items()],
        "by_split_and_prefix": [
            {"split": split, "prefix": prefix, **_rate(rate)}
            for (split, prefix), rate in report.by_split_and_prefix.items()
        ],
        "unknown_codes": unknown.select(
            ["code", "events", "unknown_tokens", "unknown_rate", "in_source"]
        ).to_pylist(),
        "unseen_source_codes": report.unseen_source_codes,
        "numeric_codes": numeric.select(about_bins).to_pylist(),
    }


def _rate(rate: Rate) -> dict[str, float]:
    return {"unknown_rate": rate.unknown_rate, **asdict(rate)}
