"""Where batches wait between two passes."""

import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

Tables = Mapping[str, pa.Table]


class Spool:
    """Gives back, once and in order, what was written. Without a file it holds that in memory."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file
        self._held: deque[Tables] = deque()
        self._places: list[dict[str, tuple[int, int]]] = []

    def another(self) -> "Spool":
        """A second queue, in the same file."""
        return Spool(self._file)

    def write(self, tables: Tables) -> None:
        if (file := self._file) is None:
            self._held.append(tables)
        else:
            self._places.append({name: _append(file, table) for name, table in tables.items()})

    def hold(self, tables: Tables) -> None:
        """In place of `write`, for tables that are in a file already."""
        self._held.append(tables)

    def read(self) -> Iterator[Tables]:
        while self._held:
            yield self._held.popleft()
        for places in self._places:
            yield {name: self._read(*place) for name, place in places.items()}

    def _read(self, start: int, size: int) -> pa.Table:
        assert self._file is not None
        self._file.seek(start)
        return pa.ipc.open_stream(self._file.read(size)).read_all()


@contextmanager
def disk_spool(folder: Path | None = None) -> Iterator[Spool]:
    # The file has no name, so a killed process leaves no text behind.
    with tempfile.TemporaryFile(dir=folder) as file:
        yield Spool(file)


def _append(file: IO[bytes], table: pa.Table) -> tuple[int, int]:
    """Where in the file the table starts, and its size."""
    start = file.tell()
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
    return start, file.tell() - start
