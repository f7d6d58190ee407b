"""Exact breaks and bin medians for all codes at once. Equals the reference's `learn_bins`.

Each chunk gives a histogram: its distinct (code, value) keys in order, with counts. Since the size
of every code is then known, so is the rank of every break among all keys. The histograms are
merged one range of keys at a time, so a code of any size fits in memory.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.events.engine import value_keys
from tokenloom.events.engine.chunks import EventChunk
from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.learned import Bins
from tokenloom.events.settings import TokenizerSettings, bins_of
from tokenloom.io.spill import Column
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints, Keys, Mask
from tokenloom.support.compute import Compute

_LEAST_STRIDE = 256  # bounds the sample where there are thousands of chunks

_AtRanks = Callable[[Ints], list[NDArray[Any]]]
"""Takes rising ranks, and gives each one's key, and the count of values below it and up to it."""


@dataclass(frozen=True)
class _Histogram:
    """A chunk's sorted keys. `below[i]` values are less than `keys[i]`; its last counts all."""

    keys: Column
    below: Column


def learn_breaks(
    datasets: Sequence[ScannedDataset],
    code_texts: CodeTexts,
    settings: TokenizerSettings,
    compute: Compute,
) -> Bins:
    """Learn each numeric code's breaks and medians from the training subjects' finite values."""
    chunks = sum(len(dataset.chunks) for dataset in datasets)
    stride = max(compute.rows_per_task // max(chunks, 1), min(compute.rows_per_task, _LEAST_STRIDE))
    histograms, samples = [], []
    sizes = np.zeros(len(code_texts.codes), np.int64)
    for dataset in datasets:
        count = partial(_count, code_texts.code, dataset.subject_index.trains, stride)
        for own in compute.spread("Sorting values", count, dataset.chunks):
            histograms.append(_Histogram(own["keys"], own["below"]))
            samples.append(own["sample"][:])
            sizes[own["codes"][:]] += own["sizes"][:]
    numeric = np.flatnonzero(sizes)
    if not len(numeric):
        return Bins([], [], [], medians=[])

    names = code_texts.codes.take(numeric).to_pylist()
    rules = bins_of(settings, names)
    ranks = arrays.offsets_of(sizes[numeric])
    n_bins = np.array([rule if isinstance(rule, int) else 1 for rule in rules])
    # A regular sample cuts the keys into ranges, of which none holds twice its share.
    cuts = np.unique(np.sort(np.concatenate(samples))[:: compute.rows_per_task // stride][1:])
    at_ranks = _rank_finder(histograms, cuts, compute)
    keys, below = _quantiles(at_ranks, ranks, n_bins, settings.tie_aware_bins)
    fixed = [
        value_keys.pack(np.full(len(rule), code), np.array(rule, np.float32) + np.float32(0))
        for code, rule in zip(numeric, rules, strict=True)
        if not isinstance(rule, int)
    ]
    if fixed:
        keys.append(edges := np.concatenate(fixed))
        located = compute.spread("Counting bins", partial(_locate, edges), histograms)
        below.append(sum((own for _, own in located), np.zeros(len(edges), np.int64)))

    order = np.argsort(all_keys := np.concatenate(keys))
    firsts = all_keys[order].searchsorted(numeric.astype(np.uint64) << np.uint64(32))
    breaks = np.split(value_keys.unpack_values(all_keys[order]), firsts[1:])
    bin_starts = np.insert(np.concatenate(below)[order], firsts, ranks[:-1])
    bin_sizes = np.diff(bin_starts, append=ranks[-1])
    middles = np.full(len(bin_sizes), np.nan, np.float32)
    middle_ranks = (bin_starts + (bin_sizes - 1) // 2)[bin_sizes > 0]
    middles[bin_sizes > 0] = value_keys.unpack_values(at_ranks(middle_ranks)[0])

    first_bins = firsts[1:] + np.arange(1, len(firsts))
    by_name = sorted(range(len(names)), key=names.__getitem__)
    counts, medians = np.split(bin_sizes, first_bins), np.split(middles, first_bins)
    return Bins(
        sorted(names),
        [breaks[at] for at in by_name],
        [counts[at] for at in by_name],
        medians=[medians[at] for at in by_name],
    )


def _rank_finder(histograms: list[_Histogram], cuts: Keys, compute: Compute) -> _AtRanks:
    """Cut the histograms into ranges of keys, and return the function that searches those."""
    bounds = np.array([0, *cuts.tolist(), np.iinfo(np.uint64).max], np.uint64)
    positions = np.empty((len(bounds), len(histograms)), np.int32)
    firsts = np.zeros(len(bounds), int)
    located = compute.spread("Cutting values", partial(_locate, bounds), histograms)
    for number, (own_positions, own_below) in enumerate(located):
        positions[:, number] = own_positions
        firsts += own_below

    def at_ranks(ranks: Ints) -> list[NDArray[Any]]:
        wanted = np.split(ranks, ranks.searchsorted(firsts[1:-1]))
        tasks = [
            (positions[n : n + 2], own - firsts[n]) for n, own in enumerate(wanted) if len(own)
        ]
        before = np.repeat(firsts[:-1], [len(own) for own in wanted])
        found = [(np.empty(0, np.uint64), before[:0], before[:0])]
        found += compute.spread("Finding breaks", partial(_select, histograms), tasks)
        keys, below, up_to = (np.concatenate(parts) for parts in zip(*found, strict=True))
        return [keys, below + before, up_to + before]

    return at_ranks


def _quantiles(
    at_ranks: _AtRanks, code_ranks: Ints, n_bins: Ints, tie_aware: bool
) -> tuple[list[Keys], list[Ints]]:
    """Find the breaks' keys, and the count below each. Code c starts at rank `code_ranks[c]`."""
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


def _count(
    code_of_code_text: Ints, trains: Mask, stride: int, chunk: EventChunk
) -> Mapping[str, Column]:
    """Make a chunk's histogram of finite training values, and count those of each code."""
    values = chunk["values"]
    rows = chunk.by_row(trains)
    rows &= np.isfinite(values)
    keys = value_keys.pack(
        code_of_code_text[chunk["code_text_ids"]].take(chunk["local_ids"][rows]), values[rows]
    )
    keys.sort()
    below = np.append(np.flatnonzero(arrays.changes(keys)), len(keys)).astype(np.uint32)
    keys = keys[below[:-1]]
    codes = (keys >> np.uint64(32)).astype(np.int64)
    starts = np.flatnonzero(arrays.changes(codes))
    return chunk.keep(
        "histogram",
        keys=keys,
        below=below,
        sample=keys[stride - 1 :: stride],
        codes=codes[starts],
        sizes=np.diff(below[starts], append=below[-1:]),
    )


def _locate(keys: Keys, histogram: _Histogram) -> tuple[Ints, Ints]:
    """Find each key's position in the histogram, and how many values are less."""
    positions = histogram.keys[:].searchsorted(keys)
    return positions, histogram.below[:][positions]


def _select(histograms: list[_Histogram], task: tuple[Ints, Ints]) -> tuple[Keys, Ints, Ints]:
    """Merge one range of keys. Give each rank's key, and the values below it and up to it."""
    (starts, ends), ranks = task
    parts = [(histograms[n], starts[n], ends[n]) for n in np.flatnonzero(starts < ends)]
    merged = np.concatenate([own.keys[start:end] for own, start, end in parts])
    counts = np.concatenate([np.diff(own.below[start : end + 1]) for own, start, end in parts])
    order = np.argsort(merged)
    merged, below = merged[order], arrays.offsets_of(counts[order])
    chosen = merged[below.searchsorted(ranks, "right") - 1]
    return chosen, below[merged.searchsorted(chosen)], below[merged.searchsorted(chosen, "right")]
