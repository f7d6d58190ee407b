"""What `.tokenloom/` starts with: a schema for editors, and the project's Dagster instance."""

import re
from pathlib import Path

from tokenloom.io.publishing import publish
from tokenloom.project.location import state_folder
from tokenloom.project.manifest import fingerprint

SCHEMA = Path(__file__).with_name("schema.json")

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


def prepare_instance(project: Path) -> Path:
    """The folder of the instance, which `run` and `ui` share."""
    home = prepare_state(project) / "dagster"
    # Dagster puts this path into SQLite URLs and glob patterns unescaped. With these characters
    # it would open another database, or miss `dagster.yaml` and turn telemetry on.
    if re.search(r"[?*\[]|%[0-9A-Fa-f]{2}", str(home)):
        home = state_folder(Path.home()) / "instances" / fingerprint(str(project))[:16]
    if not (home / "dagster.yaml").exists():
        _write(home / "dagster.yaml", _SETTINGS.encode())
    return home


def _write(path: Path, content: bytes) -> None:
    with publish(path.parent) as staging:
        staging.path(path.name).write_bytes(content)
