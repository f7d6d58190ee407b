"""Creating a folder for patient data that is no more open than the files that it comes from."""

import os
import stat
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from tokenloom.io.object_storage import SourcePath
from tokenloom.support.errors import TokenloomError, require_file_system


def create_like_sources(folder: Path, sources: Callable[[], Iterable[SourcePath]]) -> None:
    """Create `folder`, closed to its group or to others if they cannot read every source.

    A folder that exists is left as it is. A failure is left for whoever writes there to explain.
    """
    if sys.platform == "win32" or os.path.lexists(require_file_system(folder)):
        return
    with suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        parent = folder.parent.resolve()
        above = parent.stat()
        inherits = above.st_mode & stat.S_ISGID or sys.platform == "darwin"
        try:
            mode = _mode(sources(), parent, above.st_gid if inherits else os.getegid())
        except (TokenloomError, OSError):
            mode = stat.S_IRWXU
        folder.mkdir(mode)


def _mode(sources: Iterable[SourcePath], parent: Path, group: int) -> int:
    """The most that a new folder in `parent`, which will belong to `group`, may allow."""
    # The right that a reader needs, as the bit for others: to read a file, or to enter a folder.
    needed: dict[Path, int] = {}
    for source in sources:
        if not isinstance(source, Path):
            return stat.S_IRWXU  # who may read a bucket is unknown
        path = Path(os.path.realpath(source))
        needed |= {path: stat.S_IROTH} | dict.fromkeys(path.parents, stat.S_IXOTH)
    mode = 0o777
    # A folder above both the sources and the new one guards them alike.
    for path in filter(Path.exists, needed.keys() - {parent, *parent.parents}):
        found = path.stat()
        others, members = found.st_mode & needed[path], found.st_mode & needed[path] << 3
        if not others:
            mode &= ~stat.S_IRWXO
        if not (members if found.st_gid == group else others):
            mode &= ~stat.S_IRWXG
    return mode
