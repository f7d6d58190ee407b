"""Collated files as Spark, pandas and databases write them."""

from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project.hospitals import build, write_project
from tokenloom import Tokenizer, TokenloomError

TIMES = [datetime(2020, 1, 1), datetime(2020, 1, 2)]


def project_with(folder, splits=None, options=None, **columns):
    data = folder / "data" / "a"
    data.mkdir(parents=True)
    events = {"subject_id": [1, 1], "time": TIMES, "code": ["A", "B"], **columns}
    pq.write_table(pa.table(events), data / "meds.parquet", **(options or {}))
    splits = {"subject_id": [1], "split": ["train"], **(splits or {})}
    pq.write_table(pa.table(splits), data / "subject_splits.parquet")
    return write_project(folder)


def notices(folder):
    tokenizer = Tokenizer(processed_data_home=folder / "data" / "a")
    with pytest.warns(UserWarning):
        tokenizer.save_all()
    return {notice.kind: notice.count for notice in tokenizer.notices}


def test_int96_times_keep_a_placeholder_year(tmp_path):
    times = [TIMES[0], datetime(9999, 12, 31)]
    project = project_with(tmp_path, time=times, options={"use_deprecated_int96_timestamps": True})
    build(project)
    assert project.events("a").collect()["time"].to_list() == times


@pytest.mark.parametrize("one", [1.0, Decimal("1.00")])
def test_whole_numbers_are_spelled_alike_in_every_view(tmp_path, one):
    project = project_with(tmp_path, subject_id=[one, one], code=[10.0, 11.0])
    build(project)
    joined = "SELECT code FROM events JOIN subject_splits USING (dataset, subject_id) ORDER BY 1"
    assert project.sql(joined)["code"].to_list() == ["10", "11"]


def test_float_ids_that_may_have_merged_are_refused(tmp_path):
    with pytest.raises(TokenloomError, match="rounded together"):
        build(project_with(tmp_path, subject_id=[2.0**53, 2.0**53]))


@pytest.mark.parametrize("zone", ["+05:30", "Mars/Olympus"])
def test_a_zone_that_polars_cannot_read_is_refused(tmp_path, zone):
    with pytest.raises(TokenloomError, match="named zone"):
        build(project_with(tmp_path, time=pa.array(TIMES, pa.timestamp("us", zone))))


@pytest.mark.parametrize(("zone", "hour"), [("Z", 0), ("-05:00", 19)])
def test_a_whole_hour_offset_keeps_its_wall_clock(tmp_path, zone, hour):
    project = project_with(tmp_path, time=pa.array(TIMES, pa.timestamp("us", zone)))
    build(project)
    assert project.sql("SELECT DISTINCT hour(time) FROM tokens").item() == hour


def test_view_strings_and_empty_text_columns_are_read(tmp_path):
    ward = {"ward": pa.array(["icu"], pa.string_view())}
    project = project_with(tmp_path, ward, numeric_value=pa.nulls(2, pa.string()))
    build(project)
    assert project.sql("SELECT count(*) FROM tokens").item() == 4


def test_near_misses_of_names_are_reported(tmp_path):
    splits = {"subject_id": [1, 2], "split": ["train", "training"]}
    project_with(tmp_path, splits, subject_id=[1, 2], numeric_values=[1.0, 2.0])
    assert notices(tmp_path) == {"ignored_column": 1, "splits_like_train": 1}


def test_swapped_split_columns_keep_ids_out_of_logs(tmp_path):
    swapped = {"subject_id": ["train"], "split": ["mrn777"]}
    with pytest.raises(TokenloomError, match="mrn777") as refusal:
        build(project_with(tmp_path, swapped, subject_id=["mrn777"] * 2))
    assert "mrn777" not in refusal.value.shareable
