"""Putting a report together from one dataset that has been read and binned."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tokenloom.events import stored
from tokenloom.events.bins import WITHHELD
from tokenloom.events.learned import Learned
from tokenloom.events.summary import SplitSummary
from tokenloom.events.transfer.flags import Findings, find_flags, suspects
from tokenloom.events.transfer.names import source_codes
from tokenloom.events.transfer.report import Flag, Rate, Report
from tokenloom.events.transfer.sample import draw_sample
from tokenloom.events.transfer.shares import Shares, compare_shares
from tokenloom.events.transfer.tally import Cell, tally_cells, tally_codes
from tokenloom.events.transfer.thresholds import Thresholds
from tokenloom.events.tuned.jobs import Binned
from tokenloom.support.arrays import lists
from tokenloom.support.compute import Compute


def build_report(
    binned: Binned,
    learned: Learned,
    compute: Compute,
    thresholds: Thresholds,
    written: dict[str, SplitSummary] | None = None,
) -> Report:
    tokens = binned.book.tokens(learned.lookup)
    tally = tally_codes(binned, learned, tokens)
    shares = compare_shares(binned.phrases, learned)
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
        _rate(cells),
        _rates_by("split", cells),
        _rates_by("prefix", cells),
        {(cell.split, cell.prefix): Rate(cell.tokens, cell.unknown_tokens) for cell in cells},
        flagged,
        skipped,
        found.source.unseen,
        _code_table(found, flagged),
    )


def _rate(cells: Iterable[Cell]) -> Rate:
    return Rate(sum(cell.tokens for cell in cells), sum(cell.unknown_tokens for cell in cells))


def _rates_by(field: str, cells: list[Cell]) -> dict[str, Rate]:
    """Those with the most unknown tokens first."""
    groups = defaultdict(list)
    for cell in cells:
        groups[getattr(cell, field)].append(cell)
    rates = [(name, _rate(group)) for name, group in groups.items()]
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
    table = pa.table(columns, metadata=stored.marks(found.learned.fingerprint))
    return table.filter(tally.events > 0).sort_by("code")
