"""The first pass: reading every dataset's events into chunks, with one table of their codes."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from tokenloom.events.engine.chunks import (
    ROW_COLUMNS,
    Flaws,
    Piece,
    Roster,
    Spans,
    StoredRun,
    make_roster,
    read_piece,
)
from tokenloom.events.settings import TokenizerSettings
from tokenloom.io.collated import Collated, EventsFile, read_splits
from tokenloom.io.spill import Column, SpillStore
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, Ints
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice

_LEAST_MERGED = 1 << 19


@dataclass(frozen=True)
class Stems:
    """Stem i is `codes[code[i]]` with `texts[text[i]]`. A null in `texts` stands for no text."""

    codes: pa.Array
    texts: pa.Array
    code: Ints
    text: Ints


class StemCollector:
    """Runs wait until they outweigh what is known, which keeps both time and memory linear."""

    def __init__(self) -> None:
        self._strings = dict.fromkeys(("code", "text"), pa.array([], pa.large_string()))
        self._pairs = np.empty(0, np.int64)
        self._waiting: list[tuple[StoredRun, pa.Table]] = []
        self._waiting_stems = 0

    def add(self, run: StoredRun, stems: pa.Table) -> None:
        """By the time of `finish`, the run has its `kinds`."""
        self._waiting.append((run, stems))
        self._waiting_stems += len(stems)
        if self._waiting_stems >= max(len(self._pairs), _LEAST_MERGED):
            self._merge()

    def finish(self) -> Stems:
        self._merge()
        return Stems(self._strings["code"], self._strings["text"], *np.divmod(self._pairs, 1 << 32))

    def _merge(self) -> None:
        # Arrow numbers values by first occurrence, so what is known keeps its numbers.
        numbers = {}
        for name, known in self._strings.items():
            new = (stems[name].combine_chunks().cast(known.type) for _, stems in self._waiting)
            encoded = pa.concat_arrays([known, *new]).dictionary_encode("encode")
            self._strings[name] = encoded.dictionary
            numbers[name] = encoded.indices[len(known) :].to_numpy().astype(np.int64)
        pairs = np.append(self._pairs, numbers["code"] << 32 | numbers["text"])
        encoded = pa.array(pairs).dictionary_encode()
        kinds, start = encoded.indices.to_numpy(), len(self._pairs)
        for run, stems in self._waiting:
            run.columns |= run.keep("kinds", kinds=kinds[start : start + len(stems)].copy())
            start += len(stems)
        self._pairs, self._waiting, self._waiting_stems = encoded.dictionary.to_numpy(), [], 0


@dataclass(frozen=True)
class StoredPiece:
    """A `Piece` as plain arrays, which stay on the shelf until they are asked for."""

    shelf: SpillStore
    name: str
    columns: Mapping[str, Column]

    @property
    def rows(self) -> int:
        return int(self.columns["rows"][:][0])

    def flaws(self) -> Flaws:
        found = json.loads(self.columns["flaws"][:].tobytes())
        return {kind: Counter(counts) for kind, counts in found.items()}

    def table(self, name: str) -> pa.Table:
        return pa.ipc.open_stream(pa.py_buffer(self.columns[name][:])).read_all()

    def content(self) -> tuple[StoredRun, Spans] | None:
        if "subjects" not in self.columns:
            return None
        own = {name: self.columns[name] for name in ROW_COLUMNS}
        spans = Spans(*self.columns["spans"][:].reshape(len(fields(Spans)), -1))
        return StoredRun(self.shelf, self.name, own), spans


@dataclass(frozen=True)
class Reader:
    file: EventsFile
    roster: Roster
    fused: bool
    most_rows: int
    shelf: SpillStore
    name: str

    def __call__(self, task: tuple[int, list[int]]) -> list[StoredPiece]:
        """The task is its first row, and its row groups."""
        row, row_groups = task
        if found := self._found(row, row + sum(self.file.row_groups[n] for n in row_groups)):
            return found
        pieces = []
        for table in self.file.read(row_groups, self.most_rows):
            piece = read_piece(table, self.roster, self.file.path, row, self.fused)
            pieces.append(self._keep(f"{self.name}-{row}", piece, len(table)))
            row += len(table)
        return pieces

    def _found(self, row: int, end: int) -> list[StoredPiece]:
        pieces = []
        while row < end:
            if (columns := self.shelf.find(name := f"{self.name}-{row}")) is None:
                return []
            pieces.append(StoredPiece(self.shelf, name, columns))
            row += pieces[-1].rows
        return pieces

    def _keep(self, name: str, piece: Piece, rows: int) -> StoredPiece:
        columns = {
            "rows": np.array([rows]),
            "flaws": np.frombuffer(json.dumps(piece.flaws).encode(), np.uint8),
            "stems": _packed(piece.stems),
            "strangers": _packed(pa.table({"id": piece.strangers})),
        }
        if piece.content:
            run, spans = piece.content
            columns |= {column: getattr(run, column) for column in ROW_COLUMNS}
            columns["spans"] = np.concatenate(list(vars(spans).values()))
        return StoredPiece(self.shelf, name, self.shelf.keep(name, **columns))


def _packed(table: pa.Table) -> np.ndarray:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


# The most that the passes hold at once, for rows in random order with distinct values.
_BYTES_PER_EVENT = 40
_LAYOUT = 2  # of stored pieces. Raise it when they change, so that no run resumes from older ones.


@dataclass(frozen=True)
class Dataset:
    source: Collated
    time_type: pa.DataType
    subjects_with_split: int
    roster: Roster
    spans: Spans
    flaws: Flaws
    file_notices: list[Notice]
    runs: list[StoredRun]
    shelf: SpillStore
    name: str  # stands for its runs on the shelf


def scan(
    sources: Sequence[Collated], settings: TokenizerSettings, compute: Compute
) -> tuple[list[Dataset], Stems]:
    files = [EventsFile(s.events.absolute() if compute.cluster else s.events) for s in sources]
    fits = sum(file.rows for file in files) * _BYTES_PER_EVENT <= compute.spare_memory
    shelf = SpillStore(None if fits and not compute.cluster else compute.scratch)
    stems = StemCollector()
    datasets = [
        _scan_dataset(source, file, place, settings, compute, shelf, stems)
        for place, (source, file) in enumerate(zip(sources, files, strict=True))
    ]
    return datasets, stems.finish()


def _scan_dataset(
    source: Collated,
    file: EventsFile,
    place: int,
    settings: TokenizerSettings,
    compute: Compute,
    shelf: SpillStore,
    stems: StemCollector,
) -> Dataset:
    splits = read_splits(source.splits)
    with_split = len(splits) - splits["split"].null_count
    strangers = pa.array([], file.id_type)
    # The splits stand for the dataset, since a mapped copy of its events has a new path each run.
    layout = (place, str(source.splits.resolve()), file.row_groups, compute.rows_per_task)
    # Subjects that the splits lack are rare, so they cost a second reading, not a census each run.
    while True:
        roster = make_roster(splits, strangers, settings.shuffle_rows)
        name = _name(*layout, len(roster)) if shelf.folder else ""
        spans, flaws, runs = _no_spans(len(roster)), defaultdict[str, Counter[str]](Counter), []
        read = Reader(file, roster, settings.fused, 2 * compute.rows_per_task, shelf, name)
        known = len(strangers)
        for pieces in compute.spread("Reading events", read, _tasks(file, compute.rows_per_task)):
            for piece in pieces:
                for kind, counts in piece.flaws().items():
                    flaws[kind].update(counts)
                if len(unlisted := piece.table("strangers")["id"]):
                    strangers = pa.chunked_array([strangers, *unlisted.chunks]).unique()
                if len(strangers) == known and (content := piece.content()):
                    run, own_spans = content
                    _widen(spans, run["subjects"], own_spans)
                    stems.add(run, piece.table("stems"))
                    runs.append(run)
        if len(strangers) == known:
            notices = file.notices()
            return Dataset(
                source, file.time_type, with_split, roster, spans, flaws, notices, runs, shelf, name
            )
        for run in runs:
            run.columns.clear()


def _name(*parts: object) -> str:
    """The scratch folder stands for the inputs and settings, and this for all else."""
    from importlib.metadata import version

    return hashlib.sha256(repr((version("tokenloom"), _LAYOUT, *parts)).encode()).hexdigest()[:12]


def _tasks(file: EventsFile, rows_per_task: int) -> list[tuple[int, list[int]]]:
    """Neighbouring row groups that start in the same stretch of rows, with their first row."""
    tasks: dict[int, tuple[int, list[int]]] = {}
    first_row = 0
    for index, rows in enumerate(file.row_groups):
        if rows:
            tasks.setdefault(first_row // rows_per_task, (first_row, []))[1].append(index)
        first_row += rows
    return list(tasks.values())


def _no_spans(subjects: int) -> Spans:
    starts = (0, LATEST_TIME, NO_TIME, LATEST_TIME, LATEST_TIME, LATEST_TIME)
    return Spans(*(np.full(subjects, start) for start in starts))


def _widen(spans: Spans, subjects: Ints, more: Spans) -> None:
    spans.events[subjects] += more.events
    spans.last[subjects] = np.maximum(spans.last[subjects], more.last)
    for name in ("first", "first_after_birth", "birth", "death"):
        earliest = getattr(spans, name)
        earliest[subjects] = np.minimum(earliest[subjects], getattr(more, name))
