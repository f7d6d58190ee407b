"""Awkward input that is tokenized, and what is reported about it."""

import math
from datetime import datetime

import polars as pl
import pytest

from tests.events.tiny import NOON, after, by_tuned_path, event, spell, tuned, write, write_splits
from tokenloom import Tokenizer

ONE_TO_TEN = [event("x", after(minutes=value), value) for value in range(1, 11)]


def test_an_event_with_no_time_takes_the_first_time_and_follows_bos(tmp_path, run):
    events = [event("AGE//old"), event("zodiac", None), event("SEX//f", None)]
    result = run(write(tmp_path, [*events, event("x", after(hours=1))]))
    assert result.words["a"] == ["BOS", "SEX//f", "zodiac", "AGE//old", "x", "EOS"]
    assert result.times["a"] == [NOON] * 4 + [after(hours=1)] * 2
    assert tuned(tmp_path).notices["static_events"].count == 2


def test_a_subject_with_no_timed_event_has_null_times(tmp_path, run):
    result = run(write(tmp_path, [event("SEX//f", None)]), insert_clocks=True, insert_spacers=True)
    assert result.words == {"a": ["BOS", "SEX//f", "EOS"]}
    assert result.times == {"a": [None] * 3}


@pytest.mark.parametrize("missing", [None, "", "  "])
def test_events_with_no_subject_or_no_code_are_dropped_and_counted(tmp_path, run, missing):
    no_code = [event(missing, after(days=1), 5), event(missing, subject="b")]
    result = run(write(tmp_path, [event("x"), event("y", subject=missing), *no_code]))
    assert result.words == {"a": ["BOS", "x", "EOS"]}
    assert result.times == {"a": [NOON] * 3}
    notices = tuned(tmp_path).notices
    assert (notices["no_subject"].count, notices["no_code"].count) == (1, 2)


@pytest.mark.parametrize(
    ("value", "kind"),
    [(math.inf, "infinite_values"), (-math.inf, "infinite_values"), (math.nan, "nan_values")],
)
def test_a_value_that_is_not_finite_gets_no_bin_and_moves_no_break(tmp_path, run, value, kind):
    result = run(write(tmp_path, [*ONE_TO_TEN, event("x", NOON, value)]))
    assert result.tokenizer.bins.rows() == [("x", 2, 3, 4, 5, 6, 6, 7, 8, 9)]
    assert result.words["a"][:3] == ["BOS", "x", "x_Q0"]
    assert tuned(tmp_path).notices[kind].count == 1


def test_mostly_zeros_all_land_in_the_top_bin_and_are_reported(tmp_path, run):
    write(tmp_path, [event("LAB//flag", value=value) for value in [0] * 95 + [1] * 5])
    assert run(tmp_path).words["a"] == ["BOS", *["LAB//flag_Q9"] * 100, "EOS"]
    assert "LAB//flag" in tuned(tmp_path).notices["collapsed_bins"].message


def test_a_value_for_a_code_with_no_training_values_is_q0_and_counted(tmp_path, run):
    write(tmp_path, [*ONE_TO_TEN, event("LAB//k"), event("LAB//k", value=7, subject="b")])
    assert run(tmp_path, fused=False).words["b"] == ["BOS", "LAB//k", "Q0", "EOS"]
    notice = tuned(tmp_path).notices["values_without_breaks"]
    assert notice.count == 1
    assert "LAB//k" in notice.message


def test_float64_values_are_compared_as_float32(tmp_path):
    # As a float64, 0.1 lies just below the float32 break.
    trained = tuned(write(tmp_path / "32", [event("x", value=0.1)])).tokenizer
    frozen = Tokenizer.from_yaml(trained.to_yaml())
    frozen.processed_data_home = write(tmp_path / "64", [event("x", value=0.1)], values=pl.Float64)
    assert spell(frozen, by_tuned_path(frozen)) == {"a": ["BOS", "x_Q9", "EOS"]}


def test_training_data_with_no_numeric_value_works_saves_and_loads(tmp_path, run):
    run(write(tmp_path, [event("x")])).tokenizer.save(tmp_path / "saved.yaml")
    loaded = Tokenizer(processed_data_home=tmp_path).load(tmp_path / "saved.yaml")
    assert loaded.bins.is_empty()
    assert spell(loaded, by_tuned_path(loaded)) == {"a": ["BOS", "x", "EOS"]}


def test_words_that_yaml_could_misread_come_back_as_they_were(tmp_path):
    codes = ["null", "no", "1e3", "007", "a: b", "${x}", "é", "~", "<<", "=", "2024-01-01", " x "]
    codes += ["a\nb", "#", "'", '"', "\\", "\x00", "a\x85", "a\u2028", "🩺", "long " * 300]
    folder = write(tmp_path, [event(code, value=1, text="") for code in codes])
    Tokenizer(processed_data_home=folder, fused=False).save_all()
    loaded = Tokenizer.load(folder / "tokenizer.yaml")
    assert loaded.decode(range(len(loaded))) == ["UNK", *sorted([*codes, "", "BOS", "EOS", "Q9"])]
    assert loaded.bins["code"].to_list() == sorted(codes)


def test_two_spellings_of_one_word_share_a_token_and_are_reported(tmp_path, run):
    result = run(write(tmp_path, [event("cam", text="yes"), event("cam_yes")]))
    assert result.words["a"] == ["BOS", "cam_yes", "cam_yes", "EOS"]
    assert result.tokenizer.lookup.row(-1) == ("cam_yes", 3, 2)
    assert "cam" in tuned(tmp_path).notices["word_collisions"].message


