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
    Anomalies,
    EventChunk,
    Piece,
    SubjectIndex,
    SubjectSpans,
    index_subjects,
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
class CodeTexts:
    """Stem i is `codes[code[i]]` with `texts[text[i]]`. A null in `texts` stands for no text."""

    codes: pa.Array
    texts: pa.Array
    code: Ints
    text: Ints


class _CodeTextCollector:
    """Runs wait until they outweigh what is known, which keeps both time and memory linear."""

    def __init__(self) -> None:
        self._strings = dict.fromkeys(("code", "text"), pa.array([], pa.large_string()))
        self._pairs = np.empty(0, np.int64)
        self._waiting: list[tuple[EventChunk, pa.Table]] = []
        self._waiting_pairs = 0

    def add(self, chunk: EventChunk, code_texts: pa.Table) -> None:
        """By the time of `finish`, the chunk has its `kinds`."""
        self._waiting.append((chunk, code_texts))
        self._waiting_pairs += len(code_texts)
        if self._waiting_pairs >= max(len(self._pairs), _LEAST_MERGED):
            self._merge()

    def finish(self) -> CodeTexts:
        self._merge()
        return CodeTexts(
            self._strings["code"], self._strings["text"], *np.divmod(self._pairs, 1 << 32)
        )

    def _merge(self) -> None:
        # Arrow numbers values by first occurrence, so what is known keeps its numbers.
        numbers = {}
        for name, known in self._strings.items():
            new = (
                code_texts[name].combine_chunks().cast(known.type)
                for _, code_texts in self._waiting
            )
            encoded = pa.concat_arrays([known, *new]).dictionary_encode("encode")
            self._strings[name] = encoded.dictionary
            numbers[name] = encoded.indices[len(known) :].to_numpy().astype(np.int64)
        pairs = np.append(self._pairs, numbers["code"] << 32 | numbers["text"])
        encoded = pa.array(pairs).dictionary_encode()
        kinds, start = encoded.indices.to_numpy(), len(self._pairs)
        for chunk, code_texts in self._waiting:
            chunk.columns |= chunk.keep(
                "kinds", kinds=kinds[start : start + len(code_texts)].copy()
            )
            start += len(code_texts)
        self._pairs, self._waiting, self._waiting_pairs = encoded.dictionary.to_numpy(), [], 0


@dataclass(frozen=True)
class StoredPiece:
    """A `Piece` as plain arrays, which stay on the spill until they are asked for."""

    spill: SpillStore
    name: str
    columns: Mapping[str, Column]

    @property
    def rows(self) -> int:
        return int(self.columns["rows"][:][0])

    def anomalies(self) -> Anomalies:
        found = json.loads(self.columns["anomalies"][:].tobytes())
        return {kind: Counter(counts) for kind, counts in found.items()}

    def table(self, name: str) -> pa.Table:
        return pa.ipc.open_stream(pa.py_buffer(self.columns[name][:])).read_all()

    def content(self) -> tuple[EventChunk, SubjectSpans] | None:
        if "subjects" not in self.columns:
            return None
        own = {name: self.columns[name] for name in ROW_COLUMNS}
        spans = SubjectSpans(*self.columns["spans"][:].reshape(len(fields(SubjectSpans)), -1))
        return EventChunk(self.spill, self.name, own), spans


@dataclass(frozen=True)
class Reader:
    file: EventsFile
    subject_index: SubjectIndex
    fused: bool
    most_rows: int
    spill: SpillStore
    name: str

    def __call__(self, task: tuple[int, list[int]]) -> list[StoredPiece]:
        """The task is its first row, and its row groups."""
        row, row_groups = task
        if found := self._found(row, row + sum(self.file.row_groups[n] for n in row_groups)):
            return found
        pieces = []
        for table in self.file.read(row_groups, self.most_rows):
            piece = read_piece(table, self.subject_index, self.file.path, row, self.fused)
            pieces.append(self._keep(f"{self.name}-{row}", piece, len(table)))
            row += len(table)
        return pieces

    def _found(self, row: int, end: int) -> list[StoredPiece]:
        pieces = []
        while row < end:
            if (columns := self.spill.find(name := f"{self.name}-{row}")) is None:
                return []
            pieces.append(StoredPiece(self.spill, name, columns))
            row += pieces[-1].rows
        return pieces

    def _keep(self, name: str, piece: Piece, rows: int) -> StoredPiece:
        columns = {
            "rows": np.array([rows]),
            "anomalies": np.frombuffer(json.dumps(piece.anomalies).encode(), np.uint8),
            "code_texts": _packed(piece.code_texts),
            "unlisted": _packed(pa.table({"id": piece.unlisted})),
        }
        if piece.content:
            chunk, spans = piece.content
            columns |= {column: getattr(chunk, column) for column in ROW_COLUMNS}
            columns["spans"] = np.concatenate(list(vars(spans).values()))
        return StoredPiece(self.spill, name, self.spill.keep(name, **columns))


