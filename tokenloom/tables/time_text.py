"""Parsing times that are written as text: ISO 8601, or a stated format."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal

import polars as pl

from tokenloom.support.errors import TokenloomError

TimeUnit = Literal["ms", "us", "ns"]

_ISO = (
    r"(?i)^(?<year>\d{4})(?:-(?<month>\d\d?)-(?<day>\d\d?)|(?<month2>\d\d)(?<day2>\d\d))"
    r"(?:(?:T|\s+)(?<hour>\d\d?)(?::?(?<minute>\d\d)(?::?(?<second>\d\d)"
    r"(?:[.,](?<fraction>\d+))?)?)?\s*(?<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?$"
)
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%I.%M.%S%.f %p")
_DATE_PART = re.compile(r"(?:%[dembBYy][^%]{0,2}){2}%[dembBYy]")
_DIRECTIVE = r"%(?:[-_0]?[YymdejHkIlMS]|[bBhaApPFDTR%]|\.?[369]f|\.f|#z)"


@cache
def parser_format(time_format: str) -> str:
    """A strptime format as Polars spells it. One that would lose part of a time is refused."""
    spelled = re.sub(r"%:?z", "%#z", time_format.replace(".%f", "%.f")).replace("%f", "%6f")

    def has(letters: str) -> bool:
        return re.search(f"%[-_0]?[{letters}]", spelled) is not None

    if "%" in re.sub(_DIRECTIVE, "", spelled):
        problem = "has a % code that cannot be read (for a zone, use %z or default_timezone)"
    elif not (has("YyFD") and has("mbBhjFD") and has("dejFD")):
        problem = "needs a year, a month and a day"
    elif has("HkIl") != has("M") or (has("S") and not has("MR")):
        problem = "needs both the hour and the minute, or neither"
    elif has("Il") != has("pP"):
        problem = "needs %I and %p together, or %H alone"
    else:
        return spelled
    raise TokenloomError(f'time_format "{time_format}" {problem}. An example is "%d/%m/%Y %H:%M".')


def parse_times(text: pl.Series, time_format: str | None, unit: TimeUnit) -> pl.DataFrame:
    """`time`, which is null where unreadable, and `zoned`: whether it is UTC or a wall clock's."""
    text = text.str.strip_chars()
    times = pl.repeat(None, len(text), dtype=pl.Datetime(unit), eager=True)
    zoned = pl.repeat(False, len(text), eager=True)
    rest = (text != "").arg_true()
    for spelling, tidy in _attempts(time_format, text[rest[0]] if len(rest) else ""):
        if rest.is_empty():
            break
        whole = len(rest) == len(text)
        left = text if whole else text.gather(rest)
        read = strptime(_tidy_iso(left) if tidy else left, spelling, unit)
        times = read if whole else times.scatter(rest, read)
        if "%#z" in spelling:
            zoned = zoned.scatter(rest, read.is_not_null())
        rest = rest.filter(read.is_null())
    return pl.DataFrame({"time": times, "zoned": zoned})


def strptime(text: pl.Series, spelling: str, unit: TimeUnit = "us") -> pl.Series:
    def parse(values: pl.Series, unit: TimeUnit) -> pl.Series:
        times = values.str.to_datetime(spelling, time_unit=unit, strict=False)
        return times.dt.replace_time_zone(None)

    times = parse(text, "us" if unit == "ns" else unit)
    # %Y also takes "20" for the year 20, and nanoseconds reach only from 1677 to 2262.
    first, last = (1678, 2261) if unit == "ns" else (1000, 9999)
    outside = ~times.dt.year().is_between(first, last).fill_null(True)
    return parse(text.set(outside, None), unit) if unit == "ns" else times.set(outside, None)


def _attempts(time_format: str | None, first: str) -> Iterator[tuple[str, bool]]:
    """Formats to try in turn, and whether each reads the output of `_tidy_iso`."""
    stated = parser_format(time_format) if time_format else None
    # A year and then the day would otherwise be read as ISO 8601 wherever the format fails.
    iso = not (stated and re.match(r"%Y-?%[de]", stated))
    if iso and (shape := re.fullmatch(r"\d{4}-\d\d-\d\d(?:([T ])[\d:]{8}(\.\d+)?(.*))?", first)):
        clock = f"{shape[1]}%H:%M:%S{'%.f' if shape[2] else ''}{'%#z' if shape[3] else ''}"
        yield "%Y-%m-%d" + (clock if shape[1] else ""), False
    if stated:
        yield stated, False
        # Spreadsheets leave out a midnight and zero seconds.
        if date := _DATE_PART.match(stated):
            yield date[0], False
            for joint in (" ", ", ", ":", "T"):
                for zone in ("", "%#z"):
                    yield from ((date[0] + joint + clock + zone, False) for clock in _CLOCKS)
    if iso:
        yield "%Y-%m-%d %H:%M:%S%.f", True
        yield "%Y-%m-%d %H:%M:%S%.f%#z", True


def _tidy_iso(text: pl.Series) -> pl.Series:
    """Every spelling of ISO 8601 as one. Digits alone could be a count, so they are not one."""
    text = text.set(text.str.contains(r"^\d+$").fill_null(False), None)
    return (
        text.str.extract_groups(_ISO)
        .struct.unnest()
        .select(
            pl.format(
                "{}-{}-{} {}:{}:{}.{}{}",
                pl.col("year"),
                pl.coalesce("month", "month2"),
                pl.coalesce("day", "day2"),
                *(pl.col(name).fill_null("00") for name in ("hour", "minute", "second")),
                pl.col("fraction").fill_null("0").str.head(9),
                pl.col("zone").str.replace("(?i)^(Z|UTC|GMT)$", "+00").fill_null(""),
            )
        )
        .to_series()
    )
