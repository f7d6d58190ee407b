"""MEDS label files and ACES tasks on tiny timelines, and the index that they become."""

from datetime import UTC, date, datetime, timedelta

import meds
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.test_tokenize import run  # noqa: F401
from tests.events.tiny import after, event, write, write_splits
from tests.training.test_labels import HOUR, stay, tokenized, winnow
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.sources.meds.exporting import export_folder
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.training.folder import label_folder
from tokenloom.training.tasks import predictions
from tokenloom.training.tasks.label_files import LabelFiles

RETURNS = """
predicates: {visit: {code: VISIT}}
trigger: visit
windows:
  past: {start: null, end: trigger, start_inclusive: true, end_inclusive: true,
         has: {visit: "(None, 2)"}, index_timestamp: end}
  soon: {start: trigger, end: start + 5h, start_inclusive: false, end_inclusive: true, label: visit}
"""


def write_labels(path, subjects, hours, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    times = [None if hour is None else after(hours=hour) for hour in hours]
    pq.write_table(pa.table({"subject_id": subjects, "prediction_time": times} | columns), path)
    return path


def label(folder, path, compute=None):
    """Label a folder. Give the rows, and the count of each kind of warning."""
    made = label_folder(folder, LabelFiles(path), "task", folder / "out", compute or Compute())
    warned = {each.kind: each.count for each in made.notices if each.needs_action}
    return pl.read_parquet(folder / "out/labels.parquet"), warned


@pytest.fixture
def folder(tmp_path):
    tokenized(tmp_path / "p", stay(HR=[0, 2, 4]) + stay("b", HR=1, MEDS_DEATH=3))
    return tmp_path / "p"


def test_the_past_holds_the_tokens_up_to_and_at_the_prediction_time_but_never_eos(folder):
    rows, warned = label(folder, write_labels(folder / "l.parquet", ["a"] * 5, [9, 0, 1.9, 2, 4]))
    assert rows["prediction_time"].to_list() == [after(hours=each) for each in (0, 1.9, 2, 4, 9)]
    assert rows["past_tokens"].to_list() == [2, 2, 3, 4, 4]
    assert (set(rows["outcome"]), set(rows["split"]), warned) == ({"task"}, {"train"}, {})


@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_random_labels_equal_a_plain_count_however_the_work_is_divided(tmp_path, unit, monkeypatch):
    monkeypatch.setattr(predictions, "BATCH_ROWS", 150)
    random = np.random.default_rng(5)
    events = [
        event("HR", after(hours=hour), subject=subject)
        for subject, hour in random.integers(0, [30, 60], (300, 2)).tolist()
    ]
    splits = {subject: ["train", "other"][subject % 2] for subject in range(30)}
    write(tmp_path, events, splits, unit=unit, ids=pl.Int64)
    settings = load_settings({"insert_clocks": True, "insert_spacers": True})
    tokenize_folder(tmp_path, settings, Compute(rows_per_task=64))
    subjects, hours = random.integers(0, [30, 70], (400, 2)).T.tolist()
    # A microsecond early, which is finer than milliseconds.
    hours = [hour - row % 2 / 3.6e9 for row, hour in enumerate(hours)]
    texts = [f"é{row}" if row % 3 else None for row in range(400)]
    for start in range(0, 400, 100):
        own, path = slice(start, start + 100), tmp_path / f"l/{start}.parquet"
        write_labels(path, subjects[own], hours[own], categorical_value=texts[own])

    rows, _ = label(tmp_path, tmp_path / "l", Compute(rows_per_task=32))
    assert rows.equals(label(tmp_path, tmp_path / "l")[0])
    times = dict(pl.read_parquet(tmp_path / "tokens_times.parquet")["subject_id", "times"].rows())
    expected = [
        (subject, splits[subject], at, sum(time <= at for time in times[subject][:-1]), text)
        for subject, hour, text in zip(subjects, hours, texts, strict=True)
        for at in [after(hours=hour)]
    ]
    found = rows["subject_id", "split", "prediction_time", "past_tokens", "categorical_value"]
    assert found.rows() == sorted(expected, key=lambda row: row[:3])


@pytest.mark.parametrize(
    ("name", "given", "stored", "shown"),
    [
        ("boolean_value", [True, False], [True, False], "1 (50.0%)"),
        ("boolean_value", [1.0, 0.0], [True, False], "1 (50.0%)"),
        ("integer_value", pa.array([3, 4], pa.uint8()), [3, 4], "mean integer_value  3.5"),
        ("float_value", [0.5, 2.0], [0.5, 2.0], "mean float_value  1.25"),
        ("categorical_value", pa.array(["x", ""]).dictionary_encode(), ["x", ""], "value  2"),
        ("categorical_value", [1, 2], ["1", "2"], "value  2"),
    ],
)
def test_each_kind_of_value_comes_out_in_the_meds_schema(folder, name, given, stored, shown):
    unused = {"boolean_value": pa.nulls(2, pa.bool_()), "float_value": pa.nulls(2)}
    path = write_labels(folder / "l.parquet", ["a", "a"], [1, 2], **unused | {name: given})
    assert shown in label_folder(folder, LabelFiles(path), "t", folder / "o", Compute()).describe()
    rows = pl.read_parquet(folder / "o/labels.parquet")
    assert rows["value" if name == "boolean_value" else name].to_list() == stored
    table = pq.read_table(folder / "o/meds_labels/t/train.parquet")
    meds.LabelSchema.validate(table)
    assert (table.column_names[2:], table[name].to_pylist()) == ([name], stored)


def test_only_common_categories_are_named(folder):
    texts = ["home"] * 11 + ["Mr Smith's flat"]
    path = write_labels(folder / "l.parquet", ["a"] * 12, range(12), categorical_value=texts)
    shown = label_folder(folder, LabelFiles(path), "t", folder / "o", Compute()).markdown()
    assert '| "home" | 11 (91.7%) | 0 |' in shown
    assert "Smith" not in shown


def test_every_doubtful_label_is_counted_and_listed(tmp_path):
    events = stay(MEDS_BIRTH=-99, HR=0, MEDS_DEATH=5) + stay("unsplit", HR=0)
    write(tmp_path, [*events, event("SEX", None, subject="static")])
    write_splits(tmp_path, {"a": "train", "static": "train", "eventless": "train"})
    tokenize_folder(tmp_path, load_settings({}), Compute())
    cases = [
        ("nobody", 1, "labels_of_unknown_subjects"),
        (None, 1, "labels_of_unknown_subjects"),
        ("eventless", 1, "labels_of_unknown_subjects"),
        ("a", None, "labels_without_time"),
        ("unsplit", 1, "labels_without_split"),
        ("a", -1, "labels_before_first_event"),
        ("static", 1, "labels_before_first_event"),
        ("a", 5, "labels_after_death"),
        ("a", 2, "labels_without_value"),
        ("a", 2, "repeated_labels"),
    ]
    subjects, hours, reasons = map(list, zip(*cases, strict=True))
    values = [*[1.0] * 8, float("nan"), 1.0]
    path = write_labels(tmp_path / "l.parquet", subjects, hours, float_value=values)
    rows, warned = label(tmp_path, path)
    assert warned == {reason: reasons.count(reason) for reason in reasons}
    assert rows["past_tokens"].to_list() == [2, 3, 3, 4, 0]
    listed = pl.read_parquet(tmp_path / "out/flagged_labels.parquet")
    assert set(listed.rows()) == {(who, at and after(hours=at), why) for who, at, why in cases}
    label(tmp_path, write_labels(path, ["a"], [1]))
    assert not (tmp_path / "out/flagged_labels.parquet").exists()


def test_integers_are_the_numbers_of_an_export_even_after_the_dataset_grew(folder, tmp_path):
    export_folder(folder, tmp_path / "meds", Compute())
    loose = write_labels(tmp_path / "l.parquet", [2], [2])
    inside = write_labels(tmp_path / "meds/labels/task/l.parquet", [2], [2])
    assert label(folder, loose)[0]["subject_id"].to_list() == ["b"]
    assert pq.read_table(folder / "out/meds_labels/task")["subject_id"].to_pylist() == [2]
    tokenized(folder, stay(HR=0) + stay("b", HR=0) + stay("aa", HR=0))
    assert label(folder, inside)[0]["subject_id"].to_list() == ["b"]


@pytest.mark.parametrize(
    ("own", "given", "found", "warned"),
    [
        (["7", "9"], [9], ["9"], {}),
        ([7, 9], ["9", "007"], [9], {"labels_of_unknown_subjects": 1}),
        ([7, 9], [9.0], [9], {}),
        (["1", "007"], ["1"], ["1"], {}),
        (["1", "007"], [1], ["007"], {"ambiguous_label_ids": 1}),
        (["002", "005"], [2], ["005"], {"ambiguous_label_ids": 1}),
    ],
)
def test_ids_match_as_they_are_written(tmp_path, own, given, found, warned):
    events = [event("HR", subject=subject) for subject in own]
    write(tmp_path, events, dict.fromkeys(own, "train"), ids=pl.Series(own).dtype)
    tokenize_folder(tmp_path, load_settings({}), Compute())
    rows, told = label(tmp_path, write_labels(tmp_path / "l.parquet", given, [1] * len(given)))
    assert (rows["subject_id"].to_list(), told) == (found, warned)


@pytest.mark.parametrize(("zone", "warned"), [(None, {"label_times_as_utc": 1}), ("+09:00", {})])
def test_times_without_a_zone_are_utc_with_a_warning(tmp_path, zone, warned):
    tokenized(tmp_path, stay(HR=[0, 2, 4]), "America/Chicago")
    times = pa.array([after(hours=2)]).cast(pa.timestamp("ms", zone))
    rows, told = label(tmp_path, write_labels(tmp_path / "l.pq", ["a"], [], prediction_time=times))
    assert rows["prediction_time", "past_tokens"].row(0) == (after(hours=2).replace(tzinfo=UTC), 3)
    assert told == warned
    written = pq.read_table(tmp_path / "out/meds_labels/task")
    assert written["prediction_time"].to_pylist() == [after(hours=2)]


def test_a_date_is_its_midnight_and_a_time_that_cannot_be_held_is_left_out(tmp_path):
    tokenized(tmp_path, stay(HR=[0, 13]), unit="ns")
    days = [date(2024, 1, 11), date(9999, 12, 31)]
    path = write_labels(tmp_path / "l.parquet", ["a", "a"], [], prediction_time=days)
    rows, warned = label(tmp_path, path)
    assert rows["prediction_time", "past_tokens"].rows() == [(datetime(2024, 1, 11), 2)]
    assert warned == {"labels_without_time": 1}


def test_dates_among_timed_events_are_warned_of(folder):
    days = [date(2024, 1, day) for day in range(11, 21)]
    path = write_labels(folder / "l.parquet", ["a"] * 10, [], prediction_time=days)
    assert label(folder, path)[1] == {"label_dates": 10}


def test_two_tasks_in_one_folder_are_warned_of(folder):
    for name, subject, hour in [("death", "a", 1), ("other", "b", 1), ("return", "a", 2)]:
        write_labels(folder / f"l/{name}.parquet", [subject], [hour])
    assert label(folder, folder / "l")[1] == {"label_files_share_subjects": 2}


def test_winnows_meds_labels_come_back_with_the_same_pasts(tmp_path):
    tokenized(
        tmp_path, stay(HR=[0, 24, 30], DEAD=25) + stay("b", HR=[0, 3, 40]), "Asia/Tokyo", "ms"
    )
    winnow(tmp_path)
    rows, warned = label(tmp_path, tmp_path / "meds_labels/DEAD")
    same = ["subject_id", "split", "value", "past_tokens"]
    assert (rows[same].rows(), warned) == (
        pl.read_parquet(tmp_path / "labels.parquet")[same].rows(),
        {},
    )
    again = label_folder(tmp_path, LabelFiles(tmp_path / "out"), "t", tmp_path / "o", Compute())
    assert again.counts == {"labels": 2, "subjects": 2, "positive_labels": 1}
    with pytest.raises(TokenloomError, match="indexed already"):
        label(tmp_path, tmp_path / "labels.parquet")
    winnow(tmp_path, outcome_tokens=["DEAD", "HR"])
    with pytest.raises(TokenloomError, match=r"(?s)several outcomes.*They are DEAD, HR"):
        label(tmp_path, tmp_path / "meds_labels")


def test_a_folder_may_hold_what_tools_and_people_leave_there(folder):
    write_labels(folder / "l/train/0.PARQUET", ["a"], [1], boolean_value=[True])
    write_labels(folder / "l/empty.parquet", [], [])
    old = {"Patient_ID": ["b"], "prediction_time ": [after(hours=2)], "Boolean_Value": [False]}
    pq.write_table(pa.table(old), folder / "l/old.parquet")
    for name in ["README.txt", "_SUCCESS", "._old.parquet", "task.yaml"]:
        (folder / "l" / name).write_text("x")
    rows, warned = label(folder, folder / "l")
    assert (rows["subject_id", "value"].rows(), warned) == ([("a", True), ("b", False)], {})


@pytest.mark.parametrize(
    ("subjects", "columns", "kinds"),
    [
        (["a", "a"], {"label": [0, 1]}, {"labels_without_values"}),
        (["a", "a"], {"boolean_value": [False, False]}, {"constant_labels"}),
        (["a", "a"], {"boolean_value": [0, 1], "float_val": [0, 1]}, {"ignored_column"}),
        (["a", "a"], {"prediction_time": [None, None]}, {"labels_without_time", "no_labels"}),
        (
            ["a", "a"],
            {"prediction_time": [after(days=9), after(days=400)]},
            {"labels_long_after_last_event"},
        ),
    ],
)
def test_labels_that_teach_nothing_are_warned_of(folder, subjects, columns, kinds):
    path = write_labels(folder / "l.parquet", subjects, [1, 2], **columns)
    assert set(label(folder, path)[1]) == kinds


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"subject_id": ["x"]}, "nothing was written.*\nThe first unknown subjects: x"),
        ({"boolean_value": [2]}, "booleans, or 0 and 1"),
        ({"boolean_value": ["yes"]}, '"boolean_value" holds text'),
        ({"integer_value": [1.5]}, "whole numbers"),
        ({"float_value": [timedelta(1)]}, "Store it as numbers"),
        ({"prediction_time": ["2024-01-10"]}, "Store it as timestamps"),
        ({"prediction_time": [after().replace(tzinfo=UTC)]}, "the events have none"),
    ],
)
def test_a_column_that_would_be_misread_is_refused(folder, columns, message):
    with pytest.raises(TokenloomError, match=message):
        label(folder, write_labels(folder / "l.parquet", ["a"], [1], **columns))
    assert not list(folder.glob("out/*.parquet"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o o", "exactly one of --aces and --labels"),
        ("-o o --labels l --predicates x", "goes with --aces only"),
        ("-o o --labels absent", "does not exist"),
        ("-o o --labels csv", "both Parquet files and labels.csv"),
        ("-o o --labels meds.parquet", 'no column "prediction_time"'),
        ("-o o --labels tokenizer.yaml", "with --aces"),
        ("-o o --aces l/labels.parquet", "with --labels"),
        ("-o l --labels l/labels.parquet", "overlaps"),
        ("-o l/o --labels l", "overlaps"),
    ],
)
def test_the_command_names_a_mistake(folder, run, monkeypatch, arguments, message):  # noqa: F811
    monkeypatch.chdir(folder)
    write_labels(folder / "l/labels.parquet", ["a"], [1])
    for name in ("labels.csv", "labels.parquet"):
        write_labels(folder / "csv" / name, ["a"], [1])
    status, _, error = run("label", "-p", ".", *arguments.split())
    assert (status, message in " ".join(error.split())) == (1, True)


