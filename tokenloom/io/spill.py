"""Named groups of arrays, kept in memory or in files. Those in files outlive a crash."""

import json
import struct
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 1
_FOOTER_SIZE = struct.Struct("<Q")


@dataclass(frozen=True, slots=True)
class OnDisk:
    """A flat array in a file. Slices are read, not mapped: mapped pages count as resident."""

    path: str
    start: int
    dtype: np.dtype[Any]
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        first, last, _ = rows.indices(self.size)
        values = np.empty(max(last - first, 0), self.dtype)
        with open(self.path, "rb") as file:  # noqa: PTH123 (a Path costs as much as a small read)
            file.seek(self.start + first * self.dtype.itemsize)
            if file.readinto(values.data) != values.nbytes:
                raise OSError(f"{self.path} was cut short while it was in use")
        return values


Column = NDArray[Any] | OnDisk
"""Either way, `column[:]` is all of it."""


@dataclass(frozen=True)
class SpillStore:
    folder: Path | None = None

    def keep(self, name: str, **arrays: NDArray[Any]) -> Mapping[str, Column]:
        """A name must stand for its contents, since a task may run twice, and even at once."""
        if self.folder is None:
            return arrays
        path, entries = self.folder / name, []
        partial = path.with_name(f"{name}.{uuid.uuid4().hex}.partial")
        with partial.open("wb") as file:
            for key, values in arrays.items():
                values = np.ascontiguousarray(values)
                entries.append([key, file.tell(), values.dtype.str, len(values), _checksum(values)])
                file.write(values.data)
            footer = json.dumps([FORMAT_VERSION, entries]).encode()
            file.write(footer + _FOOTER_SIZE.pack(len(footer)))
        try:
            partial.replace(path)
        except PermissionError:  # Windows, while someone reads what the task's twin kept
            if self.find(name) is None:
                raise
            partial.unlink()
        return _columns(path, entries)

    def find(self, name: str) -> Mapping[str, Column] | None:
        """What an earlier run kept, if it is whole. Files are not synced, so it may not be."""
        if self.folder is None:
            return None
        path = self.folder / name
        try:
            with path.open("rb") as file:
                file.seek(-_FOOTER_SIZE.size, 2)
                (size,) = _FOOTER_SIZE.unpack(file.read())
                file.seek(-_FOOTER_SIZE.size - size, 2)
                version, entries = json.loads(file.read(size))
            columns = _columns(path, entries)
            whole = all(_checksum(columns[key][:]) == checksum for key, *_, checksum in entries)
        except (OSError, ValueError, TypeError):
            return None
        return columns if whole and version == FORMAT_VERSION else None


def _columns(path: Path, entries: list[list[Any]]) -> dict[str, Column]:
    return {
        key: OnDisk(str(path), start, np.dtype(dtype), size)
        for key, start, dtype, size, _ in entries
    }


def _checksum(values: NDArray[Any]) -> int:
    """A plain sum finds the zeroed pages that a power cut leaves, at the speed of memory."""
    data = values.view(np.uint8)
    whole = len(data) // 8 * 8
    return int(data[:whole].view(np.uint64).sum()) + int(data[whole:].sum())
