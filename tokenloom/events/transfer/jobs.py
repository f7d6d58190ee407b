"""Putting a transfer report together, and writing its files."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.events import stored
from tokenloom.events.code_maps.drafts import lines_to_add, write_draft
from tokenloom.events.code_maps.rules import CodeMap, Rule
from tokenloom.events.engine.jobs import BinnedDataset
from tokenloom.events.learned import WITHHELD, Learned
from tokenloom.events.transfer.counts import count_codes, count_tokens
from tokenloom.events.transfer.evidence import Evidence, source_codes
from tokenloom.events.transfer.flags import find_flags, suspects
from tokenloom.events.transfer.labs import LabTable, lab_table
from tokenloom.events.transfer.matching import find_matches, propose
from tokenloom.events.transfer.page import render_page
from tokenloom.events.transfer.report import (
    CODES_FILE,
    DRAFT_FILE,
    FORMAT_VERSION,
    HTML_FILE,
    JSON_FILE,
    Flag,
    Proposal,
    Rate,
    Thresholds,
    TransferReport,
)
from tokenloom.events.transfer.values import Shares, compare_shares, draw_sample
from tokenloom.io.publishing import Staging
from tokenloom.support.arrays import lists
from tokenloom.support.compute import Compute

_MOST_LISTED = 1000


def write_report(
    binned: BinnedDataset,
    learned: Learned,
    staging: Staging,
    compute: Compute,
    thresholds: Thresholds,
    *,
    title: str,
    applied: CodeMap | None = None,
    descriptions: Mapping[str, str] | None = None,
    pair: tuple[str, str] | None = None,
) -> TransferReport:
    """Write a dataset's report and its draft code map into `staging`.

    `applied` is the code map that the dataset went through. `descriptions` puts its codes in words.
    `pair` has the names of the dataset and the tokenizer in a project. Without it, `title` is the
    name of the dataset's folder.
    """
    report = build_report(binned, learned, compute, thresholds, descriptions)
    described = _as_json(report, thresholds, title) | {"code_map": applied and applied.path.name}
    text = json.dumps(described, indent=1, allow_nan=False)
    staging.path(JSON_FILE).write_text(text + "\n", "utf-8")
    pq.write_table(report.codes, staging.path(CODES_FILE), compression="zstd")
    events = binned.dataset.source.events
    firm, doubtful = (list(map(_rule, report.rules(firm=firm))) for firm in (True, False))
    write_draft(firm, staging.path(DRAFT_FILE), applied, events)
    lines = lines_to_add(doubtful, applied, events)
    page = render_page(report, thresholds, title, pair, applied, lines)
    staging.path(HTML_FILE).write_text(page, "utf-8", "replace")
    return report


def build_report(
    binned: BinnedDataset,
    learned: Learned,
    compute: Compute,
    thresholds: Thresholds,
    descriptions: Mapping[str, str] | None = None,
    labs: LabTable | None = None,
) -> TransferReport:
    """Count the target's tokens, sample its values, match its unknown codes, and flag codes."""
    tokens = binned.word_table.tokens(learned.lookup)
    counts = count_codes(binned, learned, tokens)
    shares = compare_shares(binned.event_types, learned)
    wanted = np.logical_or.reduce([*suspects(counts, shares), counts.values > 0])
    wanted &= counts.events >= thresholds.min_subjects
    found = Evidence(
        learned,
        counts,
        shares,
        source_codes(learned, counts),
        draw_sample(binned, counts.events, wanted, compute),
        int(np.count_nonzero(binned.dataset.spans.events)),
        thresholds.min_subjects,
        descriptions or {},
        binned.dataset.source,
        labs or lab_table(),
    )
    matches, unmatched = find_matches(found)
    flagged, conversions, skipped = find_flags(found, matches)
    proposals = conversions + propose(found, matches, binned)
    rates = count_tokens(binned, learned, tokens, compute)
    return TransferReport(
        learned.fingerprint,
        _total(rates.values()),
        _rates_by(0, rates),
        _rates_by(1, rates),
        rates,
        flagged,
        skipped + unmatched,
        found.source.unseen,
        _code_table(found, flagged),
        proposals,
    )


