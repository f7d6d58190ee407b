"""Transforms, which add or rewrite events before they are binned and ordered.

A transform is given all the events of some subjects, in no particular order, as an Arrow table:

| column | type |
| --- | --- |
| `subject_id` | int32: a number for the subject, not its id |
| `time` | timestamp, or null |
| `code`, `text_value` | dictionary of strings; the text may be null |
| `numeric_value` | float32, or null |

It returns a table of the same types. What it drops or changes, it counts in `anomalies`, and each
kind of those becomes a note. The engine (in `engine/planning.py`) and the reference run the same
functions.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.patterns import rules_for
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.words import AGE_WORDS, BIRTH
from tokenloom.io.parquet_input import one_chunk
from tokenloom.support import arrays
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, Ints, Mask

Anomalies = dict[str, Counter[str]]
"""Counts of events by kind of flaw, and then by code."""

Transform = Callable[[pa.Table, TokenizerSettings, Anomalies], pa.Table]

_AGES = pa.array(AGE_WORDS)
_DAY = 86_400
_YEAR = 10_000  # between dates that are written as numbers, such as 20240229
_UNBORN = 10**9  # later than any such date


def drop_implausible(
    events: pa.Table, settings: TokenizerSettings, anomalies: Anomalies
) -> pa.Table:
    """Make a value null if it is outside its code's range. The event stays.

    >>> codes = pa.array(["HR", "HR"]).dictionary_encode()
    >>> events = pa.table({"code": codes, "numeric_value": pa.array([80, 999], pa.float32())})
    >>> settings, anomalies = TokenizerSettings(value_ranges={"HR": (0, 300)}), {}
    >>> drop_implausible(events, settings, anomalies)["numeric_value"].to_pylist(), anomalies
    ([80.0, None], {'out_of_range': Counter({'HR': 1})})
    """
    codes, values = one_chunk(events["code"]), events["numeric_value"]
    ranges = rules_for(codes.dictionary.to_pylist(), settings.value_ranges)
    # None becomes NaN, which no value is less or greater than.
    bounds = np.array([each or (None, None) for each in ranges], np.float32)
    low, high = (ends.take(codes.indices.to_numpy()) for ends in bounds.T)
    outside = pc.or_(pc.less(values, low), pc.greater(values, high))
    anomalies["out_of_range"] = count_by_code(events, outside)
    at = events.column_names.index("numeric_value")
    return events.set_column(at, "numeric_value", pc.if_else(outside, None, values))


def insert_ages(events: pa.Table, settings: TokenizerSettings, anomalies: Anomalies) -> pa.Table:
    """Replace the births by an age at each subject's first time in each year of life."""
    subjects, times, codes = (one_chunk(events[name]) for name in ("subject_id", "time", "code"))
    is_birth = codes.indices.to_numpy() == codes.dictionary.index(BIRTH).as_py()
    ticks = arrays.filled(times.view(pa.int64()), NO_TIME)
    ages = find_ages(subjects.to_numpy(), ticks, is_birth, times.type)
    anomalies |= {kind: Counter({BIRTH: count}) for kind, count in ages.odd.items() if count}

    known = pa.concat_arrays([codes.dictionary, _AGES.cast(codes.dictionary.type)])
    known = known.dictionary_encode()  # the codes keep their numbers
    of_age = known.indices.to_numpy()[len(codes.dictionary) :]
    added = {
        "subject_id": pa.array(ages.subjects, subjects.type),
        "time": pa.array(ages.times).view(times.type),
        "code": pa.array(of_age.take(ages.years, mode="clip"), codes.indices.type),
    }
    kept, columns = pa.array(~is_birth), {}
    for name in events.column_names:
        column = one_chunk(events[name])
        is_encoded = isinstance(column, pa.DictionaryArray)
        own = column.indices if is_encoded else column
        new = added[name] if name in added else pa.nulls(len(ages.years), own.type)
        columns[name] = pa.concat_arrays([own.filter(kept), new])
        if is_encoded:
            words = known.dictionary if name == "code" else column.dictionary
            columns[name] = pa.DictionaryArray.from_arrays(columns[name], words, safe=False)
    return pa.table(columns)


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


# Each transform under the setting that turns it on, in the order in which they run.
TRANSFORMS: dict[str, Transform] = {
    "insert_age": insert_ages,
    "value_ranges": drop_implausible,
}


def transforms_in_use(settings: TokenizerSettings) -> list[Transform]:
    return [transform for setting, transform in TRANSFORMS.items() if getattr(settings, setting)]


def apply_transforms(events: pa.Table, settings: TokenizerSettings) -> tuple[pa.Table, Anomalies]:
    anomalies: Anomalies = {}
    for transform in transforms_in_use(settings):
        if len(events):
            events = transform(events, settings, anomalies).combine_chunks()
    return events, anomalies


def count_by_code(events: pa.Table, chosen: pa.Array | pa.ChunkedArray) -> Counter[str]:
    """Count the chosen events by code. A null in `chosen` counts as false."""
    codes = one_chunk(events["code"].filter(chosen)).dictionary_decode().fill_null("")
    names, counts = codes.value_counts().flatten()
    return Counter(dict(zip(names.to_pylist(), counts.to_pylist(), strict=True)))
