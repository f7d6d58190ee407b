"""Labels on tiny timelines, whose right answers are plain to see."""

import shutil
from datetime import UTC, timedelta

import meds
import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.events.tiny import NOON, after, event, write, write_splits
from tokenloom import Tokenizer
from tokenloom.events import stored
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.note_range import with_notes
from tokenloom.events.settings import load_settings
from tokenloom.events.tokenizer_file import read_tokenizer, write_tokenizer
from tokenloom.sources.meds.exporting import export_folder
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.training.folder import winnow_folder
from tokenloom.training.labels.files import stale_labels
from tokenloom.training.labels.settings import load_winnowing

HOUR = 3600
TRIGGER = {"first_occurrence": "ICU"}


def stay(subject="a", **hours):
    return [
        event(code, after(hours=hour), subject=subject)
        for code, each in hours.items()
        for hour in (each if isinstance(each, list) else [each])
    ]


def tokenized(folder, events, zone=None, unit="us", **options):
    write(folder, events, zone=zone, unit=unit)
    return tokenize_folder(folder, load_settings(options), Compute())[0]


def winnow(folder, horizon=None, **config):
    config = {"outcome_tokens": ["DEAD"], "horizon_after_threshold_s": horizon} | config
    return winnow_folder(folder, load_winnowing(config), Compute())


def row(folder, split="train"):
    found = pl.read_parquet(folder / f"{split}_for_inference.parquet").row(0, named=True)
    words = read_tokenizer(folder / "tokenizer.yaml").lookup.words
    return found | {
        side: [words[t] for t in found[f"tokens_{side}"]] for side in ("past", "future")
    }


@pytest.mark.parametrize(("unit", "zone"), [("ms", None), ("ns", "Asia/Kolkata")])
@pytest.mark.parametrize(
    ("hour", "past", "wait"),
    [(23, True, None), (24, False, 0), (28, False, 4), (30, False, 6), (31, False, None)],
)
def test_the_horizon_runs_from_the_cut_and_holds_both_ends(tmp_path, unit, zone, hour, past, wait):
    tokenized(tmp_path, stay(HR=[0, 20, 40], DEAD=hour), zone, unit)
    winnow(tmp_path, 6 * HOUR)
    found = row(tmp_path)
    assert (found["DEAD_past"], found["DEAD_future"]) == (past, wait is not None)
    assert found["DEAD_seconds_to_outcome"] == (wait and wait * HOUR)
    assert found["future"] == ([] if wait is None else ["DEAD"])
    assert found["prediction_time"] == after(hours=24).replace(tzinfo=zone and UTC)
    assert not found["censored"]


def test_a_record_that_ends_early_is_censored_unless_the_outcome_came(tmp_path):
    tokenized(tmp_path, stay(HR=0, DEAD=25) + stay("b", HR=[0, 26]))
    labelled = winnow(tmp_path, 6 * HOUR)
    assert pl.read_parquet(tmp_path / "labels.parquet").rows() == [
        ("a", "train", "DEAD", after(hours=24), True, False, HOUR, False, 2, HOUR),
        ("b", "held_out", "DEAD", after(hours=24), False, True, None, False, 2, 2 * HOUR),
    ]
    assert (row(tmp_path)["censored"], row(tmp_path, "held_out")["censored"]) == (False, True)
    assert "| DEAD | 1 (100.0%) | 0 | 0 (0.0%), 1 censored |" in labelled.markdown()


def test_subjects_who_already_had_the_outcome_are_marked_and_counted(tmp_path):
    hours = {"before": [5], "again": [5, 30], "first": [24], "never": []}
    events = [each for name, at in hours.items() for each in stay(name, HR=[0, 40], ICU=at)]
    write(tmp_path, events, dict.fromkeys(hours, "train"))
    tokenize_folder(tmp_path, load_settings(), Compute())
    labelled = winnow(tmp_path, outcome_tokens=["ICU", "HR"], splits=["train"])
    labels = pl.read_parquet(tmp_path / "labels.parquet").filter(outcome="ICU")
    assert labels.select("subject_id", "value", "in_past").rows() == [
        ("again", True, True),
        ("before", False, True),
        ("first", True, False),
        ("never", False, False),
    ]
    assert "| ICU | 2 (50.0%), 2 already had it |" in labelled.markdown()
    assert "4 (100.0%), 4 already had it" in labelled.describe()
    in_meds = pl.read_parquet(tmp_path / "meds_labels/ICU/train.parquet")
    assert in_meds["boolean_value"].to_list() == labels["value"].to_list()


