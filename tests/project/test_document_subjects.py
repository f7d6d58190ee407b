from datetime import datetime, timedelta

import polars as pl
import pytest

from tests.project.hospitals import build, stale, write_dataset, write_project
from tests.project.notes import write_notes
from tokenloom import TokenloomError

TEXTS = {"x": "fever", "y": "zebra", "z": "okapi"}
CORPUS = {"source": "notes.jsonl", "dataset": "a", "subject_column": "who", "time_column": "at"}
US_TIMES = ["1/3/2024 10:00", "2/1/2024 20:00", "2/18/2024 9:00"]


def project_with(folder, who=("p1", "p2", "p9"), at=("2020-01-01 01:30",) * 3, **entry):
    write_notes(folder / "notes.jsonl", TEXTS, who=who, at=at)
    return write_project(folder, corpora={"n": CORPUS | entry})


@pytest.mark.slow
def test_a_document_has_its_subjects_split_and_only_training_ones_are_learned_from(tmp_path):
    project = project_with(tmp_path, at=["2020-01-01 01:30", None, "2020-01-02"])
    summary = project.run()
    assert project.sql("SELECT subject_id, split, time FROM documents").rows() == [
        ("p1", "train", datetime(2020, 1, 1, 1, 30)),
        ("p2", "held_out", None),
        ("p9", None, datetime(2020, 1, 2)),
    ]
    assert {n.kind: n.count for n in summary.notices["documents[n]"]} == {
        "documents_of_unknown_subjects": 1,
        "documents_without_time": 1,
    }
    assert set(project.sql("SELECT piece FROM text_tokens")["piece"]) & {*TEXTS.values()} == {
        "fever"
    }
    write_dataset(tmp_path / "data/a", "LAB//a", [("p1", "held_out"), ("p2", "train")])
    assert "word_bundle[n]" in stale(project)


def test_times_are_read_on_the_datasets_clock_and_ids_as_it_spells_them(tmp_path):
    write_dataset(data := tmp_path / "data/a", splits=[("7", "train")])
    chicago = pl.col("time").dt.replace_time_zone("America/Chicago")
    events = pl.read_parquet(data / "meds.parquet").with_columns(chicago, subject_id=7)
    events.write_parquet(data / "meds.parquet")
    times = ["2020-01-01 01:30", "2020-01-01T07:30Z"]
    pl.DataFrame({"text": "a", "who": 7.0, "at": times}).write_parquet(tmp_path / "n.parquet")
    project = write_project(tmp_path, corpora={"n": CORPUS | {"source": "n.parquet"}})
    build(project, "meds", "subject_splits", "documents")
    row = ("7", datetime(2020, 1, 1, 1, 30), datetime(2020, 1, 1, 7, 30))
    assert project.sql("SELECT subject_id, time, time_utc FROM documents").rows() == [row, row]


def test_a_time_format_is_followed(tmp_path):
    project = project_with(tmp_path, at=["03/04/2020 10:00"] * 3, time_format="%d/%m/%Y %H:%M")
    build(project, "meds", "subject_splits", "documents")
    assert project.sql("SELECT DISTINCT time FROM documents").item() == datetime(2020, 4, 3, 10)


@pytest.mark.parametrize(
    "written",
    [
        US_TIMES,
        ["03.01.2024 10:00", "01.02.2024 20:00", "18.02.2024 09:00"],
        ["3 Jan 2024 10:00 AM", "1 Feb 2024 8:00 PM", "2024-02-18 09:00"],
    ],
)
def test_times_are_spelled_as_in_tables(tmp_path, written):
    build(project := project_with(tmp_path, at=written), "meds", "subject_splits", "documents")
    expected = [datetime(2024, 1, 3, 10), datetime(2024, 2, 1, 20), datetime(2024, 2, 18, 9)]
    assert project.sql("SELECT time FROM documents")["time"].to_list() == expected


def test_the_last_date_of_the_last_file_can_show_the_order_of_all(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    notes = pl.DataFrame({"text": "a", "who": "p1", "at": ["2/1/2024"] * 1500 + ["2/18/2024"]})
    notes.head(1500).write_csv(parts / "1.csv")
    notes.tail(1).cast({"at": pl.Categorical}).write_parquet(parts / "2.parquet")
    build(project := project_with(tmp_path, source="parts"), "meds", "subject_splits", "documents")
    assert project.sql("SELECT DISTINCT month(time) FROM documents").item() == 2


def test_floats_can_spell_dates_and_durations_are_refused(tmp_path):
    def built(times):
        pl.DataFrame({"text": "a", "who": "p1", "at": times}).write_parquet(tmp_path / "n.parquet")
        project = project_with(tmp_path, source="n.parquet", time_format="%Y%m%d")
        build(project, "meds", "subject_splits", "documents")
        return project.sql("SELECT time FROM documents")["time"].to_list()

    assert built([20200102.0, float("nan")]) == [datetime(2020, 1, 2), None]
    with pytest.raises(TokenloomError, match='column "at" holds Duration'):
        built([timedelta(hours=1)])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"split_column": "split"}, "Remove split_column"),
        ({"config": {"split_column": "split"}}, "Remove split_column"),
        ({"dataset": "b"}, 'no dataset "b"'),
        ({"subject_column": None}, "dataset needs subject_column"),
        ({"subject_column": "whom"}, 'no column "whom". Did you mean "who"'),
        ({"who": ["P1", "P2", "P3"]}, "no document is about a subject"),
        ({"who": ["p2"] * 3}, "no document is about a training subject"),
        ({"at": ["03/04/2020"] * 3}, 'line 1, column "at": .* "%d/%m/%Y" or "%m/%d/%Y"'),
        ({"at": ["13/04/2020", "04/13/2020", None]}, "line 1.*day first.*line 2 has the month"),
        ({"at": US_TIMES, "time_format": "%d/%m/%Y %H:%M"}, 'Set time_format to "%m/%d/%Y %H:%M"'),
        ({"at": ["1/2/20", "1/2/20", "13/2/20"], "time_format": "%m/%d/%y"}, 'to "%d/%m/%y"'),
        ({"at": ["soon"] * 3}, "most of its values are not times"),
        ({"at": [90, 120, 1500]}, "are numbers. Set time_format"),
        ({"at": ["2020-01-01T01:00+02:00"] * 3}, "times with a zone, and the dataset's have none"),
    ],
)
def test_a_mistake_is_named(tmp_path, given, message):
    with pytest.raises(TokenloomError, match=message):
        build(project_with(tmp_path, **given), "meds", "subject_splits", "documents")
