"""A bounded sample of each code's events, with whose they are.

A row is chosen by a hash of what it holds, so threads and row groups change nothing.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tokenloom.events.tuned.jobs import Binned
from tokenloom.events.tuned.runs import StoredRun
from tokenloom.support import arrays
from tokenloom.support.arrays import Floats, Ints
from tokenloom.support.compute import Compute

MOST_ROWS = 1_000_000
ROWS_PER_CODE = (4096, 2048, 1024, 512, 256, 128, 64, 32)  # the first that fits is taken
_BLOCK = 1 << 15  # rows; the hash's temporaries then stay in the processor's cache
_MIX = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


@dataclass(frozen=True)
class Sample:
    """Code c owns rows `offsets[c]:offsets[c + 1]`, which are in no order that can be relied on."""

    offsets: Ints
    owners: Ints
    values: Floats
    subjects: Ints  # per code; a lower bound where it has more events than were taken

    def of(self, code: int) -> "Values":
        rows = slice(self.offsets[code], self.offsets[code + 1])
        finite = np.isfinite(self.values[rows])
        values, owners = self.values[rows][finite], self.owners[rows][finite]
        order = np.lexsort((owners, values))
        _, owner, sizes = np.unique(owners[order], return_inverse=True, return_counts=True)
        votes = np.append(0, np.cumsum(1 / sizes[owner])) / max(len(sizes), 1)
        return Values(values[order].astype(np.float64), votes, len(sizes))


@dataclass(frozen=True)
class Values:
    """One code's values in order. `votes[i]` is the first i's share if each subject counts once."""

    ordered: NDArray[np.float64]
    votes: NDArray[np.float64]
    subjects: int


def draw_sample(binned: Binned, events: Ints, wanted: arrays.Mask, compute: Compute) -> Sample:
    """`events` and `wanted` go by code."""
    sizes = events[wanted]
    fitting = (most for most in ROWS_PER_CODE if np.minimum(sizes, most).sum() <= MOST_ROWS)
    chance = wanted * np.minimum(next(fitting, ROWS_PER_CODE[-1]) / np.maximum(events, 1), 1)
    code_of = np.append(binned.stems.code[binned.phrases.stem], 0)[binned.phrases.of_key]
    code_of = code_of.astype(np.int32)
    limits = np.ceil(chance * 2.0**32).astype(np.uint64)[code_of]
    parts = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))]
    parts += compute.spread("Sampling values", partial(_draw, code_of, limits), binned.dataset.runs)
    codes, owners, values = (np.concatenate(column) for column in zip(*parts, strict=True))
    roster = max(len(binned.dataset.roster), 1)
    keys = codes.astype(np.int64) * roster + owners
    order = np.argsort(keys)
    subjects = np.bincount(codes[order[arrays.changes(keys[order])]], minlength=len(events))
    offsets = arrays.offsets_of(np.bincount(codes, minlength=len(events)))
    return Sample(offsets, owners[order], values[order], subjects)


def _draw(
    code_of: NDArray[np.int32], limits: arrays.Keys, run: StoredRun
) -> tuple[NDArray[np.int32], NDArray[np.int32], Floats]:
    owners = np.repeat(run["subjects"].astype(np.uint32), np.diff(run["offsets"]))
    times, values, keys = run["times"], run["values"], run["keys"]
    chosen = np.empty(len(owners), np.bool_)
    for start in range(0, len(owners), _BLOCK):
        block = slice(start, start + _BLOCK)
        hashes = times[block].view(np.uint64) * _MIX
        hashes += owners[block]
        hashes *= _MIX
        hashes ^= hashes >> _HALF
        hashes += values[block].view(np.uint32)
        hashes *= _MIX
        hashes >>= _HALF
        np.less(hashes, limits.take(keys[block]), out=chosen[block])
    rows = np.flatnonzero(chosen)
    return code_of[keys[rows]], owners[rows].astype(np.int32), values[rows]
