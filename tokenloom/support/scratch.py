"""A job's folder for spilled and finished shards, which outlives a crash."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from tokenloom.support.errors import TokenloomError

SCRATCH_PREFIX = ".tokenloom-work-"


@contextmanager
def scratch_folder(parent: Path, key: str) -> Iterator[Path]:
    """Beside the output, so that patient rows stay where the user keeps them."""
    folder = parent.absolute() / f"{SCRATCH_PREFIX}{key[:32]}"
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise TokenloomError(f"{parent}: cannot write here ({error.strerror}).") from error
    with FileLock(folder / ".lock"):
        try:
            yield folder
        except TokenloomError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)
