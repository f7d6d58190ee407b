"""Hidden folders for work in progress, each locked while in use and cleared once abandoned.

They are beside the output, so that patient rows stay where the user keeps them.
"""

import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tokenloom.support.errors import ClusterError, TokenloomError, require_file_system

LOCK_SUFFIX = ".lock"
HIDDEN_PREFIX = ".tokenloom-"
SCRATCH_PREFIX = f"{HIDDEN_PREFIX}work-"

_NO_ROOM = [os.strerror(errno.ENOSPC), os.strerror(errno.EFBIG)]
if sys.platform == "win32":
    _NO_ROOM.append("not enough space on the disk")
    _MODE = 0o777  # files would keep the rights of a private folder after they left it
else:
    _NO_ROOM.append(os.strerror(errno.EDQUOT))
    _MODE = 0o700


@contextmanager
def scratch_folder(parent: Path, key: str) -> Iterator[Path]:
    """Yield a job's folder for temporary files. It survives a crash, so that work can resume.

    An identical job waits its turn. Jobs that share `parent` give keys of the form "job.digest",
    and leave each other's folders alone.
    """
    job, _, digest = key.rpartition(".")
    with claimed(parent, f"{_prefix(job)}{digest[:32]}") as folder:
        clear_scratch(parent, job)
        try:
            with explaining_full_disk(parent):
                yield folder
        except ClusterError:
            raise  # the input is sound, so the next run can use what is finished
        except TokenloomError:
            remove(folder)
            raise
        remove(folder)


def clear_scratch(parent: Path, job: str) -> None:
    """Remove the scratch folders that earlier runs of `job` abandoned."""
    clear_abandoned(parent, _prefix(job), rescue=lambda: None)


def _prefix(job: str) -> str:
    return f"{SCRATCH_PREFIX}{job}."


@contextmanager
def claimed(parent: Path, name: str, wait: bool = True) -> Iterator[Path]:
    """Create and lock a private folder, which nobody else uses or clears until the block ends.

    Without `wait`, raises TimeoutError if it is taken.
    """
    folder = require_file_system(parent).absolute() / name
    with ExitStack() as held:
        try:
            with explaining_full_disk(parent):
                parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(locked(folder, wait))
                folder.mkdir(exist_ok=True, mode=_MODE)
        except TimeoutError:
            raise
        except OSError as error:
            raise TokenloomError(f"{parent}: cannot write here ({error.strerror}).") from error
        yield folder


def clear_abandoned(parent: Path, prefix: str, rescue: Callable[[], None]) -> None:
    """Remove the unlocked folders whose names start with `prefix`. `rescue` runs before each."""
    names = {path.name.removesuffix(LOCK_SUFFIX) for path in parent.glob(f"{prefix}*")}
    for name in sorted(names):
        # It may be in use, or not ours to remove.
        with suppress(OSError), locked(parent / name, wait=False):
            rescue()
            remove(parent / name)


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def explaining_full_disk(folder: Path) -> Iterator[None]:
    """Turn any library's error for a full disk into a message with the remedy."""
    try:
        yield
    except Exception as error:
        if cause := _lack_of_room(error):
            raise TokenloomError(
                f"{folder}: no room to write ({cause}). Free some space, or write to another "
                "disk, and run again."
            ) from error
        raise


def _lack_of_room(error: BaseException | None) -> str | None:
    """Find the system's words for a full disk, which Arrow, Polars and DuckDB all quote."""
    while isinstance(error, TokenloomError):
        error = error.__cause__
    return next((words for words in _NO_ROOM if words in str(error)), None)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on `path`, which need not exist, and leave no lock file behind.

    Without `wait`, raises TimeoutError if another process holds it.
    """
    hold = _deleting_after_release if sys.platform == "win32" else _deleting_while_held
    with hold(path.with_name(path.name + LOCK_SUFFIX), -1 if wait else 0):
        yield


@contextmanager
def _deleting_after_release(lock: Path, timeout: int) -> Iterator[None]:
    """Lock on Windows, which deletes no open file, so that another's lock cannot be lost."""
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
