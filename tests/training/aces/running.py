"""Running task files on a file of events, with our engine and with ACES."""

import os
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

from tokenloom.events.engine.reading import read_events
from tokenloom.events.engine.scan import scan
from tokenloom.io.collated import Collated, EventsFile
from tokenloom.io.spill import SpillStore
from tokenloom.support.compute import Compute
from tokenloom.training.tasks.aces.extraction import Extraction

ORIGIN = datetime(2020, 1, 1)
KEY = ["subject_id", "prediction_time", "boolean_value"]


def write_events(path, rows, unit="us", **options):
    """Write rows of (subject, hours from ORIGIN or None, code[, value[, text]])."""
    padded = [(*row, None, None)[:5] for row in rows]
    timed = [(s, h if h is None else ORIGIN + timedelta(hours=h), *rest) for s, h, *rest in padded]
    schema = {
        "subject_id": pl.Int64,
        "time": pl.Datetime(unit),
        "code": pl.String,
        "numeric_value": pl.Float32,
        "text_value": pl.String,
    }
    pl.DataFrame(timed, schema, orient="row").write_parquet(path, **options)
    return path


class Engine:
    """Reads a file of events once, for any number of tasks."""

    def __init__(self, path, compute=None):
        self.compute = compute or Compute(threads=1)
        events, store = EventsFile(path), SpillStore()
        reading = read_events(events, store, "read", self.compute)
        splits = pa.schema({"subject_id": events.id_type, "split": pa.string()}).empty_table()
        source = Collated(path, path)
        self.dataset = scan(source, events, reading, splits, False, store, "scan", self.compute)
        self.code_texts = reading.code_texts

    def run(self, task, end=None):
        """Give the predictions as a frame, and the finished run."""
        run = Extraction(task, self.dataset, self.code_texts, self.compute, end)
        ids = self.dataset.subject_index.subjects["subject_id"]
        frames = [
            pl.DataFrame(
                {
                    "subject_id": pl.Series(ids.take(each.subjects)),
                    "prediction_time": pa.array(each.times, self.dataset.time_type),
                    **each.columns,
                }
            )
            for each in run.predictions()
        ]
        return pl.concat(frames) if frames else pl.DataFrame(schema=KEY), run

    def rows(self, task):
        return sorted(self.run(task)[0].select(KEY).rows())


def run_aces(events, tasks, predicates="-"):
    """Give ACES's sorted rows for each task file, or its error. Skips where ACES is absent."""
    python = os.environ.get("TOKENLOOM_ACES_PYTHON", "")
    if not Path(python).is_file():
        pytest.skip("TOKENLOOM_ACES_PYTHON does not name a Python that has es-aces")
    script = Path(__file__).with_name("run_aces.py")
    command = [python, script, events, predicates, *tasks]
    # On tables this small, more threads only cost time.
    environment = os.environ | {"POLARS_MAX_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stderr
    return [_result(task) for task in tasks]


def _result(task):
    if (error := task.with_suffix(".error")).exists():
        return error.read_text("utf-8")
    rows = pl.read_parquet(task.with_suffix(".parquet"))
    if rows.is_empty():
        return []
    # Where a window's event is never found, ACES may leave a row with no trigger, time or label.
    rows = rows.drop_nulls("trigger")
    return sorted(rows.select("subject_id", "index_timestamp", pl.col("label") > 0).rows())
