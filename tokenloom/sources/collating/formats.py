"""Inferring how a table's columns write their numbers and times, and converting them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import polars as pl

from tokenloom.io.columns import first_match
from tokenloom.io.tables.dictionaries import Dictionary
from tokenloom.io.tables.reading import ROW, Batch, DecimalMark, Piece, Table
from tokenloom.io.tables.time_text import find_swapped
from tokenloom.io.tables.times import (
    ParsedTimes,
    TimeOptions,
    date_zone,
    infer_time_format,
    read_times,
    starts_day,
    unmarked,
)
from tokenloom.io.tables.values import infer_decimal_mark, read_numbers
from tokenloom.sources.config import OffsetUnit, TableSettings
from tokenloom.support.arrays import PER_SECOND, YEAR_1, YEAR_10000
from tokenloom.support.errors import TokenloomError

ValueKind = Literal["number", "time", "text"]
_SAMPLE_ROWS = 10_000

_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}
_MOST_TICKS = 9.2e18
# A date, or the "0 days" of pandas, that stands before a time of day or in its place.
_LEADING_DATE = r"^(?:\d{1,4}[-/. ]\w{1,9}[-/. ]\d{4}|\d{4}[-/.]\d\d?[-/.]\d\d?|0 days)(?:T|\s*)"
_UNREADABLE = (
    "this cannot be read as a time. Mend it, set time_format if the column is spelled another way, "
    "or set on_bad_time: drop to drop and count such rows."
)


class ColumnFormats:
    """Infers the formats of a table's columns on demand, once for all the entries that read it."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._marks: dict[tuple[str, ...], DecimalMark] = {}
        self._times: dict[tuple[str, TimeOptions], TimeOptions] = {}
        self._samples: dict[str, pl.Series | None] = {}
        self.built: dict[object, Any] = {}  # expressions that need no format, for later use

    def decimal_mark(self, columns: Iterable[str]) -> DecimalMark:
        if (key := tuple(sorted(set(columns)))) not in self._marks:
            self._marks[key] = infer_decimal_mark(self.table, key)
        return self._marks[key]

    def time(self, name: str, stated: TimeOptions) -> TimeOptions:
        """Complete the stated options with the format of the column's times."""
        if (name, stated) not in self._times:
            self._times[name, stated] = infer_time_format(self.table, name, stated)
        return self._times[name, stated]

    def has_zones(self, name: str, time_options: TimeOptions) -> bool:
        """Whether some of a column's first times state their zone."""
        sample = self._sample(name)
        return sample is not None and read_times(sample, time_options).zoned.any()

    def date_zone(self, name: str, time_options: TimeOptions) -> str | None:
        """Find the zone in which a column's first times are all midnights, if there is one."""
        if (sample := self._sample(name)) is None:
            return None
        return date_zone(read_times(sample, time_options).times, sample.dtype)

    def kind(self, name: str, time_options: TimeOptions) -> ValueKind:
        """Guess what a text column holds, by what most of its first values are."""
        if (sample := self._sample(name)) is None:
            return "number"
        if 2 * max(read_numbers(sample, mark).count() for mark in (".", ",")) >= len(sample):
            return "number"
        # Anything shaped like a date counts, so that inference refuses an ambiguous one.
        dated = sample.str.contains(r"^\d{1,4}[-/. ]+\w{1,9}[-/. ]+\d{1,4}|^\w{3,9} \d\d?,? \d{4}")
        readable = read_times(sample, time_options).times.is_not_null()
        return "time" if 2 * (dated | readable).sum() >= len(sample) else "text"

    def _sample(self, name: str) -> pl.Series | None:
        if name not in self._samples:
            batches = self.table.batches([name], _SAMPLE_ROWS)
            values = (batch.frame[name].drop_nulls() for batch in batches)
            self._samples[name] = next(filter(len, values), None)
        return self._samples[name]


