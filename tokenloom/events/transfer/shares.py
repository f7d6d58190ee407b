"""How each numeric code's values fall in the source's bins, on both sides.

Where a file lacks counts, its breaks are still quantiles, which bound the source's shares. So the
source is always described by bounds, which meet when the counts are there.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenloom.events.bins import WITHHELD
from tokenloom.events.learned import Learned
from tokenloom.events.settings import bins_of
from tokenloom.events.tuned.binning import NO_BIN, Phrases
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints, Mask

Shares = NDArray[np.float64]


@dataclass(frozen=True)
class Source:
    """One code. Between `least[k]` and `most[k]` of its training values were below `breaks[k]`."""

    breaks: Shares
    least: Shares
    most: Shares
    levels: Shares  # the quantile that each break stands at, or NaN
    subjects: int | None


@dataclass(frozen=True)
class BinShares:
    """Code c of the tokenizer's bins owns entries `offsets[c]:offsets[c + 1]`, one for each bin."""

    offsets: Ints
    tops: Shares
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

    def bins_of(self, place: int) -> slice:
        return slice(self.offsets[place], self.offsets[place + 1])

    def source_of(self, place: int) -> Source:
        at = slice(self.offsets[place], self.offsets[place + 1] - 1)
        subjects = None if self.subjects[place] == WITHHELD else int(self.subjects[place])
        return Source(self.tops[at], self.least[at], self.most[at], self.levels[at], subjects)


def compare_shares(phrases: Phrases, learned: Learned) -> BinShares:
    bins, settings = learned.bins, learned.settings
    sizes = np.array([len(breaks) + 1 for breaks in bins.breaks], np.int64)
    offsets = arrays.offsets_of(sizes)
    code = np.repeat(np.arange(len(bins)), sizes)
    number = np.arange(len(code)) - offsets[code]
    tops = np.insert(np.concatenate([[], *bins.breaks]), np.cumsum(sizes - 1), np.inf)

    def shares(counts: Ints) -> tuple[Shares, Shares]:
        """Each bin's share of its code, and that of the bins up to it."""
        running = arrays.offsets_of(counts)
        total = np.maximum(np.diff(running[offsets]), 1)[code]
        return counts / total, (running[1:] - running[offsets[code]]) / total

    has_bin = (phrases.place_in_bins >= 0) & (phrases.bin != NO_BIN)
    slots = offsets[phrases.place_in_bins[has_bin]] + phrases.bin[has_bin]
    events = arrays.totals(slots, phrases.events[has_bin], len(code))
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
