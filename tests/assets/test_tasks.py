"""ACES tasks and MEDS label files in a project, as Python, DuckDB and Dagster show them."""

import dagster as dg
import pytest
from tokenloom.assets.launch import open_instance

from tests.events.tiny import write
from tests.project.hospitals import build, stale, write_project
from tests.training.test_labels import stay
from tests.training.test_tasks import RETURNS, write_labels
from tokenloom import TokenloomError

TASKS = {
    "returns": {"aces": "returns.yaml", "predicates": "codes.yaml"},
    "outside": {"labels": "outside"},
}


def study(folder, tasks=TASKS):
    if not (folder / "data").exists():
        (folder / "data").mkdir()
        write(folder / "data/a", stay("patient-1", VISIT=[0, 3, 20]), {"patient-1": "train"})
        (folder / "returns.yaml").write_text(RETURNS.replace("{code: VISIT}", "'???'"))
        (folder / "codes.yaml").write_text("predicates: {visit: {code: VISIT}}")
        write_labels(
            folder / "outside/0.parquet", ["patient-1", "patient-2"], [4, 4], integer_value=[7, 8]
        )
    return write_project(folder, tasks=tasks)


@pytest.mark.slow
def test_a_run_gives_the_rows_to_sql_and_only_totals_to_dagster(tmp_path):
    project = study(tmp_path)
    summary = project.run()
    query = "SELECT outcome, past_tokens, value, integer_value FROM labels ORDER BY ALL"
    assert project.sql(query).rows() == [
        ("outside", 3, None, 7),
        ("returns", 2, True, None),
        ("returns", 3, False, None),
    ]
    assert project.labels("outside", "a").collect()["subject_id"].to_list() == ["patient-1"]
    with pytest.raises(TokenloomError, match="training_export"):
        project.for_inference("returns", "a")
    with open_instance(project.folder) as instance:
        records = instance.fetch_materializations(dg.AssetKey("labels"), limit=9).records
        logs = repr([instance.all_logs(each.run_id) for each in instance.get_runs()])
    made = {r.partition_key: r.asset_materialization.metadata for r in records}
    assert "| trigger: visit | 0 | 3 |" in made["returns/a@a"]["summary"].value
    assert all(
        each.description for each in made["returns/a@a"]["dagster/column_schema"].value.columns
    )
    assert summary.counts["labels[outside/a@a]"]["labels_of_unknown_subjects"] == 1
    assert "flagged_labels.parquet" in logs
    assert "patient-" not in logs + repr(made) + repr(summary)


def test_a_task_is_stale_when_its_files_mean_something_else(tmp_path):
    build(study(tmp_path))
    (tmp_path / "codes.yaml").write_text("# ours\npredicates: {visit: {code: VISIT}, x: {code: X}}")
    (tmp_path / "outside/README.md").write_text("Made last week.")
    assert stale(study(tmp_path)) == {}
    (tmp_path / "codes.yaml").write_text("predicates: {visit: {code: {regex: VIS}}}")
    write_labels(tmp_path / "outside/more/1.parquet", ["patient-1"], [5], integer_value=[9])
    assert sorted(build(study(tmp_path))) == ["labels[outside/a@a]", "labels[returns/a@a]"]
    (tmp_path / "outside/0.parquet").unlink()
    assert build(project := study(tmp_path)) == ["labels[outside/a@a]"]
    assert project.labels("outside", "a").collect()["integer_value"].to_list() == [9]
    assert not list(project.output.rglob("flagged_labels.parquet"))


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"aces": "returns.yaml", "labels": "outside"}, "aces and labels each define"),
        ({"predicates": "codes.yaml"}, "predicates goes with aces"),
        ({"config": "returns.yaml"}, "this is an ACES task"),
        ({"aces": None}, "aces is empty"),
        ({"aces": "returns.yaml"}, r"\?\?\?"),
        ({"labels": "out/labels/mine/a@a/meds_labels"}, "overlaps"),
        ({"labels": "."}, "overlaps"),
    ],
)
def test_mistakes_are_named_before_anything_is_built(tmp_path, task, message):
    with pytest.raises(TokenloomError, match=message):
        study(tmp_path, {"mine": task})
