"""Each rule of docs/concepts/timelines.md on a few rows, by the tuned path and by the steps."""

import hashlib
import math
from datetime import date, datetime

import polars as pl
import pytest

from tests.events.tiny import NOON, after, event, write, write_splits
from tokenloom import TokenloomError

MEASURED = [event("VTL//hr", value=60, text="calm"), event("SEX//f"), event("RESP//x", text="")]


def test_fused_words_join_code_bin_and_text(tmp_path, run):
    words = run(write(tmp_path, MEASURED)).words
    assert words == {"a": ["BOS", "SEX//f", "VTL//hr_Q9_calm", "RESP//x_", "EOS"]}


def test_unfused_words_each_repeat_the_time_and_value(tmp_path, run):
    result = run(write(tmp_path, MEASURED), fused=False, include_numeric_values=True)
    assert result.words["a"] == ["BOS", "SEX//f", "VTL//hr", "Q9", "calm", "RESP//x", "", "EOS"]
    assert result.times["a"] == [NOON] * 8
    assert result.timelines["numeric_values"].to_list() == [[None, None, 60, 60, 60] + [None] * 3]


def test_a_bin_counts_the_breaks_at_or_below_the_value(tmp_path, run):
    events = [event("x", after(minutes=v), v) for v in (1, 2, 3, 4, 5)]
    result = run(write(tmp_path, events), n_bins=4)
    assert result.tokenizer.bins.rows() == [("x", 2, 3, 4)]
    assert result.words["a"] == ["BOS", "x_Q0", "x_Q1", "x_Q2", "x_Q3", "x_Q3", "EOS"]


def test_held_out_values_and_words_are_not_learned(tmp_path, run):
    events = [event("x", value=1), event("x", value=99, subject="b"), event("y", subject="b")]
    result = run(write(tmp_path, events), n_bins=2)
    assert result.tokenizer.bins.rows() == [("x", 1)]
    assert result.words["b"] == ["BOS", "x_Q1", "UNK", "EOS"]


def test_the_lookup_is_unk_then_byte_order(tmp_path, run):
    events = [event(code) for code in ("é", "a", "Z", "a", "UNK")]
    assert run(write(tmp_path, events)).tokenizer.lookup.rows() == [
        ("UNK", 0, None),
        ("BOS", 1, 1),
        ("EOS", 2, 1),
        ("Z", 3, 1),
        ("a", 4, 2),
        ("é", 5, 1),
    ]


def test_rare_words_become_unk_except_ends_clocks_and_spacers(tmp_path, run):
    events = [event("x"), event("x"), event("y", after(hours=4))]
    result = run(
        write(tmp_path, events), min_training_ct=2, insert_clocks=True, insert_spacers=True
    )
    assert result.words["a"] == ["BOS", "x", "x", "TIME//2h-6h", "CLCK//16", "UNK", "EOS"]


@pytest.mark.parametrize(
    ("seconds", "spacers"),
    [
        (299, []),
        (300, ["TIME//5m-15m"]),
        (15 * 60 + 59, ["TIME//5m-15m"]),
        (16 * 60, ["TIME//15m-1h"]),
        (400 * 86_400, ["TIME//6mt+"]),
    ],
)
def test_a_spacer_names_the_gap_in_whole_minutes(tmp_path, run, seconds, spacers):
    folder = write(tmp_path, [event("x"), event("y", after(seconds=seconds))])
    assert run(folder, insert_spacers=True).words["a"] == ["BOS", "x", *spacers, "y", "EOS"]


def test_spacers_measure_elapsed_time_not_the_wall_clock(tmp_path, run):
    # 01:55 to 03:05 in Chicago, on the night that 02:00 is skipped.
    events = [event("x", datetime(2024, 3, 10, 7, 55)), event("y", datetime(2024, 3, 10, 8, 5))]
    result = run(write(tmp_path, events, zone="America/Chicago"), insert_spacers=True)
    assert result.words["a"] == ["BOS", "x", "TIME//5m-15m", "y", "EOS"]


def test_clocks_exclude_the_first_time_and_include_the_last(tmp_path, run):
    folder = write(tmp_path, [event("x"), event("y", after(hours=8))])
    words = run(folder, insert_clocks=True).words["a"]
    assert words == ["BOS", "x", "CLCK//16", "CLCK//20", "y", "EOS"]


