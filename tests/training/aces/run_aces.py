"""Run ACES on many task files in one process. This script needs ACES's own Python.

Usage: python run_aces.py EVENTS.parquet PREDICATES.yaml|- TASK.yaml...

Beside each task it writes TASK.parquet, or TASK.error with the reason that ACES refused it.
"""

import sys
from pathlib import Path

from aces import config, predicates, query
from omegaconf import DictConfig


def main(events: str, predicates_file: str, *tasks: str) -> None:
    shared = None if predicates_file == "-" else Path(predicates_file)
    for path in map(Path, tasks):
        try:
            task = config.TaskExtractorConfig.load(path, shared)
            table = predicates.get_predicates_df(
                task, DictConfig({"path": events, "standard": "meds"})
            )
            rows = query.query(task, table)
        except Exception as error:
            path.with_suffix(".error").write_text(repr(error), "utf-8")
        else:
            rows.write_parquet(path.with_suffix(".parquet"))


if __name__ == "__main__":
    main(*sys.argv[1:])