@pytest.mark.parametrize("split", ["Train", " train ", "TRAIN"])
def test_splits_are_read_in_any_case_and_spacing(tmp_path, run, split):
    assert run(write(tmp_path, [event("x")], {"a": split})).words == {"a": ["BOS", "x", "EOS"]}


def test_subjects_in_only_one_file_are_counted_and_never_learned_from(tmp_path, run):
    events = [event("x"), event("x", subject="stray"), event("y", subject="stray")]
    write(tmp_path, events, {"a": "train", "c": "train", "d": "tuning"})
    assert run(tmp_path).words == {"a": ["BOS", "x", "EOS"], "stray": ["BOS", "x", "UNK", "EOS"]}
    notices = tuned(tmp_path).notices
    assert notices["subjects_without_split"].count == 1
    assert notices["subjects_without_events"].count == 2
    assert "stray" not in notices["subjects_without_split"].message


@pytest.mark.parametrize(
    ("dtype", "in_events", "in_splits"), [(pl.Int64, 7, "7"), (pl.Int32, 7, 7), (pl.String, "7", 7)]
)
def test_integer_ids_match_the_same_ids_as_text(tmp_path, run, dtype, in_events, in_splits):
    write(tmp_path, [event("x", subject=in_events)], ids=dtype)
    write_splits(tmp_path, {in_splits: "train"}, end_time=[after(hours=2)])
    result = run(tmp_path, include_hours_to_end_time=True)
    assert result.words == {in_events: ["BOS", "x", "EOS"]}
    assert result.timelines["hours_to_end_time"].to_list() == [[2, 2, 2]]


def test_three_spellings_of_an_hour_give_one_clock_a_day(tmp_path, run):
    write(tmp_path, [event("x"), event("y", after(days=2))])
    words = run(tmp_path, insert_clocks=True, clocks=[4, "4", "04"]).words["a"]
    assert words == ["BOS", "x", "CLCK//04", "CLCK//04", "y", "EOS"]


@pytest.mark.parametrize(
    ("zone", "start", "shown"),
    [
        ("America/Chicago", "2024-03-10 05:00", ["01:00 -0600", "03:00 -0500"]),
        (
            "America/Chicago",
            "2024-11-03 04:00",
            ["01:00 -0500", "01:00 -0600", "02:00 -0600", "03:00 -0600"],
        ),
        ("Australia/Lord_Howe", "2024-10-05 12:00", ["01:00 +1030", "03:00 +1100"]),
        ("Australia/Lord_Howe", "2024-04-06 12:00", ["01:00 +1100", "02:00 +1030", "03:00 +1030"]),
    ],
)
def test_clocks_follow_the_wall_clock_across_a_change(tmp_path, run, zone, start, shown):
    start = datetime.fromisoformat(start)
    end = start.replace(hour=start.hour + 8)
    write(tmp_path, [event("x", start), event("y", end)], zone=zone)
    result = run(tmp_path, insert_clocks=True, clocks=[1, 2, 3])
    assert result.words["a"] == ["BOS", "x", *(f"CLCK//{time[:2]}" for time in shown), "y", "EOS"]
    assert [f"{time:%H:%M %z}" for time in result.times["a"][2:-2]] == shown


def test_no_clocks_between_birth_and_the_next_event(tmp_path, run):
    born = datetime(1950, 1, 1)
    events = [event("MEDS_BIRTH", born), event("SEX//f", None), event("x")]
    events += [event("y", after(hours=5)), event("MEDS_BIRTH", born, subject="b")]
    assert run(write(tmp_path, events), insert_clocks=True).words == {
        "a": ["BOS", "SEX//f", "MEDS_BIRTH", "x", "CLCK//16", "y", "EOS"],
        "b": ["BOS", "MEDS_BIRTH", "EOS"],
    }


@pytest.mark.parametrize(
    ("first", "last", "unit"),
    [(1900, 2024, "us"), (2024, 9999, "us"), (1, 9999, "ms"), (1900, 2261, "ns")],
)
def test_placeholder_dates_do_not_overflow_and_are_counted(tmp_path, run, first, last, unit):
    first, last = datetime(first, 1, 1), datetime(last, 12, 31)
    write(tmp_path, [event("x", first), event("y", last), event("x", subject="b")], unit=unit)
    write_splits(tmp_path, {"a": "train"}, end_time=[last])
    result = run(tmp_path, insert_spacers=True, include_hours_to_end_time=True)
    assert result.words["a"] == ["BOS", "x", "TIME//6mt+", "y", "EOS"]
    assert result.times["a"] == [first] * 2 + [last] * 3
    assert result.timelines["hours_to_end_time"][0][0] == pytest.approx((last - first).days * 24)
    assert tuned(tmp_path).notices["impossible_times"].count == 1


def test_a_placeholder_in_1900_stays_below_the_limit_of_clock_tokens(tmp_path, run):
    first = datetime(1900, 1, 1, 12)
    words = run(write(tmp_path, [event("x", first), event("y")]), insert_clocks=True).words["a"]
    assert len(words) == (NOON - first).days * 6 + 4
    assert words[-4:] == ["CLCK//08", "CLCK//12", "y", "EOS"]


def test_clean_data_draws_no_notice(tmp_path):
    events = [event("x", after(minutes=value), value) for value in range(100)]
    assert tuned(write(tmp_path, [*events, event("x", value=3, subject="b")])).notices == {}


def test_the_folder_may_have_any_name(tmp_path, run):
    folder = write(tmp_path / "it's [é] a, b", [event("x")])
    assert run(folder).words == {"a": ["BOS", "x", "EOS"]}
