"""Exact quantile breaks for all codes at once. Equals the readable step `get_breaks`.

Each run gives a histogram: its distinct (code, value) keys in order, with counts. Since the size
of every code is then known, so is the rank of every break among all keys. The histograms are
merged one range of keys at a time, so a code of any size fits in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.events.bins import Bins
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.tuned import arrays
from tokenloom.events.tuned.arrays import Ints, Keys, Mask
from tokenloom.events.tuned.runs import Run
from tokenloom.events.tuned.scan import Dataset, Stems
from tokenloom.support.compute import Compute


@dataclass(frozen=True)
class _Histogram:
    """`below[i]` values are less than `keys[i]`; its last entry counts them all."""

    keys: Keys
    below: Ints


def learn_breaks(
    datasets: Sequence[Dataset], stems: Stems, settings: TokenizerSettings, compute: Compute
) -> Bins:
    tasks = [(run, dataset.roster.trains) for dataset in datasets for run in dataset.runs]
    histograms = []
    sizes = np.zeros(len(stems.codes), np.int64)
    for histogram, codes, counts in compute.map("Sorting values", partial(_count, stems), tasks):
        histograms.append(histogram)
        sizes[codes] += counts
    numeric = np.flatnonzero(sizes)
    if not len(numeric):
        return Bins([], [], [])

    names = stems.codes.take(numeric).to_pylist()
    rules = [settings.bins_of(name) for name in names]
    ranks = arrays.offsets_of(sizes[numeric])
    n_bins = np.array([rule if isinstance(rule, int) else 1 for rule in rules])
    keys, below = _quantiles(histograms, ranks, n_bins, settings.tie_aware_bins, compute)
    for code, rule in zip(numeric, rules, strict=True):
        if not isinstance(rule, int):
            edges = arrays.pack(
                np.full(len(rule), code), np.array(rule, np.float32) + np.float32(0)
            )
            keys.append(edges)
            below.append(
                np.sum([h.below[h.keys.searchsorted(edges)] for h in histograms], 0, np.int64)
            )

    order = np.argsort(all_keys := np.concatenate(keys))
    firsts = all_keys[order].searchsorted(numeric.astype(np.uint64) << np.uint64(32))
    breaks = np.split(arrays.unpack_values(all_keys[order]), firsts[1:])
    bin_starts = np.insert(np.concatenate(below)[order], firsts, ranks[:-1])
    per_bin = np.split(
        np.diff(bin_starts, append=ranks[-1]), firsts[1:] + np.arange(1, len(firsts))
    )
    by_name = sorted(range(len(names)), key=names.__getitem__)
    return Bins(sorted(names), [breaks[at] for at in by_name], [per_bin[at] for at in by_name])


def _quantiles(
    histograms: list[_Histogram], code_ranks: Ints, n_bins: Ints, tie_aware: bool, compute: Compute
) -> tuple[list[Keys], list[Ints]]:
    """The breaks' keys, and how many values are below each. Code c starts at `code_ranks[c]`."""
    ranges = _ranges(histograms, compute.rows_per_task)

    def at_ranks(ranks: Ints) -> list[NDArray[Any]]:
        found = compute.map("Finding breaks", partial(_select, histograms, ranks), ranges)
        return [np.concatenate(parts) for parts in zip(*found, strict=True)]

    code = np.repeat(np.arange(len(n_bins)), n_bins - 1)
    starts, ends = code_ranks[code], code_ranks[code + 1]
    shares = arrays.ranges(np.ones_like(n_bins), n_bins - 1) / n_bins[code]
    keys, below, up_to = at_ranks(
        starts + np.floor((ends - starts - 1) * shares + 0.5).astype(np.int64)
    )
    if not tie_aware:
        return [keys], [below]
    # A value that fills more than a bin gets one to itself, which ends at the next value.
    is_least = below == starts
    is_heavy = (is_least | ~arrays.changes(keys)) & (up_to < ends)
    next_keys, next_below, _ = at_ranks(up_to[is_heavy])
    keys, firsts = np.unique(np.append(keys[~is_least], next_keys), return_index=True)
    return [keys], [np.append(below[~is_least], next_below)[firsts]]


def _count(stems: Stems, task: tuple[Run, Mask]) -> tuple[_Histogram, Ints, Ints]:
    """A run's histogram of finite training values, and its size for each code that it holds."""
    run, trains = task
    rows = run.rows_of(trains)
    rows &= np.isfinite(run.values)
    keys = arrays.pack(stems.code[run.kinds].take(run.labels[rows]), run.values[rows])
    keys.sort()
    firsts = np.flatnonzero(arrays.changes(keys))
    histogram = _Histogram(keys[firsts], np.append(firsts, len(keys)).astype(np.uint32))
    codes = (histogram.keys >> np.uint64(32)).astype(np.int64)
    starts = np.flatnonzero(arrays.changes(codes))
    return histogram, codes[starts], np.diff(firsts[starts], append=len(keys))


def _ranges(histograms: list[_Histogram], keys_per_range: int) -> list[tuple[int, int]]:
    """Half-open ranges of keys, cut by a regular sample so that none holds twice its share."""
    stride = max(keys_per_range // len(histograms), 1)
    sample = np.sort(np.concatenate([h.keys[stride - 1 :: stride] for h in histograms]))
    cuts = np.unique(sample[:: keys_per_range // stride][1:])
    return list(pairwise([0, *cuts.tolist(), np.iinfo(np.uint64).max]))


def _select(
    histograms: list[_Histogram], ranks: Ints, bounds: tuple[int, int]
) -> tuple[Keys, Ints, Ints]:
    """For each rank in this range: its key, and how many values are less, and not greater."""
    keys, counts, before = [], [], 0
    for histogram in histograms:
        start, end = histogram.keys.searchsorted(np.array(bounds, np.uint64))
        keys.append(histogram.keys[start:end])
        counts.append(np.diff(histogram.below[start : end + 1]))
        before += int(histogram.below[start])
    merged = np.concatenate(keys)
    order = np.argsort(merged)
    merged = merged[order]
    below = before + arrays.offsets_of(np.concatenate(counts)[order])
    wanted = ranks[ranks.searchsorted(below[0]) : ranks.searchsorted(below[-1])]
    chosen = merged[below.searchsorted(wanted, "right") - 1]
    return chosen, below[merged.searchsorted(chosen)], below[merged.searchsorted(chosen, "right")]
