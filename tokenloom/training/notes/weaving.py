"""Writing timelines again with notes in them, a row group at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.events import stored
from tokenloom.events.engine.timelines import encode_timelines
from tokenloom.events.learned import Learned, Lookup, NoteRange
from tokenloom.events.note_range import with_notes
from tokenloom.events.stored import TIMELINES_FILE, require_made_by
from tokenloom.io.parquet_input import opened
from tokenloom.io.parquet_joining import join_parts
from tokenloom.io.publishing import Staging
from tokenloom.io.spill import SpillStore
from tokenloom.support.arrays import (
    NO_TIME,
    Ints,
    changes,
    filled,
    first_above,
    list_offsets,
    lists,
    offsets_of,
    ranges,
    ticks_per_second,
    totals,
)
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, plural
from tokenloom.training.notes.index import (
    NoteIndex,
    NoteSource,
    NoteSubwords,
    index_notes,
    note_pieces,
    spill_subwords,
)
from tokenloom.training.notes.tracing import NOTE_TOKENS_FILE, SPAN_LISTS, trace_schema

_MARKERS = 2  # one opens each note, and one closes it

_NOTICES = {
    "notes_without_time": "Left out {notes} with no time. Fill in the corpus's time_column, "
    "or take them out of the corpus.",
    "notes_of_unknown_subjects": "Left out {notes} with no subject, or one that has no timeline. "
    "Ids match as text, so 007 is not 7. Correct the corpus's subject_column, or take them out "
    "of the corpus.",
    "notes_without_text": "Left out {notes} with no text after cleaning.",
    "notes_of_untimed_subjects": "Left out {notes} of subjects whose events have no times.",
    "notes_after_last_event": "Left out {notes} written after the subject's last event. "
    "To keep them, collate an event at each note's time.",
    "notes_before_first_event": "Moved {notes} written before the subject's first event to the "
    "time of that event.",
    "cut_notes": "Cut {notes} at max_tokens, which left out {subwords}.",
}
# These two point to a fault in the corpus. The others follow from ordinary records and settings.
_NEED_ACTION = ("notes_without_time", "notes_of_unknown_subjects")
_COUNTED = ("notes", "woven_notes", "note_tokens", "tokens", *_NOTICES, "cut_subwords")


@dataclass(frozen=True)
class Woven:
    """What `weave` counted, and what it has to tell the user."""

    counts: dict[str, int]
    notices: list[Notice]


@dataclass(frozen=True)
class _Chunk:
    """Rows of one row group. The first is row `skip` of the group and `first_row` of the file."""

    group: int
    skip: int
    first_row: int
    rows: int


@dataclass(frozen=True)
class _Insertions:
    """The notes to insert. `positions` are the flat indices of the event tokens they precede."""

    notes: Ints
    rows: Ints
    ticks: Ints
    positions: Ints


def weave(
    timelines: Path,
    sources: Sequence[NoteSource],
    learned: Learned,
    staging: Staging,
    compute: Compute,
) -> Woven:
    """Stage the timelines with notes in them, and the file that traces each note token."""
    note_range = _checked_range(timelines, sources, learned)
    with opened(timelines) as file:
        footer, schema = file.metadata, file.schema_arrow
        subjects = file.read(["subject_id"])["subject_id"].combine_chunks()
    footer_keys, target = stored.footer_for(learned.fingerprint), staging.path(TIMELINES_FILE)
    with (
        TemporaryDirectory(dir=target.parent) as scratch,
        pq.ParquetWriter(
            staging.path(NOTE_TOKENS_FILE),
            trace_schema(subjects.type).with_metadata(footer_keys),
            compression="zstd",
            use_dictionary=False,
            write_statistics=["subject_id"],
        ) as traces,
    ):
        spilled = spill_subwords(sources, note_range.max_tokens, SpillStore(Path(scratch)), compute)
        index, counts = index_notes(
            sources, subjects, schema.field("times").type.value_type, spilled.kept
        )
        chunks = list(_chunks(footer, index, spilled, compute.rows_per_task))
        work = partial(_weave_chunk, timelines, footer, index, spilled, note_range)

        def parts() -> Iterator[memoryview]:
            for part, traced, counted in compute.map("Weaving notes", work, chunks):
                counts.update(counted)
                if len(traced):
                    traces.write_table(traced)
                yield np.frombuffer(part, np.uint8).data

        join_parts(parts(), schema.with_metadata(footer_keys), target)
    return Woven({name: counts[name] for name in _COUNTED}, _notices(counts))


def _checked_range(timelines: Path, sources: Sequence[NoteSource], learned: Learned) -> NoteRange:
    if (notes := learned.notes) is None:
        raise TokenloomError("The tokenizer has no tokens for notes. Give it the key notes.")
    with_notes(learned, note_pieces(sources), notes.max_tokens)  # refuses other pieces
    before = replace(learned, lookup=Lookup(learned.lookup.words[: notes.first]), notes=None)
    try:
        require_made_by(timelines, learned.fingerprint)
    except TokenloomError:
        # Events have the same tokens before and after a tokenizer gets its range.
        if notes.end < len(learned.lookup):
            raise
        require_made_by(timelines, before.fingerprint)
    return notes


def _chunks(
    footer: pq.FileMetaData, index: NoteIndex, spilled: NoteSubwords, most_subwords: int
) -> Iterator[_Chunk]:
    """Divide the row groups where their notes would make them too large."""
    before = offsets_of(totals(index.rows, spilled.kept[index.notes] + _MARKERS, footer.num_rows))
    first = 0
    for group in range(footer.num_row_groups):
        rows = footer.row_group(group).num_rows
        shares = (before[first : first + rows] - before[first]) // most_subwords
        skips = np.flatnonzero(changes(shares)).tolist()
        for skip, end in zip(skips, [*skips[1:], rows], strict=False):
            yield _Chunk(group, skip, first + skip, end - skip)
        first += rows


def _weave_chunk(
    path: Path,
    footer: pq.FileMetaData,
    index: NoteIndex,
    spilled: NoteSubwords,
    note_range: NoteRange,
    chunk: _Chunk,
) -> tuple[bytes, pa.Table, Counter[str]]:
    with opened(path, footer) as file:
        group = file.read_row_group(chunk.group, use_threads=False)
    plain = group.slice(chunk.skip, chunk.rows)
    if note_range.holds(pc.list_flatten(plain["tokens"]).to_numpy()).any():
        raise TokenloomError(f"{path} holds notes already. Give the timelines without them.")
    woven, traces, counts = _splice(plain, chunk.first_row, index, spilled, note_range)
    return encode_timelines(woven), traces, counts


def _splice(
    plain: pa.Table, first_row: int, index: NoteIndex, spilled: NoteSubwords, note_range: NoteRange
) -> tuple[pa.Table, pa.Table, Counter[str]]:
    """Insert the notes into `plain`, which holds the timelines from `first_row` of their file.

    Return the new timelines, their rows of note_tokens.parquet, and the counts.
    """
    offsets = list_offsets(plain["tokens"])
    times = _flat(plain["times"])
    event_ticks = filled(times.view(pa.int64()), NO_TIME)
    insertions, counts = _find_insertions(index, first_row, offsets, event_ticks)
    kept, lost = spilled.kept[insertions.notes], spilled.lost[insertions.notes]
    subwords, widths = spilled.read(insertions.notes), kept + _MARKERS
    bounds = offsets_of(widths)

    tokens = np.full(bounds[-1], note_range.closing, np.uint32)
    tokens[bounds[:-1]] = note_range.opening
    tokens[ranges(bounds[:-1] + 1, kept)] = subwords["tokens"] + note_range.first_subword
    added = {
        "tokens": pa.array(tokens),
        "times": pa.array(np.repeat(insertions.ticks, widths)).view(times.type),
    }
    if "hours_to_end_time" in plain.column_names:
        hours = _hours_left(_flat(plain["hours_to_end_time"]), event_ticks, insertions, times.type)
        added["hours_to_end_time"] = hours.take(np.repeat(np.arange(len(widths)), widths))
    new_offsets = offsets + offsets_of(totals(insertions.rows, widths, len(plain)))
    starts = insertions.positions + bounds[:-1]

    traces = [
        plain["subject_id"].take(insertions.rows),
        starts - new_offsets[insertions.rows],
        index.corpora.take(insertions.notes).dictionary_decode(),
        index.document_ids.take(insertions.notes),
        *(lists(offsets_of(kept), pa.array(subwords[name])) for name in SPAN_LISTS),
    ]
    counts.update(
        woven_notes=len(kept),
        note_tokens=len(tokens),
        tokens=int(new_offsets[-1]),
        cut_notes=int(np.count_nonzero(lost)),
        cut_subwords=int(lost.sum()),
    )
    woven = _merged(plain, added, ranges(starts, widths), new_offsets)
    return woven, pa.table(traces, schema=trace_schema(plain["subject_id"].type)), counts


def _find_insertions(
    index: NoteIndex, first_row: int, offsets: Ints, event_ticks: Ints
) -> tuple[_Insertions, Counter[str]]:
    """Find where each note goes in its timeline, and count those left out or moved."""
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
    return _Insertions(notes, rows, ticks, first_above(event_ticks, ticks, begin, end)), counts


def _hours_left(
    hours: pa.Array, event_ticks: Ints, insertions: _Insertions, time_type: pa.DataType
) -> pa.Array:
    """Give each note its hours to the end time, from the token before: timelines lack that time."""
    before = insertions.positions - 1
    elapsed = (insertions.ticks - event_ticks[before]) // ticks_per_second(time_type)
    seconds = pc.round(pc.multiply(hours.take(before), 3600.0))
    return pc.divide(pc.subtract(seconds, pa.array(elapsed.astype(np.float64))), 3600.0)


def _merged(
    plain: pa.Table, added: dict[str, pa.Array], positions: Ints, offsets: Ints
) -> pa.Table:
    """Insert into each list column its added values at `positions`, or nulls if it has none."""
    events = int(offsets[-1]) - len(positions)
    from_events = np.ones(offsets[-1], np.bool_)
    from_events[positions] = False
    order = np.empty(offsets[-1], np.int32)
    order[from_events], order[positions] = np.arange(events), np.arange(events, offsets[-1])
    columns = []
    for field, column in zip(plain.schema, plain.columns, strict=True):
        if pa.types.is_list(field.type):
            extra = added.get(field.name, pa.nulls(len(positions), field.type.value_type))
            columns.append(lists(offsets, pa.concat_arrays([_flat(column), extra]).take(order)))
        else:
            columns.append(column)
    return pa.table(columns, schema=plain.schema)


def _flat(column: pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks().flatten()


def _notices(counts: Counter[str]) -> list[Notice]:
    subwords = plural(counts["cut_subwords"], "subword")
    return [
        Notice(
            kind,
            count,
            message.format(notes=plural(count, "note"), subwords=subwords),
            needs_action=kind in _NEED_ACTION,
        )
        for kind, message in _NOTICES.items()
        if (count := counts[kind])
    ]
