"""Working out when each subject's clock tokens fall."""

import numpy as np

from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.settings import MAX_CLOCKS
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints
from tokenloom.support.errors import TokenloomError

_DAY = 86_400


def expected_clocks(dataset: ScannedDataset, hours: tuple[int, ...]) -> Ints:
    """Estimate each subject's clock tokens, to within a day's worth. Refuse too many."""
    after, until = _seconds(dataset, slice(None))
    expected: Ints = np.maximum(until - after, 0) // _DAY * len(hours)
    if (expected > MAX_CLOCKS).any():
        subject = int(expected.argmax())
        raise TokenloomError(
            f"{dataset.source.events}: one subject's times span "
            f"{(until[subject] - after[subject]) // _DAY // 365:,} years, which would take more "
            f"than the limit of {MAX_CLOCKS:,} clock tokens. Remove its placeholder dates, or "
            "turn insert_clocks off.",
            private=f'The subject is "{dataset.subject_index.subjects["subject_id"][subject]}".',
        )
    return expected


def find_clocks(
    dataset: ScannedDataset, subjects: Ints, hours: tuple[int, ...]
) -> tuple[Ints, Ints, Ints]:
    """Give each clock token's index in `subjects`, its time, and its index in `hours`."""
    instants, which, starts, counts = _clock_ranges(dataset, subjects, hours)
    chosen = arrays.ranges(starts, counts)
    times = instants[chosen] * arrays.ticks_per_second(dataset.time_type)
    return np.repeat(np.arange(len(subjects)), counts), times, which[chosen]


def count_clocks(dataset: ScannedDataset, subjects: Ints, hours: tuple[int, ...]) -> Ints:
    """Count the clock tokens, with a row for each subject and a column for each hour."""
    _, which, starts, counts = _clock_ranges(dataset, subjects, hours)
    by_hour = (np.flatnonzero(which == hour) for hour in range(len(hours)))
    return np.column_stack(
        [own.searchsorted(starts + counts) - own.searchsorted(starts) for own in by_hour]
    )


def _clock_ranges(
    dataset: ScannedDataset, subjects: Ints, hours: tuple[int, ...]
) -> tuple[Ints, Ints, Ints, Ints]:
    """Give clock times in seconds, their indices in `hours`, and each subject's start and count."""
    after, until = _seconds(dataset, subjects)
    # A wall clock is less than a day from UTC, so one more day at each end covers every zone.
    days = np.where(until > after, until // _DAY - after // _DAY + 3, 0)
    calendar = np.sort(arrays.ranges(after // _DAY - 1, days))
    calendar = calendar[arrays.changes(calendar)]  # several times faster than np.unique
    instants = (calendar[:, None] * _DAY + np.array(hours) * 3600).ravel()
    which: Ints = np.tile(np.arange(len(hours)), len(calendar))
    if dataset.time_type.tz not in (None, "UTC"):
        instants, which = instants_showing(instants, which, dataset.time_type.tz)
    starts = instants.searchsorted(after, "right")
    counts = np.maximum(instants.searchsorted(until, "right") - starts, 0)
    return instants, which, starts, counts


def _seconds(dataset: ScannedDataset, subjects: Ints | slice) -> tuple[Ints, Ints]:
    """Give two times in seconds: clocks fall after the first, and up to the second."""
    second = arrays.ticks_per_second(dataset.time_type)
    spans = dataset.spans
    return spans.first_after_birth[subjects] // second, spans.last[subjects] // second


def instants_showing(wall: Ints, which: Ints, zone: str) -> tuple[Ints, Ints]:
    """Turn wall times into sorted instants: none for a skipped hour, and two for a repeated one."""
    # Polars' zone rules, not Arrow's, which stop following daylight saving after 2037.
    import polars as pl

    shown = pl.Series(wall * 1000).cast(pl.Datetime("ms"))
    readings = [
        shown.dt.replace_time_zone(zone, ambiguous=choice, non_existent="null").dt.epoch("s")
        for choice in ("earliest", "latest")
    ]
    found = pl.DataFrame({"instant": pl.concat(readings), "which": np.tile(which, 2)}).drop_nulls()
    instants, firsts = np.unique(found["instant"].to_numpy(), return_index=True)
    return instants, found["which"].to_numpy()[firsts]
