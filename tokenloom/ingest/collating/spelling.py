"""How a table spells its numbers and times, judged once and shared by all that read it."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Literal

import polars as pl

from tokenloom.tables.reading import DecimalMark, Table
from tokenloom.tables.times import TimeReading, judge_time_format, read_times
from tokenloom.tables.values import judge_decimal_mark, read_numbers

Kind = Literal["number", "time", "text"]
_SAMPLE = 10_000


class Spelling:
    def __init__(self, table: Table) -> None:
        self.table = table
        self._mark = cache(lambda columns: judge_decimal_mark(table, columns))
        self.time: Callable[[str, TimeReading], TimeReading] = cache(
            lambda name, reading: judge_time_format(table, name, reading)
        )

    def decimal_mark(self, columns: Iterable[str]) -> DecimalMark:
        return self._mark(tuple(sorted(set(columns))))

    def kind(self, name: str, reading: TimeReading) -> Kind:
        """What most of a text column's first values are."""
        found = (batch.frame[name].drop_nulls() for batch in self.table.batches([name], _SAMPLE))
        sample = next(filter(len, found), None)
        if sample is None:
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
