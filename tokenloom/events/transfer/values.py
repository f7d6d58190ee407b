"""Sampling each numeric code's values, and comparing how they fall into the source's bins."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tokenloom.events.engine.binning import NO_BIN, EventTypes
from tokenloom.events.engine.chunks import EventChunk
from tokenloom.events.engine.jobs import BinnedDataset
from tokenloom.events.learned import WITHHELD, Learned
from tokenloom.events.settings import bins_of
from tokenloom.support import arrays
from tokenloom.support.arrays import Floats, Ints, Mask
from tokenloom.support.compute import Compute

MOST_ROWS = 1_000_000
ROWS_PER_CODE = (4096, 2048, 1024, 512, 256, 128, 64, 32)  # the first that fits is taken
_BLOCK = 1 << 15  # rows; the hash's temporaries then stay in the processor's cache
_MIX = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
Shares = NDArray[np.float64]


@dataclass(frozen=True)
class Sample:
    """Values sampled from the target. Code c has rows `offsets[c]:offsets[c + 1]`, in any order."""

    offsets: Ints
    subject_of: Ints
    values: Floats
    subjects: Ints  # per code; a lower bound where it has more events than were taken

    def of(self, code: int) -> "TargetValues":
        """Get the finite values of one code."""
        rows = slice(self.offsets[code], self.offsets[code + 1])
        finite = np.isfinite(self.values[rows])
        values, subject_of = self.values[rows][finite], self.subject_of[rows][finite]
        order = np.lexsort((subject_of, values))
        _, subject, sizes = np.unique(subject_of[order], return_inverse=True, return_counts=True)
        shares = np.append(0, np.cumsum(1 / sizes[subject])) / max(len(sizes), 1)
        return TargetValues(values[order].astype(np.float64), shares, len(sizes), subject)


@dataclass(frozen=True)
class TargetValues:
    """One code's sampled values, sorted.

    `share_by_subject[i]` is the share of the first i of them, if every subject has equal weight.
    """

    ordered: NDArray[np.float64]
    share_by_subject: NDArray[np.float64]
    subjects: int
    subject_of: Ints


def draw_sample(
    binned: BinnedDataset, events: Ints, wanted: arrays.Mask, compute: Compute
) -> Sample:
    """Sample the events of the `wanted` codes. `events` has each code's count.

    A row is chosen by a hash of what it holds, so threads and row groups change nothing.
    """
    sizes = events[wanted]
    fitting = (most for most in ROWS_PER_CODE if np.minimum(sizes, most).sum() <= MOST_ROWS)
    probability = wanted * np.minimum(next(fitting, ROWS_PER_CODE[-1]) / np.maximum(events, 1), 1)
    types = binned.event_types
    code_of = np.append(binned.code_texts.code[types.code_text], 0)[types.of_key].astype(np.int32)
    limits = np.ceil(probability * 2.0**32).astype(np.uint64)[code_of]
    parts = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))]
    parts += compute.spread(
        "Sampling values", partial(_draw, code_of, limits), binned.dataset.chunks
    )
    codes, subject_of, values = (np.concatenate(column) for column in zip(*parts, strict=True))
    n_subjects = max(len(binned.dataset.subject_index), 1)
    keys = codes.astype(np.int64) * n_subjects + subject_of
    order = np.argsort(keys)
    subjects = np.bincount(codes[order[arrays.changes(keys[order])]], minlength=len(events))
    offsets = arrays.offsets_of(np.bincount(codes, minlength=len(events)))
    return Sample(offsets, subject_of[order], values[order], subjects)


def _draw(
    code_of: NDArray[np.int32], limits: arrays.Keys, chunk: EventChunk
) -> tuple[NDArray[np.int32], NDArray[np.int32], Floats]:
    """Give the code, subject and value of each row whose hash is below its type's limit."""
    subject_of = np.repeat(chunk["subjects"].astype(np.uint32), np.diff(chunk["offsets"]))
    times, values, keys = chunk["times"], chunk["values"], chunk["type_keys"]
    chosen = np.empty(len(subject_of), np.bool_)
    for start in range(0, len(subject_of), _BLOCK):
        block = slice(start, start + _BLOCK)
        hashes = times[block].view(np.uint64) * _MIX
        hashes += subject_of[block]
        hashes *= _MIX
        hashes ^= hashes >> _HALF
        hashes += values[block].view(np.uint32)
        hashes *= _MIX
        hashes >>= _HALF
        np.less(hashes, limits.take(keys[block]), out=chosen[block])
    rows = np.flatnonzero(chosen)
    return code_of[keys[rows]], subject_of[rows].astype(np.int32), values[rows]


