"""The pass that bins every value. Equals the readable step `bin_data`.

A phrase is a stem with a bin, or with none: all that decides an event's words. Only the phrases
that occur are ever spelled.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.bins import Bins
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.tuned import arrays
from tokenloom.events.tuned.arrays import Floats, Ints, Mask
from tokenloom.events.tuned.runs import Run
from tokenloom.events.tuned.scan import Dataset, Stems
from tokenloom.support.compute import Compute

NO_BIN = -1
_BLOCK = 1 << 16  # rows; the search's temporaries then stay in the processor's cache


@dataclass(frozen=True)
class Phrases:
    stem: Ints
    bin: Ints
    place_in_bins: Ints  # of the stem's code, or -1
    events: Ints
    training_events: Ints
    values_without_breaks: Counter[str]


@dataclass(frozen=True)
class _Breaks:
    """One row per code, padded to a power of two. Row 0 serves the codes without breaks."""

    table: Floats
    row_of_stem: Ints

    @property
    def slots(self) -> int:
        """No bin, then bins 0, 1 and so on."""
        return int(self.table.shape[1]) + 1


def bin_values(
    datasets: Sequence[Dataset],
    stems: Stems,
    bins: Bins,
    settings: TokenizerSettings,
    compute: Compute,
) -> Phrases:
    """Relabel the datasets' runs in place, from stems to the phrases returned."""
    breaks = _lay_out(bins, stems)
    places = [(dataset, index) for dataset in datasets for index in range(len(dataset.runs))]
    counts = []
    for (dataset, index), (run, *run_counts) in zip(
        places, compute.map("Binning values", partial(_bin_run, breaks), places), strict=True
    ):
        dataset.runs[index] = run
        counts.append(run_counts)

    local = [np.empty(0, np.int64), *(dataset.runs[index].kinds for dataset, index in places)]
    distinct, numbers = arrays.renumber(np.concatenate(local), len(stems.code) * breaks.slots)
    events, training_events = np.zeros((2, len(distinct)), np.int64)
    of_runs = np.split(numbers, np.cumsum([len(kinds) for kinds in local]))[1:-1]
    for (dataset, index), kinds, (everyone, training) in zip(places, of_runs, counts, strict=True):
        dataset.runs[index] = replace(dataset.runs[index], kinds=kinds)
        events[kinds] += everyone
        training_events[kinds] += training

    stem, slot = np.divmod(distinct, breaks.slots)
    unbroken = (slot > 0) & (breaks.row_of_stem[stem] == 0)
    by_code = arrays.totals(stems.code[stem[unbroken]], events[unbroken], len(stems.codes))
    named = zip(
        stems.codes.filter(by_code > 0).to_pylist(), by_code[by_code > 0].tolist(), strict=True
    )
    if not settings.bin_codes_without_breaks:
        slot[unbroken] = 0
    place = breaks.row_of_stem[stem] - 1
    return Phrases(stem, slot + NO_BIN, place, events, training_events, Counter(dict(named)))


def _lay_out(bins: Bins, stems: Stems) -> _Breaks:
    sizes = np.array([len(breaks) for breaks in bins.breaks], np.int64)
    width = 1 << int(sizes.max(initial=0)).bit_length()
    table = np.full((len(bins) + 1, width), np.inf, np.float32)
    if len(bins):
        table[1:][np.arange(width) < sizes[:, None]] = np.concatenate(bins.breaks)
    known = pc.index_in(stems.codes, value_set=pa.array(bins.codes, stems.codes.type))
    return _Breaks(table, (arrays.filled(known, -1).astype(np.int64) + 1)[stems.code])


def _bin_run(breaks: _Breaks, place: tuple[Dataset, int]) -> tuple[Run, Ints, Ints]:
    """The run labelled by phrase, and the count of each: in all, and among training subjects."""
    dataset, index = place
    run = dataset.runs[index]
    keys = run.labels.astype(np.int64)
    keys *= breaks.slots
    finite = np.isfinite(run.values)
    if finite.any():
        rows = breaks.row_of_stem[run.kinds] * breaks.table.shape[1]
        for start in range(0, len(keys), _BLOCK):
            block = slice(start, start + _BLOCK)
            found = _search(breaks.table, rows.take(run.labels[block]), run.values[block])
            keys[block] += _slots(found, finite[block])
    distinct, labels = arrays.renumber(keys, len(run.kinds) * breaks.slots)
    stem, slot = np.divmod(distinct, breaks.slots)
    kinds = run.kinds[stem].astype(np.int64) * breaks.slots + slot
    training = labels[run.rows_of(dataset.roster.trains)]
    everyone, trained = (np.bincount(rows, minlength=len(kinds)) for rows in (labels, training))
    return replace(run, labels=labels, kinds=kinds), everyone, trained


def _search(table: Floats, places: Ints, values: Floats) -> Ints:
    """How many breaks of the row that starts at each place are at or below the value."""
    flat, width = table.ravel(), table.shape[1]
    step = width // 2
    while step:
        places += (flat[step - 1 :].take(places) <= values) * np.int16(step)
        step //= 2
    places &= width - 1
    return places


def _slots(found: Ints, finite: Mask) -> Ints:
    found -= NO_BIN
    found *= finite
    return found
