"""Putting notes into a table of timelines."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.learned import NoteRange
from tokenloom.support.arrays import (
    NO_TIME,
    Ints,
    filled,
    lists,
    offsets_of,
    ranges,
    ticks_per_second,
    totals,
)
from tokenloom.training.notes.index import Index
from tokenloom.training.notes.spill import Spill
from tokenloom.training.notes.tracing import SPAN_LISTS, trace_schema

_MARKERS = 2


@dataclass(frozen=True)
class Spliced:
    timelines: pa.Table
    traces: pa.Table
    counts: Counter[str]


@dataclass(frozen=True)
class _Placed:
    """The notes that stay. `places` are the flat positions of the event tokens they precede."""

    notes: Ints
    rows: Ints
    ticks: Ints
    places: Ints


def splice(
    plain: pa.Table, first_row: int, index: Index, spill: Spill, note_range: NoteRange
) -> Spliced:
    """`plain` holds the timelines from `first_row` of their file."""
    offsets = offsets_of(pc.list_value_length(plain["tokens"]).to_numpy())
    times = _flat(plain["times"])
    event_ticks = filled(times.view(pa.int64()), NO_TIME)
    placed, counts = _place(index, first_row, offsets, event_ticks)
    kept, lost = spill.kept[placed.notes], spill.lost[placed.notes]
    subwords, widths = spill.read(placed.notes), kept + _MARKERS
    bounds = offsets_of(widths)

    tokens = np.full(bounds[-1], note_range.closing, np.uint32)
    tokens[bounds[:-1]] = note_range.opening
    tokens[ranges(bounds[:-1] + 1, kept)] = subwords["tokens"] + note_range.first_subword
    added = {
        "tokens": pa.array(tokens),
        "times": pa.array(np.repeat(placed.ticks, widths)).view(times.type),
    }
    if "hours_to_end_time" in plain.column_names:
        hours = _hours_left(_flat(plain["hours_to_end_time"]), event_ticks, placed, times.type)
        added["hours_to_end_time"] = hours.take(np.repeat(np.arange(len(widths)), widths))
    new_offsets = offsets + offsets_of(totals(placed.rows, widths, len(plain)))
    starts = placed.places + bounds[:-1]

    traces = [
        plain["subject_id"].take(placed.rows),
        starts - new_offsets[placed.rows],
        index.corpora.take(placed.notes).dictionary_decode(),
        index.document_ids.take(placed.notes),
        *(lists(offsets_of(kept), pa.array(subwords[name])) for name in SPAN_LISTS),
    ]
    counts.update(
        woven_notes=len(kept),
        note_tokens=len(tokens),
        tokens=int(new_offsets[-1]),
        cut_notes=int(np.count_nonzero(lost)),
        cut_subwords=int(lost.sum()),
    )
    return Spliced(
        _merged(plain, added, ranges(starts, widths), new_offsets),
        pa.table(traces, schema=trace_schema(plain["subject_id"].type)),
        counts,
    )


def _place(
    index: Index, first_row: int, offsets: Ints, event_ticks: Ints
) -> tuple[_Placed, Counter[str]]:
    own = slice(*index.rows.searchsorted([first_row, first_row + len(offsets) - 1]))
    notes, rows, ticks = index.notes[own], index.rows[own] - first_row, index.ticks[own]
    begin, end = offsets[rows], offsets[rows + 1] - 1
    untimed = event_ticks[end] == NO_TIME
    late = ~untimed & (ticks > event_ticks[end])
    stays = ~(untimed | late)
    notes, rows, ticks, begin, end = (each[stays] for each in (notes, rows, ticks, begin, end))
    counts = Counter(
        notes_of_untimed_subjects=int(untimed.sum()),
        notes_after_last_event=int(late.sum()),
        notes_before_first_event=int((ticks < event_ticks[begin]).sum()),
    )
    ticks = np.maximum(ticks, event_ticks[begin])
    return _Placed(notes, rows, ticks, _first_later(event_ticks, ticks, begin, end)), counts


def _first_later(values: Ints, wanted: Ints, low: Ints, high: Ints) -> Ints:
    """A binary search in each sorted stretch at once. It gives `high` if none before is later."""
    while (searching := low < high).any():
        middle = (low + high) // 2
        onward = searching & (values[middle] <= wanted)
        low, high = np.where(onward, middle + 1, low), np.where(onward, high, middle)
    return low


def _hours_left(
    hours: pa.Array, event_ticks: Ints, placed: _Placed, time_type: pa.DataType
) -> pa.Array:
    """Counted on from the token before, since timelines do not hold the end time itself."""
    before = placed.places - 1
    elapsed = (placed.ticks - event_ticks[before]) // ticks_per_second(time_type)
    seconds = pc.round(pc.multiply(hours.take(before), 3600.0))
    return pc.divide(pc.subtract(seconds, pa.array(elapsed.astype(np.float64))), 3600.0)


def _merged(plain: pa.Table, added: dict[str, pa.Array], places: Ints, offsets: Ints) -> pa.Table:
    """Each list column with its added values at `places`, or nulls there if it has none."""
    events = int(offsets[-1]) - len(places)
    from_events = np.ones(offsets[-1], np.bool_)
    from_events[places] = False
    order = np.empty(offsets[-1], np.int32)
    order[from_events], order[places] = np.arange(events), np.arange(events, offsets[-1])
    columns = []
    for field, column in zip(plain.schema, plain.columns, strict=True):
        if pa.types.is_list(field.type):
            extra = added.get(field.name, pa.nulls(len(places), field.type.value_type))
            columns.append(lists(offsets, pa.concat_arrays([_flat(column), extra]).take(order)))
        else:
            columns.append(column)
    return pa.table(columns, schema=plain.schema)


def _flat(column: pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks().flatten()
