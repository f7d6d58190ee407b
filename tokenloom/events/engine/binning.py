"""Giving each value its bin, and dropping values outside their code's plausible range."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.engine.chunks import EventChunk
from tokenloom.events.engine.scan import CodeTexts, ScannedDataset
from tokenloom.events.engine.value_keys import NO_VALUE
from tokenloom.events.learned import Bins
from tokenloom.events.patterns import rules_for
from tokenloom.events.settings import TokenizerSettings
from tokenloom.io.spill import Column
from tokenloom.support import arrays
from tokenloom.support.arrays import Floats, Ints, Mask
from tokenloom.support.compute import Compute


def drop_implausible(
    dataset: ScannedDataset, code_texts: CodeTexts, settings: TokenizerSettings, compute: Compute
) -> None:
    """Changes the dataset's chunks in place, and counts what it drops among its anomalies."""
    codes = code_texts.codes.to_pylist()
    ranges = rules_for(codes, settings.value_ranges)
    # None becomes NaN, which no value is less or greater than.
    bounds = np.array([each or (None, None) for each in ranges], np.float32)
    dropped = np.zeros(len(codes), np.int64)
    results = compute.spread(
        "Checking values", partial(_drop, code_texts.code, bounds), dataset.chunks
    )
    for chunk, (columns, own_codes, counts) in zip(dataset.chunks, results, strict=True):
        chunk.columns |= columns
        dropped[own_codes] += counts
    dataset.anomalies["out_of_range"].update(
        {codes[c]: int(dropped[c]) for c in np.flatnonzero(dropped)}
    )


def _drop(
    code_of_pair: Ints, bounds: Floats, chunk: EventChunk
) -> tuple[Mapping[str, Column], Ints, Ints]:
    code, values = code_of_pair[chunk["kinds"]].take(chunk["labels"]), chunk["values"]
    outside = (values < bounds[:, 0].take(code)) | (values > bounds[:, 1].take(code))
    kept = chunk.keep("plausible", values=np.where(outside, NO_VALUE, values))
    return kept, *np.unique(code[outside], return_counts=True)


# A event_type is a code_text with a bin, or with none: all that decides an event's words. Only the event_types
# that occur are ever spelled. Every event_type that could occur has a key, which its rows are given.


NO_BIN = -1
_BLOCK = 1 << 16  # rows; the search's temporaries then stay in the processor's cache


@dataclass(frozen=True)
class EventTypes:
    of_id: Ints
    code_text: Ints
    bin: Ints
    index_in_bins: Ints  # of the code_text's code, or -1
    events: Ints
    training_events: Ints
    values_without_breaks: Counter[str]


@dataclass(frozen=True)
class _Breaks:
    """One row per code, padded to a power of two. Row 0 serves the codes without breaks."""

    table: Floats
    row_of_pair: Ints
    first_key: Ints  # of each code_text, then the number of keys: no bin, then bins 0, 1 and so on


def bin_values(
    datasets: Sequence[ScannedDataset],
    code_texts: CodeTexts,
    bins: Bins,
    settings: TokenizerSettings,
    compute: Compute,
) -> EventTypes:
    """Relabel the datasets' chunks in place, from code_texts to the keys of the event_types returned."""
    breaks = _lay_out(bins, code_texts)
    counts = np.zeros(2 * breaks.first_key[-1], np.int64)
    for dataset in datasets:
        work = partial(_bin_chunk, breaks, dataset.subject_index.trains)
        results = compute.spread("Binning values", work, dataset.chunks)
        for chunk, (keys, counted) in zip(dataset.chunks, results, strict=True):
            del chunk.columns["labels"], chunk.columns["kinds"]
            chunk.columns["type_ids"] = keys
            counts[counted["places"][:]] += counted["counts"][:]

    keys = np.flatnonzero(counts[::2] + counts[1::2])
    others, training_events = counts.reshape(-1, 2)[keys].T
    events, of_id = others + training_events, np.zeros(breaks.first_key[-1], np.int64)
    of_id[keys] = np.arange(len(keys))
    code_text = breaks.first_key.searchsorted(keys, "right") - 1
    slot = keys - breaks.first_key[code_text]
    unbroken = (slot > 0) & (breaks.row_of_pair[code_text] == 0)
    by_code = arrays.totals(
        code_texts.code[code_text[unbroken]], events[unbroken], len(code_texts.codes)
    )
    named = zip(
        code_texts.codes.filter(by_code > 0).to_pylist(), by_code[by_code > 0].tolist(), strict=True
    )
    if not settings.bin_codes_without_breaks:
        slot[unbroken] = 0
    place = breaks.row_of_pair[code_text] - 1
    without_breaks = Counter(dict(named))
    return EventTypes(
        of_id, code_text, slot + NO_BIN, place, events, training_events, without_breaks
    )


def _lay_out(bins: Bins, code_texts: CodeTexts) -> _Breaks:
    sizes = np.array([len(breaks) for breaks in bins.breaks], np.int64)
    width = 1 << int(sizes.max(initial=0)).bit_length()
    table = np.full((len(bins) + 1, width), np.inf, np.float32)
    if len(bins):
        table[1:][np.arange(width) < sizes[:, None]] = np.concatenate(bins.breaks)
    known = pc.index_in(code_texts.codes, value_set=pa.array(bins.codes, code_texts.codes.type))
    rows = (arrays.filled(known, -1).astype(np.int64) + 1)[code_texts.code]
    return _Breaks(table, rows, arrays.offsets_of(np.append(0, sizes)[rows] + 2))


def _bin_chunk(
    breaks: _Breaks, trains: Mask, chunk: EventChunk
) -> tuple[Column, Mapping[str, Column]]:
    """Each row's key, and the counts of twice the key, plus one for training subjects."""
    kinds, labels, values = chunk["kinds"], chunk["labels"], chunk["values"]
    first_keys, rows = breaks.first_key[kinds], breaks.row_of_pair[kinds] * breaks.table.shape[1]
    keys = np.empty(len(labels), np.int64)
    for start in range(0, len(keys), _BLOCK):
        block = slice(start, start + _BLOCK)
        own, finite = labels[block].astype(np.intp), np.isfinite(values[block])
        first_keys.take(own, out=keys[block], mode="clip")
        if finite.any():
            keys[block] += _slots(_search(breaks.table, rows.take(own), values[block]), finite)
    narrow = keys.astype(np.min_scalar_type(breaks.first_key[-1]))
    keys += keys
    keys += chunk.by_row(trains)
    places, counts = arrays.counted(keys, 2 * int(breaks.first_key[-1]))
    return chunk.keep("keys", keys=narrow)["keys"], chunk.keep(
        "counts", places=places, counts=counts
    )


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
