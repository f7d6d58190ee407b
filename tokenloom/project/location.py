"""Where a project is, and where it keeps what is neither input nor output."""

import os
import re
from pathlib import Path

PROJECT_FILE = "tokenloom.yaml"
PROJECT_VARIABLE = "TOKENLOOM_PROJECT"

_MAX_NAME_BYTES = 255


def find_project(folder: Path | str | None = None) -> Path:
    """The given folder, else the one in TOKENLOOM_PROJECT, else the current one."""
    path = Path(folder or os.environ.get(PROJECT_VARIABLE) or ".").expanduser().absolute()
    return (path.parent if path.name == PROJECT_FILE else path).resolve()


def state_folder(project: Path) -> Path:
    """Holds run history and remembered hashes. Deleting it loses no output."""
    return project / ".tokenloom"


def check_location(location: str) -> str:
    """Raises ValueError for text in the project file that can be no path."""
    if not location.strip():
        raise ValueError("this is empty. Give a path")
    if re.search(r"[\x00-\x1f]", location):
        raise ValueError(
            "this path holds a control character, which is how YAML reads a backslash in double "
            "quotes. Write / between folders"
        )
    if re.match(r"\w{2,}://", location):
        raise ValueError("only local paths are read. Copy or mount the files, and give that path")
    if max(map(len, re.split(rb"[/\\]", location.encode()))) > _MAX_NAME_BYTES:
        raise ValueError(f"a name in this path is longer than the limit of {_MAX_NAME_BYTES} bytes")
    return location


def spelled(folder: Path, location: str) -> Path:
    """A path of the project file. Either slash divides it, so that a project can leave Windows."""
    # Unlike Path's, this and realpath leave a bad path to fail where it is read, with its cause.
    return folder / os.path.expanduser(location.replace("\\", "/"))  # noqa: PTH111


def locate(folder: Path, location: str) -> Path:
    """Where a path of the project file leads."""
    return Path(os.path.realpath(spelled(folder, location)))
