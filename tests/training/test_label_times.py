"""Who is labelled and for how long, and the warnings about times that would mislead."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from tests.events.tiny import NOON, after, event, write, write_splits
from tests.training.test_labels import HOUR, TRIGGER, stay, winnow
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.support.compute import Compute

FROM_START = {"after_start_time_s": 24 * HOUR}
CUTS = [{"duration_s": 24 * HOUR}, FROM_START, TRIGGER]


def prepare(folder, events, zone=None, unit="us", **columns):
    """Tokenize the events. Subject "a" trains, and the others are held out."""
    write(folder, events, zone=zone, unit=unit)
    splits = {each[0]: "held_out" for each in events} | {"a": "train"}
    write_splits(folder, splits, **columns)
    tokenize_folder(folder, load_settings(), Compute())


def labels(folder, *columns):
    return pl.read_parquet(folder / "labels.parquet").select(columns).rows()


def warnings(labelled):
    return {notice.kind: notice for notice in labelled.notices if notice.needs_action}


@pytest.mark.parametrize("threshold", CUTS)
def test_no_one_is_labelled_after_death_or_end_time(tmp_path, threshold):
    hours = {"HR": 0, "ICU": 24, "CULTURE": 72}
    # Training never sees MEDS_DEATH, so it has no token.
    events = stay(**hours) + stay("died", MEDS_DEATH=12, **hours) + stay("left", **hours)
    ends = [after(hours=80), None, after(hours=12)]
    prepare(tmp_path, events, start_time=[NOON] * 3, end_time=ends)
    labelled = winnow(tmp_path, threshold=threshold, outcome_tokens=["HR"])
    assert labels(tmp_path, "subject_id") == [("a",)]
    assert (labelled.counts["ended_before_cut"], labelled.counts["never_reach_cut"]) == (2, 2)
    assert "| of which died or left before it | 0 | 0 | 2 |" in labelled.markdown()
    assert pl.read_parquet(tmp_path / "held_out_for_inference.parquet").is_empty()


@pytest.mark.parametrize(("threshold", "kept"), [(CUTS[0], ["a", "b"]), (TRIGGER, ["a"])])
def test_a_death_at_the_cut_follows_a_cut_by_time_but_not_a_trigger(tmp_path, threshold, kept):
    hours = {"HR": [0, 30], "ICU": 24}
    events = stay(**hours) + stay("b", MEDS_DEATH=24, **hours)
    prepare(tmp_path, events, end_time=[after(hours=24)] * 2)
    winnow(tmp_path, threshold=threshold, outcome_tokens=["MEDS_DEATH"])
    assert labels(tmp_path, "subject_id", "value") == [(name, name == "b") for name in kept]


def test_late_results_do_not_lengthen_follow_up_but_a_late_outcome_counts(tmp_path):
    events = [
        *stay(HR=0, CULTURE=72),
        *stay("died", HR=0, MEDS_DEATH=26, CULTURE=72),
        *stay("left", HR=0, CULTURE=72),
        *stay("left_then_grew", HR=0, GROWTH=28),
    ]
    prepare(tmp_path, events, end_time=[after(hours=hour) for hour in (30, 80, 26, 26)])
    winnow(tmp_path, 6 * HOUR, outcome_tokens=["GROWTH"])
    assert labels(tmp_path, "subject_id", "value", "censored") == [
        ("a", False, False),
        ("died", False, True),
        ("left", False, True),
        ("left_then_grew", True, False),
    ]


@pytest.mark.parametrize(
    ("end", "subjects", "warned"),
    [
        (date(2024, 1, 11), 1, []),  # the day of the cut
        (date(2024, 1, 10), 0, ["empty_splits"]),
        (datetime(9999, 12, 31), 1, []),
        (None, 1, []),
        (after(hours=12).replace(tzinfo=UTC), 1, ["unusable_end_time"]),
        ("soon", 1, ["unusable_end_time"]),
    ],
)
def test_an_end_time_of_any_type_is_used_or_named(tmp_path, end, subjects, warned):
    prepare(tmp_path, stay(HR=[0, 30]), unit="ns", end_time=[end])
    labelled = winnow(tmp_path, outcome_tokens=["HR"])
    assert (labelled.counts["subjects"], list(warnings(labelled))) == (subjects, warned)


def test_end_times_that_are_all_midnight_mean_their_whole_day(tmp_path):
    events = [each for name in "abcdefghij" for each in stay(name, HR=[0, 30])]
    prepare(tmp_path, events, end_time=[datetime(2024, 1, 11)] * 10)
    assert winnow(tmp_path).counts["subjects"] == 10


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize(("threshold", "earlier"), [(CUTS[0], 1), (FROM_START, 1), (TRIGGER, 0)])
def test_meds_labels_hide_the_instant_of_a_cut_by_time(tmp_path, unit, threshold, earlier):
    prepare(tmp_path, stay(HR=[0, 30], ICU=24, DEAD=24), unit=unit, start_time=[NOON])
    winnow(tmp_path, threshold=threshold)
    found = pl.read_parquet(tmp_path / "meds_labels/DEAD/train.parquet")
    assert found.rows() == [(1, after(hours=24, microseconds=-earlier), bool(earlier))]
    assert labels(tmp_path, "prediction_time") == [(after(hours=24),)]


def test_first_events_before_start_time_name_the_other_threshold(tmp_path):
    events = stay(HR=[-30, 40]) + stay("b", HR=[-5, 40]) + stay("c", HR=[-0.5, 40])
    prepare(tmp_path, events, start_time=[NOON] * 3)
    (warning,) = warnings(winnow(tmp_path, outcome_tokens=["HR"])).values()
    assert "2 of 3 subjects" in warning.message
    assert "puts 1 cut at or before it" in warning.message
    assert "threshold: {after_start_time_s: 86400}" in warning.message
    assert not warnings(winnow(tmp_path, outcome_tokens=["HR"], threshold=FROM_START))


@pytest.mark.parametrize("threshold", CUTS)
@pytest.mark.parametrize("born", [[], [event("MEDS_BIRTH", datetime(1950, 3, 1), subject="b")]])
def test_a_placeholder_date_is_named_with_every_cut(tmp_path, threshold, born):
    old = [event("DX", datetime(1900, 1, 1), subject=name) for name in "ab"]
    events = [each for name in "abc" for each in stay(name, HR=[0, 40], ICU=24)]
    prepare(tmp_path, events + old + born, start_time=[NOON] * 3)
    warning = warnings(winnow(tmp_path, threshold=threshold))["impossible_times"]
    assert (warning.count, "DX (2)" in warning.message) == (2, True)


@pytest.mark.parametrize("threshold", CUTS)
@pytest.mark.parametrize(
    ("code", "warned"), [("MEDS_BIRTH", False), ("meds_birth", True), ("X//meds_birth", True)]
)
def test_only_the_standard_birth_code_passes_in_silence(tmp_path, threshold, code, warned):
    born = [event(code, datetime(1950, 1, 1)), event("SEX", None)]
    prepare(tmp_path, born + stay(HR=[0, 40], ICU=24), start_time=[NOON])
    found = warnings(winnow(tmp_path, threshold=threshold, outcome_tokens=["HR"]))
    assert ("misspelled_standard_codes" in found, bool(found)) == (warned, warned)


@pytest.mark.parametrize(("zone", "offset"), [(None, 0), ("America/Chicago", 6)])
@pytest.mark.parametrize(
    ("day", "config"),
    [
        (11, {}),
        (12, {"horizon": 24 * HOUR}),
        (11, {"threshold": {"first_occurrence": "DEAD"}, "outcome_tokens": ["HR"]}),
    ],
)
def test_a_bare_date_on_the_day_of_a_cut_is_named(tmp_path, zone, offset, day, config):
    midnight = datetime(2024, 1, day, offset)
    for time, warned in [(midnight, ["date_only"]), (midnight + timedelta(seconds=86_399), [])]:
        prepare(tmp_path, [*stay(HR=[0, 27, 90]), event("DEAD", time)], zone)
        found = warnings(winnow(tmp_path, **config))
        assert list(found) == warned
        assert all("fix_date_to_time" in each.message for each in found.values())


def test_a_timed_outcome_may_come_at_midnight(tmp_path):
    prepare(tmp_path, stay(HR=[0, 40], DEAD=12) + stay("b", HR=[0, 40], DEAD=13))
    assert not warnings(winnow(tmp_path))


def test_an_empty_split_is_a_warning_only_if_it_was_asked_for_or_has_subjects(tmp_path):
    prepare(tmp_path, stay(HR=[0, 40], DEAD=30) + stay("b", HR=[0, 10]))
    assert list(warnings(winnow(tmp_path))) == ["empty_splits"]
    assert not warnings(winnow(tmp_path, splits=["train"]))
    assert not warnings(winnow(tmp_path, threshold={"duration_s": HOUR}))
    assert list(warnings(winnow(tmp_path, splits=["train", "tunning"]))) == ["empty_splits"]
