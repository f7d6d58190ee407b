"""Our rows against those of ACES itself. TOKENLOOM_ACES_TASKS sets the number of random tasks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import yaml

from tests.training.aces.random_tasks import random_events, random_task
from tests.training.aces.running import Engine, run_aces, write_events
from tokenloom.support.compute import Compute
from tokenloom.training.tasks.aces import read_task

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples" / "tasks"
TASKS = int(os.environ.get("TOKENLOOM_ACES_TASKS", "320"))
TASKS_PER_DATASET = 80


def save(path, task):
    path.write_text(yaml.safe_dump(task, sort_keys=False), "utf-8")
    return path


def with_ends_swapped(task):
    """Ask ACES for the other end of a window that is measured backwards, which it then swaps."""
    for window in task["windows"].values():
        if "index_timestamp" in window:
            window["index_timestamp"] = {"start": "end", "end": "start"}[window["index_timestamp"]]
    return task


@pytest.mark.parametrize("first_seed", range(0, TASKS, TASKS_PER_DATASET))
def test_random_tasks_give_the_rows_of_aces(tmp_path, first_seed):
    rows = random_events(first_seed)
    events = write_events(tmp_path / "events.parquet", rows, row_group_size=200)
    seeds = range(first_seed, first_seed + TASKS_PER_DATASET)
    tasks = [read_task(save(tmp_path / f"{seed}.yaml", random_task(seed))) for seed in seeds]
    for seed, task in zip(seeds, tasks, strict=True):
        if task.aces_swaps_ends:
            save(tmp_path / f"{seed}.yaml", with_ends_swapped(random_task(seed)))

    expected = run_aces(events, [tmp_path / f"{seed}.yaml" for seed in seeds])

    engine = Engine(events, Compute(threads=1, rows_per_task=400))
    for seed, task, theirs in zip(seeds, tasks, expected, strict=True):
        assert engine.rows(task) == theirs, f"seed {seed}"
    # Agreeing on no rows, or on one label for all, would show little.
    assert sum(bool(theirs) for theirs in expected) > 0.5 * len(seeds)
    assert sum(len({row[2] for row in theirs}) == 2 for theirs in expected) > 0.25 * len(seeds)


def test_the_example_tasks_give_the_rows_of_aces_on_the_mimic_demo(shared, tmp_path):
    tables = shared / "data" / "mimic_iv_demo"
    collate = ["collate", "-c", "mimic_iv", "-r", tables, "-p", tmp_path]
    subprocess.run([sys.executable, "-m", "tokenloom", *collate], check=True, capture_output=True)
    events = tmp_path / "events.parquet"
    pl.read_parquet(tmp_path / "meds.parquet").with_columns(
        pl.col("subject_id").cast(pl.Int64), pl.col("time").dt.replace_time_zone(None)
    ).write_parquet(events)
    names = ["icu_mortality.yaml", "readmission.yaml"]
    paths = [Path(shutil.copy(EXAMPLES / name, tmp_path)) for name in names]

    expected = run_aces(events, paths, EXAMPLES / "mimic_iv.yaml")

    engine = Engine(events)
    for path, theirs in zip(paths, expected, strict=True):
        assert {label for _, _, label in theirs} == {False, True}
        assert engine.rows(read_task(path, EXAMPLES / "mimic_iv.yaml")) == theirs
