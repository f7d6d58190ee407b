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

from tokenloom.collated.parquet_input import opened
from tokenloom.events import stored
from tokenloom.events.learned import Learned, NoteRange
from tokenloom.events.lookup import Lookup
from tokenloom.events.note_range import with_notes
from tokenloom.events.stored import TIMELINES_FILE, require_made_by
from tokenloom.events.tuned.timelines import PARQUET_OPTIONS
from tokenloom.support.arrays import changes, offsets_of, totals
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, plural
from tokenloom.support.parquet_joining import encode_part, join_parts
from tokenloom.support.publishing import Staging
from tokenloom.training.notes.index import Index, index_notes
from tokenloom.training.notes.sources import NoteSource, note_pieces
from tokenloom.training.notes.spill import Spill, spill_subwords
from tokenloom.training.notes.splicing import splice
from tokenloom.training.notes.tracing import NOTE_TOKENS_FILE, trace_schema

__all__ = ["NOTE_TOKENS_FILE", "NoteSource", "Woven", "note_pieces", "weave"]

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
    counts: dict[str, int]
    notices: list[Notice]


@dataclass(frozen=True)
class _Stretch:
    """Rows of one row group. The first is row `skip` of the group and `first_row` of the file."""

    group: int
    skip: int
    first_row: int
    rows: int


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
    marks, target = stored.marks(learned.fingerprint), staging.path(TIMELINES_FILE)
    with (
        TemporaryDirectory(dir=target.parent) as scratch,
        pq.ParquetWriter(
            staging.path(NOTE_TOKENS_FILE),
            trace_schema(subjects.type).with_metadata(marks),
            **PARQUET_OPTIONS,
        ) as traces,
    ):
        spill = spill_subwords(sources, note_range.max_tokens, Path(scratch, "subwords"), compute)
        index, counts = index_notes(
            sources, subjects, schema.field("times").type.value_type, spill.kept
        )
        stretches = list(_stretches(footer, index, spill, compute.rows_per_task))
        work = partial(_woven, timelines, footer, index, spill, note_range)

        def parts() -> Iterator[memoryview]:
            for part, traced, counted in compute.map("Weaving notes", work, stretches):
                counts.update(counted)
                if len(traced):
                    traces.write_table(traced)
                yield np.frombuffer(part, np.uint8).data

        join_parts(parts(), schema.with_metadata(marks), target)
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


def _stretches(
    footer: pq.FileMetaData, index: Index, spill: Spill, most_subwords: int
) -> Iterator[_Stretch]:
    """Row groups, divided where their notes would make them too large."""
    before = offsets_of(totals(index.rows, spill.kept[index.notes] + 2, footer.num_rows))
    first = 0
    for group in range(footer.num_row_groups):
        rows = footer.row_group(group).num_rows
        shares = (before[first : first + rows] - before[first]) // most_subwords
        skips = np.flatnonzero(changes(shares)).tolist()
        for skip, end in zip(skips, [*skips[1:], rows], strict=False):
            yield _Stretch(group, skip, first + skip, end - skip)
        first += rows


def _woven(
    path: Path,
    footer: pq.FileMetaData,
    index: Index,
    spill: Spill,
    note_range: NoteRange,
    stretch: _Stretch,
) -> tuple[pa.Buffer, pa.Table, Counter[str]]:
    with opened(path, footer) as file:
        group = file.read_row_group(stretch.group, use_threads=False)
    plain = group.slice(stretch.skip, stretch.rows)
    if note_range.holds(pc.list_flatten(plain["tokens"]).to_numpy()).any():
        raise TokenloomError(f"{path} holds notes already. Give the timelines without them.")
    spliced = splice(plain, stretch.first_row, index, spill, note_range)
    return encode_part(spliced.timelines, **PARQUET_OPTIONS), spliced.traces, spliced.counts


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
