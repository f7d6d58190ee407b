"""Writing several files as one change: a reader sees all the old ones or all the new ones.

`publish` stages the new files in a hidden folder, and then commits them. A record of the commit is
written first, and whoever finds it completes it. The old files leave before the new ones arrive,
so that even a program that ignores the record never finds both.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenloom.io.versions import check_version
from tokenloom.support.errors import TokenloomError
from tokenloom.support.scratch import (
    HIDDEN_PREFIX,
    claimed,
    clear_abandoned,
    explaining_full_disk,
    locked,
    remove,
)

FORMAT_VERSION = 1
RECORD_FILE = f"{HIDDEN_PREFIX}commit.json"
STAGING_PREFIX = f"{HIDDEN_PREFIX}staging-"
_REMEDY = "delete it and run the command that writes these files again"


class Staging:
    """New files for one folder, kept beside it until all of them are complete."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.names: list[str] = []
        self.outdated: list[str] = []

    def path(self, name: str) -> Path:
        """Give the path at which to write a file or folder. They arrive in the order asked for."""
        if name not in self.names:
            self.names.append(name)
        return self._scratch / name

    def retire(self, *names: str) -> None:
        """Remove these old files in the same change, unless new ones take their place."""
        self.outdated.extend(names)

    def hash_files(self) -> list[tuple[str, int, str]]:
        """Give the relative path, size and hash of each staged file, also within folders."""
        paths = [
            path
            for staged in map(self.path, self.names)
            for path in (sorted(staged.rglob("*")) if staged.is_dir() else [staged])
            if not path.is_dir()
        ]
        with ThreadPoolExecutor(2) as pool:
            # The commit must wait for the disk anyway, which takes as long as hashing.
            flushed = pool.map(_flush, paths)
            hashes = [
                (path.relative_to(self._scratch).as_posix(), path.stat().st_size, hash_file(path))
                for path in paths
            ]
            list(flushed)
        return hashes


@contextmanager
def publish(folder: Path, tidy: bool = True) -> Iterator[Staging]:
    """Move the staged files into `folder` if the block succeeds, and discard them if not.

    `tidy` clears what killed runs left, which takes a listing of the folder.
    """
    with temporary_folder(folder) as scratch:
        if tidy:
            clear_staging(folder)
        staging = Staging(scratch)
        yield staging
        for name in staging.names:
            _flush_staged(scratch / name, folder / name)
        outdated = {name for name in staging.outdated if (folder / name).is_file()}
        _commit(scratch, staging.names, sorted(outdated.difference(staging.names)))


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Give a hidden folder that is removed after the block, or else by the next `publish`."""
    with claimed(parent, f"{STAGING_PREFIX}{uuid.uuid4().hex[:16]}") as scratch:
        try:
            with explaining_full_disk(parent):
                yield scratch
        finally:
            # Ctrl-C may have come between two renames. If this fails, the files are still needed.
            finish_commit(parent)
            remove(scratch)


def published_path(path: Path) -> Path:
    """Give the path that a staged file will have once it is published. Any other stays as it is."""
    folder = path.parent
    return folder.with_name(path.name) if folder.name.startswith(STAGING_PREFIX) else path


def clear_staging(folder: Path) -> None:
    """Complete the change that a killed run began, and remove what it had only staged."""
    finish_commit(folder)
    clear_abandoned(folder, STAGING_PREFIX, rescue=lambda: finish_commit(folder))


def finish_commit(folder: Path) -> None:
    """Complete a commit that was cut short, or await one in progress. Call it before reading."""
    if not os.path.lexists(folder / RECORD_FILE):
        return
    try:
        with locked(folder / RECORD_FILE):
            _complete(folder)
    except OSError as error:
        raise TokenloomError(
            f"{folder}: a run was stopped while it replaced these files, and the change cannot "
            f"be completed ({error.strerror}). Try again with the right to write here, once no "
            "other program has the files open."
        ) from error


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _flush_staged(staged: Path, target: Path) -> None:
    if staged.is_dir():
        for path in filter(Path.is_file, staged.rglob("*")):
            _flush(path)
    elif target.is_dir():
        raise TokenloomError(f"{target} is a folder. Move it out of the way.")
    else:
        _flush(staged)


def _commit(staged: Path, names: Sequence[str], outdated: Collection[str]) -> None:
    """Move `names` from `staged` into its parent, and remove `outdated` from there."""
    folder = staged.parent
    with locked(folder / RECORD_FILE):
        _complete(folder)
        if len(names) == 1 and not outdated and (staged / names[0]).is_file():
            _replace(staged / names[0], folder / names[0])
            return
        record = {
            "format_version": FORMAT_VERSION,
            "staged": staged.name,
            "new": list(names),
            "old": {name: _stamp(folder / name) for name in [*outdated, *reversed(names)]},
        }
        (staged / RECORD_FILE).write_text(json.dumps(record), "ascii")
        _flush(staged / RECORD_FILE)
        (staged / RECORD_FILE).replace(folder / RECORD_FILE)
        _complete(folder)


def _flush(path: Path) -> None:
    # Without this, a power cut can leave the new name on an empty file.
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _replace(new: Path, old: Path) -> None:
    try:
        new.replace(old)
    except PermissionError as error:  # as on Windows, while any program has it open
        raise TokenloomError(
            f"{old} cannot be replaced ({error.strerror}). Close it in other programs, check "
            "that it is yours to change, and run again."
        ) from error


def _complete(folder: Path) -> None:
    """Carry out the recorded commit. It can be repeated: a name is done once it left staging."""
    path = folder / RECORD_FILE
    if not path.exists():
        return
    staged, new, old = _read_record(path)
    waiting = [name for name in new if (staged / name).exists()]
    leaving = [n for n in old if (n in waiting or n not in new) and os.path.lexists(folder / n)]
    if staged.is_dir():
        for name in leaving:
            if _stamp(folder / name) != old[name]:
                raise _refusal(path, f"{name} has been changed since")
        for index, name in enumerate(old):
            if name in leaving:
                (folder / name).replace(staged / f"{HIDDEN_PREFIX}old-{index}")
        for name in waiting:
            (staged / name).replace(folder / name)
        remove(staged)
    path.unlink()


def _read_record(path: Path) -> tuple[Path, list[str], dict[str, Any]]:
    try:
        record = json.loads(path.read_bytes())
        check_version(path, record["format_version"], FORMAT_VERSION, _REMEDY)
        staged, new, old = record["staged"], list(record["new"]), dict(record["old"])
        # A folder may come from anywhere, and its record must not reach outside it.
        plain = all(Path(n).name == n and n not in ("", "..") for n in [staged, *new, *old])
        if plain and staged.startswith(STAGING_PREFIX) and not path.with_name(staged).is_symlink():
            return path.with_name(staged), new, old
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise _refusal(path, "its record is damaged")


def _refusal(record: Path, cause: str) -> TokenloomError:
    return TokenloomError(
        f"{record.parent}: a run was stopped while it replaced these files, and {cause}. "
        f"Delete {record}, and run the command that writes them again."
    )


def _stamp(path: Path) -> list[int] | None:
    if not os.path.lexists(path):
        return None
    found = path.lstat()
    return [found.st_size, found.st_mtime_ns]
