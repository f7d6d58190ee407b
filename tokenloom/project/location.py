"""Where a project is, and where it keeps what is neither input nor output."""

import os
from pathlib import Path

from tokenloom.support.errors import require_file_system

PROJECT_FILE = "tokenloom.yaml"
PROJECT_VARIABLE = "TOKENLOOM_PROJECT"


def find_project(folder: Path | str | None = None) -> Path:
    """Return the given folder, else the one in TOKENLOOM_PROJECT, else the current one."""
    path = Path(folder or os.environ.get(PROJECT_VARIABLE) or ".").expanduser().absolute()
    require_file_system(path)
    return (path.parent if path.name == PROJECT_FILE else path).resolve()


def state_folder(project: Path) -> Path:
    """Return the folder of run history and cached hashes. Deleting it loses no output."""
    return project / ".tokenloom"
