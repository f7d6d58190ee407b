"""Reading some row groups onto a shelf, or finding them there after a crash."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from tokenloom.collated.events_file import EventsFile
from tokenloom.events.tuned.roster import Roster
from tokenloom.events.tuned.runs import ROW_COLUMNS, Flaws, Piece, Spans, StoredRun, read_piece
from tokenloom.support.shelf import Column, Shelf


@dataclass(frozen=True)
class StoredPiece:
    """A `Piece` as plain arrays, which stay on the shelf until they are asked for."""

    shelf: Shelf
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
    shelf: Shelf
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
