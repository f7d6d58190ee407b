"""Threads, spilling and a cluster that loses a worker all give the same files."""

import os
import re
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest

from tests.project.hospitals import write_project
from tests.scale.clusters import loopback
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.io.spill import SpillStore
from tokenloom.project.runner import build_step
from tokenloom.support.cluster import open_cluster
from tokenloom.support.compute import Compute

pytestmark = pytest.mark.slow

ROWS, ROWS_PER_TASK = 3000, 500
TIMED = {"insert_clocks": True, "insert_spacers": True, "fused": False}
CLIENT = os.getpid()


def write_hospital(folder, seed):
    """Rows in random order, with tied times, one dominant code and one dominant subject."""
    random = np.random.default_rng(seed)
    subjects = np.where(random.random(ROWS) < 0.3, 0, random.integers(40, size=ROWS))
    codes = np.where(random.random(ROWS) < 0.33, 0, random.integers(8 + seed, size=ROWS))
    values = np.where(codes == 3, np.nan, random.normal(codes + seed, 2).round(1))
    events = {
        "subject_id": [f"p{subject}" for subject in subjects],
        "time": np.datetime64("2024-01-01", "us") + random.integers(200, size=ROWS) * 3 * 10**9,
        "code": [f"LAB//c{code}" for code in codes],
        "numeric_value": pl.Series(values, dtype=pl.Float32).fill_nan(None),
        "text_value": [f"t{row % 3}" if code == 3 else None for row, code in enumerate(codes)],
    }
    folder.mkdir(parents=True)
    pl.DataFrame(events).write_parquet(folder / "meds.parquet", row_group_size=ROWS_PER_TASK)
    splits = [(f"p{n}", "held_out" if n % 4 == 3 else "train") for n in range(40)]
    frame = pl.DataFrame(splits, ["subject_id", "split"], orient="row")
    frame.write_parquet(folder / "subject_splits.parquet")


def learning(home, compute, **settings):
    tokenize_folder(home / "data/a", load_settings(settings), compute)
    return home / "data/a"


def transfer(home, compute):
    learned, _ = tokenize_folder(home / "data/a", load_settings({}), Compute())
    tokenize_folder(home / "data/b", learned, compute)
    assert (home / "data/b/transfer_report.json").exists()
    return home / "data/b"


def pooled(home, compute):
    project = write_project(home, "ab", tokenizers={"t": {"train_on": ["a", "b"]}})
    for step in project._pipeline.steps:
        build_step(step, project._pipeline.hashes, compute)
    return project.output


def results(folder):
    """Row groups may be cut elsewhere, so tables are compared by rows, and without their hashes."""
    found = {
        path.relative_to(folder): (
            (frame := pl.read_parquet(path)).schema,
            frame.write_json(),
        )
        if path.suffix == ".parquet"
        else re.sub(rb"(?m)^created_dttm: .*", b"", path.read_bytes())
        for path in folder.rglob("*")
        if path.is_file() and "manifest" not in path.name and not path.name.startswith(".")
    }
    assert any(path.name == "tokens_times.parquet" for path in found)
    assert not list(folder.rglob(".tokenloom-work-*"))
    return found


def _dying_once(work, mark, numbered):
    number, task = numbered
    if number == 2 and not mark.exists():
        mark.write_text(str(os.getpid()))
        psutil.Process().kill()
    return work(task)


@dataclass
class LosingAWorker:
    """Kills the worker that takes the third task of the `victim`-th pass that has so many."""

    cluster: object
    mark: Path
    victim: int

    def run(self, work, tasks, scratch):
        tasks = list(tasks)
        self.victim -= len(tasks) > 2
        if self.victim != 0:
            return self.cluster.run(work, tasks, scratch)
        return self.cluster.run(partial(_dying_once, work, self.mark), enumerate(tasks), scratch)


@pytest.fixture(scope="module")
def address():
    with loopback(2) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def home(tmp_path):
    """Gives the same folder each time, with only the inputs in it."""

    def fresh():
        shutil.rmtree(tmp_path / "home", ignore_errors=True)
        write_hospital(tmp_path / "home/data/a", 0)
        write_hospital(tmp_path / "home/data/b", 3)
        return tmp_path / "home"

    return fresh


@pytest.mark.parametrize(
    ("job", "victim"),
    [(learning, 1), (partial(learning, **TIMED), 5), (transfer, 2), (pooled, 3)],
    ids=["learning", "clocks and spacers", "transfer", "pooled"],
)
def test_results_do_not_depend_on_what_computes_them(
    job, victim, home, address, tmp_path, monkeypatch
):
    expected = results(job(home(), Compute(threads=1)))
    assert results(job(home(), Compute(threads=2, rows_per_task=ROWS_PER_TASK))) == expected

    folders, keep = set(), SpillStore.keep
    with monkeypatch.context() as patch:
        patch.setattr(
            SpillStore, "keep", lambda s, *a, **k: folders.add(s.folder) or keep(s, *a, **k)
        )
        assert results(job(home(), Compute(memory=1, rows_per_task=ROWS_PER_TASK))) == expected
    assert any(folders), "nothing was spilled"

    with open_cluster(address) as cluster:
        losing = LosingAWorker(cluster, tmp_path / "killed", victim)
        compute = Compute(cluster=losing, rows_per_task=ROWS_PER_TASK)
        assert results(job(home(), compute)) == expected
    assert int(losing.mark.read_text()) != CLIENT


@pytest.mark.filterwarnings("error::tokenloom.support.errors.TokenloomWarning")
def test_a_project_runs_on_a_cluster_from_a_relative_path(home, address, tmp_path, monkeypatch):
    tokenizers = {"t": {"train_on": ["a"], "config": TIMED}}
    monkeypatch.chdir(tmp_path)
    outputs = []
    for options in ({"threads": 1}, {"cluster": address, "memory": "500MB"}):
        project = write_project(home().relative_to(tmp_path), tokenizers=tokenizers)
        project.run(**options)
        outputs.append(results(project.output / "timelines"))
    assert outputs[0] == outputs[1]
