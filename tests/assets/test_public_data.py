import json

import dagster as dg
import polars as pl
import pytest
import yaml
from tokenloom.assets.launch import open_instance

from tokenloom import Project
from tokenloom.cli.project import run_project

pytestmark = pytest.mark.slow


def test_one_project_takes_clif_eicu_and_meds_to_timelines(shared, tmp_path, capsys):
    data = shared / "data"
    datasets = {
        "clif": {"tables": str(data / "clif_demo/raw"), "collation": "clif"},
        "eicu": {"tables": str(data / "eicu_demo"), "collation": "eicu"},
        "standard": {"meds": str(data / "meds_demo")},
    }
    (tmp_path / "tokenloom.yaml").write_text(yaml.safe_dump({"datasets": datasets}))
    project = Project.load(tmp_path)
    run_project(project._pipeline)
    printed = capsys.readouterr().out

    with open_instance(project.folder) as instance:
        records = instance.fetch_materializations(dg.AssetKey("meds"), limit=3).records
    shown = {r.partition_key: r.asset_materialization.metadata for r in records}
    for name in datasets:
        report = project.output / "datasets" / name / "collation_report.json"
        totals = json.loads(report.read_text())["totals"]
        events = project.events(name).select("subject_id").collect()
        gone = totals["rows_merged"] + sum(totals["rows_dropped"].values())
        assert totals["rows_read"] + totals["rows_added_by_joins"] == len(events) + gone
        assert shown[name]["rows_read"].value == totals["rows_read"]
        assert f"{len(events):,}" in shown[name]["row_accounting"].md_str
        assert f"{name}: {totals['rows_read']:,} rows read" in printed
        assert len(project.timelines(name).collect()) == events["subject_id"].n_unique() > 0

    events = project.events("standard").collect()
    assert (len(events), events["time"].null_count()) == (112_174, 20)
    supplied = pl.read_parquet(data / "meds_demo/metadata/subject_splits.parquet")
    assert project.subject_splits("standard").collect().equals(supplied)
