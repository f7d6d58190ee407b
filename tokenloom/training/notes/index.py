"""Which timeline each note belongs to and when, in the order in which notes are woven."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.support.arrays import LATEST_TIME, Ints, filled, ticks_per_second
from tokenloom.support.errors import TokenloomError
from tokenloom.training.notes.sources import NoteSource, read_headers


@dataclass(frozen=True)
class Index:
    """`notes` numbers the usable notes through the corpora; `rows` and `ticks` go with it.

    `corpora` and `document_ids` are looked up by that number.
    """

    notes: Ints
    rows: Ints
    ticks: Ints
    corpora: pa.Array
    document_ids: pa.Array


def index_notes(
    sources: Sequence[NoteSource], subjects: pa.Array, time_type: pa.DataType, lengths: Ints
) -> tuple[Index, Counter[str]]:
    """A note that is left out is counted once, under its first fault."""
    parts = [_located(source, subjects, time_type) for source in sources]
    table = pa.concat_tables(parts)
    rows, ticks, early_by = (table[name].to_numpy() for name in ("row", "ticks", "early_by"))
    faults = {
        "notes_without_time": ~table["timed"].to_numpy(),
        "notes_of_unknown_subjects": rows < 0,
        "notes_without_text": lengths == 0,
    }
    usable, counts = np.ones(len(table), np.bool_), Counter(notes=len(table))
    for name, faulty in faults.items():
        counts[name] = int(np.count_nonzero(usable & faulty))
        usable &= ~faulty
    notes = np.flatnonzero(usable)
    # The sort is stable, so simultaneous notes stay in the order of their corpora and rows.
    notes = notes[np.lexsort((-early_by[notes], ticks[notes], rows[notes]))]
    corpora = pa.DictionaryArray.from_arrays(
        np.repeat(np.arange(len(parts), dtype=np.int32), [len(part) for part in parts]),
        [source.corpus for source in sources],
    )
    ids = table["document_id"].combine_chunks()
    return Index(notes, rows[notes], ticks[notes], corpora, ids), counts


def _located(source: NoteSource, subjects: pa.Array, time_type: pa.DataType) -> pa.Table:
    headers = read_headers(source)
    times = _on_clock(source.corpus, headers["time"].combine_chunks(), time_type.tz)
    ticks, early_by = _rounded_up(times, time_type)
    rows = pc.index_in(headers["subject_id"].cast(pa.string()), subjects.cast(pa.string()))
    return pa.table(
        {
            "document_id": headers["document_id"].cast(pa.large_string()),
            "row": rows.fill_null(-1),
            "timed": times.is_valid(),
            "ticks": ticks,
            "early_by": early_by,
        }
    )


def _on_clock(corpus: str, times: pa.Array, zone: str | None) -> pa.Array:
    if zone and not times.type.tz:
        # Where clocks change, the later reading never shows a note before it was written.
        return pc.assume_timezone(times, zone, ambiguous="latest", nonexistent="latest")
    if times.type.tz and not zone and times.null_count < len(times):
        raise TokenloomError(
            f'The times of the corpus "{corpus}" have a time zone and those of the events have '
            "none, so they cannot be put in order. Give the events their zone, or write the "
            "notes' times without one, as the events' clock showed them."
        )
    return times


def _rounded_up(times: pa.Array, time_type: pa.DataType) -> tuple[Ints, Ints]:
    """Ticks in the events' unit, and the nanoseconds that rounding added."""
    own, wanted = ticks_per_second(times.type), ticks_per_second(time_type)
    ticks = filled(times.view(pa.int64()), 0)
    if own > wanted:
        step = own // wanted
        return -(-ticks // step), -ticks % step * (10**9 // own)
    # A year such as 9999 does not fit in nanoseconds, and must not wrap round into a stay.
    limit = LATEST_TIME // (wanted // own)
    return ticks.clip(-limit, limit) * (wanted // own), np.zeros(len(ticks), np.int64)
