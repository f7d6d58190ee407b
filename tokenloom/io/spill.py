"""The spill store: where arrays and tables wait between two steps, in memory or on disk.

On disk, a table is an Arrow IPC stream, and a flat array is its bare values, so that any slice is
one read. What is kept under one name shares a file, which ends with a JSON index of positions and
checksums, and then that index's length.
"""

import json
import struct
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import IO, Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints

FORMAT_VERSION = 1
_INDEX_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class _UnnamedFile:
    """An open file with no name, which threads take turns to use."""

    file: IO[bytes]
    lock: Lock = field(default_factory=Lock)

    @contextmanager
    def locked(self) -> Iterator[Any]:
        with self.lock:
            yield self.file


@dataclass(frozen=True, slots=True)
class OnDisk:
    """Where a flat array, or the bytes of a table, are in a file. Slice it to read values.

    Slices are read, not mapped, since mapped pages count against the memory budget.
    """

    file: str | _UnnamedFile
    start: int
    dtype: np.dtype[Any]
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        first, last, _ = rows.indices(self.size)
        values = np.empty(max(last - first, 0), self.dtype)
        with _opened(self.file) as file:
            file.seek(self.start + first * self.dtype.itemsize)
            if file.readinto(values.data) != values.nbytes:
                raise OSError(f"{file.name} was cut short while it was in use")
        return values

    def gather(self, starts: Ints, lengths: Ints) -> NDArray[Any]:
        """Read many short slices of an array that is in a folder, and join them."""
        width = self.dtype.itemsize
        sizes, positions = (lengths * width).tolist(), (self.start + starts * width).tolist()
        with pa.OSFile(self.file) as file:
            return np.frombuffer(b"".join(map(file.read_at, sizes, positions)), self.dtype)


Column = NDArray[Any] | OnDisk
"""A kept array. In memory or on disk, `column[:]` is all of it."""

KeptTable: TypeAlias = pa.Table | OnDisk
"""A kept table. In memory or on disk, `read_table(table)` is all of it."""


