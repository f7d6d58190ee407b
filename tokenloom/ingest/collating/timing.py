"""The time of a row: read from a column or counted from an anchor, and refused if unreadable."""

import polars as pl

from tokenloom.ingest.collating.spelling import numbers_in
from tokenloom.ingest.config import OffsetUnit, TableUse
from tokenloom.support.arrays import PER_SECOND
from tokenloom.support.errors import TokenloomError
from tokenloom.tables.reading import ROW, DecimalMark, Table
from tokenloom.tables.time_order import find_swapped
from tokenloom.tables.times import YEAR_1, YEAR_10000, ReadTimes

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
    raise TokenloomError(
        f'{table.locate(bad[ROW][first])}, column "{name}": {cause}',
        private=f'The value is "{bad[name][first]}".',
    )


def end_of_day_for_dates(times: pl.Series) -> pl.Series:
    """The first instant of a day becomes 23:59:59. In some zones that instant is not midnight."""
    assert isinstance(times.dtype, pl.Datetime)
    time = pl.col("time")
    just_before = (time.to_physical() - 1).cast(times.dtype)
    late = time.dt.date().cast(pl.Datetime(times.dtype.time_unit)) + pl.duration(seconds=86_399)
    late = late.dt.replace_time_zone(times.dtype.time_zone, ambiguous="latest", non_existent="null")
    fixed = pl.when(just_before.dt.date() != time.dt.date()).then(late.cast(times.dtype))
    return times.to_frame("time").select(pl.coalesce(fixed, time)).to_series()