def test_the_command_runs_an_aces_file_and_names_subjects_in_its_warnings(tmp_path, run):  # noqa: F811
    tokenized(tmp_path, stay(VISIT=[0, 3, 20]) + stay("b", VISIT=0, HR=2) + stay("lost", VISIT=0))
    (task := tmp_path / "returns.yaml").write_text(RETURNS)
    _, shown, warned = run("label", "-p", tmp_path, "-o", tmp_path / "o", "--aces", task)
    rows = pl.read_parquet(tmp_path / "o/labels.parquet")
    assert rows["outcome", "past_tokens", "value", "censored", "follow_up_seconds"].rows() == [
        ("returns", 2, True, False, 3 * HOUR),
        ("returns", 3, False, False, 5 * HOUR),
        ("returns", 2, False, True, 2 * HOUR),
    ]
    assert "3 labels for 2 subjects" in shown
    assert "triggers removed" in shown
    assert "First subjects: lost." in " ".join(warned.split())


@pytest.mark.parametrize(
    ("years", "threshold", "warns"),
    [
        (3, {"duration_s": HOUR}, True),
        (1, {"duration_s": HOUR}, False),
        (3, {"first_occurrence": "HR"}, False),
    ],
)
def test_winnow_warns_of_a_cut_by_time_in_records_of_years(tmp_path, years, threshold, warns):
    tokenized(tmp_path, stay(MEDS_BIRTH=-500_000, HR=0, DEAD=years * 365 * 24))
    kinds = [notice.kind for notice in winnow(tmp_path, threshold=threshold).notices]
    assert ("long_records" in kinds) == warns
