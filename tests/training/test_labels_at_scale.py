"""Labels are the same from a run's shared reading, in small tasks and on a cluster."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.project.hospitals import build, write_project
from tests.project.test_reading_once import (  # noqa: F401
    EVENTS,
    IN_MEMORY,
    ON_DISK,
    decoded,
    write_events,
)
from tests.scale.clusters import loopback
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.project.runner import run_pipeline
from tokenloom.support.cluster import open_cluster
from tokenloom.support.compute import Compute
from tokenloom.training.folder import winnow_folder
from tokenloom.training.labels.settings import load_winnowing

# Words this rare have no token, so the labels must come from the events.
RARE_WORDS = {"min_training_ct": 20}
TASK = {"outcome_tokens": ["LAB//*"], "horizon_after_threshold_s": 36_000}


def tables(folder):
    paths = [*folder.rglob("labels.parquet"), *folder.rglob("*_for_inference.parquet")]
    paths += folder.glob("**/meds_labels/**/*.parquet")
    return {path.relative_to(folder): pq.read_table(path) for path in paths}


@pytest.mark.slow
@pytest.mark.parametrize("compute", [IN_MEMORY, ON_DISK], ids=["in memory", "on disk"])
def test_a_run_with_tasks_decodes_each_event_once(tmp_path, decoded, compute):  # noqa: F811
    write_events(tmp_path / "data/a", 1)
    triggered = TASK | {"threshold": {"first_occurrence": "HR*"}}
    tasks = {"timed": {"config": TASK}, "triggered": {"config": triggered}}
    tokenizers = {"rare": {"train_on": "a", "config": RARE_WORDS}}
    project = write_project(tmp_path, tokenizers=tokenizers, tasks=tasks)
    run_pipeline(project._pipeline, compute=compute)
    assert decoded == {"a": EVENTS}
    together = tables(project.output)
    values = [table["value"] for path, table in together.items() if path.name == "labels.parquet"]
    assert [set(each.to_pylist()) for each in values] == [{False, True}] * len(tasks)
    shutil.rmtree(project.output)
    build(project)
    assert sorted_rows(tables(project.output)) == sorted_rows(together)


def sorted_rows(files):
    """The order of `labels.parquet` follows the timelines' row groups."""
    return {path: sorted(map(str, table.to_pylist())) for path, table in files.items()}


@pytest.fixture
def folder(tmp_path):
    write_events(folder := tmp_path / "events", 1)
    tokenize_folder(folder, load_settings(RARE_WORDS), IN_MEMORY)
    return folder


def test_winnow_decodes_each_event_once(folder, decoded):  # noqa: F811
    decoded.clear()
    labelled = winnow_folder(folder, load_winnowing(TASK), IN_MEMORY)
    assert "outcomes_without_token" in [notice.kind for notice in labelled.notices]
    assert decoded == {"events": EVENTS}


@pytest.mark.slow
def test_a_cluster_gives_the_same_labels(folder, tmp_path, monkeypatch):
    settings = load_winnowing(TASK)
    alone = winnow_folder(folder, settings, Compute(), tmp_path / "alone")
    with loopback(2) as workers, open_cluster(workers.scheduler_address) as cluster:
        monkeypatch.chdir(tmp_path)  # which the workers do not follow
        compute = Compute(rows_per_task=100, cluster=cluster)
        spread = winnow_folder(folder.relative_to(tmp_path), settings, compute, Path("spread"))
        tasks = workers.scheduler.n_tasks
    row_groups = pq.read_metadata(folder / "tokens_times.parquet").num_row_groups
    assert row_groups > 1
    assert tasks == EVENTS // 100 + row_groups  # to read, and to label
    assert (spread.describe(), spread.notices) == (alone.describe(), alone.notices)
    assert alone.counts["positive_labels"]
    assert tables(tmp_path / "spread") == tables(tmp_path / "alone")
    assert not list((tmp_path / "spread").glob(".tokenloom-work-*"))
