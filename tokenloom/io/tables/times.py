"""Turning a column of any type into instants in one zone."""

from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from tokenloom.io.tables.reading import ROW, Table
from tokenloom.io.tables.time_text import (
    NUMBERS_REMEDY,
    TimeUnit,
    find_date_format,
    parse_times,
    parser_format,
)
from tokenloom.io.tables.values import JUDGED_ROWS, as_text, read_numbers
from tokenloom.support.arrays import PER_SECOND
from tokenloom.support.errors import TokenloomError

EpochUnit = Literal["s", "ms", "us", "ns"]
YEAR_1, YEAR_10000 = -62_135_596_800, 253_402_300_800  # in seconds from 1970
_NANOSECOND_LIMIT = 9_223_000_000  # seconds either side of 1970, with room for a zone's offset


@dataclass(frozen=True)
class TimeReading:
    zone: str
    unit: TimeUnit
    time_format: str | None = None
    epoch_unit: EpochUnit | None = None


@dataclass(frozen=True)
class ReadTimes:
    times: pl.Series
    unreadable: pl.Series  # a value is there, but it is not a time
    moved: pl.Series  # out of an hour that the clocks skipped
    zoned: int = 0  # how many of the times stated their zone, or counted from 1970


def judge_time_format(table: Table, column: str, reading: TimeReading) -> TimeReading:
    """Fill in the format where the column's values allow only one. Refuse where they allow two."""
    dtype = table.schema[column]
    if reading.time_format:
        parser_format(reading.time_format)
    elif reading.epoch_unit is None and dtype == pl.String:
        frames = (batch.frame for batch in table.batches([column], JUDGED_ROWS))
        texts = (frame.select(pl.col(ROW), text=frame[column]) for frame in frames)
        return replace(reading, time_format=find_date_format(texts, column, table.locate))
    # pandas stores a column with no values as floats.
    if _type_problem(dtype, reading):
        for batch in table.batches([column], 100_000):
            if _present(batch.frame[column]).any():
                problem = _type_problem(dtype, reading)
                raise TokenloomError(f'{table.path}, column "{column}" {problem}')
    return reading


def read_times(values: pl.Series, reading: TimeReading) -> ReadTimes:
    if isinstance(values.dtype, pl.Categorical | pl.Enum):
        values = values.cast(pl.String)
    if _is_already_read(values, reading):
        none = pl.repeat(False, len(values), eager=True)
        return ReadTimes(values.dt.convert_time_zone(reading.zone), none, none, values.count())
    present = _present(values)
    if not present.any():
        times = pl.repeat(None, len(values), dtype=pl.Datetime(reading.unit), eager=True)
        zoned = present
    elif problem := _type_problem(values.dtype, reading):
        raise TokenloomError(f'The column "{values.name}" {problem}')
    else:
        times, zoned = _clock_readings(values, reading)
    instants = times.dt.replace_time_zone("UTC").dt.convert_time_zone(reading.zone)
    moved = pl.repeat(False, len(values), eager=True)
    if reading.zone != "UTC" and not zoned.all():
        instants = instants.zip_with(zoned, _in_zone(times, reading.zone))
        moved = instants.is_null() & times.is_not_null()
        if moved.any():
            ends = _gap_ends(times.filter(moved), reading.zone).dt.cast_time_unit(reading.unit)
            ticks = instants.to_physical().scatter(moved.arg_true(), ends.to_physical())
            instants = ticks.cast(instants.dtype)
    unreadable = present & instants.is_null()
    stated = int((zoned & instants.is_not_null()).sum())
    return ReadTimes(instants.alias(values.name), unreadable, moved, stated)


def wall_clock(text: pl.Expr, reading: TimeReading) -> pl.Expr:
    """Times with no zone, as the zone's clocks show them, and null where unreadable."""
    return as_instants(text, reading).dt.replace_time_zone(None)


def as_instants(text: pl.Expr, reading: TimeReading) -> pl.Expr:
    """Times in the reading's zone, and null where unreadable."""
    in_microseconds = replace(reading, unit="us")
    return text.map_batches(
        lambda values: read_times(values, in_microseconds).times,
        pl.Datetime("us", reading.zone),
        is_elementwise=True,
    )


def starts_day(times: pl.Series) -> pl.Series:
    """Whether each time is the first instant of its day. In some zones that is not midnight."""
    return (times.to_physical() - 1).cast(times.dtype).dt.date() != times.dt.date()


def date_zone(times: pl.Series, stored: pl.DataType) -> str | None:
    """The zone in which all of these times are bare dates, if there is one.

    A date may be stored as midnight in the times' own zone, in UTC, or in the zone of the column
    that they were read from, whose type is `stored`.
    """
    assert isinstance(times.dtype, pl.Datetime)
    # Every zone's midnight falls on a quarter of an hour, which rules out most columns at once.
    if (times.head(64).to_physical() % (900 * PER_SECOND[times.dtype.time_unit])).sum():
        return None
    zones = (times.dtype.time_zone, getattr(stored, "time_zone", None), "UTC")
    for zone in dict.fromkeys(filter(None, zones)):
        if all(starts_day(t.dt.convert_time_zone(zone)).all() for t in (times.head(64), times)):
            return zone
    return None


