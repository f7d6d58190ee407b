"""Locks that end with their process, and leave no file among the outputs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

LOCK_SUFFIX = ".lock"


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """The sole right to `path`, which need not exist. Without `wait`, TimeoutError if taken."""
    lock = path.with_name(path.name + LOCK_SUFFIX)
    while True:
        with lock.open("ab") as opened, FileLock(lock, timeout=-1 if wait else 0):
            # The last holder deleted its file, and a lock on that one would exclude nobody.
            if not _still_at(lock, opened.fileno()):
                continue
            try:
                yield
            finally:
                with suppress(OSError):  # Windows does not delete an open file
                    lock.unlink()
            return


def _still_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False
