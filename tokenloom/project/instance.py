"""The folder of the project's Dagster instance, which `run` and `ui` share."""

import re
from pathlib import Path

from tokenloom.project.location import state_folder
from tokenloom.project.outputs.fingerprints import fingerprint
from tokenloom.support.publishing import publish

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


def prepare_instance(project: Path) -> Path:
    state = state_folder(project)
    home = state / "dagster"
    # Dagster puts this path into SQLite URLs unescaped, where these would name another file.
    if re.search(r"\?|%[0-9A-Fa-f]{2}", str(home)):
        home = state_folder(Path.home()) / "instances" / fingerprint(str(project))[:16]
    for path, text in ((state / ".gitignore", "*\n"), (home / "dagster.yaml", _SETTINGS)):
        if not path.exists():
            with publish(path.parent) as staging:
                staging.path(path.name).write_text(text, "utf-8")
    return home
