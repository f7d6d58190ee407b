import json
from datetime import UTC, datetime

import polars as pl
import pytest

from tokenloom import TokenloomError
from tokenloom.io.free_text import TextUse
from tokenloom.sources.meds.importing import import_folder
from tokenloom.support.compute import Compute

NOON = datetime(2020, 1, 1, 12)
ONE = {"subject_id": [1], "time": [NOON], "code": ["A"]}


def write_meds(folder, files):
    for name, columns in files.items():
        path = folder / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame(columns).write_parquet(path)
    return folder


def imported(tmp_path, files, text_use=None):
    folder, out = write_meds(tmp_path / "in [1]", files), tmp_path / "out"
    report = import_folder(folder, out, text_use, Compute(rows_per_task=2))
    splits = pl.read_parquet(out / "subject_splits.parquet")
    return pl.read_parquet(out / "meds.parquet"), dict(splits.rows()), report


def test_early_names_spelling_and_static_events_survive_and_the_file_decides_splits(tmp_path):
    shard = {"patient_id": [1, 1], "time": [None, NOON], "code": ["Sex//F", "LAB//Na, Blood"]}
    supplied = {"patient_id": [1], "split": ["tuning"]}
    files = {"data/train/0": shard, "metadata/patient_splits": supplied}
    events, splits, _ = imported(tmp_path, files)
    assert events.rows() == [
        (1, None, "Sex//F", None, None),
        (1, NOON, "LAB//Na, Blood", None, None),
    ]
    assert splits == {1: "tuning"}


def test_shards_may_differ_in_columns_and_types_and_their_folders_give_the_splits(tmp_path):
    other = {
        "Code": pl.Series(["B"], dtype=pl.Categorical),
        "subject_id": ["007"],
        "time": pl.Series([NOON]).dt.cast_time_unit("ns"),
        "numeric_value": [3],
        "unit": ["mg"],
    }
    files = {
        "data/held_out/a/0": ONE | {"time": [None], "text_value": [5]},
        "data/train/0": other,
        "data/train/1": pl.DataFrame(ONE).clear(),
        "data/train/._0": {"junk": [1]},
    }
    events, splits, report = imported(tmp_path, files)
    assert events.rows() == [("1", None, "A", None, "5"), ("007", NOON, "B", 3.0, None)]
    assert splits == {"1": "held_out", "007": "train"}
    assert [notice.kind for notice in report.notices] == ["ignored_column"]


def test_rows_without_a_subject_or_code_are_counted(tmp_path):
    shard = {"subject_id": [1, None, 1, 1], "time": [NOON] * 4, "code": ["A", "A", None, " "]}
    events, splits, _ = imported(tmp_path, {"data/train/0": shard})
    totals = json.loads((tmp_path / "out/collation_report.json").read_text())["totals"]
    assert (totals["rows_read"], totals["events_kept"], len(events)) == (4, 1, 1)
    assert totals["rows_dropped"] == {"no_code": 2, "no_subject": 1}
    assert splits == {1: "train"}


@pytest.mark.parametrize(
    ("use", "texts"),
    [
        (None, [None, "b", "c"]),
        (TextUse.ALWAYS, ["a", "b", "c"]),
        (TextUse.NEVER, [None, None, None]),
    ],
)
def test_the_setting_decides_which_texts_are_used(tmp_path, use, texts):
    values = {"numeric_value": [1.0, None, float("nan")], "text_value": ["a", "b", "c"]}
    shard = {name: column * 3 for name, column in ONE.items()} | values
    events, _, report = imported(tmp_path, {"data/train/0": shard}, use)
    assert events["text_value"].to_list() == texts
    assert report.totals.noted["text_value_ignored"] == texts.count(None)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train/0": ONE}, "no Parquet files under data/"),
        ({"data/0": ONE}, "splits are unknown"),
        ({"data/train/0": ONE, "data/tuning/0": ONE}, "both train/ and tuning/"),
        ({"data/train/0": ONE | {"time": ["2020"]}}, 'column "time" holds text'),
        ({"data/train/0": ONE | {"numeric_value": ["high"]}}, '"numeric_value" holds text'),
        ({"data/train/0": {"subject_id": [1], "time": [NOON]}}, 'no column "code"'),
        (
            {"data/train/0": ONE, "data/train/1": ONE | {"time": [NOON.replace(tzinfo=UTC)]}},
            "different clocks",
        ),
    ],
)
def test_a_bad_folder_is_refused_and_nothing_is_written(tmp_path, files, message):
    with pytest.raises(TokenloomError, match=message):
        imported(tmp_path, files)
    assert list(tmp_path.glob("out/*")) == []
