"""Writing outputs so that a reader sees the old ones or the new ones, never part of a file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenloom.support.errors import TokenloomError

STAGING_PREFIX = ".tokenloom-staging-"


class Staging:
    """New files for one folder, kept beside it until all of them are complete."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.names: list[str] = []

    def path(self, name: str) -> Path:
        """Where to write `name`. Files are published in the order first asked for."""
        if name not in self.names:
            self.names.append(name)
        return self._scratch / name


@contextmanager
def publish(folder: Path) -> Iterator[Staging]:
    """Rename the staged files into `folder` if the block succeeds, and discard them if not."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=folder))
    except OSError as error:
        raise TokenloomError(f"{folder}: cannot write here ({error.strerror}).") from error
    try:
        staging = Staging(scratch)
        yield staging
        for name in staging.names:
            _flush(scratch / name)
            if (folder / name).is_dir():
                raise TokenloomError(f"{folder / name} is a folder. Move it out of the way.")
        for name in staging.names:
            (scratch / name).replace(folder / name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _flush(path: Path) -> None:
    # Without this, a power cut can leave the new name on an empty file.
    with path.open("r+b") as file:
        os.fsync(file.fileno())