def _packed(table: pa.Table) -> np.ndarray:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


# The most that the passes hold at once, for rows in random order with distinct values.
_BYTES_PER_EVENT = 40
_LAYOUT = (
    2  # of stored pieces. Raise it when they change, so that no chunk resumes from older ones.
)


@dataclass(frozen=True)
class ScannedDataset:
    source: Collated
    time_type: pa.DataType
    subjects_with_split: int
    subject_index: SubjectIndex
    spans: SubjectSpans
    anomalies: Anomalies
    file_notices: list[Notice]
    chunks: list[EventChunk]
    spill: SpillStore
    name: str  # stands for its chunks on the spill


def scan(
    sources: Sequence[Collated], settings: TokenizerSettings, compute: Compute
) -> tuple[list[ScannedDataset], CodeTexts]:
    files = [EventsFile(s.events.absolute() if compute.cluster else s.events) for s in sources]
    fits = sum(file.rows for file in files) * _BYTES_PER_EVENT <= compute.spare_memory
    spill = SpillStore(None if fits and not compute.cluster else compute.scratch)
    code_texts = _CodeTextCollector()
    datasets = [
        _scan_dataset(source, file, place, settings, compute, spill, code_texts)
        for place, (source, file) in enumerate(zip(sources, files, strict=True))
    ]
    return datasets, code_texts.finish()


def _scan_dataset(
    source: Collated,
    file: EventsFile,
    place: int,
    settings: TokenizerSettings,
    compute: Compute,
    spill: SpillStore,
    code_texts: _CodeTextCollector,
) -> ScannedDataset:
    splits = read_splits(source.splits)
    with_split = len(splits) - splits["split"].null_count
    unlisted = pa.array([], file.id_type)
    # The splits stand for the dataset, since a mapped copy of its events has a new path each chunk.
    layout = (place, str(source.splits.resolve()), file.row_groups, compute.rows_per_task)
    # Subjects that the splits lack are rare, so they cost a second reading, not a census each chunk.
    while True:
        subject_index = index_subjects(splits, unlisted, settings.shuffle_rows)
        name = _name(*layout, len(subject_index)) if spill.folder else ""
        spans, anomalies, chunks = (
            _no_spans(len(subject_index)),
            defaultdict[str, Counter[str]](Counter),
            [],
        )
        read = Reader(file, subject_index, settings.fused, 2 * compute.rows_per_task, spill, name)
        known = len(unlisted)
        for pieces in compute.spread("Reading events", read, _tasks(file, compute.rows_per_task)):
            for piece in pieces:
                for kind, counts in piece.anomalies().items():
                    anomalies[kind].update(counts)
                if len(new := piece.table("unlisted")["id"]):
                    unlisted = pa.chunked_array([unlisted, *new.chunks]).unique()
                if len(unlisted) == known and (content := piece.content()):
                    chunk, own_spans = content
                    _widen(spans, chunk["subjects"], own_spans)
                    code_texts.add(chunk, piece.table("code_texts"))
                    chunks.append(chunk)
        if len(unlisted) == known:
            notices = file.notices()
            return ScannedDataset(
                source,
                file.time_type,
                with_split,
                subject_index,
                spans,
                anomalies,
                notices,
                chunks,
                spill,
                name,
            )
        for chunk in chunks:
            chunk.columns.clear()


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


def _no_spans(subjects: int) -> SubjectSpans:
    starts = (0, LATEST_TIME, NO_TIME, LATEST_TIME, LATEST_TIME, LATEST_TIME)
    return SubjectSpans(*(np.full(subjects, start) for start in starts))


def _widen(spans: SubjectSpans, subjects: Ints, more: SubjectSpans) -> None:
    spans.events[subjects] += more.events
    spans.last[subjects] = np.maximum(spans.last[subjects], more.last)
    for name in ("first", "first_after_birth", "birth", "death"):
        earliest = getattr(spans, name)
        earliest[subjects] = np.minimum(earliest[subjects], getattr(more, name))