def test_unlisted_prefixes_come_last_but_spacers_first_and_the_ends_stay(tmp_path, run):
    later = after(minutes=10)
    events = [event("A"), event("Z//1"), event("A", later), event("Z//1", later)]
    words = run(write(tmp_path, events), ordering=["EOS", "Z"], insert_spacers=True).words["a"]
    assert words == ["BOS", "Z//1", "A", "TIME//5m-15m", "Z//1", "A", "EOS"]


def test_unknown_words_are_ordered_by_their_spelling(tmp_path, run):
    events = [event("m"), *(event(code, subject="b") for code in "zma")]
    assert run(write(tmp_path, events)).words["b"] == ["BOS", "UNK", "m", "UNK", "EOS"]


def test_equal_words_are_ordered_by_value_with_null_first_and_nan_last(tmp_path, run):
    events = [event("x", value=v) for v in (math.nan, math.inf, None, -math.inf, 3, -0.0, 2)]
    result = run(write(tmp_path, events), n_bins=2, include_numeric_values=True)
    values = result.timelines["numeric_values"].to_list()[0]
    assert str(values) == "[None, None, -inf, inf, nan, 0.0, 2.0, 3.0, None]"


def test_hours_to_end_time_count_whole_seconds_toward_zero(tmp_path, run):
    events = [event("x", after(seconds=0.5)), event("x", after(seconds=3601.5))]
    write(tmp_path, [*events, event("x", subject="b")])
    write_splits(tmp_path, {"a": "train", "b": "tuning"}, end_time=[after(hours=1), None])
    hours = run(tmp_path, include_hours_to_end_time=True).timelines["hours_to_end_time"]
    assert hours.to_list() == [
        pytest.approx([3599 / 3600, 3599 / 3600, -1 / 3600, -1 / 3600], rel=1e-12),
        [None] * 3,
    ]


@pytest.mark.parametrize(
    "end_time",
    [pl.Series([date(2024, 1, 11)]), pl.Series([datetime(2024, 1, 11)], dtype=pl.Datetime("ms"))],
)
def test_an_end_time_may_be_a_date_or_have_another_unit(tmp_path, run, end_time):
    write_splits(write(tmp_path, [event("x")], unit="ns"), {"a": "train"}, end_time=end_time)
    hours = run(tmp_path, include_hours_to_end_time=True).timelines["hours_to_end_time"]
    assert hours.to_list() == [[12, 12, 12]]


def test_an_end_time_with_no_zone_is_not_compared_with_zoned_times(tmp_path, run):
    write_splits(write(tmp_path, [event("x")], zone="UTC"), {"a": "train"}, end_time=[NOON])
    with pytest.raises(TokenloomError, match="time zone"):
        run(tmp_path, include_hours_to_end_time=True)


def test_hours_to_end_time_without_end_times_is_refused(tmp_path, run):
    with pytest.raises(TokenloomError, match=r"subject_splits\.parquet.*end_time"):
        run(write(tmp_path, [event("x")]), include_hours_to_end_time=True)


@pytest.mark.parametrize(
    ("dtype", "ids"), [(pl.String, ["10", "9", "B", "a", "é"]), (pl.Int64, [-3, 9, 10, 2**62])]
)
def test_rows_follow_subject_id_or_its_hash(tmp_path, run, dtype, ids):
    write(tmp_path, [event("x", subject=id_) for id_ in ids[::-1]], {ids[0]: "train"}, ids=dtype)
    assert list(run(tmp_path).words) == ids
    hashed = sorted(ids, key=lambda id_: hashlib.blake2b(str(id_).encode(), digest_size=8).digest())
    assert list(run(tmp_path, shuffle_rows=True).words) == hashed != ids


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_times_keep_their_unit_and_zone(tmp_path, run, unit):
    folder = write(tmp_path, [event("x")], zone="Asia/Kolkata", unit=unit)
    assert run(folder).timelines.schema == {
        "subject_id": pl.String,
        "tokens": pl.List(pl.UInt32),
        "times": pl.List(pl.Datetime(unit, "Asia/Kolkata")),
    }


def test_dates_are_midnight_and_the_value_columns_are_optional(tmp_path, run):
    events = pl.DataFrame({"subject_id": "a", "time": date(2024, 1, 10), "code": "x", "other": 1})
    events.write_parquet(tmp_path / "meds.parquet")
    write_splits(tmp_path, {"a": "train"})
    result = run(tmp_path)
    assert result.words == {"a": ["BOS", "x", "EOS"]}
    assert result.times == {"a": [datetime(2024, 1, 10)] * 3}
