"""Ordinary MEDS folders and growing data give the right result, or a warning with its remedy."""

import json
from datetime import datetime

import polars as pl
import pyarrow.parquet as pq
import pytest

from tests.project.hospitals import build, write_dataset, write_project
from tests.project.test_sources import COLLATION, LABS, load
from tests.sources.test_meds_import import NOON, ONE, write_meds
from tokenloom import TokenloomError
from tokenloom.io.free_text import TextUse
from tokenloom.project.manifest import read_manifest
from tokenloom.project.stages import datasets
from tokenloom.sources.meds.exporting import export_folder
from tokenloom.sources.meds.importing import import_folder
from tokenloom.support.compute import Compute


def write_shard(folder, **columns):
    rows = len(next(iter(columns.values())))
    shard = {name: values * rows for name, values in ONE.items()} | columns
    return write_meds(folder / "m", {"data/train/0": shard})


def run(meds, text_use=None, modifiers=()):
    out = meds.parent / "imported"
    report = import_folder(meds, out, text_use, Compute(), modifiers)
    warnings = {notice.kind: notice for notice in report.notices if notice.needs_action}
    return pl.read_parquet(out / "meds.parquet"), warnings


def test_notes_draw_a_warning_until_only_short_texts_are_kept(tmp_path):
    meds = write_shard(tmp_path, text_value=["é" * 200, "x" * 201, None])
    assert run(meds)[1]["free_text"].count == 1
    events, warnings = run(meds, TextUse.SHORT)
    assert (events["text_value"].to_list(), warnings) == (["é" * 200, None, None], {})


def test_very_many_distinct_texts_draw_a_warning(tmp_path):
    meds = write_shard(tmp_path, text_value=[f"order {n}" for n in range(50_001)])
    assert list(run(meds)[1]) == ["free_text"]
    assert run(meds, TextUse.NEVER)[1] == {}


def test_a_code_in_two_units_draws_a_warning_until_the_unit_joins_it(tmp_path):
    codes, units = ["T", "T", "HR", "Na//mM"], ["C", "F", None, "mM"]
    meds = write_shard(tmp_path, code=codes, numeric_value=[37.0, 99, 80, 140], Unit=units)
    write_meds(meds, {"metadata/codes": {"code": ["T"], "description": ["Temperature"]}})
    message = run(meds)[1]["mixed_modifiers"].message
    assert "T (2 values)" in message and "code_modifiers: [unit]" in message
    events, warnings = run(meds, modifiers=["unit"])
    assert (events["code"].to_list(), warnings) == (["T//C", "T//F", "HR", "Na//mM"], {})
    with pytest.raises(TokenloomError, match='Did you mean "unit"'):
        run(meds, modifiers=["units"])
    project = load(tmp_path, a={"meds": "m", "code_modifiers": "unit"})
    build(project)
    query = "SELECT code FROM events JOIN codes USING (dataset, code) ORDER BY 1"
    assert project.sql(query).rows() == [("T//C",), ("T//F",)]


def test_name_version_and_licence_survive_commands_and_projects(tmp_path):
    meds = write_shard(tmp_path, code=["A"])
    facts = {"dataset_name": "Ward", "dataset_version": "3.1", "license": "ODbL"}
    (meds / "metadata").mkdir()
    (meds / "metadata/dataset.json").write_text(json.dumps(facts))
    run(meds)
    (tmp_path / "map.csv").write_text("code,new_code,scale,offset\nA,B,,\n")
    mapped = {"meds": "m", "code_map": "map.csv"}
    build(load(tmp_path, a={"meds": "m"}, b={"collated": "imported"}, c=mapped))
    for folder in ("imported", "out/datasets/a", "out/datasets/b", "out/datasets/c"):
        export_folder(tmp_path / folder, tmp_path / "x", Compute())
        written = json.loads((tmp_path / "x/metadata/dataset.json").read_text())
        assert facts.items() <= written.items()


@pytest.mark.parametrize("code", ["MEDS_BIRTH", "MEDS_DEATH"])
def test_lower_cased_births_and_deaths_are_exported_as_the_standard_codes(tmp_path, code):
    write_dataset(tmp_path, code=code.lower())
    export_folder(tmp_path, tmp_path / "x", Compute())
    assert pl.read_parquet(tmp_path / "x/data/train/0.parquet")["code"].to_list() == [code] * 2


@pytest.mark.parametrize("name", ["data/1.csv", "data/000_0", "metadata/subject_splits.csv"])
def test_a_data_file_is_never_passed_over(tmp_path, name):
    meds = write_shard(tmp_path, code=["A"])
    (meds / "metadata").mkdir()
    for harmless in ("_SUCCESS", "README.txt"):
        (meds / "data" / harmless).touch()
    assert run(meds)[1] == {}
    (meds / name).write_text("subject_id\n2\n")
    with pytest.raises(TokenloomError, match=name.split("/")[1]):
        run(meds)


def test_a_folder_that_changes_during_the_import_is_refused(tmp_path):
    meds = write_shard(tmp_path, code=["A"])
    compute = Compute(progress=lambda *_: write_meds(meds, {"data/train/1": ONE}))
    with pytest.raises(TokenloomError, match="changed while"):
        import_folder(meds, tmp_path / "imported", None, compute)
    assert not (tmp_path / "imported/meds.parquet").exists()


def test_sparks_times_and_a_placeholder_date_draw_warnings(tmp_path):
    meds = write_shard(tmp_path, time=[datetime(1900, 1, 1), NOON, NOON])
    path = meds / "data/train/0.parquet"
    pq.write_table(pq.read_table(path), path, flavor="spark", store_schema=False)
    counts = {kind: notice.count for kind, notice in run(meds)[1].items()}
    assert counts == {"int96_times": 3, "impossible_times": 1}


def test_float_ids_that_may_have_merged_are_refused(tmp_path):
    with pytest.raises(TokenloomError, match="rounded together"):
        run(write_shard(tmp_path, subject_id=[2.0**53]))


def test_subjects_who_move_as_data_grows_draw_a_warning_unless_split_by_hash(tmp_path):
    def warnings(patients, **splits):
        rows = "".join(f"{n},2020-01-{n:02}\n" for n in range(1, patients + 1))
        (tmp_path / "raw/stays.csv").write_text("id,start\n" + rows)
        collation = COLLATION | {"subject_splits": splits}
        build(load(tmp_path, a={"tables": "raw", "collation": collation}), "subject_splits")
        manifest = read_manifest(tmp_path / "out/datasets/a/subject_splits.manifest.json")
        return [notice for notice in manifest.notices if notice.needs_action]

    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/labs.csv").write_text(LABS)
    assert warnings(10) == []
    (moved,) = warnings(15)
    assert "2 from held_out to train, 1 from tuning to train" in moved.message
    assert moved.count == 3 and "method: hash" in moved.message
    assert warnings(15, train_frac=0.5) == warnings(20, method="hash") == []


def test_a_new_version_of_the_dataset_steps_leaves_a_pinned_tokenizer(tmp_path, monkeypatch):
    sections = {"tokenizers": {"a": {"train_on": ["a"], "pinned": True}}}
    with monkeypatch.context() as patch:
        for stage in (datasets.MEDS, datasets.SUBJECT_SPLITS):
            patch.setitem(vars(stage), "version", 1)  # a Stage is frozen
        build(write_project(tmp_path, **sections))
    built = build(write_project(tmp_path, **sections))
    assert {"meds[a]", "subject_splits[a]", "tokens_times[a@a]"} <= set(built)
    assert not {"bins[a]", "lookup[a]"} & set(built)
