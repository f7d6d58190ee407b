"""Locks that end with their process, and leave no file among the outputs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

LOCK_SUFFIX = ".lock"


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """The sole right to `path`, which need not exist. Without `wait`, TimeoutError if taken."""
    hold = _deleting_after_release if sys.platform == "win32" else _deleting_while_held
    with hold(path.with_name(path.name + LOCK_SUFFIX), -1 if wait else 0):
        yield


@contextmanager
def _deleting_after_release(lock: Path, timeout: int) -> Iterator[None]:
    """Windows deletes no file that anyone has open, so this cannot take another's lock away."""
    held = FileLock(lock, timeout=timeout).acquire()
    try:
        with held:
            yield
    finally:
        with suppress(OSError):
            lock.unlink()


@contextmanager
def _deleting_while_held(lock: Path, timeout: int) -> Iterator[None]:
    while True:
        with lock.open("ab") as opened, FileLock(lock, timeout=timeout):
            # The last holder deleted its file, and a lock on that one would exclude nobody.
            if not _still_at(lock, opened.fileno()):
                continue
            try:
                yield
            finally:
                with suppress(OSError):
                    lock.unlink()
            return


def _still_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False
