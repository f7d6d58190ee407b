"""Asset checks on stored outputs. They warn: what must hold is refused before it is published."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tokenloom.assets.sampling import count_values, of_all, spread_rows

from tokenloom.events.learned import Bins
from tokenloom.events.stored import TIMELINES_FILE
from tokenloom.io.collated import SPLITS_FILE
from tokenloom.project.outputs.manifest import Manifest
from tokenloom.project.stages.step import Step, with_upstream
from tokenloom.project.stages.tokenizer_store import BINS_FILE, LOOKUP_FILE
from tokenloom.sources.accounting import REPORT_FILE, read_report
from tokenloom.support.notices import first_few
from tokenloom.text.stored import DOCUMENTS_FILE, level_file

_MOST_DROPPED, _MOST_COLLAPSED, _MOST_UNKNOWN = 0.05, 0.2, 0.01
# Reasons for dropping a row that the config itself gives, and lines that hold no data.
_ASKED_FOR = {
    "blank_row",
    "closing_line",
    "filtered_out",
    "duplicate",
    "outside_start_and_end",
    "before_lookback",
    "after_lookahead",
}

Verdict = tuple[bool, str]  # whether it passed, and what was found


@dataclass(frozen=True)
class Check:
    name: str
    asks: str
    judge: Callable[[Step, Manifest], Verdict]


def dropped_rows(step: Step, manifest: Manifest) -> Verdict:
    if REPORT_FILE not in manifest.files:
        return True, "Nothing to count: collated events are stored whole."
    totals = read_report(step.folder / REPORT_FILE)["totals"]
    lost = Counter({k: n for k, n in totals["rows_dropped"].items() if k not in _ASKED_FOR})
    rows = totals["rows_read"] + totals["rows_added_by_joins"]
    share = lost.total() / max(rows, 1)
    reasons = "".join(f" {why.replace('_', ' ').capitalize()}: {n:,}." for why, n in lost.items())
    found = f"{lost.total():,} of {rows:,} rows ({share:.1%}) were dropped unasked."
    return share <= _MOST_DROPPED, found + reasons


def split_overlap(step: Step, _: Manifest) -> Verdict:
    def subjects(splits: Step, which: pc.Expression) -> pa.Array:
        table = pq.read_table(splits.folder / SPLITS_FILE, columns=["subject_id", "split"])
        return table.filter(which)["subject_id"].cast(pa.large_string()).combine_chunks()

    trains = pc.field("split") == "train"
    own = next(above for above in step.upstream if above.name == "subject_splits")
    held = subjects(own, ~trains)
    shared = {
        above.partition: pc.is_in(held, subjects(above, trains)).true_count
        for above in with_upstream(step.read_with)
        if above.name == "subject_splits"
    }
    if not shared:
        return True, "Nothing to compare: the tokenizer is pinned, or comes from elsewhere."
    if found := [f"{count:,} in {name}" for name, count in sorted(shared.items()) if count]:
        return False, (
            f"Of {len(held):,} subjects outside train, some have the id of a training subject: "
            f"{', '.join(found)}. If they are the same people, give each one split everywhere."
        )
    return True, f"None of {len(held):,} subjects outside train has a training subject's id."


def collapsed_bins(step: Step, _: Manifest) -> Verdict:
    bins = Bins.read_parquet(step.folder / BINS_FILE)
    # A tokenizer from elsewhere may have no counts, and then each code weighs the same.
    weights = [max(int(each.sum()), 1) for each in bins.counts] if bins.counts else [1] * len(bins)
    collapsed: Counter[str] = Counter()
    for place, (code, breaks) in enumerate(zip(bins.codes, bins.breaks, strict=True)):
        used = np.count_nonzero(bins.counts[place]) if bins.counts else len(np.unique(breaks)) + 1
        if 2 * used <= len(breaks) + 1:
            collapsed[code] = weights[place]
    share = collapsed.total() / max(sum(weights), 1)
    found = f"{len(collapsed):,} of {len(bins):,} codes use at most half of their bins"
    worst = first_few([code for code, _ in collapsed.most_common()])
    more = f", and hold {share:.1%} of the values: {worst}." if collapsed else "."
    return share <= _MOST_COLLAPSED, found + more


def timeline_shape(step: Step, manifest: Manifest) -> Verdict:
    path, counts = step.folder / TIMELINES_FILE, manifest.counts
    rows = pq.read_metadata(path).num_rows
    stored = (rows, count_values(path, "tokens"), count_values(path, "times"))
    if stored != (counts["timelines"], counts["tokens"], counts["tokens"]):
        return False, "The file has other numbers of timelines, tokens or times than were written."
    lookup = next(above for above in step.read_with if above.name == "lookup")
    words, seen = pq.read_metadata(lookup.folder / LOOKUP_FILE).num_rows, 0
    for _, batch in spread_rows(path, ["tokens", "times"]):
        seen += len(batch)
        if not _same_lengths(batch):
            return False, "A timeline has other numbers of tokens and of times."
        tokens = batch["tokens"].flatten()
        if pc.less(tokens, words).true_count < len(tokens):
            return False, "A token is outside the tokenizer's words."
        times, owners = batch["times"].flatten(), _owners(batch["times"])
        earlier = pc.less(times[1:], times[:-1]).fill_null(False).to_numpy(zero_copy_only=False)
        if (earlier & (owners[1:] == owners[:-1])).any():
            return False, "A timeline goes back in time."
    checked = of_all(seen, rows, "timelines")
    return True, f"The totals agree. Tokens are in the lookup and times in order in {checked}."


def bundle_offsets(level: str, step: Step, _: Manifest) -> Verdict:
    documents = next(above for above in step.upstream if above.name == "documents")
    path, seen = step.folder / level_file(level), 0
    for first, batch in spread_rows(path, ["tokens", "raw_starts", "raw_ends"]):
        seen += len(batch)
        if not _same_lengths(batch):
            return False, "A document has other numbers of tokens and of spans."
        lengths = _raw_lengths(documents.folder / DOCUMENTS_FILE, first, len(batch))
        starts, ends = (batch[name].flatten().to_numpy() for name in ("raw_starts", "raw_ends"))
        if ((starts < 0) | (starts > ends) | (ends > lengths[_owners(batch["tokens"])])).any():
            return False, "A span is reversed, or lies outside its document's raw text."
    checked = of_all(seen, pq.read_metadata(path).num_rows, "documents")
    return True, f"Every span lies within the raw text in {checked}."


def unknown_subwords(_: Step, manifest: Manifest) -> Verdict:
    rate = manifest.counts["unknown_rate"]
    return rate <= _MOST_UNKNOWN, f"{rate:.2%} of the subwords are unknown."


def _same_lengths(lists: pa.RecordBatch) -> bool:
    first, *others = map(pc.list_value_length, lists.columns)
    return all(first.equals(other) for other in others)


def _owners(lists: pa.Array) -> np.ndarray:
    return np.repeat(np.arange(len(lists)), pc.list_value_length(lists).to_numpy())


def _raw_lengths(documents: Path, first: int, count: int) -> np.ndarray:
    """A bundle has its documents' rows, in their order."""
    lengths = pq.read_table(documents, columns=["raw_length"])["raw_length"]
    return np.asarray(lengths.slice(first, count))


