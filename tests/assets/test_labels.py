"""Tasks in a project, as Python, DuckDB and Dagster show them."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import dagster as dg
import duckdb
import polars as pl
import pytest
import yaml
from tokenloom.assets.launch import open_instance

from tests.assets.runs import run
from tests.project.hospitals import build, stale, write_project
from tokenloom import TokenloomError
from tokenloom.cli.project import run_project
from tokenloom.project.outputs import write_warehouse
from tokenloom.project.status import Freshness
from tokenloom.support.errors import TokenloomWarning

pytestmark = pytest.mark.slow

START = datetime(2020, 1, 1, tzinfo=ZoneInfo("America/Chicago"))
STAYS = {  # the split, and the hour and code of the last event
    "stay-dies": ("train", 30, "DSCG//expired"),
    "stay-leaves": ("train", 40, "DSCG//home"),
    "stay-short": ("train", 5, "DSCG//home"),
    "stay-dies-late": ("held_out", 90, "DSCG//expired"),
}
CONFIG = {
    "outcome_tokens": ["DSCG//exp*"],
    "threshold": {"duration_s": 24 * 3600},
    "horizon_after_threshold_s": 24 * 3600,
    "splits": ["train", "held_out"],
}
COUNT = "SELECT count(*) FROM labels"


def study(folder, datasets=("a",), tasks=None, **sections):
    events = [
        (stay, START + timedelta(hours=hour), code)
        for stay, (_, *last) in STAYS.items()
        for hour, code in [(0, "ADMN//urgent"), last]
    ]
    for name in datasets:
        data = folder / "data" / name
        if not data.exists():
            data.mkdir(parents=True)
            pl.DataFrame(events, ["subject_id", "time", "code"], orient="row").with_columns(
                pl.col("time").dt.convert_time_zone("America/Chicago"),
                numeric_value=pl.lit(None, pl.Float32),
                text_value=pl.lit(None, pl.String),
            ).write_parquet(data / "meds.parquet")
            splits = {"subject_id": list(STAYS), "split": [stay[0] for stay in STAYS.values()]}
            pl.DataFrame(splits).write_parquet(data / "subject_splits.parquet")
    return write_project(folder, datasets, tasks=tasks or {"day": {"config": CONFIG}}, **sections)


def ask_the_file(project, query):
    with duckdb.connect(project.output / "tokenloom.duckdb", read_only=True) as connection:
        return connection.sql(query).fetchall()


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = study(tmp_path_factory.mktemp("study"), ("a", "b"))
    return project, run(project, "a")


def test_a_run_of_one_dataset_labels_that_one_only(ran):
    project, summary = ran
    assert [label for label in summary.built if "labels" in label] == ["labels[day/a@a]"]
    assert (project.output / "labels/day/a@a/held_out_for_inference.parquet").is_file()
    states = [
        Freshness(project._pipeline.hashes).status(s).state
        for s in project._pipeline.steps
        if s.name == "labels"
    ]
    assert states == ["fresh", "missing"]


def test_python_reads_the_labels_and_the_cut_timelines(ran):
    project, _ = ran
    labels = project.labels("day", "a").select("subject_id", "value").collect()
    assert dict(labels.rows()) == {"stay-dies": True, "stay-leaves": False, "stay-dies-late": False}
    assert project.for_inference("day", "a").collect()["subject_id"].to_list() == ["stay-dies-late"]
    for read, message in [
        (lambda: project.labels("dai", "a"), 'no task "dai". Did you mean "day"'),
        (lambda: project.labels("day", "b"), "has not been built"),
        (lambda: project.for_inference("day", "a", split="tuning"), "Choose from: train, held_out"),
        (lambda: project.collation_report("a"), "was collated already"),
    ]:
        with pytest.raises(TokenloomError, match=message):
            read()


def test_the_view_has_the_labels_on_the_datasets_clock_in_the_file_too(ran):
    query = "FROM labels ORDER BY subject_id"
    cut, in_utc = datetime(2020, 1, 2), datetime(2020, 1, 2, 6)
    expected = [
        (
            "day",
            "a",
            "a",
            stay,
            STAYS[stay][0],
            "DSCG//expired",
            cut,
            *label,
            in_utc,
            False,
            2,
            hours * 3600,
            None,
            None,
            None,
        )
        for stay, *label, hours in [
            ("stay-dies", True, False, 6 * 3600, 6),
            ("stay-dies-late", False, False, None, 24),
            ("stay-leaves", False, True, None, 16),
        ]
    ]
    assert ran[0].sql(query).rows() == ask_the_file(ran[0], query) == expected


def test_dagster_and_the_summary_give_prevalence_and_name_no_subject(tmp_path, capsys):
    project = study(tmp_path)
    summary = project.run()
    with open_instance(project.folder) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("labels"))
    made = event.asset_materialization
    assert made.partition == "day/a@a"
    assert made.metadata["dagster/row_count"].value == 3
    assert all(
        column.description for column in made.metadata["dagster/column_schema"].value.columns
    )
    assert "50.0%" in made.metadata["summary"].value
    assert "stay-" not in repr(made.metadata) + repr(summary)
    run_project(project._pipeline, "a")
    shown = capsys.readouterr().out
    assert "day/a@a: " in shown
    assert "50.0%" in shown
    assert "built" not in shown


def test_a_changed_config_file_makes_only_the_labels_stale_and_they_stay_readable(tmp_path):
    config = tmp_path / "day.yaml"
    config.write_text(yaml.safe_dump(CONFIG))
    build(study(tmp_path))
    tasks = {"day": {"config": "day.yaml"}}
    assert stale(study(tmp_path, tasks=tasks)) == {}
    config.write_text(yaml.safe_dump(CONFIG | {"horizon_after_threshold_s": 100 * 3600}))
    project = study(tmp_path, tasks=tasks)
    assert list(stale(project)) == ["labels[day/a@a]"]
    status = Freshness(project._pipeline.hashes).status(project._pipeline.step("labels", "day/a@a"))
    assert status.reasons == ["settings changed (horizon_after_threshold_s)"]
    assert project.sql(f"{COUNT} WHERE value").item() == 1
    assert build(project) == ["labels[day/a@a]"]
    assert project.sql(f"{COUNT} WHERE value").item() == 2


def test_labels_of_replaced_timelines_are_left_out_with_a_warning(tmp_path):
    build(study(tmp_path))
    project = study(tmp_path, tokenizers={"a": {"train_on": "a", "config": {"n_bins": 3}}})
    build(project, *{step.name for step in project._pipeline.steps} - {"labels"})
    with pytest.warns(TokenloomWarning, match=r"labels\[day/a@a\] .*another tokens_times\[a@a\]"):
        assert project.sql(COUNT).item() == 0
    write_warehouse(project._pipeline.config)
    assert ask_the_file(project, COUNT) == [(0,)]
    assert "labels[day/a@a]" in str(ask_the_file(project, "FROM left_out"))
    assert run(project).built == ["labels[day/a@a]"]
    assert ask_the_file(project, COUNT) == [(3,)]


def test_a_lost_meds_file_is_rebuilt_and_a_dropped_split_leaves_no_file(tmp_path):
    project = study(tmp_path)
    build(project)
    folder = project.output / "labels/day/a@a"
    (lost,) = folder.glob("*/*/train.parquet")
    lost.unlink()
    assert build(project) == ["labels[day/a@a]"]
    assert lost.is_file()
    build(study(tmp_path, tasks={"day": {"config": CONFIG | {"splits": ["held_out"]}}}))
    assert list(folder.rglob("train*")) == []


def test_a_task_that_fails_stops_no_other(tmp_path):
    wrong = CONFIG | {"threshold": {"first_occurrence": "DSCG//expird"}}
    project = study(tmp_path, tasks={"wrong": {"config": wrong}, "day": {"config": CONFIG}})
    build(project, *{step.name for step in project._pipeline.steps} - {"labels"})
    with pytest.raises(TokenloomError, match="DSCG//expird") as raised:
        run(project)
    assert raised.value.summary.failed == ["labels[wrong/a@a]"]
    assert ask_the_file(project, "SELECT DISTINCT task FROM labels") == [("day",)]


@pytest.mark.parametrize(
    ("timelines", "pairs"),
    [(None, ["a@t", "b@t"]), ("b@t", ["b@t"]), (["b@t", "b@t"], ["b@t"])],
)
def test_timelines_default_to_all_pairs(tmp_path, timelines, pairs):
    tasks = {"day": {"config": CONFIG, "timelines": timelines}}
    tokenizers = {"t": {"train_on": ["a"], "apply_to": ["b", "a"]}}
    project = study(tmp_path, ("a", "b"), tasks, tokenizers=tokenizers)
    assert [s.folder.name for s in project._pipeline.steps if s.name == "labels"] == pairs


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ({"day": {"timelines": ["north@nort"]}}, r'tasks.day.timelines: .*mean "north@north"'),
        ({"day": {"timelines": ["north"]}}, r"as dataset@tokenizer.*north@north"),
        ({"day": {"timelines": []}}, "leave it out"),
        ({"day": {"timeline": []}}, "timelines"),
        ({"../day": {}}, 'tasks: "../day" cannot be a name'),
        ({"day": {}, "Day": {}}, "letter case"),
        ({"day": {"config": "absent.yaml"}}, "absent.yaml"),
        ({"day": {"config": CONFIG | {"outcome_token": []}}}, "tasks.day.config.*outcome_tokens"),
    ],
)
def test_mistakes_are_named(tmp_path, tasks, message):
    with pytest.raises(TokenloomError, match=message):
        study(tmp_path, ("north",), tasks)


def test_a_task_needs_timelines(tmp_path):
    with pytest.raises(TokenloomError, match="no timelines to label"):
        study(tmp_path, tokenizers={})


def test_a_task_leaves_out_a_stay_that_ended_before_the_cut(tmp_path):
    project = study(tmp_path)
    path = tmp_path / "data/a/subject_splits.parquet"
    ends = [START + timedelta(hours=hour) for hour in (30, 12, 5, 90)]
    pl.read_parquet(path).with_columns(end_time=pl.Series(ends)).write_parquet(path)
    run(project)
    labelled = project.labels("day", "a").collect()["subject_id"]
    assert sorted(labelled) == ["stay-dies", "stay-dies-late"]
