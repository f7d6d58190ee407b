from datetime import UTC, date, datetime

import polars as pl
import pytest

from tests.sources.test_tables import labs
from tokenloom.io.tables.times import TimeOptions, infer_time_format, read_times, wall_clock
from tokenloom.support.errors import TokenloomError


def in_utc(values, zone="UTC", unit="us", **settings):
    read = read_times(pl.Series(values), TimeOptions(zone, unit, **settings))
    assert read.times.dtype == pl.Datetime(unit, zone)
    return read.times.dt.convert_time_zone("UTC").dt.to_string("%F %T%.f").to_list()


def judged(folder, values):
    table = labs(folder, {"at": values}, "labs.parquet")
    reading = infer_time_format(table, "at", TimeOptions("UTC", "us"))
    return in_utc(values, time_format=reading.time_format)


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_iso_spellings_may_be_mixed_in_any_order(unit):
    spellings = [
        *("2020-02-01 00:00:00", "2020-02-01T00:00", "2020-02-01", " 2020-2-1 0:00:00,000 "),
        *("2020-01-31T23:00:00Z", "2020-01-31 23:00:00 UTC", "2020-02-01 01:00:00.000+02"),
        *("2020-02-01 01:00+0200", "2020-01-31T18:00:00-05:00", "20200131T230000z"),
    ]
    for first in spellings:
        assert set(in_utc([first, *spellings], "Europe/Paris", unit)) == {"2020-01-31 23:00:00"}


def test_only_values_that_are_there_can_be_unreadable():
    bad = ["pending", "2020-02-30", "01-02-20 08:00:00", "2020-01-123", "20200131", "08:00"]
    values = pl.Series(["2020-01-01 08:00:00", None, " ", *bad])
    read = read_times(values, TimeOptions("UTC", "us"))
    assert read.unreadable.to_list() == [False] * 3 + [True] * len(bad)


@pytest.mark.parametrize(
    ("zone", "local", "expected", "moved"),
    [
        ("Europe/Paris", "2020-03-29 02:30:10.5", "2020-03-29 01:00:00", True),
        ("Europe/Paris", "2020-10-25 02:30", "2020-10-25 01:30:00", False),
        ("Australia/Lord_Howe", "2020-10-04 02:00", "2020-10-03 15:30:00", True),
        ("Pacific/Apia", "2011-12-30 00:00", "2011-12-30 10:00:00", True),
    ],
)
def test_a_skipped_time_moves_on_and_a_repeated_one_is_the_later(zone, local, expected, moved):
    for values in ([local, None], [datetime.fromisoformat(local), None]):
        assert in_utc(values, zone) == [expected, None]
        read = read_times(pl.Series(values), TimeOptions(zone, "ns"))
        assert read.moved.to_list() == [moved, False]


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        ([date(2020, 1, 31)], {}, "2020-01-30 23:00:00"),
        ([datetime(2020, 1, 31, tzinfo=UTC)], {"unit": "ms"}, "2020-01-31 00:00:00"),
        ([datetime(9999, 1, 1)], {"unit": "ns"}, None),
        (["9999-01-01"], {"unit": "ns"}, None),
        ([None], {}, None),
        ([float("nan")], {}, None),
        ([86_400], {"epoch_unit": "s"}, "1970-01-02 00:00:00"),
        ([-0.5], {"epoch_unit": "s"}, "1969-12-31 23:59:59.500"),
        (["1.5e3"], {"epoch_unit": "ms"}, "1970-01-01 00:00:01.500"),
        (
            ["1600000000.000000001"],
            {"epoch_unit": "s", "unit": "ns"},
            "2020-09-13 12:26:40.000000001",
        ),
        ([2**62], {"epoch_unit": "s"}, None),
        ([1e300], {"epoch_unit": "ms"}, None),
        ([20200131], {"time_format": "%Y%m%d"}, "2020-01-30 23:00:00"),
        ([20200131.0], {"time_format": "%Y%m%d"}, "2020-01-30 23:00:00"),
        (["01/02/2020 09:30"], {"time_format": "%d/%m/%Y"}, "2020-02-01 08:30:00"),
        (["01/02/2020"], {"time_format": "%d/%m/%Y %H:%M"}, "2020-01-31 23:00:00"),
        (["01/02/20"], {"time_format": "%d/%m/%Y"}, None),
        (["2020-01-02"], {"time_format": "%Y-%d-%m"}, "2020-01-31 23:00:00"),
        (["2020-01-02"], {"time_format": "%d/%m/%Y"}, "2020-01-01 23:00:00"),
        (
            ["1.2.20 9:00:00.5+0300"],
            {"time_format": "%d.%m.%y %H:%M:%S.%f%z"},
            "2020-02-01 06:00:00.500",
        ),
    ],
)
def test_every_kind_of_time_gives_its_instant_or_none(values, settings, expected):
    assert in_utc(values, "Europe/Paris", **settings) == [expected]


@pytest.mark.parametrize("spelling", ["DD/MM/YYYY", "%Q", "%H:%M", "%F %Z", "%F %H", "%F %I:%M"])
def test_a_format_that_would_lose_part_of_the_time_is_refused(spelling):
    with pytest.raises(TokenloomError, match="time_format"):
        in_utc(["x"], time_format=spelling)


@pytest.mark.parametrize(
    "values",
    [
        ["2020/02/01 20:00"],
        ["1 Feb 2020 20:00:00"],
        ["February 1, 2020 8:00 PM"],
        ["01FEB2020:20:00:00"],
        ["01-Feb-2020 20:00"],
        ["01.02.2020 20:00", "13.02.2020"],
        ["2/1/2020 8:00 PM", "2/13/2020 8:00:05 AM"],
        ["01/02/2020 20:00", *["02/02/2020"] * 260_000, "13/02/2020"],
    ],
)
def test_a_spelling_with_one_reading_needs_no_setting(tmp_path, values):
    times = judged(tmp_path, values)
    assert (times[0], times.count(None)) == ("2020-02-01 20:00:00", 0)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["02/02/2020", "01/02/2020"], 'row 2, column "at": the day or the month.*time_format'),
        (["13/02/2020", "02/13/2020"], "has the month first"),
        (["2/13/20 8:00"], "two digits.*time_format"),
        (["20200131"], "epoch_unit.*offset_unit.*time_format"),
        ([20200131], "epoch_unit.*offset_unit.*time_format"),
        ([True], "not times"),
    ],
)
def test_a_doubtful_column_is_refused_without_sharing_its_values(tmp_path, values, cause):
    with pytest.raises(TokenloomError, match=cause) as caught:
        judged(tmp_path, values)
    assert str(values[-1]) not in caught.value.shareable


def test_expressions_see_the_wall_clock():
    frame = pl.DataFrame({"at": ["2020-01-01 08:00Z", "2020-01-01 09:00", "soon"]})
    clock = frame.select(wall_clock(pl.col("at"), TimeOptions("Europe/Paris", "ms")))
    assert clock["at"].to_list() == [datetime(2020, 1, 1, 9)] * 2 + [None]
