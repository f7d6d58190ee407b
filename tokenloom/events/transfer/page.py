"""The report as one HTML page: what to do, and then the evidence. See templates/report.html."""

import shlex
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from tokenloom.events.code_maps.rules import CodeMap
from tokenloom.events.stored import TOKENIZER_FILE
from tokenloom.events.transfer import report as files
from tokenloom.events.transfer.report import Thresholds, TransferReport
from tokenloom.support.pages import render

_MOST_ROWS, _MOST_UNSEEN, _MOST_PLOTS, _MOST_SPLITS, _MOST_BARS = 2000, 20_000, 48, 6, 50


def render_page(
    report: TransferReport,
    thresholds: Thresholds,
    title: str,
    pair: tuple[str, str] | None,
    applied: CodeMap | None,
    doubtful_lines: str,
) -> str:
    """Render the page. `title` and `pair` are as for `write_report`."""
    proposed = {rule.code for rule in report.proposals}
    unknown = report.worst("unknown_tokens")
    has_rule = pc.is_in(unknown["code"], value_set=pa.array(proposed, pa.string()))
    unmatched = unknown.filter(pc.invert(has_rule))
    plotted = report.codes.filter(report.codes["target_shares"].is_valid())
    described = report.codes.filter(report.codes["description"].is_valid())
    return render(
        "events/transfer/templates/report.html",
        f"Transfer report: {title}",
        report=report,
        files=files,
        checks=report.checks(thresholds),
        applied=applied,
        in_project=pair is not None,
        paste=_lines_to_paste(title, pair, mapped=bool(report.proposals or applied)),
        doubtful_lines=doubtful_lines,
        descriptions=dict(
            zip(described["code"].to_pylist(), described["description"].to_pylist(), strict=True)
        ),
        value_flags=[flag for flag in report.flagged if not flag.kind.startswith("unknown")],
        flagged={flag.code for flag in report.flagged},
        unmatched=unmatched.slice(0, _MOST_ROWS).to_pylist(),
        unmatched_count=len(unmatched),
        splits=list(report.by_split)[:_MOST_SPLITS],
        plots=[row | _bars(row) for row in _most_different(plotted, report)],
        plot_count=len(plotted),
        most_rows=_MOST_ROWS,
        most_unseen=_MOST_UNSEEN,
    )


def _lines_to_paste(title: str, pair: tuple[str, str] | None, *, mapped: bool) -> dict[str, str]:
    """Spell how to apply the reviewed draft, and how to extend the tokenizer."""

    def as_yaml(**keys: object) -> str:
        return yaml.safe_dump(
            keys, sort_keys=False, default_flow_style=None, allow_unicode=True
        ).rstrip()

    dataset, tokenizer = pair or ("here", "base")
    map_file = f"{dataset if pair else title}_map.csv"
    wider = {f"{tokenizer}_{dataset}": {"extends": tokenizer, "train_on": [dataset]}}
    if pair:
        apply = as_yaml(datasets={dataset: {"code_map": map_file}})
        return {"map": map_file, "apply": apply, "extend": as_yaml(tokenizers=wider)}
    # `tokenize -t` leaves a copy of the tokenizer in the folder.
    saved = f"./{title}/{TOKENIZER_FILE}"
    tokenize = ["tokenloom", "tokenize", "-p", f"./{title}", "-t", saved]
    commands = (
        ["cp", "-i", f"./{title}/{files.DRAFT_FILE}", f"./{map_file}"],
        [*tokenize, "--code-map", f"./{map_file}"],
    )
    extend = as_yaml(
        datasets={dataset: {"collated": f"./{title}"} | ({"code_map": map_file} if mapped else {})},
        tokenizers={tokenizer: {"frozen": saved, "apply_to": [dataset]}} | wider,
    )
    return {"map": map_file, "apply": "\n\n".join(map(shlex.join, commands)), "extend": extend}


def _most_different(codes: pa.Table, report: TransferReport) -> list[dict[str, Any]]:
    """Choose the codes to plot: the flagged ones, then those furthest from the source."""
    flagged = pa.array([flag.code for flag in report.flagged], pa.string())
    # A few values are always far from the source, and would crowd out the real differences.
    excess = codes["distance"].fill_null(0).to_numpy() - 2 / np.sqrt(codes["values"].to_numpy())
    indices = pc.index_in(codes["code"], value_set=flagged).fill_null(len(flagged)).to_numpy()
    return list(codes.take(np.lexsort((-excess, indices))[:_MOST_PLOTS]).to_pylist())


def _bars(row: dict[str, Any]) -> dict[str, Any]:
    """Give each side's bars, with bins merged if there are many, and the top of the axis."""
    bins = len(row["target_shares"])
    starts = np.arange(0, bins, -(-bins // _MOST_BARS))
    sides = {
        side: np.add.reduceat(row[f"{side}_shares"], starts).tolist()
        for side in ("source", "target")
        if row[f"{side}_shares"]
    }
    highest = max(map(max, sides.values()))
    return {"sides": sides, "top": next((top for top in (0.25, 0.5) if top >= highest), 1)}