@pytest.mark.parametrize("birth_is_known", [True, False])
def test_duration_is_not_counted_from_birth(tmp_path, birth_is_known):
    born = [event("MEDS_BIRTH", after(days=-20_000), subject="b"), event("SEX", None, subject="b")]
    also = [event("MEDS_BIRTH", after(days=-1))] if birth_is_known else []
    tokenized(tmp_path, stay(HR=0) + also + born + stay("b", HR=[0, 20], DEAD=28))
    assert winnow(tmp_path).counts["never_reach_cut"] == 1
    assert row(tmp_path, "held_out")["prediction_time"] == after(hours=24)
    assert row(tmp_path, "held_out")["last_valid"] == 5


def test_a_triggers_instant_is_past_but_the_end_of_the_record_is_not(tmp_path):
    tokenized(tmp_path, stay(HR=0, ICU=5, DEAD=5, ZZ=5))
    winnow(tmp_path, HOUR, threshold=TRIGGER, outcome_tokens=["DEAD", "EOS"])
    found = row(tmp_path)
    assert (found["past"], found["future"]) == (["BOS", "HR", "DEAD", "ICU", "ZZ"], ["EOS"])
    assert (found["DEAD_past"], found["DEAD_future"], found["EOS_past"]) == (True, False, False)


@pytest.mark.parametrize(
    ("options", "patterns", "words"),
    [
        ({}, ["DEAD", "K_Q?_*"], ["DEAD", "K_Q1_high"]),
        ({"fall_back_to_code": True}, ["*_high"], ["K_Q1_high"]),
        ({"fused": False}, ["DEAD", "high"], ["DEAD", "high"]),
        ({"value_ranges": {"K": [0, 5]}}, ["K_h*"], ["K_high"]),
    ],
)
def test_words_that_training_never_saw_are_labelled(tmp_path, options, patterns, words):
    training = [event("K", value=value) for value in (1, 2, 3)]
    theirs = [*stay("b", ICU=1, DEAD=28), event("K", after(hours=28), 9, "high", "b")]
    tokenized(tmp_path, training + theirs, n_bins=2, **options)
    for threshold, wait in [({"duration_s": 24 * HOUR}, 3), (TRIGGER, 27)]:
        assert winnow(tmp_path, outcome_tokens=patterns, threshold=threshold).outcomes == words
        found = row(tmp_path, "held_out")
        assert {found[f"{word}_seconds_to_outcome"] for word in words} == {wait * HOUR}


@pytest.mark.parametrize(
    ("end", "past", "future"), [(after(hours=40), [40, 40], [12]), (None, [None, None], [None])]
)
def test_hours_to_end_time_are_cut_with_the_tokens(tmp_path, end, past, future):
    write(tmp_path, stay(HR=[0, 40], DEAD=28) + stay("b", HR=0))
    write_splits(tmp_path, {"b": "train", "a": "train"}, end_time=[NOON, end])
    tokenize_folder(tmp_path, load_settings(include_hours_to_end_time=True), Compute())
    winnow(tmp_path, 6 * HOUR)
    found = row(tmp_path)
    assert (found["hours_to_end_time_past"], found["hours_to_end_time_future"]) == (past, future)


def test_labels_of_another_tokenizer_are_stale(tmp_path):
    old = tokenized(tmp_path, stay(HR=0, DEAD=28))
    winnow(tmp_path)
    assert stale_labels(tmp_path) == []
    tokenized(tmp_path, stay(HR=0, DEAD=28), insert_spacers=True)
    assert [notice.count for notice in stale_labels(tmp_path)] == [4]
    with pytest.raises(TokenloomError, match="another tokenizer"):
        Tokenizer.load(tmp_path / "tokenizer.yaml").read_timelines(tmp_path / "labels.parquet")
    winnow(tmp_path, splits=["Train"])
    assert stale_labels(tmp_path) == []
    write_tokenizer(old, tmp_path / "tokenizer.yaml")
    with pytest.raises(TokenloomError, match="another tokenizer"):
        winnow(tmp_path)


def test_notes_are_not_outcomes_and_do_not_stretch_the_record(tmp_path):
    learned = with_notes(tokenized(tmp_path, stay(HR=[0, 26], DEAD=1)), ["x"], 8)
    hr, note = learned.lookup.token("HR"), [learned.notes.opening, learned.notes.closing]
    timeline = pl.DataFrame(
        {
            "subject_id": ["a"],
            "tokens": [[1, *note, hr, hr, *note, learned.lookup.token("EOS")]],
            "times": [[after(hours=hour) for hour in (0, -9, -9, 0, 26, 50, 50, 26)]],
        },
        schema_overrides={"tokens": pl.List(pl.UInt32)},
    )
    table = timeline.to_arrow().replace_schema_metadata(stored.footer_for(learned.fingerprint))
    pq.write_table(table, tmp_path / "tokens_times.parquet")
    write_tokenizer(learned, tmp_path / "tokenizer.yaml")
    assert winnow(tmp_path, 6 * HOUR, outcome_tokens=["DEAD", "NOTE*"]).outcomes == ["DEAD"]
    found = row(tmp_path)
    assert (found["prediction_time"], found["censored"]) == (after(hours=24), True)
    assert (found["last_valid"], found["future"]) == (4, ["HR"])
    with pytest.raises(TokenloomError, match="no event has the word"):
        winnow(tmp_path, threshold={"first_occurrence": "NOTE//START"})


