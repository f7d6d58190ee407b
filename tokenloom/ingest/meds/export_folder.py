"""Putting a whole export in place, over nothing but an earlier one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenloom.ingest.meds import layout
from tokenloom.ingest.meds.export_record import read_record
from tokenloom.support.commits import finish_commit
from tokenloom.support.errors import TokenloomError
from tokenloom.support.publishing import publish, temporary_folder

_FILE_BROWSERS_OWN = {".DS_Store", "Thumbs.db", "desktop.ini"}  # left by looking at a folder


@contextmanager
def publish_export(target: Path) -> Iterator[tuple[Path, Path]]:
    """A new folder that becomes `target` if the block succeeds, and a folder for scratch files."""
    target = target.resolve()
    finish_commit(target.parent)
    _require_replaceable(target)
    with publish(target.parent) as staging, temporary_folder(target.parent) as scratch:
        new = staging.path(target.name)
        for part in (layout.DATA, "metadata"):
            (new / part).mkdir(parents=True)
        yield new, scratch
        _require_replaceable(target)
        if target.exists():
            shutil.copymode(target, new)


def list_files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(
        path.relative_to(folder).as_posix() for path in paths if path.name not in _FILE_BROWSERS_OWN
    )


def _require_replaceable(target: Path) -> None:
    if not target.exists():
        return
    if target.is_dir() and all(path.name in _FILE_BROWSERS_OWN for path in target.iterdir()):
        return
    record = read_record(target)
    if record is None:
        raise TokenloomError(
            f"{target} exists and is not an earlier export. Choose a new or empty folder."
        )
    if added := sorted(set(list_files(target)) - {*record.files, layout.DATASET}):
        raise TokenloomError(
            f"{target / added[0]} is not part of the earlier export, and would be lost with it. "
            "Move it, or choose another folder."
        )
