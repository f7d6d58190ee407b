"""`TimelineDataset` with labels: what an item holds, and which labels are refused."""

import pickle

import numpy as np
import polars as pl
import pytest

from tests.events.tiny import after, event, write
from tests.training.test_export import exported
from tests.training.woven import COMPUTE, tokenize
from tokenloom import TimelineDataset, Tokenizer, TokenloomError, TokenloomWarning
from tokenloom.training.folder import label_folder, winnow_folder
from tokenloom.training.labels.settings import load_winnowing
from tokenloom.training.tasks.label_files import LabelFiles

SPLITS = {"1": "train", "2": "train", "3": "held_out"}
EVENTS = [
    event(code, time, value, subject=subject)
    for subject in SPLITS
    for code, time, value in [
        ("MEDS_BIRTH", after(days=-365, hours=-12), None),
        ("SEX", None, None),
        *((code, after(hours=hour), None) for hour, code in enumerate("ABCDE")),
        ("F", after(days=400), None),
        ("G", after(days=400, hours=1), 7.5),
    ]
]


def prepared(folder, events=EVENTS, unit="us", zone=None, **settings):
    write(folder / "data", events, SPLITS, unit=unit, zone=zone)
    tokenize(folder / "data", **{"insert_age": True, "include_numeric_values": True} | settings)
    exported(folder / "data")
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("home"))


def labelled(home, output, rows, column="boolean_value", zone=None):
    """Bring in MEDS labels, given as (subject, hours from noon, value)."""
    rows = [(subject, after(hours=hours), value) for subject, hours, value in rows]
    frame = pl.DataFrame(rows, ["subject_id", "prediction_time", column], orient="row")
    output.mkdir(exist_ok=True)
    frame.cast({"prediction_time": pl.Datetime("us", zone)}).write_parquet(output / "in.parquet")
    label_folder(home / "data", LabelFiles(output / "in.parquet"), "task", output / "out", COMPUTE)
    return output / "out/labels.parquet"


def spelled(home, data):
    words = Tokenizer().load(home / "data/tokenizer.yaml")
    return [" ".join(words.decode(item["tokens"][item["mask"]].tolist())) for item in data]


@pytest.fixture(scope="module")
def labels(home, tmp_path_factory):
    rows = [("1", -1, True), ("1", 1, False), ("1", 2.5, True), ("2", 99_999, False)]
    return labelled(home, tmp_path_factory.mktemp("labels"), [*rows, ("3", 0, True)])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["BOS SEX AGE//1 A B C", "BOS SEX AGE//1 A B C D E AGE//2 F G_Q9"]),
        ({"window": 4}, ["AGE//1 A B C", "E AGE//2 F G_Q9"]),
        (
            {"window": 6, "repeat_static": True},
            ["BOS SEX AGE//1 A B C", "BOS SEX AGE//1 AGE//2 F G_Q9"],
        ),
    ],
)
def test_an_item_is_the_end_of_its_past(home, labels, options, expected):
    data = TimelineDataset(home / "export", labels=labels, **options)
    before_the_record, _, *others = spelled(home, data)
    assert (before_the_record, others) == ("", expected)
    batch = data.collate(list(data))
    assert batch["label"].tolist() == [1, 0, 1, 0] == data.labels["value"].to_list()
    assert batch["prediction_time"].view("M8[us]")[2] == after(hours=2.5)
    assert [data.subject_ids[subject] for subject in batch["subject"]] == ["1", "1", "1", "2"]
    assert np.nansum(batch["numeric_values"], axis=1).tolist() == [0, 0, 0, 7.5]


def test_a_split_has_its_own_labels_also_in_a_loader_process(home, labels):
    data = TimelineDataset(home / "export", "held_out", labels=labels.parent)
    assert spelled(home, pickle.loads(pickle.dumps(data))) == ["BOS SEX AGE//1 A"]


@pytest.mark.parametrize("options", [{"unit": "ns"}, {"unit": "ms"}, {"zone": "Asia/Tokyo"}])
def test_times_of_any_unit_or_zone_match(tmp_path, options):
    home = prepared(tmp_path, **options)
    labels = labelled(home, tmp_path, [("1", 1, True)], zone=options.get("zone"))
    data = TimelineDataset(home / "export", labels=labels)
    assert spelled(home, data) == ["BOS SEX AGE//1 A B"]
    assert data[0]["prediction_time"] == data[0]["times"][-1]


def test_for_transformers_the_padding_is_no_word(home, labels):
    data = TimelineDataset(home / "export", labels=labels, window=6, format="transformers")
    assert list(data[1]) == ["input_ids", "labels", "attention_mask"]
    assert data[1]["attention_mask"].tolist() == [1, 1, 1, 1, 1, 0]
    assert (data[1]["input_ids"][-1], data[1]["labels"]) == (data.vocab_size, 0)