def test_every_subject_is_accounted_for(tmp_path):
    stays = [
        *stay(HR=[0, 30]),
        *stay("b", HR=[25, 30]),
        *stay("c", HR=[0, 30]),
        *stay("d", HR=[0, 24]),
    ]
    tokenized(tmp_path, [*stays, event("SEX", None, subject="e"), *stay("f", HR=[0, 30])])
    write_splits(
        tmp_path, dict.fromkeys("abcde", "train"), start_time=[NOON, NOON, None, NOON, NOON]
    )
    labelled = winnow(tmp_path, threshold={"after_start_time_s": 24 * HOUR}, outcome_tokens=["HRS"])
    assert list(labelled.counts.values())[:4] == [2, 3, 1, 0]
    notices = {notice.kind: notice for notice in labelled.notices}
    assert (notices["no_start"].count, notices["empty_pasts"].count) == (1, 1)
    assert '"HRS" (did you mean "HR"?)' in notices["unmatched_outcomes"].message
    assert pl.read_parquet(tmp_path / "tuning_for_inference.parquet").is_empty()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"threshold": {"duration_s": 1, **TRIGGER}}, "duration_s and first_occurrence are given"),
        ({"threshold": {}}, "give one of duration_s"),
        ({"threshold": {"first_occurrence": "HRS"}}, 'Did you mean "HR"'),
        ({"threshold": {"after_start_time_s": 0}}, 'no column "start_time"'),
        ({"horizon": -1}, "greater than or equal to 0"),
        ({"splits": ["a/b"]}, "cannot name a file"),
        ({"splits": [f"s{n}" for n in range(101)]}, "limit of 100"),
        ({"outcome_tokens": [f"w{n}" for n in range(1001)]}, "limit of 1,000"),
        ({"outcome_token": []}, 'Did you mean "outcome_tokens"'),
    ],
)
def test_mistakes_get_a_message(tmp_path, config, message):
    tokenized(tmp_path, stay(HR=[0, 30]))
    with pytest.raises(TokenloomError, match=message):
        winnow(tmp_path, **config)


def test_meds_labels_pass_the_schema_and_join_exported_events(tmp_path):
    folder = tmp_path / "data"
    events = [*stay(HR=[0, 30]), event(" ", subject="ab"), *stay("b", HR=1, DEAD=28)]
    tokenized(folder, events, "America/Chicago", "ns")
    winnow(folder)
    export_folder(folder, tmp_path / "meds", Compute())
    labels = pq.read_table(folder / "meds_labels/DEAD/held_out.parquet")
    meds.LabelSchema.validate(labels)
    death = pl.read_parquet(tmp_path / "meds/data/held_out").filter(code="DEAD")
    subject, time = death.select("subject_id", "time").row(0)
    assert pl.DataFrame(labels).rows() == [
        (subject, time - timedelta(hours=3, microseconds=1), True)
    ]


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    events = stay(HR=[0, 1, 4, 30], ICU=2, DEAD=50)
    return tokenized(
        tmp_path_factory.mktemp("train"), events, insert_spacers=True, insert_clocks=True
    )


def happenings(least, most):
    codes = st.sampled_from(["HR", "ICU", "DEAD", "NEW", "MEDS_BIRTH"])
    return st.lists(st.tuples(codes, st.integers(least, most)), max_size=5)


@pytest.mark.slow
@settings(max_examples=10)
@given(happenings(1, 24 * 60), st.lists(happenings(1, 5_000), min_size=2, max_size=2))
@pytest.mark.parametrize("threshold", [{"duration_s": 24 * HOUR}, {"first_occurrence": "GO"}])
def test_later_events_never_change_the_past(tmp_path_factory, frozen, threshold, before, futures):
    seen, cut = [], after(hours=24)
    past = [event("HR"), *(event(code, cut - timedelta(minutes=m)) for code, m in before)]
    for future in futures:
        folder = tmp_path_factory.mktemp("future")
        # A cut by time has to be outlasted. A trigger may be the last event.
        later = future or ([("HR", 1)] if "duration_s" in threshold else [])
        later = [event(code, cut + timedelta(minutes=m)) for code, m in later]
        write(folder, [*past, event("GO", cut), *later])
        tokenize_folder(folder, frozen, Compute())
        winnow(folder, HOUR, threshold=threshold)
        seen.append({key: value for key, value in row(folder).items() if key.endswith("past")})
        shutil.rmtree(folder)
    assert seen[0] == seen[1]
    assert "EOS" not in seen[0]["past"]