@dataclass(frozen=True)
class SpillStore:
    """Keeps named groups of flat NumPy arrays and Arrow tables.

    - `SpillStore()` keeps them in memory.
    - `SpillStore(folder)` keeps a file for each name. Those outlive a crash, and the store and
      its handles can be sent to a cluster's workers.
    - `temporary_store()` keeps them in a file that vanishes with the process.

    >>> with temporary_store() as store:
    ...     kept = store.keep("batch-0", ids=np.arange(5), words=pa.table({"word": ["a", "b"]}))
    ...     kept["ids"][1:3].tolist(), read_table(kept["words"]).to_pydict()
    ([1, 2], {'word': ['a', 'b']})
    """

    folder: Path | None = None
    compression: Literal["lz4"] | None = None  # of tables; arrays must stay open to slicing
    _unnamed: _UnnamedFile | None = None

    def keep(self, name: str, /, **values: NDArray[Any] | pa.Table) -> Mapping[str, Column]:
        """Store these arrays and tables under `name`, and return a handle to each.

        A name must stand for its contents, since a task may run twice, and even at once.
        """
        if self._unnamed is not None:
            return {key: self._append(self._unnamed, each) for key, each in values.items()}
        if self.folder is None:
            return values
        path, index = self.folder / name, []
        partial = path.with_name(f"{name}.{uuid.uuid4().hex}.partial")
        with partial.open("wb") as file:
            for key, each in values.items():
                array = self._as_array(each)
                index.append([key, file.tell(), array.dtype.str, len(array), _checksum(array)])
                file.write(array.data)
            footer = json.dumps([FORMAT_VERSION, index]).encode()
            file.write(footer + _INDEX_LENGTH.pack(len(footer)))
        try:
            partial.replace(path)
        except PermissionError:  # Windows, while someone reads what another run of the task kept
            if self.find(name) is None:
                raise
            partial.unlink()
        return _handles(path, index)

    def keep_joined(self, name: str, parts: Iterable[NDArray[Any]], dtype: np.dtype[Any]) -> OnDisk:
        """Store in the folder one array that is too large to hold, from its parts.

        It serves this run only: `find` does not return it.
        """
        assert self.folder is not None
        with (self.folder / name).open("wb") as file:
            size = sum(file.write(np.ascontiguousarray(part, dtype).data) for part in parts)
        return OnDisk(str(self.folder / name), 0, dtype, size // dtype.itemsize)

    def find(self, name: str) -> Mapping[str, Column] | None:
        """Return handles to what an earlier run kept in the folder under `name`, if it is whole.

        Files are not synced, so after a crash only the checksums can tell.
        """
        if self.folder is None:
            return None
        path = self.folder / name
        try:
            with path.open("rb") as file:
                file.seek(-_INDEX_LENGTH.size, 2)
                (length,) = _INDEX_LENGTH.unpack(file.read())
                file.seek(-_INDEX_LENGTH.size - length, 2)
                version, index = json.loads(file.read(length))
            handles = _handles(path, index)
            whole = all(_checksum(handles[key][:]) == checksum for key, *_, checksum in index)
        except (OSError, ValueError, TypeError):
            return None
        return handles if whole and version == FORMAT_VERSION else None

    def discard(self, name: str) -> None:
        """Delete the folder's file for `name`, if there is one."""
        if self.folder is not None:
            (self.folder / name).unlink(missing_ok=True)

    def _as_array(self, values: NDArray[Any] | pa.Table) -> NDArray[Any]:
        if not isinstance(values, pa.Table):
            return np.ascontiguousarray(values)
        self._write_table(sink := pa.BufferOutputStream(), values)
        return np.frombuffer(sink.getvalue(), np.uint8)

    def _write_table(self, sink: Any, table: pa.Table) -> None:
        options = pa.ipc.IpcWriteOptions(compression=self.compression, use_threads=False)
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)

    def _append(self, unnamed: _UnnamedFile, values: NDArray[Any] | pa.Table) -> OnDisk:
        """Write to the unnamed file. No later run reads it, so it needs no index or checksum."""
        with unnamed.locked() as file:
            start = file.seek(0, 2)
            if isinstance(values, pa.Table):
                self._write_table(file, values)
                return OnDisk(unnamed, start, np.dtype(np.uint8), file.tell() - start)
            file.write(np.ascontiguousarray(values).data)
            return OnDisk(unnamed, start, values.dtype, len(values))


@contextmanager
def temporary_store(folder: Path | None = None) -> Iterator[SpillStore]:
    """Open a store on disk for this process alone, in `folder` or the system's temporary one.

    Its file has no name, so a killed process leaves no patient data behind.
    """
    with tempfile.TemporaryFile(dir=folder) as file:
        yield SpillStore(_unnamed=_UnnamedFile(file))


def read_table(kept: KeptTable) -> pa.Table:
    """Return the table that a handle from `keep` or `find` stands for."""
    if isinstance(kept, OnDisk):
        return pa.ipc.open_stream(pa.py_buffer(kept[:])).read_all()
    return kept


def _opened(file: str | _UnnamedFile) -> AbstractContextManager[Any]:
    # A Path would cost as much as a small read.
    return open(file, "rb") if isinstance(file, str) else file.locked()  # noqa: PTH123


def _handles(path: Path, index: list[list[Any]]) -> dict[str, Column]:
    return {
        key: OnDisk(str(path), start, np.dtype(dtype), size) for key, start, dtype, size, _ in index
    }


def _checksum(values: NDArray[Any]) -> int:
    """Add up the bytes. That finds the zeroed pages that a power cut leaves, at memory's speed."""
    data = values.view(np.uint8)
    whole = len(data) // 8 * 8
    return int(data[:whole].view(np.uint64).sum()) + int(data[whole:].sum())
