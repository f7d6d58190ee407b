import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import meds
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from tests.project.hospitals import snapshot, write_dataset
from tokenloom import TokenloomError
from tokenloom.sources.meds.exporting import export_folder
from tokenloom.sources.meds.importing import import_folder
from tokenloom.support.compute import Compute

COMPUTE = Compute(rows_per_task=3)


def check_standard(folder):
    seen, codes = set(), set()
    for path in folder.glob("data/*/*.parquet"):
        meds.DataSchema.validate(pq.read_table(path))
        shard = pl.read_parquet(path, glob=False)
        assert shard.equals(shard.sort("subject_id", "time", maintain_order=True))
        assert seen.isdisjoint(shard["subject_id"])
        seen.update(shard["subject_id"])
        codes.update(shard["code"])
    described = pq.read_table(folder / meds.code_metadata_filepath)
    meds.CodeMetadataSchema.validate(described)
    assert codes and codes <= set(described["code"].to_pylist())
    meds.SubjectSplitSchema.validate(pq.read_table(folder / meds.subject_splits_filepath))
    dataset = json.loads((folder / meds.dataset_metadata_filepath).read_text())
    meds.DatasetMetadataSchema.validate(dataset)


def check_same(first, second):
    def events(folder):
        rows = pl.read_parquet(folder / "meds.parquet")
        return rows.sort("subject_id", "time", maintain_order=True)

    assert_frame_equal(events(first), events(second), check_exact=True)
    splits = [pl.read_parquet(folder / "subject_splits.parquet") for folder in (first, second)]
    assert_frame_equal(*splits, check_column_order=False)
    for path in second.glob("*.parquet"):
        assert pl.read_parquet_metadata(path)["tokenloom.format_version"] == "1"


@pytest.mark.parametrize("ids", [["007", "7", "é x", "+7"], ["10", "7", "-3", "5"], [10, 7, -3, 5]])
@pytest.mark.parametrize(("unit", "zone"), [("us", "America/Chicago"), ("ms", None), ("ns", "UTC")])
def test_an_export_is_standard_and_comes_back_the_same(tmp_path, ids, unit, zone):
    first = datetime(2023, 11, 5, 6, 30, tzinfo=UTC)  # 01:30 in Chicago, as is an hour later
    times = pl.Series([first + timedelta(hours=1), first, None, first] * 3).dt.cast_time_unit(unit)
    times = times.dt.convert_time_zone(zone) if zone else times.dt.replace_time_zone(None)
    events = {
        "subject_id": ids[:3] * 4,
        "time": times,
        "code": list("LKJIHGFEDCBA"),
        "numeric_value": pl.Series([0.1, None, float("nan")] * 4, dtype=pl.Float32),
        "text_value": ["beside a number", None, "", "x"] * 3,
    }
    splits = {
        "subject_id": [ids[3], ids[1], ids[0], ids[2]],
        "split": ["tuning", "train", "train", None],
        "start_time": times[:4],
        "age": [1, 2, None, 4],
    }
    pl.DataFrame(events).write_parquet(tmp_path / "meds.parquet")
    pl.DataFrame(splits).write_parquet(tmp_path / "subject_splits.parquet")
    target = tmp_path / "o'dd [1]" / "meds"
    assert export_folder(tmp_path, target, COMPUTE, rows_per_shard=4).totals.kept == 12
    assert len(list(target.glob("data/*/*"))) == 3
    check_standard(target)
    import_folder(target, tmp_path / "back", None, COMPUTE)
    check_same(tmp_path, tmp_path / "back")


@pytest.mark.slow
def test_the_commands_take_the_public_meds_demo_in_out_and_in_again(shared, tmp_path):
    for arguments in (
        ["import-meds", shared / "data/meds_demo", "-p", "first"],
        ["export-meds", "-p", "first", "-o", "meds"],
        ["import-meds", "meds", "-p", "second"],
    ):
        command = [sys.executable, "-m", "tokenloom", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert "= 112,174 events" in done.stdout
    check_standard(tmp_path / "meds")
    check_same(tmp_path / "first", tmp_path / "second")
    codes = pl.read_parquet(tmp_path / "second/code_descriptions.parquet")
    assert codes["description"].count() == 2661


@pytest.mark.slow
def test_collated_clif_comes_back_the_same(shared, tmp_path):
    source = shared / "data/clif_demo/collated"
    export_folder(source, tmp_path / "meds", Compute(), rows_per_shard=50_000)
    check_standard(tmp_path / "meds")
    import_folder(tmp_path / "meds", tmp_path / "back", None, Compute())
    check_same(source, tmp_path / "back")


def test_what_meds_cannot_hold_is_counted(tmp_path):
    write_dataset(tmp_path)
    times = pl.Series([1001, 2000, 0, 0]).cast(pl.Datetime("ns"))
    events = {"subject_id": ["p1", "p1", None, "p2"], "time": times, "code": ["A", "A", "A", None]}
    pl.DataFrame(events).write_parquet(tmp_path / "meds.parquet")
    report = export_folder(tmp_path, tmp_path / "meds", COMPUTE)
    counts = {notice.kind: notice.count for notice in report.notices}
    assert counts == {"no_code": 1, "no_subject": 1, "time_truncated": 1, "numbered_subjects": 2}


def test_an_export_replaces_an_earlier_one_whole_and_nothing_else(tmp_path):
    source, target = tmp_path / "source", tmp_path / "meds"
    write_dataset(source)
    export_folder(source, target, COMPUTE)
    write_dataset(source, splits=[("p1", "train"), ("p2", "train")])
    export_folder(source, target, COMPUTE)
    assert [path.name for path in target.glob("data/*")] == ["train"]

    (target / "data/notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    for folder, message in ((target, "would be lost"), (source, "not an earlier export")):
        with pytest.raises(TokenloomError, match=message):
            export_folder(source, folder, COMPUTE)
    assert snapshot(tmp_path) == before


def test_a_failed_export_leaves_the_earlier_one(tmp_path):
    write_dataset(tmp_path)
    export_folder(tmp_path, tmp_path / "meds", COMPUTE)
    write_dataset(tmp_path, code="")
    before = snapshot(tmp_path)
    with pytest.raises(TokenloomError, match="no event with a subject and a code"):
        export_folder(tmp_path, tmp_path / "meds", COMPUTE)
    assert snapshot(tmp_path) == before


def test_what_a_file_browser_left_does_not_stop_an_export(tmp_path):
    write_dataset(tmp_path)
    (tmp_path / "meds").mkdir()
    for _ in range(2):
        (tmp_path / "meds/.DS_Store").touch()
        export_folder(tmp_path, tmp_path / "meds", COMPUTE)
    check_standard(tmp_path / "meds")


def test_a_sort_that_outgrows_the_budget_says_so_and_writes_nothing(tmp_path):
    write_dataset(tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(TokenloomError, match="Raise --memory"):
        export_folder(tmp_path, tmp_path / "meds", Compute(memory=10_000))
    assert snapshot(tmp_path) == before
