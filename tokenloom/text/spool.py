"""Where batches wait between two passes."""

import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

Tables = dict[str, pa.Table]


class Spool:
    """Gives back, once and in order, what was written. Without a file it holds that in memory."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file
        self._held: deque[Tables] = deque()
        self._sizes: list[dict[str, int]] = []

    def write(self, tables: Tables) -> None:
        if self._file is None:
            self._held.append(tables)
        else:
            write = self._file.write
            self._sizes.append({name: write(_pack(table)) for name, table in tables.items()})

    def read(self) -> Iterator[Tables]:
        while self._held:
            yield self._held.popleft()
        if self._file is not None:
            self._file.seek(0)
            read = self._file.read
            for sizes in self._sizes:
                yield {name: pa.ipc.open_stream(read(n)).read_all() for name, n in sizes.items()}


@contextmanager
def disk_spool(folder: Path | None = None) -> Iterator[Spool]:
    # The file has no name, so a killed process leaves no text behind.
    with tempfile.TemporaryFile(dir=folder) as file:
        yield Spool(file)


def _pack(table: pa.Table) -> pa.Buffer:
    packed = pa.BufferOutputStream()
    with pa.ipc.new_stream(packed, table.schema) as writer:
        writer.write_table(table)
    return packed.getvalue()
