"""Putting a transfer report together, and writing its files."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.events import stored
from tokenloom.events.code_maps.drafts import write_draft
from tokenloom.events.code_maps.rules import CodeMap, Rule
from tokenloom.events.engine.jobs import BinnedDataset, read_binned
from tokenloom.events.learned import WITHHELD, Learned
from tokenloom.events.stored import SplitSummary
from tokenloom.events.transfer.counts import Cell, tally_cells, tally_codes
from tokenloom.events.transfer.flags import Findings, find_flags, suspects
from tokenloom.events.transfer.names import source_codes
from tokenloom.events.transfer.page import render_page
from tokenloom.events.transfer.report import (
    CODES_FILE,
    DRAFT_FILE,
    FORMAT_VERSION,
    HTML_FILE,
    JSON_FILE,
    Flag,
    Rate,
    Report,
    Thresholds,
)
from tokenloom.events.transfer.values import Shares, compare_shares, draw_sample
from tokenloom.io.collated import Collated
from tokenloom.io.publishing import Staging
from tokenloom.support.arrays import lists
from tokenloom.support.compute import Compute


def build_report(
    binned: BinnedDataset,
    learned: Learned,
    compute: Compute,
    thresholds: Thresholds,
    written: dict[str, SplitSummary] | None = None,
) -> Report:
    tokens = binned.word_table.tokens(learned.lookup)
    tally = tally_codes(binned, learned, tokens)
    shares = compare_shares(binned.event_types, learned)
    wanted = np.logical_or.reduce(suspects(tally, shares))
    wanted &= tally.events >= thresholds.min_subjects
    found = Findings(
        learned,
        tally,
        shares,
        source_codes(learned, tally),
        draw_sample(binned, tally.events, wanted, compute),
        int(np.count_nonzero(binned.dataset.spans.events)),
        thresholds.min_subjects,
    )
    flagged, skipped = find_flags(found)
    cells = tally_cells(binned, learned, tokens, written, compute)
    return Report(
        learned.fingerprint,
        _unknown_rate(cells),
        _rates_by("split", cells),
        _rates_by("prefix", cells),
        {(cell.split, cell.prefix): Rate(cell.tokens, cell.unknown_tokens) for cell in cells},
        flagged,
        skipped,
        found.source.unseen,
        _code_table(found, flagged),
    )


def _unknown_rate(cells: Iterable[Cell]) -> Rate:
    return Rate(sum(cell.tokens for cell in cells), sum(cell.unknown_tokens for cell in cells))


def _rates_by(field: str, cells: list[Cell]) -> dict[str, Rate]:
    """Those with the most unknown tokens first."""
    groups = defaultdict(list)
    for cell in cells:
        groups[getattr(cell, field)].append(cell)
    rates = [(name, _unknown_rate(group)) for name, group in groups.items()]
    return dict(sorted(rates, key=lambda r: (-r[1].unknown_tokens, -r[1].tokens, r[0])))


def _code_table(found: Findings, flagged: list[Flag]) -> pa.Table:
    tally, shares = found.tally, found.shares
    place = tally.place_in_bins
    flags = {flag.code: flag for flag in flagged}
    flag_of = [flags.get(code) for code in tally.codes]
    numeric = (place >= 0) & (tally.values > 0)
    subjects = np.append(shares.subjects, WITHHELD)[place]

    def by_bin(flat: Shares, present: np.ndarray) -> pa.Array:
        by_code = lists(shares.offsets, flat)
        return by_code.take(pa.array(place, mask=~present))

    columns = {
        "code": pa.array(tally.codes, pa.string()),
        "events": tally.events,
        "unknown_rate": tally.unknown_tokens / np.maximum(tally.tokens, 1),
        "flag": pa.array([flag and flag.kind for flag in flag_of], pa.string()),
        "reason": pa.array([flag and flag.reason for flag in flag_of], pa.string()),
        "tokens": tally.tokens,
        "unknown_tokens": tally.unknown_tokens,
        "in_source": pa.array([code in found.source.shared for code in tally.codes], pa.bool_()),
        "values": tally.values,
        "source_subjects": pa.array(subjects, mask=subjects == WITHHELD),
        "distance": pa.array(np.append(shares.distance, np.nan)[place], from_pandas=True),
        "source_shares": by_bin(shares.source, numeric & np.append(shares.counted, False)[place]),
        "target_shares": by_bin(shares.target, numeric),
    }
    table = pa.table(columns, metadata=stored.footer_for(found.learned.fingerprint))
    return table.filter(tally.events > 0).sort_by("code")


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
    binned: BinnedDataset,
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
