"""What `.tokenloom/` starts with: a schema for editors, and the project's Dagster instance."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from tokenloom.io.publishing import publish
from tokenloom.project.location import state_folder
from tokenloom.project.manifest import fingerprint
from tokenloom.support.scratch import LOCK_SUFFIX, locked

SCHEMA = Path(__file__).with_name("schema.json")

_IN_USE = ".in-use-"

_SETTINGS = """\
# Dagster's settings for this project. Tokenloom writes this file only if it is absent.
telemetry:
  enabled: false
nux:
  enabled: false
# The terminal may show a patient's id or value in an error, so it is not recorded.
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
# Each run already uses every core.
concurrency:
  runs:
    max_concurrent_runs: 2
"""


def prepare_state(project: Path) -> Path:
    """The schema is a copy, so that editors need neither a network nor the installation's path."""
    state, schema = state_folder(project), SCHEMA.read_bytes()
    if not (state / ".gitignore").exists():
        _write(state / ".gitignore", b"*\n")
    if not (copy := state / SCHEMA.name).exists() or copy.read_bytes() != schema:
        _write(copy, schema)
    return state


def instance_folder(project: Path) -> Path:
    """The folder of the instance, which `run` and `ui` share."""
    home = state_folder(project) / "dagster"
    # Dagster puts this path into SQLite URLs and glob patterns unescaped. With these characters
    # it would open another database, or miss `dagster.yaml` and turn telemetry on.
    if re.search(r"[?*\[]|%[0-9A-Fa-f]{2}", str(home)):
        home = state_folder(Path.home()) / "instances" / fingerprint(str(project))[:16]
    return home


def prepare_instance(project: Path) -> Path:
    """Give the instance its settings if it has none, and return its folder."""
    prepare_state(project)
    home = instance_folder(project)
    if not (home / "dagster.yaml").exists():
        _write(home / "dagster.yaml", _SETTINGS.encode())
    return home


@contextmanager
def using_instance(project: Path) -> Iterator[None]:
    """Keep `clean` from deleting the run history. Any number of processes may do so at once."""
    home = prepare_instance(project)
    with locked(home / f"{_IN_USE}{uuid.uuid4().hex}"):
        with FileLock(home / ".lock"):
            pass  # a `clean` that began earlier has now ended
        yield


@contextmanager
def instance_to_ourselves(project: Path) -> Iterator[None]:
    """Make new runs wait. Raises `filelock.Timeout` if a run or the UI is using the instance."""
    home = instance_folder(project)
    if not home.is_dir():
        yield
        return
    with FileLock(home / ".lock"):
        for lock in home.glob(f"{_IN_USE}*{LOCK_SUFFIX}"):
            with locked(lock.with_suffix(""), wait=False):
                pass  # its process was killed
        yield


def _write(path: Path, content: bytes) -> None:
    with publish(path.parent) as staging:
        staging.path(path.name).write_bytes(content)
