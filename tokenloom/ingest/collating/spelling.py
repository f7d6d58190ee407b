"""How a table spells its numbers and times, judged once and shared by all that read it."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Literal

import polars as pl

from tokenloom.tables.reading import DecimalMark, Table
from tokenloom.tables.times import TimeReading, date_zone, judge_time_format, read_times
from tokenloom.tables.values import judge_decimal_mark, read_numbers

Kind = Literal["number", "time", "text"]
_SAMPLE = 10_000


class Spelling:
    def __init__(self, table: Table) -> None:
        self.table = table
        self._mark = cache(lambda columns: judge_decimal_mark(table, columns))
        self._sample = cache(self._first_values)
        self.time: Callable[[str, TimeReading], TimeReading] = cache(
            lambda name, reading: judge_time_format(table, name, reading)
        )

    def decimal_mark(self, columns: Iterable[str]) -> DecimalMark:
        return self._mark(tuple(sorted(set(columns))))

    def _first_values(self, name: str) -> pl.Series | None:
        found = (batch.frame[name].drop_nulls() for batch in self.table.batches([name], _SAMPLE))
        return next(filter(len, found), None)

    def has_zones(self, name: str, reading: TimeReading) -> bool:
        """Whether some of a column's first times state their zone."""
        sample = self._sample(name)
        return sample is not None and read_times(sample, reading).zoned > 0

    def date_zone(self, name: str, reading: TimeReading) -> str | None:
        """The zone in which a column's first times are all bare dates, if there is one."""
        if (sample := self._sample(name)) is None:
            return None
        return date_zone(read_times(sample, reading).times, sample.dtype)

    def kind(self, name: str, reading: TimeReading) -> Kind:
        """What most of a text column's first values are."""
        if (sample := self._sample(name)) is None:
            return "number"
        if 2 * max(read_numbers(sample, mark).count() for mark in (".", ",")) >= len(sample):
            return "number"
        # Anything shaped like a date goes on to be judged, so an ambiguous one is refused.
        dated = sample.str.contains(r"^\d{1,4}[-/. ]+\w{1,9}[-/. ]+\d{1,4}|^\w{3,9} \d\d?,? \d{4}")
        readable = read_times(sample, reading).times.is_not_null()
        return "time" if 2 * (dated | readable).sum() >= len(sample) else "text"


def numbers_in(values: pl.Series, mark: DecimalMark) -> tuple[pl.Series, pl.Series]:
    """Floats, and where a value is there but is not a number."""
    if values.dtype.is_temporal():
        raise ValueError(f'the column "{values.name}" holds times, where numbers are needed')
    if not isinstance(values.dtype, pl.String | pl.Categorical | pl.Enum):
        return values.cast(pl.Float64), pl.repeat(False, len(values), eager=True)
    numbers = read_numbers(values, mark)
    return numbers, numbers.is_null() & (values.cast(pl.String) != "").fill_null(False)
