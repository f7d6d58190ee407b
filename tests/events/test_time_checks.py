"""Which times cannot be true of a subject."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from tokenloom.io.time_checks import count_impossible, suspects

STAY = ("2019-01-03", "2019-01-06")
UNKNOWN = ("NaT", "NaT")


def times(*texts):
    return np.array(texts, "datetime64[us]")


def impossible(events, stay):
    """The codes found among these events and two in January 2019."""
    events = {"admitted": "2019-01-03", "pulse": "2019-01-04"} | events
    start, end = (times(*[time] * len(events)) for time in stay)
    found = count_impossible(
        [7] * len(events), times(*events.values()), list(events), start_time=start, end_time=end
    )
    others = times(*(time for code, time in events.items() if code != "MEDS_BIRTH"))
    suspected = suspects(
        np.nanmin(others, keepdims=True),
        np.nanmax(others, keepdims=True),
        start_time=start[:1],
        end_time=end[:1],
        birth=times(events.get("MEDS_BIRTH", "NaT")),
        death=times(events.get("MEDS_DEATH", "NaT")),
    )
    assert suspected[0] or not found
    return sorted(found)


@pytest.mark.parametrize("stay", [STAY, UNKNOWN])
@pytest.mark.parametrize("code", ["dx", "MEDS_DEATH"])
@pytest.mark.parametrize(
    "time",
    ["1900-01-01", "1899-12-30T08:15", "1970-01-01", "1969-12-31T18", "9999-12-31", "0219-01-03"],
)
def test_a_placeholder_is_impossible_and_its_neighbours_are_not(time, code, stay):
    assert impossible({code: time}, stay) == [code]


@pytest.mark.parametrize(
    ("events", "stay", "wrong"),
    [
        ({"born": "2055-01-03"}, STAY, "born"),
        ({"MEDS_BIRTH": "2055-01-03"}, STAY, "MEDS_BIRTH"),
        ({"MEDS_BIRTH": "1900-01-01"}, UNKNOWN, "MEDS_BIRTH"),
        ({"MEDS_BIRTH": "1980-05-05", "dx": "1975-03-03"}, UNKNOWN, "dx"),
        ({"MEDS_BIRTH": "1950-05-05", "dx": "1970-01-01"}, UNKNOWN, "dx"),
        ({"MEDS_DEATH": "2019-01-05", "lab": "2019-09-01"}, UNKNOWN, "lab"),
        ({"dx": "1991-01-03"}, STAY, "dx"),
    ],
)
def test_a_time_far_outside_the_life_or_the_stay_is_impossible(events, stay, wrong):
    assert impossible(events, stay) == [wrong]


@pytest.mark.parametrize(
    ("events", "stay"),
    [
        ({"MEDS_BIRTH": "1970-01-01"}, STAY),
        ({"MEDS_BIRTH": "1921-06-01", "dx": "1951-02-03"}, STAY),
        ({"MEDS_DEATH": "2019-01-05", "culture": "2019-02-20"}, STAY),
        ({"MEDS_DEATH": "2023-04-05"}, STAY),
        ({"dx": "1969-08-01", "visit": "1970-01-01"}, UNKNOWN),
        ({"sex": "NaT"}, STAY),
    ],
)
def test_a_long_life_and_a_late_result_are_possible(events, stay):
    assert impossible(events, stay) == []


@pytest.mark.parametrize("column", [lambda s: s, pl.Series.to_arrow, lambda s: pa.chunked_array(s)])
@pytest.mark.parametrize("text", [pl.String, pl.Categorical])
def test_columns_may_be_polars_or_arrow_with_zones_and_nulls(column, text):
    at = pl.Series(times("1900-01-01", "2019-01-03", "NaT", "1900-01-01"))
    counts = count_impossible(
        column(pl.Series(["a", "a", "a", "b"], dtype=text)),
        column(at.dt.replace_time_zone("America/Chicago")),
        column(pl.Series(["dx", "pulse", "sex", "dx"], dtype=text)),
        end_time=column(pl.Series([None] * 4)),
    )
    assert counts == {"dx": 1}
