"""Writing outputs so that a reader sees the old ones or the new ones, never some of each."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenloom.support.commits import STAGING_PREFIX, commit, finish_commit, flush
from tokenloom.support.errors import TokenloomError
from tokenloom.support.scratch import claimed, clear_abandoned, explaining_full_disk, remove


class Staging:
    """New files for one folder, kept beside it until all of them are complete."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.names: list[str] = []
        self.outdated: list[str] = []

    def path(self, name: str) -> Path:
        """Where to write `name`, a file or a folder. They arrive in the order first asked for."""
        if name not in self.names:
            self.names.append(name)
        return self._scratch / name

    def retire(self, *names: str) -> None:
        """Remove these old files in the same change, unless new ones take their place."""
        self.outdated.extend(names)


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
            _make_ready(scratch / name, folder / name)
        outdated = {name for name in staging.outdated if (folder / name).is_file()}
        commit(scratch, staging.names, sorted(outdated.difference(staging.names)))


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Gone when the block ends or, after a kill, when `parent` is next published to."""
    with claimed(parent, f"{STAGING_PREFIX}{uuid.uuid4().hex[:16]}") as scratch:
        try:
            with explaining_full_disk(parent):
                yield scratch
        finally:
            # Ctrl-C may have come between two renames. If this fails, the files are still needed.
            finish_commit(parent)
            remove(scratch)


def clear_staging(folder: Path) -> None:
    """Complete the change that a killed run began, and remove what it had only staged."""
    finish_commit(folder)
    clear_abandoned(folder, STAGING_PREFIX, rescue=lambda: finish_commit(folder))


def _make_ready(staged: Path, target: Path) -> None:
    if staged.is_dir():
        for path in filter(Path.is_file, staged.rglob("*")):
            flush(path)
    elif target.is_dir():
        raise TokenloomError(f"{target} is a folder. Move it out of the way.")
    else:
        flush(staged)
