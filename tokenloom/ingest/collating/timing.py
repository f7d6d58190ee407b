"""The time of a row: read from a column or counted from an anchor, and refused if unreadable."""

import polars as pl

from tokenloom.ingest.collating.spelling import numbers_in
from tokenloom.ingest.config import OffsetUnit, TableUse
from tokenloom.support.arrays import PER_SECOND
from tokenloom.support.errors import TokenloomError
from tokenloom.tables.reading import ROW, DecimalMark, Table
from tokenloom.tables.time_order import find_swapped
from tokenloom.tables.times import YEAR_1, YEAR_10000, ReadTimes, starts_day

_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}
_MOST_TICKS = 9.2e18
_UNREADABLE = (
    "this cannot be read as a time. Mend it, set time_format if the column is spelled another way, "
    "or set on_bad_time: drop to drop and count such rows."
)


def read_offsets(
    offsets: pl.Series, mark: DecimalMark, unit: OffsetUnit, anchors: pl.Series
) -> ReadTimes:
    """Elapsed time is added, so a change of the clocks in between does not stretch it."""
    assert isinstance(anchors.dtype, pl.Datetime)
    second = PER_SECOND[anchors.dtype.time_unit]
    numbers, not_numbers = numbers_in(offsets, mark)
    ticks = (numbers.fill_nan(None) * float(_SECONDS[unit] * second)).round()
    estimate = ticks + anchors.to_physical().fill_null(0)
    low, high = max(YEAR_1 * second, -_MOST_TICKS), min(YEAR_10000 * second, _MOST_TICKS)
    too_far = (~estimate.is_between(low, high) | (ticks.abs() > _MOST_TICKS)).fill_null(False)
    times = anchors.to_physical() + ticks.set(too_far, None).cast(pl.Int64)
    unmoved = pl.repeat(False, len(offsets), eager=True)
    return ReadTimes(times.cast(anchors.dtype), not_numbers | too_far, unmoved)


def check_readable(
    unreadable: pl.Series, rows: pl.DataFrame, name: str, table: Table, settings: TableUse
) -> None:
    if settings.on_bad_time == "drop" or not unreadable.any():
        return
    bad = rows.filter(unreadable)
    first, cause = 0, _UNREADABLE
    if settings.time_format and bad[name].dtype == pl.String:
        first, cause = find_swapped(bad[name], settings.time_format) or (first, cause)
    if bad[name].dtype == pl.String and bad[name][first] == "NA":
        cause = "this is how R writes a missing value. Set null_values: [NA] to read it so."
    raise TokenloomError(
        f'{table.locate(bad[ROW][first])}, column "{name}": {cause}',
        private=f'The value is "{bad[name][first]}".',
    )


def whole_days(times: pl.Series, date_zone: str | None) -> tuple[pl.Series, pl.Series]:
    """The earliest and the latest time that each value may stand for.

    A date, which is the first instant of a day in `date_zone` or else in the times' own zone, runs
    from 00:00 to 23:59:59 on the times' own clock. Any other time stands for itself.
    """
    dtype = times.dtype
    assert isinstance(dtype, pl.Datetime)
    stored = times.dt.convert_time_zone(date_zone) if date_zone else times
    days = stored.dt.date().set(~starts_day(stored).fill_null(False), None)

    def at(seconds: int) -> pl.Series:
        clock = days.cast(pl.Datetime(dtype.time_unit)).dt.offset_by(f"{seconds}s")
        local = clock.dt.replace_time_zone(dtype.time_zone, ambiguous="latest", non_existent="null")
        return local.zip_with(local.is_not_null(), times)

    return at(0), at(86_399)
