"""Converting a column of text, dates, timestamps or epochs to instants in one zone."""

from dataclasses import dataclass, replace
from typing import Literal, cast

import polars as pl
import pyarrow as pa

from tokenloom.io.tables.reading import ROW, Table
from tokenloom.io.tables.time_text import (
    NUMBERS_REMEDY,
    TimeUnit,
    find_date_format,
    parse_times,
    parser_format,
)
from tokenloom.io.tables.values import INFERENCE_ROWS, read_numbers, text_series
from tokenloom.support.arrays import PER_SECOND, YEAR_1, YEAR_10000
from tokenloom.support.errors import TokenloomError

EpochUnit = Literal["s", "ms", "us", "ns"]
_NANOSECOND_LIMIT = 9_223_000_000  # seconds either side of 1970, with room for a zone's offset


@dataclass(frozen=True)
class TimeOptions:
    """The zone and unit to convert to, and how the column writes its times if that is known."""

    zone: str
    unit: TimeUnit
    time_format: str | None = None
    epoch_unit: EpochUnit | None = None


@dataclass(frozen=True)
class ParsedTimes:
    """A column's times, with masks of the rows that need counting."""

    times: pl.Series
    unreadable: pl.Series  # a value is there, but it is not a time
    moved: pl.Series  # out of an hour that the clocks skipped
    zoned: pl.Series  # the time stated its zone, or counted from 1970

    def gather(self, indices: pl.Series) -> "ParsedTimes":
        """Give each row the result for its distinct value. A null index is a missing time."""

        def by_row(mask: pl.Series) -> pl.Series:
            return mask.gather(indices).fill_null(False) if mask.any() else unmarked(len(indices))

        masks = (self.unreadable, self.moved, self.zoned)
        return ParsedTimes(self.times.gather(indices), *map(by_row, masks))


def unmarked(rows: int) -> pl.Series:
    """Make a mask that is false in every row."""
    return pl.Series(pa.repeat(False, rows))


def infer_time_format(table: Table, column: str, options: TimeOptions) -> TimeOptions:
    """Fill in the format if the column's values allow only one, and refuse if they allow two."""
    dtype = table.schema[column]
    if options.time_format:
        parser_format(options.time_format)
    elif options.epoch_unit is None and dtype == pl.String:
        frames = (batch.frame for batch in table.batches([column], INFERENCE_ROWS))
        texts = (frame.select(pl.col(ROW), text=frame[column]) for frame in frames)
        return replace(options, time_format=find_date_format(texts, column, table.locate))
    # pandas stores a column with no values as floats.
    if _type_problem(dtype, options):
        for batch in table.batches([column], 100_000):
            if _present(batch.frame[column]).any():
                problem = _type_problem(dtype, options)
                raise TokenloomError(f'{table.path}, column "{column}" {problem}')
    return options


def read_times(values: pl.Series, options: TimeOptions) -> ParsedTimes:
    """Convert a column to instants. A time that states no zone is local to `options.zone`.

    >>> text = pl.Series(["2020-01-02 03:00", "2020-01-02T03:00Z", "soon", None])
    >>> parsed = read_times(text, TimeOptions("Europe/Paris", "us"))
    >>> parsed.times.dt.strftime("%H:%M%z").to_list(), parsed.unreadable.to_list()
    (['03:00+0100', '04:00+0100', None, None], [False, False, True, False])
    """
    if isinstance(values.dtype, pl.Categorical | pl.Enum):
        values = values.cast(pl.String)
    if _is_already_zoned(values, options):
        none, same = unmarked(len(values)), values.dtype == pl.Datetime(options.unit, options.zone)
        times = values if same else values.dt.convert_time_zone(options.zone)
        return ParsedTimes(times, none, none, values.is_not_null())
    present = _present(values)
    if not present.any():
        times = pl.repeat(None, len(values), dtype=pl.Datetime(options.unit), eager=True)
        zoned = present
    elif problem := _type_problem(values.dtype, options):
        raise TokenloomError(f'The column "{values.name}" {problem}')
    else:
        times, zoned = _naive_times(values, options)
    instants = times.dt.replace_time_zone("UTC").dt.convert_time_zone(options.zone)
    moved = unmarked(len(values))
    if options.zone != "UTC" and not zoned.all():
        instants = instants.zip_with(zoned, _in_zone(times, options.zone))
        moved = instants.is_null() & times.is_not_null()
        if moved.any():
            ends = _gap_ends(times.filter(moved), options.zone).dt.cast_time_unit(options.unit)
            ticks = instants.to_physical().scatter(moved.arg_true(), ends.to_physical())
            instants = ticks.cast(instants.dtype)
    unreadable = present & instants.is_null()
    stated = zoned & instants.is_not_null()
    return ParsedTimes(instants.alias(values.name), unreadable, moved, stated)


