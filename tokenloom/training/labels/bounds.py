"""Reading from the splits file when each subject's record starts and ends."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.io import parquet_input as parquet
from tokenloom.support.arrays import LATEST_TIME, Ints, Mask, filled, ticks_per_second
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, plural

NEVER = LATEST_TIME  # a time that is unknown, or that does not come
DAY_S = 86_400
ENOUGH_MIDNIGHTS = 10  # Fewer stays may all end at midnight by chance.


def read_bounds(
    path: Path, subjects: pa.Table, time_type: pa.DataType, needs_start: bool
) -> tuple[Ints, Ints, list[Notice]]:
    """Give the start and end of each row of `subjects`, the splits file at `path`.

    They are integers in the timelines' unit, or NEVER.
    """
    if needs_start and "start_time" not in subjects.column_names:
        raise TokenloomError(
            f'{path} has no column "start_time", which threshold.after_start_time_s needs. '
            "Add it, or use threshold.duration_s."
        )
    notices = []
    start, end = np.full((2, len(subjects)), NEVER)
    try:
        start = _read_times(path, subjects, "start_time", time_type)
    except TokenloomError:
        if needs_start:  # Otherwise it decides no label.
            raise
    try:
        end = _read_times(path, subjects, "end_time", time_type)
    except TokenloomError as error:
        count = len(subjects) - subjects["end_time"].null_count
        message = (
            f"Ignored the end_time of {plural(count, 'subject')}, who may so be labelled after "
            f"it. {error.shareable}"
        )
        notices.append(Notice("unusable_end_time", count, message))
    if (known := end != NEVER).any() and (
        pa.types.is_date(subjects["end_time"].type)
        or (known.sum() >= ENOUGH_MIDNIGHTS and is_midnight(end[known], time_type).all())
    ):
        # A bare date of discharge means some time on that day.
        end[known] += DAY_S * ticks_per_second(time_type) - 1
    return start, end, notices


def is_midnight(ticks: Ints, time_type: pa.DataType) -> Mask:
    """Whether the wall clock shows 00:00:00 at each time."""
    second = ticks_per_second(time_type)
    # Zones differ by whole quarters of an hour, so few times need the slow look at the zone.
    found: Mask = ticks % (900 * second) == 0
    wall = pc.local_timestamp(pa.array(ticks[found], time_type)).cast(pa.int64()).to_numpy()
    found[found.nonzero()] = wall % (DAY_S * second) == 0
    return found


def as_ticks(times: pa.Array, time_type: pa.DataType) -> tuple[Ints, Mask]:
    """Convert timestamps to integers in another type's unit, and flag those that it can hold.

    A placeholder such as the year 9999 does not fit in nanoseconds. It becomes 0, as a null does.

    >>> ticks, fits = as_ticks(pa.array([2, None, 10**11], pa.timestamp("s")), pa.timestamp("ns"))
    >>> ticks.tolist(), fits.tolist()
    ([2000000000, 0, 0], [True, False, False])
    """
    ticks = filled(times.view(pa.int64()), 0)
    given, wanted = ticks_per_second(times.type), ticks_per_second(time_type)
    factor = max(wanted // given, 1)
    fits = times.is_valid().to_numpy(zero_copy_only=False) & (np.abs(ticks) < NEVER // factor)
    return np.where(fits, ticks, 0) * factor // max(given // wanted, 1), fits


def _read_times(path: Path, subjects: pa.Table, name: str, time_type: pa.DataType) -> Ints:
    """Convert a column of the splits file to integers in the timelines' unit, or NEVER."""
    if name not in subjects.column_names or subjects[name].null_count == len(subjects):
        return np.full(len(subjects), NEVER)
    kind = parquet.time_type(path, name, subjects[name].type)
    if (kind.tz is None) != (time_type.tz is None):
        raise TokenloomError(
            f'{path}: only one of "{name}" and the events\' "time" has a time zone. '
            "Give both a zone, or neither."
        )
    ticks, known = as_ticks(subjects[name].combine_chunks().cast(kind), time_type)
    return np.where(known, ticks, NEVER)