def _is_already_read(values: pl.Series, reading: TimeReading) -> bool:
    dtype = values.dtype
    if not (isinstance(dtype, pl.Datetime) and dtype.time_zone and dtype.time_unit == reading.unit):
        return False
    ticks = values.to_physical()
    extremes = pl.Series([ticks.min(), ticks.max()], dtype=pl.Int64)
    return not _from_ticks(extremes, reading.unit, reading.unit).has_nulls()


def _present(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return (values.str.strip_chars() != "").fill_null(False)
    return (values.fill_nan(None) if values.dtype.is_float() else values).is_not_null()


def _type_problem(dtype: pl.DataType, reading: TimeReading) -> str | None:
    if dtype.is_numeric():
        stated = reading.epoch_unit or reading.time_format
        return None if stated else f"holds numbers, not times. {NUMBERS_REMEDY}"
    if isinstance(dtype, pl.String | pl.Date | pl.Datetime | pl.Null):
        return None
    return f"holds {dtype}, not times. Name a column of timestamps, dates or text."


def _clock_readings(values: pl.Series, reading: TimeReading) -> tuple[pl.Series, pl.Series]:
    """Times with no zone, and for each whether it is UTC. The others are local."""
    dtype, unit = values.dtype, reading.unit
    if isinstance(dtype, pl.Date):
        times, zoned = _from_ticks(values.cast(pl.Int64) * 86_400, "s", unit), False
    elif isinstance(dtype, pl.Datetime):
        times = _from_ticks(values.to_physical(), dtype.time_unit, unit)
        zoned = dtype.time_zone is not None
    elif reading.epoch_unit and dtype.is_numeric():
        times, zoned = _from_epoch(values, reading.epoch_unit, unit), True
    else:
        text = values.to_frame("text").select(as_text(pl.col("text"), dtype)).to_series()
        if not reading.epoch_unit:
            parsed = parse_times(text, reading.time_format, unit)
            return parsed["time"], parsed["zoned"]
        times = _from_epoch(text, reading.epoch_unit, unit)
        counted = times.is_not_null()
        parsed = parse_times(text.set(counted, None), reading.time_format, unit)
        return times.zip_with(counted, parsed["time"]), counted | parsed["zoned"]
    return times, pl.repeat(zoned, len(values), eager=True)


def _from_ticks(ticks: pl.Series, source: EpochUnit, unit: TimeUnit) -> pl.Series:
    """Whole numbers since 1970 as times, and null beyond what the unit or a calendar can hold."""
    per_second, wanted = PER_SECOND[source], PER_SECOND[unit]
    is_narrow = "ns" in (source, unit)
    low, high = (-_NANOSECOND_LIMIT, _NANOSECOND_LIMIT) if is_narrow else (YEAR_1, YEAR_10000)
    inside = ticks.is_between(low * per_second, high * per_second, closed="left")
    if not inside.all():
        ticks = ticks.set(~inside.fill_null(True), None)
    if wanted != per_second:
        finer = wanted > per_second
        ticks = ticks * (wanted // per_second) if finer else ticks // (per_second // wanted)
    return ticks.cast(pl.Datetime(unit))


def _from_epoch(values: pl.Series, source: EpochUnit, unit: TimeUnit) -> pl.Series:
    if values.dtype.is_integer():
        return _from_ticks(values.cast(pl.Int64, strict=False), source, unit)
    # The digits are read exactly, since a float has too few for nanoseconds.
    text = values.cast(pl.String).str.strip_chars()
    parts = text.str.extract_groups(r"^(?<whole>[+-]?\d+)(?<fraction>\.\d*)?$").struct.unnest()
    numbers = read_numbers(text.set(text.str.contains(",").fill_null(False), None), ".")
    whole = parts["whole"].cast(pl.Int64, strict=False)
    exact = whole.is_not_null()
    fraction = parts["fraction"].cast(pl.Float64, strict=False).fill_null(0.0) * numbers.sign()
    fraction = fraction.zip_with(exact, numbers - numbers.floor())
    whole = whole.zip_with(exact, numbers.floor().cast(pl.Int64, strict=False))
    extra = (fraction * (PER_SECOND[unit] / PER_SECOND[source])).round().cast(pl.Int64)
    return (_from_ticks(whole, source, unit).to_physical() + extra).cast(pl.Datetime(unit))


def _in_zone(times: pl.Series, zone: str) -> pl.Series:
    return times.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null")


def _gap_ends(skipped: pl.Series, zone: str) -> pl.Series:
    """The first valid instant after each skipped time, by bisection over whole seconds."""

    def at(seconds: pl.Series) -> pl.Series:
        return _in_zone((seconds * 1000).cast(pl.Datetime("ms")), zone)

    last_skipped = skipped.dt.epoch("s")
    for power in reversed(range(17)):  # no gap is longer than a day
        later = last_skipped + 2**power
        last_skipped = later.zip_with(at(later).is_null(), last_skipped)
    return at(last_skipped + 1)