@dataclass(frozen=True)
class SourceBins:
    """One code's training values: the share below `breaks[k]` was `least[k]` to `most[k]`.

    The two bounds meet if the tokenizer has counts. Without them, its breaks are still quantiles,
    which bound the shares.
    """

    breaks: Shares
    least: Shares
    most: Shares
    levels: Shares  # the quantile that each break stands at, or NaN
    subjects: int | None


@dataclass(frozen=True)
class BinShares:
    """The share of values in each bin, in the source and in the target.

    Code c of the tokenizer's bins has entries `offsets[c]:offsets[c + 1]`, one for each bin.
    """

    offsets: Ints
    tops: Shares  # each bin's upper break
    least: Shares
    most: Shares
    levels: Shares
    source: Shares  # NaN without counts
    target: Shares
    # The rest go by code.
    counted: Mask
    comparable: Mask
    subjects: Ints  # or WITHHELD
    distance: Shares  # the widest gap between the two sides' shares below a break, or NaN

    def bins_of(self, index: int) -> slice:
        return slice(self.offsets[index], self.offsets[index + 1])

    def source_of(self, index: int) -> SourceBins:
        at = slice(self.offsets[index], self.offsets[index + 1] - 1)
        subjects = None if self.subjects[index] == WITHHELD else int(self.subjects[index])
        return SourceBins(self.tops[at], self.least[at], self.most[at], self.levels[at], subjects)


def compare_shares(event_types: EventTypes, learned: Learned) -> BinShares:
    """Compare how the target's values and the source's fall into each code's bins."""
    bins, settings = learned.bins, learned.settings
    sizes, offsets = bins.sizes + 1, bins.offsets
    code = np.repeat(np.arange(len(bins)), sizes)
    number = np.arange(len(code)) - offsets[code]
    tops = np.insert(np.concatenate([[], *bins.breaks]), np.cumsum(sizes - 1), np.inf)

    def shares(counts: Ints) -> tuple[Shares, Shares]:
        """Give each bin's share of its code, and that of the bins up to it."""
        running = arrays.offsets_of(counts)
        total = np.maximum(np.diff(running[offsets]), 1)[code]
        return counts / total, (running[1:] - running[offsets[code]]) / total

    has_bin = (event_types.index_in_bins >= 0) & (event_types.bin != NO_BIN)
    slots = offsets[event_types.index_in_bins[has_bin]] + event_types.bin[has_bin]
    events = arrays.totals(slots, event_types.events[has_bin], len(code))
    target, target_below = shares(events)

    counts = np.concatenate(bins.counts) if bins.counts else np.full(len(code), WITHHELD)
    source, below = shares(np.maximum(counts, 0))
    counted = (arrays.totals(code, counts == WITHHELD, len(bins)) == 0) & (
        arrays.totals(code, counts, len(bins)) > 0
    )
    wanted = [rule if isinstance(rule, int) else 0 for rule in bins_of(settings, bins.codes)]
    even = (sizes == wanted) & (not settings.tie_aware_bins)

    # Values equal to a break lie above it, so up to a bin's worth less may lie below it.
    starts = arrays.changes(tops) | (number == 0)
    first_of_tie = number[np.maximum.accumulate(np.arange(len(code)) * starts)]
    # Sharing merges bins by moving breaks up to a later one, so only a tie's last is in its place.
    merged = ~counted[code] & (bins.counts is not None)
    last_of_tie = number[np.flatnonzero(np.roll(starts, -1))[np.cumsum(starts) - 1]]
    least = np.where(counted[code], below, first_of_tie / sizes[code])
    most = (np.where(merged, last_of_tie, first_of_tie) + 1) / sizes[code]
    most[counted[code]] = below[counted[code]]
    levels = np.where(even[code], (number + 1) / sizes[code], below)
    levels[(merged & (number != last_of_tie)) | np.isinf(tops)] = np.nan

    comparable = (counted | even) & (sizes > 1)
    distance = np.zeros(len(bins))
    np.maximum.at(distance, code, np.maximum(least - target_below, target_below - most))
    distance[~comparable | (arrays.totals(code, events, len(bins)) == 0)] = np.nan
    subjects = np.array(bins.code_subjects or [WITHHELD] * len(bins), np.int64)
    source[~counted[code]] = np.nan
    return BinShares(
        offsets, tops, least, most, levels, source, target, counted, comparable, subjects, distance
    )