def wall_clock(text: pl.Expr, options: TimeOptions) -> pl.Expr:
    """Parse text into times with no zone, as the zone's clocks show them. Null if unreadable."""
    return as_instants(text, options).dt.replace_time_zone(None)


def as_instants(text: pl.Expr, options: TimeOptions) -> pl.Expr:
    """Parse text into times in `options.zone`. Null if unreadable."""
    in_microseconds = replace(options, unit="us")
    return text.map_batches(
        lambda values: read_times(values, in_microseconds).times,
        pl.Datetime("us", options.zone),
        is_elementwise=True,
    )


def starts_day(times: pl.Series) -> pl.Series:
    """Whether each time is the first instant of its day. In some zones that is not midnight."""
    return (times.to_physical() - 1).cast(times.dtype).dt.date() != times.dt.date()


def date_zone(times: pl.Series, stored: pl.DataType) -> str | None:
    """Find the zone in which all of these times are midnights, and so stand for dates.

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


def _is_already_zoned(values: pl.Series, options: TimeOptions) -> bool:
    dtype = values.dtype
    if not (isinstance(dtype, pl.Datetime) and dtype.time_zone and dtype.time_unit == options.unit):
        return False
    ticks = values.to_physical()
    low, high = _tick_limits(options.unit, options.unit)
    return low <= cast(int, ticks.min() or 0) and cast(int, ticks.max() or 0) < high


def _present(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return (values.str.strip_chars() != "").fill_null(False)
    return (values.fill_nan(None) if values.dtype.is_float() else values).is_not_null()


def _type_problem(dtype: pl.DataType, options: TimeOptions) -> str | None:
    if dtype.is_numeric():
        stated = options.epoch_unit or options.time_format
        return None if stated else f"holds numbers, not times. {NUMBERS_REMEDY}"
    if isinstance(dtype, pl.String | pl.Date | pl.Datetime | pl.Null):
        return None
    return f"holds {dtype}, not times. Name a column of timestamps, dates or text."


def _naive_times(values: pl.Series, options: TimeOptions) -> tuple[pl.Series, pl.Series]:
    """Convert to times with no zone, and say for each whether it is UTC rather than local."""
    dtype, unit = values.dtype, options.unit
    if isinstance(dtype, pl.Date):
        times, zoned = _from_ticks(values.cast(pl.Int64) * 86_400, "s", unit), False
    elif isinstance(dtype, pl.Datetime):
        times = _from_ticks(values.to_physical(), dtype.time_unit, unit)
        zoned = dtype.time_zone is not None
    elif options.epoch_unit and dtype.is_numeric():
        times, zoned = _from_epoch(values, options.epoch_unit, unit), True
    else:
        text = text_series(values)
        if not options.epoch_unit:
            parsed = parse_times(text, options.time_format, unit)
            return parsed["time"], parsed["zoned"]
        times = _from_epoch(text, options.epoch_unit, unit)
        counted = times.is_not_null()
        parsed = parse_times(text.set(counted, None), options.time_format, unit)
        return times.zip_with(counted, parsed["time"]), counted | parsed["zoned"]
    return times, pl.repeat(zoned, len(values), eager=True)


def _from_ticks(ticks: pl.Series, source: EpochUnit, unit: TimeUnit) -> pl.Series:
    """Convert whole numbers since 1970 to times: null past what the unit or a calendar holds."""
    per_second, wanted = PER_SECOND[source], PER_SECOND[unit]
    inside = ticks.is_between(*_tick_limits(source, unit), closed="left")
    if not inside.all():
        ticks = ticks.set(~inside.fill_null(True), None)
    if wanted != per_second:
        finer = wanted > per_second
        ticks = ticks * (wanted // per_second) if finer else ticks // (per_second // wanted)
    return ticks.cast(pl.Datetime(unit))


def _tick_limits(source: EpochUnit, unit: TimeUnit) -> tuple[int, int]:
    is_narrow = "ns" in (source, unit)
    low, high = (-_NANOSECOND_LIMIT, _NANOSECOND_LIMIT) if is_narrow else (YEAR_1, YEAR_10000)
    return low * PER_SECOND[source], high * PER_SECOND[source]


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
    """Find the first valid instant after each skipped time, by bisection over whole seconds."""

    def at(seconds: pl.Series) -> pl.Series:
        return _in_zone((seconds * 1000).cast(pl.Datetime("ms")), zone)

    last_skipped = skipped.dt.epoch("s")
    for power in reversed(range(17)):  # no gap is longer than a day
        later = last_skipped + 2**power
        last_skipped = later.zip_with(at(later).is_null(), last_skipped)
    return at(last_skipped + 1)
