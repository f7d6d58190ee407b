"""Pictures of stored outputs. They show aggregates only."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tokenloom.assets.drawing import Row, bars, chart
from tokenloom.assets.sampling import of_all, spread_rows

from tokenloom.events.learned import Bins
from tokenloom.events.stored import TIMELINES_FILE
from tokenloom.events.transfer.report import CODES_FILE
from tokenloom.project.stages.step import Step
from tokenloom.project.stages.tokenizer_store import BINS_FILE, LOOKUP_FILE

_MOST_ROWS = 20


def events_by_prefix(step: Step) -> str:
    codes = pq.read_table(step.folder / CODES_FILE, columns=["code", "events"]).to_pydict()
    return _by_prefix("Events by prefix", zip(codes["code"], codes["events"], strict=True))


def words_by_prefix(step: Step) -> str:
    words = pq.read_table(step.folder / LOOKUP_FILE, columns=["word"])["word"].to_pylist()
    return _by_prefix("Words by prefix", ((word, 1) for word in words))


def _by_prefix(title: str, counted: Iterable[tuple[str, int]]) -> str:
    prefixes: Counter[str] = Counter()
    for code, count in counted:
        prefixes[code.partition("//")[0]] += count
    ranked = (+prefixes).most_common()
    shown, rest = ranked[:_MOST_ROWS], ranked[_MOST_ROWS:]
    if rest:
        shown.append((f"({len(rest):,} more)", sum(count for _, count in rest)))
    return bars(title, shown)


def timeline_lengths(step: Step) -> str:
    path = step.folder / TIMELINES_FILE
    doublings: Counter[int] = Counter()
    for _, batch in spread_rows(path, ["tokens"]):
        lengths = pc.list_value_length(batch["tokens"]).to_numpy()
        doublings.update(np.log2(np.maximum(lengths, 1)).astype(int).tolist())
    spanned = range(min(doublings, default=0), max(doublings, default=-1) + 1)
    seen = of_all(doublings.total(), pq.read_metadata(path).num_rows, "timelines")
    rows = [(f"{2**n:,} to {2 ** (n + 1) - 1:,} tokens", doublings[n]) for n in spanned]
    return bars(f"Lengths of {seen}", rows)


def values_by_bin(step: Step) -> str | None:
    """No cut point is drawn, since one may be a single subject's value."""
    bins = Bins.read_parquet(step.folder / BINS_FILE)
    if not bins.counts:
        return None
    known = [pair for pair in zip(bins.codes, bins.counts, strict=True) if pair[1].min() >= 0]
    commonest = sorted(known, key=lambda pair: -pair[1].sum())[:_MOST_ROWS]
    rows: list[Row] = [
        (
            code,
            (counts / max(counts.sum(), 1)).tolist(),
            f"{np.count_nonzero(counts)} of {len(counts)} bins used",
        )
        for code, counts in commonest
    ]
    which = f", for the {len(rows)} commonest of {len(bins):,} codes" * (len(rows) < len(bins))
    return chart(f"Training values by bin{which}", rows) if rows else None


# By asset, then by the name of the metadata entry. A picture is Markdown, or None if there is none.
PICTURES: Mapping[str, Mapping[str, Callable[[Step], str | None]]] = {
    "bins": {"values_by_bin": values_by_bin},
    "lookup": {"words_by_prefix": words_by_prefix},
    "tokens_times": {"timeline_lengths": timeline_lengths},
    "transfer_report": {"events_by_prefix": events_by_prefix},
}
