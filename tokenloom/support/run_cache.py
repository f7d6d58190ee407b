"""What the steps of one run share, so that a dataset's events are decoded only once."""

from collections.abc import Hashable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tokenloom.support.scratch import SCRATCH_PREFIX, claimed, clear_scratch, remove

_JOB = "readings"


class RunCache:
    """Values by key, for the length of a run, with room in memory and a folder for the rest.

    Nothing in it is needed for a result: a step that misses a value works it out again.

    Attributes:
        held: The bytes of memory that its values take.
    """

    def __init__(self, parent: Path, room: int) -> None:
        self.held = 0
        self._parent, self._room = parent, room
        self._values: dict[Hashable, Any] = {}
        self._sizes: dict[Hashable, int] = {}
        self._folder: Path | None = None
        self._claim = ExitStack()

    def get(self, key: Hashable) -> Any:
        return self._values.get(key)

    def has_room(self, size: int) -> bool:
        return self.held + size <= self._room

    def put(self, key: Hashable, value: Any, size: int) -> None:
        """Keep a value that takes `size` bytes of memory, if there is room for it."""
        self.forget(key)
        if self.has_room(size):
            self._values[key], self._sizes[key] = value, size
            self.held += size

    def forget(self, key: Hashable) -> None:
        self._values.pop(key, None)
        self.held -= self._sizes.pop(key, 0)

    def folder(self) -> Path:
        """A hidden folder that only its owner can read. A killed run's files may be in it."""
        # Runs take turns at each step, so one that waited for another's folder could deadlock.
        slots = count()
        while self._folder is None:
            with suppress(TimeoutError):
                name = f"{SCRATCH_PREFIX}{_JOB}.{next(slots)}"
                self._folder = self._claim.enter_context(claimed(self._parent, name, wait=False))
        return self._folder

    def close(self, keep_files: bool) -> None:
        """Forget the values. With `keep_files`, the next run can resume from the folder."""
        self._values.clear()
        with self._claim:
            if self._folder and not keep_files:
                remove(self._folder)
        if not keep_files:
            clear_scratch(self._parent, _JOB)


class _File(Protocol):
    """A file on disk or in a bucket."""

    def stat(self) -> Any: ...


class FileIdentity(NamedTuple):
    """What tells a file from an earlier one at the same path. Two paths may have the same."""

    number: int  # a file system reuses these, and some give every file 0
    size: int
    modified: int
    status_changed: int  # moves at a rename, and at a write that sets the other time back


def file_identity(path: _File) -> FileIdentity:
    status = path.stat()
    return FileIdentity(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