def _total(rates: Collection[Rate]) -> Rate:
    return Rate(sum(rate.tokens for rate in rates), sum(rate.unknown_tokens for rate in rates))


def _rates_by(part: int, rates: dict[tuple[str, str], Rate]) -> dict[str, Rate]:
    """Sum the rates by split (part 0) or by prefix (part 1), the most unknown tokens first."""
    groups = defaultdict(list)
    for key, rate in rates.items():
        groups[key[part]].append(rate)
    totals = [(name, _total(group)) for name, group in groups.items()]
    return dict(sorted(totals, key=lambda r: (-r[1].unknown_tokens, -r[1].tokens, r[0])))


def _code_table(found: Evidence, flagged: list[Flag]) -> pa.Table:
    """Make the rows of `transfer_codes.parquet`: one for each code that has events."""
    counts, shares = found.counts, found.shares
    index = counts.index_in_bins
    flags = {flag.code: flag for flag in flagged}
    flag_of = [flags.get(code) for code in counts.codes]
    numeric = (index >= 0) & (counts.values > 0)
    subjects = np.append(shares.subjects, WITHHELD)[index]

    def by_bin(flat: Shares, present: np.ndarray) -> pa.Array:
        by_code = lists(shares.offsets, flat)
        return by_code.take(pa.array(index, mask=~present))

    columns = {
        "code": pa.array(counts.codes, pa.string()),
        "events": counts.events,
        "unknown_rate": counts.unknown_tokens / np.maximum(counts.tokens, 1),
        "flag": pa.array([flag and flag.kind for flag in flag_of], pa.string()),
        "reason": pa.array([flag and flag.reason for flag in flag_of], pa.string()),
        "tokens": counts.tokens,
        "unknown_tokens": counts.unknown_tokens,
        "in_source": pa.array([code in found.source.shared for code in counts.codes], pa.bool_()),
        "values": counts.values,
        "source_subjects": pa.array(subjects, mask=subjects == WITHHELD),
        "distance": pa.array(np.append(shares.distance, np.nan)[index], from_pandas=True),
        "source_shares": by_bin(shares.source, numeric & np.append(shares.counted, False)[index]),
        "target_shares": by_bin(shares.target, numeric),
        "description": pa.array(map(found.descriptions.get, counts.codes), pa.string()),
    }
    table = pa.table(columns, metadata=stored.footer_for(found.learned.fingerprint))
    return table.filter(counts.events > 0).sort_by("code")


def _rule(rule: Proposal) -> Rule:
    return Rule(rule.code, rule.new_code, rule.scale, rule.offset, rule.reason)


def _as_json(report: TransferReport, thresholds: Thresholds, title: str) -> dict[str, Any]:
    unknown = report.worst("unknown_tokens").slice(0, _MOST_LISTED)
    numeric = report.worst("distance", zero_too=True).slice(0, _MOST_LISTED)
    about_bins = ["values", "source_subjects", "distance", "source_shares", "target_shares"]
    return {
        "format_version": FORMAT_VERSION,
        "title": title,
        "tokenizer_fingerprint": report.tokenizer_fingerprint,
        **_rate(report.total),
        "flagged": [asdict(flag) for flag in report.flagged],
        "proposals": [asdict(rule) for rule in report.proposals],
        "unknown_tokens_by_remedy": report.unknown_tokens_by_remedy(),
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
            ["code", "description", "events", "unknown_tokens", "unknown_rate", "in_source"]
        ).to_pylist(),
        "unseen_source_codes": report.unseen_source_codes,
        "numeric_codes": numeric.select(["code", "description", *about_bins]).to_pylist(),
    }


def _rate(rate: Rate) -> dict[str, float]:
    return {"unknown_rate": rate.unknown_rate, **asdict(rate)}