@pytest.mark.parametrize(
    ("column", "values", "expected", "classes"),
    [
        ("integer_value", [7, -2, 0], np.int64([7, -2]), None),
        ("float_value", [0.5, 2.0, 1.0], np.float32([0.5, 2]), None),
        ("categorical_value", ["ward", "home", "icu"], np.int64([2, 0]), ["home", "icu", "ward"]),
    ],
)
def test_each_kind_of_value_becomes_a_number(home, tmp_path, column, values, expected, classes):
    labels = labelled(home, tmp_path, zip("123", [1] * 3, values, strict=True), column)
    data = TimelineDataset(home / "export", labels=labels)
    found = data.collate(list(data))["label"]
    assert (found.tolist(), found.dtype) == (expected.tolist(), expected.dtype)
    assert data.classes == classes


def rewritten(labels, folder, change):
    change(pl.read_parquet(labels)).write_parquet(folder / "copy.parquet")
    return folder / "copy.parquet"


def test_a_filtered_copy_is_read_in_its_own_order(home, labels, tmp_path):
    copy = rewritten(labels, tmp_path, lambda rows: rows.filter("value").reverse())
    data = TimelineDataset(home / "export", labels=copy)
    assert spelled(home, data) == ["BOS SEX AGE//1 A B C", ""]


def test_rows_with_no_value_are_counted_unless_none_has_one(home, labels, tmp_path):
    some = rewritten(
        labels, tmp_path, lambda rows: rows.with_columns(pl.when("value").then("value"))
    )
    with pytest.warns(TokenloomWarning, match="Left out 2 rows"):
        assert len(TimelineDataset(home / "export", labels=some)) == 2
    none = rewritten(labels, tmp_path, lambda rows: rows.drop("value"))
    assert ["label" in item for item in TimelineDataset(home / "export", labels=none)] == [
        False
    ] * 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pl.col("past_tokens") + 1, "past of 4 labels has another length"),
        (pl.col("past_tokens") - 2, "past of 4 labels has another length"),
        (pl.col("prediction_time") - pl.duration(hours=1), "past of 2 labels has another length"),
        (pl.col("subject_id") + "0", "lacks the subject of 4 labels"),
        (pl.lit("train").alias("split"), "lacks the subject of 1 label"),
        (pl.lit(None).alias("past_tokens"), 'no "past_tokens"'),
        (pl.lit(1).alias("integer_value"), "values in value and integer_value"),
        (pl.col("prediction_time").cast(pl.String), "Store it as timestamps"),
        (pl.lit("tuning").alias("split"), "no labels of the split 'train'. Its splits are tuning"),
    ],
)
def test_rows_that_do_not_fit_the_export_are_refused(home, labels, tmp_path, change, cause):
    copy = rewritten(labels, tmp_path, lambda rows: rows.with_columns(change))
    with pytest.raises(TokenloomError, match=cause):
        TimelineDataset(home / "export", labels=copy)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"n_bins": 3}, "another tokenizer"), ({"events": EVENTS[:-1]}, "another events file")],
)
def test_labels_of_other_timelines_are_refused(labels, tmp_path, options, cause):
    with pytest.raises(TokenloomError, match=f"made from other timelines.*{cause}"):
        TimelineDataset(prepared(tmp_path, **options) / "export", labels=labels)


def test_options_that_do_not_fit_labels_are_refused(home, labels):
    for options, cause in [
        ({"labels": labels, "pack": True}, "pack does not apply"),
        ({"labels": labels, "stride": 2}, "stride does not apply"),
        ({"outcome": "task"}, "Give labels, or a task"),
        ({"labels": pl.read_parquet(labels)}, "labels is a DataFrame"),
        ({"labels": labels, "outcome": "tusk"}, "no outcome 'tusk'.\n.*task"),
        ({"labels": labels.parent.parent / "in.parquet"}, "tokenloom label --labels"),
        ({"labels": home}, "labels.parquet does not exist"),
    ]:
        with pytest.raises(TokenloomError, match=cause):
            TimelineDataset(home / "export", window=4, **options)


@pytest.mark.parametrize(
    ("threshold", "past"),
    [
        ({"duration_s": 7200}, "BOS SEX AGE//1 A B"),
        ({"first_occurrence": "C"}, "BOS SEX AGE//1 A B C"),
    ],
)
def test_winnow_gives_an_item_for_each_subject_of_one_outcome(home, tmp_path, threshold, past):
    settings = load_winnowing({"outcome_tokens": ["A", "E"], "threshold": threshold})
    winnow_folder(home / "data", settings, COMPUTE, tmp_path)
    with pytest.raises(TokenloomError, match=r"2 outcomes.*\n.*outcome= among A, E"):
        TimelineDataset(home / "export", labels=tmp_path)
    released = rewritten(
        tmp_path / "labels.parquet", tmp_path, lambda rows: rows.drop("past_tokens", strict=False)
    )
    for labels, outcome, value in [(tmp_path, "A", 0), (released, "E", 1)]:
        data = TimelineDataset(home / "export", labels=labels, outcome=outcome)
        assert spelled(home, data) == [past] * 2
        assert [item["label"] for item in data] == [value] * 2
