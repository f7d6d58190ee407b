"""Exact quantile breaks for all codes at once. Equals the readable step `get_bins`.

Each run gives a histogram: its distinct (code, value) keys in order, with counts. Since the size
of every code is then known, so is the rank of every break among all keys. The histograms are
merged one range of keys at a time, so a code of any size fits in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from tokenloom.events.bins import Bins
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


def learn_breaks(datasets: Sequence[Dataset], stems: Stems, n_bins: int, compute: Compute) -> Bins:
    tasks = [(run, dataset.roster.trains) for dataset in datasets for run in dataset.runs]
    histograms = []
    sizes = np.zeros(len(stems.codes), np.int64)
    for histogram, codes, counts in compute.map("Sorting values", partial(_count, stems), tasks):
        histograms.append(histogram)
        sizes[codes] += counts
    numeric = np.flatnonzero(sizes)
    if not len(numeric):
        return Bins([], [], [])

    starts, sizes = arrays.offsets_of(sizes)[numeric, None], sizes[numeric, None]
    within = np.floor((sizes - 1) * (np.arange(1, n_bins) / n_bins) + 0.5).astype(np.int64)
    select = partial(_select, histograms, (starts + within).ravel())
    found = list(compute.map("Finding breaks", select, _ranges(histograms, compute.rows_per_task)))
    keys, below = (
        np.concatenate(parts).reshape(within.shape) for parts in zip(*found, strict=True)
    )
    counts = np.diff(np.hstack([starts, below, starts + sizes]))

    names = stems.codes.take(numeric)
    order = pc.sort_indices(names).to_numpy()
    breaks = arrays.unpack_values(keys[order])
    return Bins(names.take(order).to_pylist(), list(breaks), list(counts[order]))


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
) -> tuple[Keys, Ints]:
    """For each of the ranks that falls in this range: its key, and how many values are less."""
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
    return chosen, below[merged.searchsorted(chosen)]
