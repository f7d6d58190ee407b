"""Giving each value its bin, and so each event its type.

Every event type that could occur has a key, which follows from its code-text and bin. Rows get
keys in parallel. Only the types that do occur are then numbered, and later spelled.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tokenloom.events.engine.chunks import EventChunk
from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.learned import Bins
from tokenloom.events.settings import TokenizerSettings
from tokenloom.io.spill import Column
from tokenloom.support import arrays
from tokenloom.support.arrays import Floats, Ints, Mask
from tokenloom.support.compute import Compute

NO_BIN = -1
_BLOCK = 1 << 16  # rows; the search's temporaries then stay in the processor's cache


@dataclass(frozen=True)
class EventTypes:
    """The event types that occur. `of_key` gives a key's type, and the other arrays go by type."""

    of_key: Ints
    code_text: Ints
    bin: Ints
    index_in_bins: Ints  # of the type's code, or -1
    events: Ints
    training_by_dataset: Sequence[Ints]
    values_without_breaks: Counter[str]

    @property
    def training_events(self) -> Ints:
        return np.asarray(np.sum(self.training_by_dataset, axis=0))


@dataclass(frozen=True)
class _Breaks:
    """Each code's breaks as a row, padded to a power of two. Row 0 serves codes without any."""

    table: Floats
    row_of_code_text: Ints
    first_key: Ints  # by code-text, whose keys are: no bin, bin 0, 1... Last, the number of keys


def bin_values(
    datasets: Sequence[ScannedDataset],
    code_texts: CodeTexts,
    bins: Bins,
    settings: TokenizerSettings,
    compute: Compute,
) -> tuple[list[ScannedDataset], EventTypes]:
    """Return the datasets with `type_keys` in each chunk, and the event types that occur."""
    breaks = _lay_out(bins, code_texts)
    totals = np.zeros(breaks.first_key[-1], np.int64)
    binned, training = [], []
    for dataset in datasets:
        chunks, counts = [], np.zeros(2 * len(totals), np.int64)
        work = partial(_bin_chunk, breaks, dataset.subject_index.trains)
        results = compute.spread("Binning values", work, dataset.chunks)
        for chunk, own in zip(dataset.chunks, results, strict=True):
            chunks.append(chunk.with_columns({"type_keys": own["type_keys"]}))
            counts[own["cells"][:]] += own["counts"][:]
        binned.append(replace(dataset, chunks=chunks))
        totals += counts[::2] + counts[1::2]
        trained = np.flatnonzero(counts[1::2])
        training.append((trained, counts[1::2][trained]))

    keys = np.flatnonzero(totals)
    events, of_key = totals[keys], np.zeros(len(totals), np.int64)
    of_key[keys] = np.arange(len(keys))
    training_events = [arrays.totals(of_key[own], sizes, len(keys)) for own, sizes in training]
    code_text = breaks.first_key.searchsorted(keys, "right") - 1
    slot = keys - breaks.first_key[code_text]
    unbroken = (slot > 0) & (breaks.row_of_code_text[code_text] == 0)
    without_breaks = code_texts.count_by_code(code_text[unbroken], events[unbroken])
    if not settings.bin_codes_without_breaks:
        slot[unbroken] = 0
    index_in_bins = breaks.row_of_code_text[code_text] - 1
    return binned, EventTypes(
        of_key, code_text, slot + NO_BIN, index_in_bins, events, training_events, without_breaks
    )


def _lay_out(bins: Bins, code_texts: CodeTexts) -> _Breaks:
    rows = (bins.indices(code_texts.codes) + 1)[code_texts.code]
    return _Breaks(bins.padded, rows, arrays.offsets_of(np.append(0, bins.sizes)[rows] + 2))


def _bin_chunk(breaks: _Breaks, trains: Mask, chunk: EventChunk) -> Mapping[str, Column]:
    """Give each row its key, and count the events of each key.

    Cell `2 * key + 1` counts the training subjects' events, and cell `2 * key` the rest.
    """
    ids, local_ids, values = chunk["code_text_ids"], chunk["local_ids"], chunk["values"]
    first_keys, rows = breaks.first_key[ids], breaks.row_of_code_text[ids] * breaks.table.shape[1]
    keys = np.empty(len(local_ids), np.int64)
    for start in range(0, len(keys), _BLOCK):
        block = slice(start, start + _BLOCK)
        own, finite = local_ids[block].astype(np.intp), np.isfinite(values[block])
        first_keys.take(own, out=keys[block], mode="clip")
        if finite.any():
            slots = _search(breaks.table, rows.take(own), values[block])
            slots -= NO_BIN
            slots *= finite
            keys[block] += slots
    narrow = keys.astype(np.min_scalar_type(breaks.first_key[-1]))
    keys += keys
    keys += chunk.by_row(trains)
    cells, counts = arrays.counted(keys, 2 * int(breaks.first_key[-1]))
    return chunk.keep("binned", type_keys=narrow, cells=cells, counts=counts)


def _search(table: Floats, positions: Ints, values: Floats) -> Ints:
    """Count the breaks at or below each value, by binary search in the row at its flat position.

    >>> breaks = np.float32([[1, 2, 3, np.inf], [10, 20, 30, np.inf]])
    >>> _search(breaks, np.array([0, 4, 4]), np.float32([2, 5, 99])).tolist()
    [2, 0, 3]
    """
    flat, width = table.ravel(), table.shape[1]
    step = width // 2
    while step:
        positions += (flat[step - 1 :].take(positions) <= values) * np.int16(step)
        step //= 2
    positions &= width - 1
    return positions
