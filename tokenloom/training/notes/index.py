"""Reading the notes to insert: their subwords, and the timeline and time of each.

Notes are numbered from 0, through all the corpora in turn.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.io.parquet_input import opened
from tokenloom.io.spill import OnDisk, SpillStore
from tokenloom.support.arrays import (
    LATEST_TIME,
    Ints,
    filled,
    list_offsets,
    offsets_of,
    ranges,
    ticks_per_second,
)
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text import stored
from tokenloom.text.bundles.storage import read_manifest, read_vocabularies
from tokenloom.text.encoded import SCHEMAS

_COLUMNS = ["document_id", "subject_id", "time"]

_COPIED = ("tokens", "raw_starts", "raw_ends")
_READ = pa.schema(SCHEMAS["subword"].field(name) for name in (*_COPIED, "is_added"))
_RECORD = np.dtype([(name, np.int32) for name in (*_COPIED, "subword_positions")])


@dataclass(frozen=True)
class NoteSource:
    """A corpus's `documents.parquet` and `subword.parquet`, whose rows correspond."""

    corpus: str
    documents: Path
    subwords: Path


def note_pieces(sources: Sequence[NoteSource]) -> list[str]:
    """Return the subword vocabulary that these corpora must share, in the order of its ids."""
    if not sources:
        raise TokenloomError("notes lists no corpus. Name one, or leave notes out.")
    pieces = _pieces(sources[0])
    for source in sources[1:]:
        if _pieces(source) != pieces:
            raise TokenloomError(
                f'The corpora "{sources[0].corpus}" and "{source.corpus}" have different subword '
                "vocabularies, and a tokenizer has room for one. Give both the same subword "
                "source in native mode, or join them in one corpus."
            )
    return pieces


def _pieces(source: NoteSource) -> list[str]:
    folder = source.subwords.parent
    manifest = read_manifest(folder)
    if manifest["documents"] != stored.read_fingerprint(source.documents):
        raise TokenloomError(
            f"{source.subwords} was not made from {source.documents}. Build the bundle again."
        )
    return read_vocabularies(folder, manifest)["subword"].id_to_token_strings


@dataclass(frozen=True)
class NoteSubwords:
    """All notes' subwords, on disk. Note n keeps `kept[n]` of them, and `lost[n]` were cut off."""

    records: OnDisk
    starts: Ints
    kept: Ints
    lost: Ints

    def read(self, notes: Ints) -> NDArray[Any]:
        return self.records.gather(self.starts[notes], self.kept[notes])


def spill_subwords(
    sources: Sequence[NoteSource], max_tokens: int, store: SpillStore, compute: Compute
) -> NoteSubwords:
    """Copy each note's first `max_tokens` subwords to the store, where any note is one read.

    A corpus is in the order of its source and timelines are by subject, so neither can be streamed
    in the other's order.
    """
    groups = [group for source in sources for group in stored.row_group_handles(source.subwords)]
    counts = [np.empty((2, 0), np.int64)]

    def parts() -> Iterator[NDArray[Any]]:
        for records, own in compute.map(
            "Reading notes", partial(_first_subwords, max_tokens), groups
        ):
            counts.append(own)
            yield records

    records = store.keep_joined("subwords", parts(), _RECORD)
    kept, lost = np.concatenate(counts, axis=1)
    return NoteSubwords(records, offsets_of(kept), kept, lost)


def _first_subwords(
    max_tokens: int, group: stored.RowGroup
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Take each note's first subwords, without added tokens. Also count those kept and lost."""
    table = group.read(_READ)
    offsets = list_offsets(table["tokens"])
    own = np.flatnonzero(pc.list_flatten(table["is_added"]).to_numpy() == 0)
    firsts = own.searchsorted(offsets)
    lengths = np.diff(firsts)
    kept = np.minimum(lengths, min(max_tokens, len(own)))
    chosen = own[ranges(firsts[:-1], kept)]
    records = np.empty(len(chosen), _RECORD)
    for name in _COPIED:
        records[name] = pc.list_flatten(table[name]).to_numpy()[chosen]
    records["subword_positions"] = chosen - np.repeat(offsets[:-1], kept)
    return records, np.stack([kept, lengths - kept])


@dataclass(frozen=True)
class NoteIndex:
    """The usable notes, sorted by timeline and time.

    `notes` has their numbers, `rows` their timelines' rows and `ticks` their times. `corpora` and
    `document_ids` are indexed by a note's number.
    """

    notes: Ints
    rows: Ints
    ticks: Ints
    corpora: pa.Array
    document_ids: pa.Array


def index_notes(
    sources: Sequence[NoteSource], subjects: pa.Array, time_type: pa.DataType, lengths: Ints
) -> tuple[NoteIndex, Counter[str]]:
    """Sort the usable notes, and count each of the others under its first fault."""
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
    return NoteIndex(notes, rows[notes], ticks[notes], corpora, ids), counts


def _located(source: NoteSource, subjects: pa.Array, time_type: pa.DataType) -> pa.Table:
    """Give each document's id, the row of its subject's timeline or -1, and its time."""
    with opened(source.documents) as file:
        if not set(_COLUMNS) <= set(file.schema_arrow.names):
            raise TokenloomError(
                f'The documents of the corpus "{source.corpus}" have no subjects and times. '
                "Give it a subject_column and a time_column."
            )
        headers = file.read(_COLUMNS)
    times = _in_zone(source.corpus, headers["time"].combine_chunks(), time_type.tz)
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


def _in_zone(corpus: str, times: pa.Array, zone: str | None) -> pa.Array:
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
    """Round times up to the events' unit. Return the ticks, and the nanoseconds added."""
    own, wanted = ticks_per_second(times.type), ticks_per_second(time_type)
    ticks = filled(times.view(pa.int64()), 0)
    if own > wanted:
        step = own // wanted
        return -(-ticks // step), -ticks % step * (10**9 // own)
    # A year such as 9999 does not fit in nanoseconds, and must not wrap round into a stay.
    limit = LATEST_TIME // (wanted // own)
    return ticks.clip(-limit, limit) * (wanted // own), np.zeros(len(ticks), np.int64)
