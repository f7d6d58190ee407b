"""Reading one subject's events, and a moment, from the Python objects that a caller has."""

import datetime as dt
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from tokenloom.io import parquet_input as parquet
from tokenloom.io.collated import OPTIONAL_COLUMNS, REQUIRED_COLUMNS
from tokenloom.io.columns import find_columns, misnamed_columns
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice

Moment = dt.datetime | dt.date | np.datetime64 | str
"""A time. Text is read as ISO 8601, and a date as its midnight."""

ORIGIN = Path("events")  # in messages, where a file's path would stand

_SUBJECT, *_NEEDED = REQUIRED_COLUMNS
_FORMS = "a Polars, pandas or Arrow table, or a list of dicts"


def read_table(events: Any, zone: str | None, needs_zone: bool) -> tuple[pa.Table, list[Notice]]:
    """Give the columns that tokenizing reads, under their standard names, and warn of near misses.

    `subject_id` is null if the events lack it. Times that have a zone are converted to `zone`, if
    that is given. With `needs_zone`, tokens follow the times' own zone, so they must share one.
    """
    if isinstance(events, pl.LazyFrame):
        events = events.collect()
    is_records = isinstance(events, list | tuple)
    names = _record_keys(events) if is_records else _column_names(events)
    if not len(events):
        raise TokenloomError("events is empty. Give at least one event.")
    found = find_columns(ORIGIN, names, _NEEDED, (_SUBJECT, *OPTIONAL_COLUMNS))
    columns = {_SUBJECT: pa.nulls(len(events))}
    for name, own in found.items():
        values = [record.get(own) for record in events] if is_records else events[own]
        columns[name] = _as_array(name, values, needs_zone)
    kind = columns["time"].type
    if own_zone := getattr(kind, "tz", None):
        # An offset such as +05:30 is no zone, but will do where no token reads the wall clock.
        usable = "UTC" if own_zone[0] in "+-" and not needs_zone else own_zone
        columns["time"] = columns["time"].view(pa.timestamp(kind.unit, zone or usable))
    missing = [name for name in OPTIONAL_COLUMNS if name not in found]
    unused = [name for name in names if name not in found.values()]
    return pa.table(columns), misnamed_columns(missing, unused) if unused else []


def read_moment(moment: Moment, argument: str) -> pa.TimestampScalar:
    """Read the time that was given as `argument`, with its zone if it has one."""
    try:
        value = pa.array([_as_datetime(moment)], from_pandas=True)
    except (TypeError, ValueError, pa.ArrowException):
        value = pa.nulls(1)
    if value.null_count or not pa.types.is_timestamp(value.type):
        raise TokenloomError(
            f'{argument} must be a datetime, or text such as "2024-03-01 08:30".',
            private=f"It is {moment!r}.",
        )
    if getattr(moment, "nanosecond", 0):  # pandas has these, and Arrow would drop them
        value = pa.array([moment], pa.timestamp("ns", value.type.tz))
    return value[0]


def _column_names(events: Any) -> list[str]:
    if isinstance(events, pa.Table | pa.RecordBatch):
        return list(events.column_names)
    if not hasattr(events, "columns"):
        raise TokenloomError(f"events must be {_FORMS}, and is a {type(events).__name__}.")
    return [name for name in events.columns if isinstance(name, str)]


def _record_keys(records: Sequence[Any]) -> list[str]:
    """List the keys of all records, since one with no value may leave that key out."""
    for kind in set(map(type, records)):
        if not issubclass(kind, Mapping):
            raise TokenloomError(f"events must be {_FORMS}, and is a list of {kind.__name__}.")
    return sorted(key for key in set().union(*records) if isinstance(key, str))


def _as_array(name: str, values: Any, needs_zone: bool) -> pa.Array:
    """Convert a column of any library, or a list, to an array with no dictionary."""
    if isinstance(values, pl.Series):
        is_object = values.dtype == pl.Object
        values = (
            values.to_list() if is_object else values.to_arrow(compat_level=pl.CompatLevel.oldest())
        )
    elif getattr(values, "dtype", None) == object:  # noqa: E721
        values = list(values)
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            if name == "time" and isinstance(values, list):
                values = _one_kind_of_time(values, needs_zone)
            values = pa.array(values, from_pandas=True)
        except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
            wanted = {"time": "datetimes or ISO 8601 text", "numeric_value": "numbers"}
            raise TokenloomError(
                f'events, column "{name}" must hold only {wanted.get(name, "text")}, and None '
                "where there is none.",
                private=str(error),
            ) from error
    if isinstance(values, pa.ChunkedArray):
        values = parquet.one_chunk(values)
    if not pa.types.is_dictionary(values.type):
        return values
    # A category's list may hold other subjects' ids, and may repeat a text.
    entries = values.dictionary
    return (entries.cast(pa.string()) if parquet.is_text(entries.type) else entries).take(
        values.indices
    )


def _one_kind_of_time(values: list[Any], needs_zone: bool) -> list[Any]:
    """Make datetimes of dates and text, and refuse the mixtures that Arrow would read silently."""
    times = values
    if not set(map(type, values)) <= {dt.datetime, type(None)}:
        times = [None if each != each else _as_datetime(each) for each in values]  # NaN and NaT
        kinds = set(map(type, times)) - {type(None)}
        if len({issubclass(kind, dt.datetime | np.datetime64) for kind in kinds}) > 1:
            raise TypeError("Times are mixed with other values.")  # a number would be 1970
    zones = {getattr(each, "tzinfo", None) for each in times if each is not None}
    if len(zones) > 1 and None in zones:
        raise TokenloomError(
            'events, column "time" has times with a zone and times without. '
            "Give all a zone, or none."
        )
    if needs_zone and len(set(map(str, zones))) > 1:
        raise TokenloomError(
            'events, column "time" has several zones or offsets, and tokens follow the wall clock. '
            'Convert the times to one named zone, such as ZoneInfo("America/Chicago").'
        )
    return times


def _as_datetime(moment: Any) -> Any:
    if isinstance(moment, str):
        return dt.datetime.fromisoformat(moment.strip()) if moment.strip() else None
    if isinstance(moment, np.datetime64):
        exact = np.datetime_data(moment.dtype)[0] in ("s", "ms", "us", "ns")
        return moment if exact else moment.astype("datetime64[us]")
    if isinstance(moment, dt.date) and not isinstance(moment, dt.datetime):
        return dt.datetime.combine(moment, dt.time())
    return moment
