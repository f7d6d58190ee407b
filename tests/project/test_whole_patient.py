import polars as pl
import pytest
import yaml

from tests.events.test_lifetime import ICD, TRAIN, born, having, on
from tests.events.test_to_events import check_mimic_round_trip
from tests.events.tiny import write, write_parents
from tests.project.hospitals import build, stale, write_project
from tokenloom import Project
from tokenloom.events.settings import as_saved, load_settings

pytestmark = pytest.mark.slow


def spelled(project, subject):
    timelines = project.timelines("a", "t").filter(subject_id=subject).collect()
    return project.tokenizer("t").decode(timelines["tokens"][0])[1:-1]


@pytest.mark.parametrize("pinned", [False, True])
def test_timelines_follow_a_change_of_parents(tmp_path, pinned):
    (tmp_path / "data").mkdir()
    events = [born("2000-01-01", "z"), *having(E1165="a", E1169="b", new="z")]
    folder = write_parents(write(tmp_path / "data/a", events, TRAIN), ICD)
    tokenizers = {"t": {"train_on": ["a"], "config": "whole_patient", "pinned": pinned}}
    task = {"outcome_tokens": ["E116", "E1165"], "threshold": {"duration_s": 1}}
    build(project := write_project(tmp_path, tokenizers=tokenizers, tasks={"k": {"config": task}}))
    assert spelled(project, "z") == ["AGE//24", "UNK"]
    # No event is an E116, though two have its token.
    assert [
        name for name in project.labels("k", "a", "t").collect()["outcome"] if name != "E1165"
    ] == []

    write_parents(folder, ICD | {"new": ["E11"]})
    assert "tokens_times[a@t]" in stale(project)
    assert ("lookup[t]" in stale(project)) != pinned
    build(project)
    assert spelled(project, "z") == ["AGE//24", "E11"]


@pytest.mark.filterwarnings("ignore::tokenloom.support.errors.TokenloomWarning")
def test_each_mimic_patient_has_ages_and_gaps_that_add_up_and_comes_back(tmp_path, shared):
    config = as_saved(load_settings("whole_patient", include_numeric_values=True))
    file = {
        "datasets": {"a": {"tables": str(shared / "data/mimic_iv_demo"), "collation": "mimic_iv"}},
        "tokenizers": {"t": {"train_on": ["a"], "config": config}},
    }
    (tmp_path / "tokenloom.yaml").write_text(yaml.safe_dump(file))
    build(
        project := Project.load(tmp_path),
        "meds",
        "subject_splits",
        "bins",
        "lookup",
        "tokens_times",
    )
    events, lookup = project.events("a").collect(), project.tokenizer("t").lookup
    timelines = project.timelines("a", "t").collect()
    check_mimic_round_trip(project.tokenizer("t", "a"), events, timelines)
    births = events.filter(code="MEDS_BIRTH").select("subject_id", born="time")
    tokens = timelines.drop("numeric_values").explode("tokens", "times")
    tokens = tokens.join(lookup, left_on="tokens", right_on="token", maintain_order="left")
    word, times = pl.col("to_tokenize"), pl.col("times")

    # MIMIC's births are on 1 January.
    years = times.dt.year() - pl.col("born").dt.year()
    expected = (
        tokens.join(births, "subject_id").group_by("subject_id", years=years).agg(times.min())
    )
    age = (
        pl.when(pl.col("years") < 90).then(pl.col("years").cast(pl.String)).otherwise(pl.lit("90+"))
    )
    ages = tokens.filter(word.str.starts_with("AGE//")).select("subject_id", "times", word)
    assert sorted(ages.rows()) == sorted(
        expected.select("subject_id", "times", "AGE//" + age).rows()
    )
    assert ages["subject_id"].n_unique() == 100

    minutes = times.diff().over("subject_id").dt.total_minutes()
    half_years = tokens.select((minutes // 262_980).filter(minutes > 262_980).sum()).item()
    assert tokens.filter(word == "TIME//6mt+").height == half_years > 100


def test_a_note_is_woven_among_ages_and_repeated_spacers_and_comes_back(tmp_path):
    (tmp_path / "data").mkdir()
    visits = [on(day, subject=subject) for subject in "ab" for day in ("2020-01-01", "2021-01-10")]
    write(tmp_path / "data/a", [born("2000-01-01"), *visits], TRAIN)
    (tmp_path / "notes.csv").write_text("subject,time,text\na,2020-06-01,Mild cough.\n")
    corpus = {"source": "notes.csv", "dataset": "a", "subject_column": "subject"}
    config = {"cleaning_profile": "subword_cooperative", "subword": {"source": "core_bpe_en"}}
    project = write_project(
        tmp_path,
        corpora={"n": corpus | {"time_column": "time", "config": config}},
        tokenizers={
            "t": {"train_on": ["a"], "config": "whole_patient", "notes": {"corpora": ["n"]}}
        },
    )
    build(project)
    tokens = project.timelines("a", "t").filter(subject_id="a").collect()["tokens"][0]
    found = project.tokenizer("t").to_events(tokens)
    assert found.select(pl.col("time").dt.total_days(), "code", "text_value").rows() == [
        (0, "AGE//20", None),
        (0, "x", None),
        (0, "NOTE", "Mild cough."),
        (375, "AGE//21", None),
        (375, "x", None),
    ]
