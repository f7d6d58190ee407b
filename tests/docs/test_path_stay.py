"""The paths that start from the tables of a stay, followed from end to end."""

import polars as pl
import pytest

from tests.docs import pages
from tokenloom import Project

pytestmark = pytest.mark.slow


def test_three_csv_files_become_timelines_with_and_without_a_project(tmp_path):
    pages.follow("paths/your-tables.md", tmp_path)
    alone = pl.read_parquet(tmp_path / "processed/tokens_times.parquet")
    assert sorted(alone["subject_id"]) == ["001", "002", "003", "004", "005", "006"]
    assert Project.load(tmp_path).timelines("mine").collect().equals(alone)


def test_a_clif_stay_becomes_tensors_and_eicu_gets_the_same_tokens(shared, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/clif").symlink_to(shared / "data/clif_demo/raw")
    (tmp_path / "data/eicu").symlink_to(shared / "data/eicu_demo")
    clif = pages.follow("paths/stay.md", tmp_path)["stays"]

    project = Project.load(tmp_path)
    eicu = project.training_export("eicu", task="death", window=256)
    assert (len(eicu), eicu.fingerprint) == (82, clif.fingerprint)

    page = (tmp_path / "stay.html").read_text(encoding="utf-8")
    assert all(word in page for word in ("XFR-IN//ed", "AGE//years_Q6", "TIME//2h-6h"))

    rules = pl.read_csv(tmp_path / "eicu_map.csv").filter(pl.col("code").str.contains("LAB-RES"))
    assert rules.height == 18
    assert rules.filter(pl.col("scale") != 1)["code"].to_list() == ["LAB-RES//troponin_-_t"]