_DROPPED = f"At most {_MOST_DROPPED:.0%} of the source's rows are dropped unasked."
_COLLAPSED = (
    f"Codes that use at most half of their bins hold at most {_MOST_COLLAPSED:.0%} of values."
)
_OVERLAP = "No subject outside `train` has the id of one that the tokenizer learned from."
_SHAPE = "Each token is in the lookup and has a time, and times never go back."
_OFFSETS = "Each token has a span that lies within its document's raw text."
_UNKNOWN = f"At most {_MOST_UNKNOWN:.0%} of the subwords are unknown."

# By asset. A step that judges itself, as the transfer report does, lists its checks in `Step`.
CHECKS: Mapping[str, list[Check]] = {
    "meds": [Check("dropped_rows", _DROPPED, dropped_rows)],
    "bins": [Check("collapsed_bins", _COLLAPSED, collapsed_bins)],
    "tokens_times": [
        Check("split_overlap", _OVERLAP, split_overlap),
        Check("timeline_shape", _SHAPE, timeline_shape),
    ],
    "word_bundle": [Check("bundle_offsets", _OFFSETS, partial(bundle_offsets, "word"))],
    "subword_bundle": [
        Check("bundle_offsets", _OFFSETS, partial(bundle_offsets, "subword")),
        Check("unknown_rate", _UNKNOWN, unknown_subwords),
    ],
}
