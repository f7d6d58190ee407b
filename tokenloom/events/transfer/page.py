"""The report as one HTML page, which needs no script and no other file."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.transfer.report import (
    CODES_FILE,
    DRAFT_FILE,
    JSON_FILE,
    Flag,
    Rate,
    Thresholds,
    TransferReport,
)
from tokenloom.support.notices import plural
from tokenloom.support.pages import page

_MOST_ROWS, _MOST_FLAGS, _MOST_PLOTS, _MOST_SPLITS, _MOST_BARS = 30, 100, 48, 6, 50
_WIDTH, _HEIGHT, _LEFT, _TOP = 210, 80, 34, 8
_STYLE = """
td code{display:inline-block;min-width:14em}.bad{color:#b3261e}
.good{color:#1b6e3c}.plots{display:grid;grid-template-columns:repeat(auto-fill,minmax(250px,1fr));
gap:1.2em}figure{margin:0}svg text{font-size:10px;fill:#566171}svg line{stroke:#dde2e8}
.source{fill:#9aa7b8;color:#9aa7b8}.target{fill:#c8551b;color:#c8551b}ul.codes{columns:22em}
"""


def render_page(report: TransferReport, thresholds: Thresholds, title: str) -> str:
    checks = "".join(
        f'<li><b class="{"good" if check.passed else "bad"}">'
        f"{'Passed' if check.passed else 'Failed'}</b> {escape(check.description)}</li>"
        for check in report.checks(thresholds)
    )
    skipped = "".join(
        f"<li><b>Skipped</b> {_code(each.check)}: {escape(each.reason)}</li>"
        for each in report.skipped
    )
    parts = [
        f'<p class="note">{plural(report.total.tokens, "token")} from '
        f"{plural(len(report.codes), 'code')}, by tokenizer {report.tokenizer_fingerprint}</p>",
        f"<ul>{checks}{skipped}</ul>",
        _flags(report.flagged),
        _rates(report),
        _unknown_codes(report),
        _plots(report),
        _unseen(report.unseen_source_codes),
    ]
    return page(f"Transfer report: {title}", "\n".join(parts), _STYLE)


def _flags(flags: list[Flag]) -> str:
    rows = (
        [
            _described(f.code, f.description),
            escape(f.reason),
            _remedy(f),
            f"{f.events:,}",
            f"{f.subjects:,}+",
        ]
        for f in flags[:_MOST_FLAGS]
    )
    advice = f"<p>Proposed changes are in {_code(DRAFT_FILE)}, to review. None was applied.</p>"
    proposed = any(flag.scale or flag.rename_to for flag in flags)
    table = _table(["Code", "Finding", "What to try", "Events", "Subjects"], rows, 3)
    body = advice * proposed + table
    return _section("Flagged codes", body, len(flags), _MOST_FLAGS, JSON_FILE)


def _remedy(flag: Flag) -> str:
    steps = [f"Rename to {_code(flag.rename_to)}"] if flag.rename_to else []
    if flag.scale:
        steps.append(
            f"Multiply by {flag.scale:.5g}" + f", add {flag.offset:.5g}" * bool(flag.offset)
        )
    if not steps and flag.nearest:
        steps = ["Nearest known:", *map(_code, flag.nearest)]
    return "<br>".join(steps)


def _rates(report: TransferReport) -> str:
    splits = list(report.by_split)[:_MOST_SPLITS]

    def row(name: str, rate: Rate, parts: Iterable[Rate | None]) -> list[str]:
        width = 120 * rate.unknown_tokens / max(report.total.unknown_tokens, 1)
        bar = f'<rect class="target" width="{width:.1f}" height="10"/>'
        return [
            name,
            f'<svg width="120" height="10" aria-hidden="true">{bar}</svg>',
            *(f"{rate.tokens:,}", f"{rate.unknown_tokens:,}", f"{rate.unknown_rate:.2%}"),
            *(f"{part.unknown_rate:.2%}" if part else "" for part in parts),
        ]

    rows = [row("<b>All</b>", report.total, map(report.by_split.get, splits))] + [
        row(_code(prefix), rate, (report.by_split_and_prefix.get((s, prefix)) for s in splits))
        for prefix, rate in list(report.by_prefix.items())[:_MOST_ROWS]
    ]
    table = _table(
        ["Prefix", "Of all unknown", "Tokens", "Unknown", "All splits", *splits], rows, 2
    )
    heading = "Unknown rate by prefix and split"
    return _section(heading, table, len(report.by_prefix), _MOST_ROWS, JSON_FILE)


def _unknown_codes(report: TransferReport) -> str:
    codes = report.worst("unknown_tokens")
    rows = (
        [
            _described(row["code"], row["description"]),
            "a new text or bin" if row["in_source"] else "a new code",
            f"{row['unknown_tokens']:,}",
            f"{row['unknown_tokens'] / report.total.unknown_tokens:.1%}",
        ]
        for row in codes.slice(0, _MOST_ROWS).to_pylist()
    )
    table = _table(["Code", "Cause", "Unknown tokens", "Of all unknown"], rows, 2)
    return _section("Codes behind the unknown tokens", table, len(codes), _MOST_ROWS, CODES_FILE)


def _plots(report: TransferReport) -> str:
    codes = report.codes.filter(report.codes["target_shares"].is_valid())
    flagged = pa.array([flag.code for flag in report.flagged], pa.string())
    # A few values are always far from the source, and would crowd out the real differences.
    excess = codes["distance"].fill_null(0).to_numpy() - 2 / np.sqrt(codes["values"].to_numpy())
    indices = pc.index_in(codes["code"], value_set=flagged).fill_null(len(flagged)).to_numpy()
    shown = codes.take(np.lexsort((-excess, indices))[:_MOST_PLOTS]).to_pylist()
    body = (
        '<p>The share of values in each bin: <span class="source">■</span> the source\'s training '
        'data, <span class="target">■</span> this data. Flagged codes come first, then those that '
        f'differ most.</p><div class="plots">{"".join(map(_plot, shown))}</div>'
    )
    return _section("Values in the source's bins", body, len(codes), _MOST_PLOTS, CODES_FILE)


def _plot(row: dict[str, Any]) -> str:
    bins = len(row["target_shares"])
    starts = np.arange(0, bins, -(-bins // _MOST_BARS))
    sides = {
        side: np.add.reduceat(row[f"{side}_shares"], starts)
        for side in ("source", "target")
        if row[f"{side}_shares"]
    }
    top = next(t for t in (0.25, 0.5, 1) if t == 1 or t >= max(s.max() for s in sides.values()))
    step, floor, right = _WIDTH / len(starts), _TOP + _HEIGHT, _LEFT + _WIDTH
    shapes = [
        f'<line x1="{_LEFT}" x2="{right}" y1="{y}" y2="{y}"/>'
        f'<text x="{_LEFT - 4}" y="{y + 3}" text-anchor="end">{share:.0%}</text>'
        for y, share in ((_TOP, top), (floor, 0))
    ]
    shapes += [
        f'<rect class="{side}" x="{_LEFT + step * (at + 0.1 + 0.4 * order):.1f}" '
        f'y="{floor - _HEIGHT * share / top:.1f}" width="{0.4 * step:.1f}" '
        f'height="{_HEIGHT * share / top:.1f}"><title>{side}: {share:.1%}</title></rect>'
        for order, (side, shares) in enumerate(sides.items())
        for at, share in enumerate(shares)
        if share
    ]
    shapes.append(f'<text x="{_LEFT + 3}" y="{floor + 13}">Q0</text>')
    shapes.append(f'<text x="{right - 3}" y="{floor + 13}" text-anchor="end">Q{bins - 1}</text>')
    flag = f' <b class="bad">{row["flag"].replace("_", " ")}</b>' if row["flag"] else ""
    subjects = row["source_subjects"]
    source = "" if subjects is None else f"; source: {plural(subjects, 'subject')}"
    return (
        f"<figure><figcaption>{_described(row['code'], row['description'])}{flag}<br>"
        f"<small>{plural(row['values'], 'value')}{source}</small></figcaption>"
        f'<svg viewBox="0 0 {right + 4} {floor + 18}" role="img" aria-label="Shares by bin">'
        f"{''.join(shapes)}</svg></figure>"
    )


def _unseen(codes: list[str]) -> str:
    items = "".join(f"<li>{_code(code)}</li>" for code in codes[:_MOST_FLAGS])
    body = f'<ul class="codes">{items}</ul>'
    return _section("Source codes never seen here", body, len(codes), _MOST_FLAGS, JSON_FILE)


def _section(heading: str, body: str, size: int, most: int, file: str) -> str:
    if size > most:
        body += f'<p class="note">The first {most} of {size:,}. {_code(file)} has them all.</p>'
    return f"<h2>{heading}</h2>{body if size else '<p>None.</p>'}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], first_number: int) -> str:
    """Make an HTML table, from cells that are HTML already."""

    def line(tag: str, cells: Iterable[str]) -> str:
        opened = (f"<{tag}>", f'<{tag} class="n">')
        joined = (f"{opened[at >= first_number]}{cell}</{tag}>" for at, cell in enumerate(cells))
        return f"<tr>{''.join(joined)}</tr>\n"

    return f"<table>{line('th', map(escape, header))}{''.join(line('td', r) for r in rows)}</table>"


def _described(code: str, description: str | None) -> str:
    return f"{_code(code)}<br>{escape(description)}" if description else _code(code)


def _code(text: str) -> str:
    return f"<code>{escape(text)}</code>"
