"""Labels on real hospital data, against cocoa and against SQL, and the two commands."""

import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.cli.test_tokenize import run  # noqa: F401
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.support.compute import Compute
from tokenloom.training.folder import winnow_folder
from tokenloom.training.labels.settings import load_winnowing

pytestmark = pytest.mark.slow

SPLITS = ("train", "tuning", "held_out")
SMALL_GROUPS = Compute(rows_per_task=50_000)


@pytest.fixture(scope="module")
def clif(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clif")
    for path in (shared / "data/clif_demo/collated").iterdir():
        shutil.copyfile(path, folder / path.name)
    # A high least count leaves rare outcomes without a token.
    settings = load_settings(
        insert_spacers=True, insert_clocks=True, min_training_ct=5, include_hours_to_end_time=True
    )
    tokenize_folder(folder, settings, SMALL_GROUPS)
    return folder


def inference(folder):
    return pl.read_parquet([folder / f"{split}_for_inference.parquet" for split in SPLITS])


@pytest.mark.parametrize(
    "overrides", [[], ["~threshold.duration_s", "threshold.after_start_time_s=86400"]]
)
def test_cocoas_columns_equal_its_own(clif, tmp_path, run, monkeypatch, overrides):  # noqa: F811
    monkeypatch.setenv("OMEGACONF_MAX_YAML_EXPANDED_NODES", "1000000")
    config = next(Path(files("cocoa")).rglob("winnowing.yaml"))
    arguments = ["winnow", "-c", config, "-p", clif, *overrides, "-o"]
    assert run(*arguments, tmp_path / "ours")[0] == 0
    cocoa = Path(sys.executable).with_name("cocoa")
    subprocess.run([cocoa, *arguments, tmp_path / "theirs"], check=True, capture_output=True)
    ours, theirs = (inference(tmp_path / name).sort("subject_id") for name in ("ours", "theirs"))
    # cocoa also labels a stay that ended before the cut, if a result came after it.
    left = pl.col("end_time") < pl.col("start_time") + pl.duration(days=1) if overrides else False
    assert len(theirs.filter(left)) == bool(overrides)
    assert_frame_equal(ours.select(theirs.columns), theirs.remove(left))
    assert overrides or len(ours) == 280
    assert (tmp_path / "ours/tokenizer.yaml").is_file()


@pytest.mark.parametrize("hours", [6, 48])
def test_labels_with_a_horizon_equal_a_query_over_the_events(clif, tmp_path, hours):
    settings = load_winnowing({"horizon_after_threshold_s": hours * 3600})
    labelled = winnow_folder(clif, settings, SMALL_GROUPS, tmp_path)
    query = """
        WITH events AS (
            SELECT subject_id, epoch_us(time) AS at_us, concat_ws('_', code, text_value) AS word
            FROM read_parquet($events)
        ), stays AS (
            SELECT subject_id, min(at_us) + 86400000000 AS cut,
                least(max(at_us), min(epoch_us(end_time))) AS ending
            FROM events JOIN read_parquet($splits) USING (subject_id)
            GROUP BY ALL HAVING ending > cut
        ), outcomes AS (
            SELECT DISTINCT word AS outcome FROM events
            WHERE word LIKE 'LABEL//%' OR word IN ('DSCG//expired', 'RESP//imv', 'XFR-IN//icu')
        )
        SELECT s.subject_id, outcome, cut, count(at_us) > 0,
            count(at_us) = 0 AND ending < cut + $horizon, (min(at_us) - cut) / 1e6,
            EXISTS (
                FROM events p
                WHERE p.subject_id = s.subject_id AND p.word = outcome AND p.at_us < cut
            ),
            (coalesce(min(at_us), least(ending, cut + $horizon)) - cut) / 1e6
        FROM stays s CROSS JOIN outcomes LEFT JOIN events e
            ON e.subject_id = s.subject_id AND word = outcome AND at_us - cut BETWEEN 0 AND $horizon
        GROUP BY s.subject_id, outcome, cut, ending
    """
    values = {"events": str(clif / "meds.parquet"), "horizon": hours * 3600 * 10**6}
    values["splits"] = str(clif / "subject_splits.parquet")
    expected = duckdb.connect().execute(query, values).fetchall()
    labels = pl.read_parquet(tmp_path / "labels.parquet").drop("split", "past_tokens")
    assert sorted(labels.cast({"prediction_time": pl.Int64}).rows()) == sorted(expected)
    assert "outcomes_without_token" in [notice.kind for notice in labelled.notices]
    wide = inference(tmp_path).select(pl.col("^.*//.*_future$").sum())
    assert sum(wide.row(0)) == labelled.counts["positive_labels"] == labels["value"].sum() > 0


def test_the_default_cut_warns_on_clif_and_the_remedy_silences_it(clif, tmp_path):
    from_start = {"threshold": {"after_start_time_s": 86_400}}
    for config, warned in [({}, [("events_before_start", 205)]), (from_start, [])]:
        notices = winnow_folder(clif, load_winnowing(config), SMALL_GROUPS, tmp_path).notices
        assert [(each.kind, each.count) for each in notices if each.needs_action] == warned


def test_pipeline_gives_each_stage_its_overrides(shared, tmp_path, run):  # noqa: F811
    raw = shared / "data/clif_demo/raw"
    command = ["pipeline", "--collation-config", "clif", "-r", raw, "-p", tmp_path]
    for mistake, message in [
        ("n_bins=3", "start with its stage"),
        ("winnowing.threshold.first_occurrence=RESP//imv", "given at once"),
    ]:
        status, _, errors = run(*command, mistake)
        assert (status, message in errors, list(tmp_path.iterdir())) == (1, True, [])
    trigger = ["~winnowing.threshold.duration_s", "winnowing.threshold.first_occurrence=RESP//imv"]
    status, output, _ = run(*command, "+tokenization.n_bins=3", *trigger)
    assert (status, "never reach the cut" in output) == (0, True)
    assert "n_bins: 3" in (tmp_path / "tokenizer.yaml").read_text()
    assert set(inference(tmp_path)["RESP//imv_past"]) == {True}
