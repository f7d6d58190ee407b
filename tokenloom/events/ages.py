"""Working out where each subject's age tokens fall, for `insert_age`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenloom.support import arrays
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, Ints, Mask

_DAY = 86_400
_YEAR = 10_000  # between dates that are written as numbers, such as 20240229
_UNBORN = 10**9  # later than any such date


class Ages(NamedTuple):
    """The age tokens: for each, its subject, time and completed years.

    `odd` counts the subjects of each kind whose ages are missing or in doubt.
    """

    subjects: Ints
    times: Ints
    years: Ints
    odd: dict[str, int]


def find_ages(subjects: Ints, times: Ints, is_birth: Mask, time_type: pa.DataType) -> Ages:
    """Find each subject's first time in each year of life. The rows may be in any order.

    Years count from the earliest birth, by the date on the wall clock. So a birthday starts at
    midnight, and that of 29 February is 1 March in other years. Earlier days have no age.

    >>> days = np.array(["2000-02-29", "2001-02-28", "2001-03-01", "2001-07-01"], "M8[s]")
    >>> is_birth = np.array([True, False, False, False])
    >>> ages = find_ages(np.zeros(4, int), days.view(np.int64), is_birth, pa.timestamp("s"))
    >>> ages.times.view("M8[s]").astype("M8[D]").astype(str).tolist(), ages.years.tolist()
    (['2001-02-28', '2001-03-01'], [0, 1])
    """
    size = int(subjects.max()) + 1
    births = np.flatnonzero(is_birth)
    # Most events share their time with the row before them, and so need no date of their own.
    is_new = arrays.changes(times) | arrays.changes(subjects)
    is_new[1:] |= is_birth[:-1]
    is_new[births] = False
    rows = np.flatnonzero(is_new)
    has_birth, has_event = (
        np.bincount(subjects[own], minlength=size) > 0 for own in (births, rows)
    )
    births, rows = (own[times[own] != NO_TIME] for own in (births, rows))

    birth_dates, born = _dates(times[births], time_type), np.full(size, _UNBORN)
    np.minimum.at(born, subjects[births], birth_dates)
    owners, times = subjects[rows].astype(np.int64), times[rows]
    years = (_dates(times, time_type) - born[owners]) // _YEAR
    ageless = np.unique(owners[years < 0])
    odd = {
        "no_birth": int(np.count_nonzero(born[ageless] == _UNBORN)),
        "events_before_birth": int(np.count_nonzero(born[ageless] != _UNBORN)),
        "several_births": len(np.unique(subjects[births][birth_dates != born[subjects[births]]])),
        "only_a_birth": int(np.count_nonzero(has_birth & ~has_event)),
    }
    if len(ageless):
        owners, times, years = (each[years >= 0] for each in (owners, times, years))

    width = int(years.max(initial=0)) + 1
    found, group = arrays.renumber(owners * width + years, size * width)
    first = np.full(len(found), LATEST_TIME)
    np.minimum.at(first, group, times)
    return Ages(found // width, first, found % width, odd)


def _dates(times: Ints, time_type: pa.DataType) -> Ints:
    """Give the wall clock's date at each time as a number, such as 20240229."""
    if not len(times):
        return times
    second = arrays.ticks_per_second(time_type)
    if time_type.tz in (None, "UTC"):
        days = times // (second * _DAY)
    else:
        import polars as pl  # for the same zone rules as the clock tokens follow

        instants = pl.Series(times // second * 1000).cast(pl.Datetime("ms", "UTC"))
        days = instants.dt.convert_time_zone(time_type.tz).dt.date().to_physical().to_numpy()
    least, most = int(days.min()), int(days.max())
    if most - least < len(days):  # the calendar is slow, so ask it once for each day
        return _numbered(np.arange(least, most + 1)).take(days - least)
    return _numbered(days)


def _numbered(days: Ints) -> Ints:
    dates = days.astype("M8[D]")
    months = dates.astype("M8[M]")
    year, month = np.divmod(months.view(np.int64), 12)
    numbers: Ints = (year + 1970) * _YEAR + (month + 1) * 100 + (dates - months).view(np.int64) + 1
    return numbers