class DerivedTable(Table):
    """A table computed from `base`, by joins or expressions. `frames(n)` gives n rows at a time.

    Rows keep the ROW that they have in `base`, so that an error can name their file and row.
    """

    def __init__(
        self,
        base: Table,
        schema: Mapping[str, pl.DataType],
        frames: Callable[[int], Iterable[pl.DataFrame]],
    ) -> None:
        self.path, self.is_text, self.decimal_mark = base.path, base.is_text, base.decimal_mark
        self.schema = {name: dtype for name, dtype in schema.items() if name != ROW}
        self._base, self._frames = base, frames

    @classmethod
    def of_frame(cls, base: Table, frame: pl.DataFrame) -> "DerivedTable":
        return cls(base, frame.schema, frame.iter_slices)

    def resolve(self, name: str) -> str | None:
        return first_match(name, self.schema)

    def pieces(self, rows: int) -> Sequence[Piece | None]:
        return [None]

    def batches(
        self, columns: Sequence[str], rows: int, piece: Piece | None = None
    ) -> Iterator[Batch]:
        return (Batch.of(frame[[*dict.fromkeys(columns), ROW]]) for frame in self._frames(rows))

    def locate(self, row: int) -> str:
        return self._base.locate(row)


def to_numbers(values: pl.Series, mark: DecimalMark) -> tuple[pl.Series, pl.Series]:
    """Convert to floats. Also gives a mask of the values that are there but are not numbers."""
    if values.dtype.is_temporal():
        raise ValueError(f'the column "{values.name}" holds times, where numbers are needed')
    if not isinstance(values.dtype, pl.String | pl.Categorical | pl.Enum):
        return values.cast(pl.Float64), unmarked(len(values))
    numbers = read_numbers(values, mark)
    return numbers, numbers.is_null() & (values.cast(pl.String) != "").fill_null(False)


def read_offsets(
    offsets: pl.Series, mark: DecimalMark, unit: OffsetUnit, anchors: pl.Series
) -> ParsedTimes:
    """Add each offset to its anchor as elapsed time, whatever the clocks did in between."""
    assert isinstance(anchors.dtype, pl.Datetime)
    second = PER_SECOND[anchors.dtype.time_unit]
    numbers, not_numbers = to_numbers(offsets, mark)
    ticks = (numbers.fill_nan(None) * float(_SECONDS[unit] * second)).round()
    estimate = ticks + anchors.to_physical().fill_null(0)
    low, high = max(YEAR_1 * second, -_MOST_TICKS), min(YEAR_10000 * second, _MOST_TICKS)
    too_far = (~estimate.is_between(low, high) | (ticks.abs() > _MOST_TICKS)).fill_null(False)
    times = anchors.to_physical() + ticks.set(too_far, None).cast(pl.Int64)
    none = unmarked(len(offsets))
    return ParsedTimes(times.cast(anchors.dtype), not_numbers | too_far, none, none)


def check_times(
    unreadable: pl.Series, rows: pl.DataFrame, name: str, table: Table, settings: TableSettings
) -> None:
    """Refuse the first unreadable time, naming its row, unless `on_bad_time` is drop."""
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


def day_bounds(times: pl.Series, date_zone: str | None) -> tuple[pl.Series, pl.Series]:
    """Give the earliest and the latest time that each value may stand for.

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


def at_time_of_day(days: pl.Series, clocks: Dictionary) -> tuple[pl.Series, pl.Series]:
    """Put each day at its time of day, such as 8:30 PM or 14:05:10, on the days' own clock.

    The result is null for any other text, and for midnight, which mostly means an unknown time.
    Also gives a mask of the text that is neither a time nor a date.
    """
    dtype = days.dtype
    assert isinstance(dtype, pl.Datetime)
    text = clocks.values.cast(pl.String).str.strip_chars().str.replace(_LEADING_DATE, "")
    forms = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
    times = pl.select(pl.coalesce(text.str.to_time(f, strict=False) for f in forms)).to_series()
    unreadable = (times.is_null() & (text != "")).gather(clocks.indices)
    times = times.set((times.to_physical() == 0).fill_null(False), None)
    if not times.count():
        return days.clear(len(days)), unreadable
    wall = pl.lit(days).dt.date().dt.combine(pl.lit(times.gather(clocks.indices)), dtype.time_unit)
    local = wall.dt.replace_time_zone(dtype.time_zone, ambiguous="latest", non_existent="null")
    return pl.select(local).to_series(), unreadable
