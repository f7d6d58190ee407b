"""The page on labels, followed on the MIMIC-IV and CLIF demos."""

import shutil

import polars as pl
import pytest

from tests.docs import pages
from tokenloom import Project

pytestmark = pytest.mark.slow


def test_each_kind_of_task_runs_as_the_page_shows(shared, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/mimic-iv").symlink_to(shared / "data/mimic_iv_demo")
    (tmp_path / "data/clif").symlink_to(shared / "data/clif_demo/raw")
    shutil.copytree(pages.DOCS.parent / "examples/tasks", tmp_path / "tasks")
    pages.follow("concepts/labels.md", tmp_path)

    by_folder = pl.read_parquet(tmp_path / "readmitted/labels.parquet")
    by_project = Project.load(tmp_path).labels("outside", "mimic").collect()
    shared_columns = ["subject_id", "split", "prediction_time", "value"]
    assert by_project[shared_columns].equals(by_folder[shared_columns])
    with_horizon = pl.read_parquet_schema(tmp_path / "processed/train_for_inference.parquet")
    assert "valid_future_count" in with_horizon
