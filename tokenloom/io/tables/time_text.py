"""Parsing times that are written as text, and inferring the format of a column's dates."""

import re
from calendar import month_name
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Literal

import polars as pl
import pyarrow as pa

from tokenloom.io.tables.lines import FormatError
from tokenloom.io.tables.reading import ROW
from tokenloom.io.tables.values import read_numbers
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

NUMBERS_REMEDY = (
    "Set epoch_unit if they count from 1970, offset_unit if they count from a reference time, "
    'or time_format (such as "%Y%m%d") if they spell dates. '
    "If they are a spreadsheet's serial numbers, format the column as dates and save it again."
)
_DATE = r"^\s*(\d{1,4}[ ./-]*[A-Za-z]{3,9}[ ./,-]*\d{2,4}|\w{1,9}[ ./-]+\d\d?[ ./,-]+\d{1,4})"
_MONTH_FIRST_BY_DAY_FIRST = {f"%d{sep}%m{sep}%Y": f"%m{sep}%d{sep}%Y" for sep in "/.-"}
_UNAMBIGUOUS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%B-%d"),
    *("%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%d%B%Y", "%B %d, %Y", "%B %d %Y"),
)


def parse_times(text: pl.Series, time_format: str | None, unit: TimeUnit) -> pl.DataFrame:
    """Parse text into `time`, null if unreadable, and `zoned`: whether it is UTC and not local."""
    text = text.str.strip_chars()
    if not time_format and (plain := _parse_plain_iso(text, unit)) is not None:
        return plain
    times = pl.repeat(None, len(text), dtype=pl.Datetime(unit), eager=True)
    zoned = pl.repeat(False, len(text), eager=True)
    rest = (text != "").arg_true()
    for pattern, normalized in _formats_to_try(time_format, text[rest[0]] if len(rest) else ""):
        if rest.is_empty():
            break
        whole = len(rest) == len(text)
        left = text if whole else text.gather(rest)
        read = _strptime(_normalize_iso(left) if normalized else left, pattern, unit)
        times = read if whole else times.scatter(rest, read)
        if "%#z" in pattern:
            zoned = zoned.scatter(rest, read.is_not_null())
        rest = rest.filter(read.is_null())
    return pl.DataFrame({"time": times, "zoned": zoned})


@cache
def parser_format(time_format: str) -> str:
    """Translate a strptime format for Polars. One that would lose part of a time is refused."""
    pattern = re.sub(r"%:?z", "%#z", time_format.replace(".%f", "%.f")).replace("%f", "%6f")

    def has(letters: str) -> bool:
        return re.search(f"%[-_0]?[{letters}]", pattern) is not None

    if "%" in re.sub(_DIRECTIVE, "", pattern):
        problem = "has a % code that cannot be read (for a zone, use %z or default_timezone)"
    elif not (has("YyFD") and has("mbBhjFD") and has("dejFD")):
        problem = "needs a year, a month and a day"
    elif has("HkIl") != has("M") or (has("S") and not has("MR")):
        problem = "needs both the hour and the minute, or neither"
    elif has("Il") != has("pP"):
        problem = "needs %I and %p together, or %H alone"
    else:
        return pattern
    raise TokenloomError(f'time_format "{time_format}" {problem}. An example is "%d/%m/%Y %H:%M".')


def find_date_format(
    batches: Iterable[pl.DataFrame],
    column: str,
    locate: Callable[[int], str],
    numbers_remedy: str = NUMBERS_REMEDY,
) -> str | None:
    """Infer the format of a column's dates. None if they are ISO 8601, or in no known format.

    Each batch holds the values as `text`, and ROW, which `locate` turns into a file and row.

    >>> batch = pl.DataFrame({ROW: [2, 3], "text": ["01/02/2020 08:00", "13/02/2020"]})
    >>> find_date_format([batch], "admitted", str)
    '%d/%m/%Y'
    """
    counts: Counter[str] = Counter()
    proven: dict[str, tuple[int, str]] = {}  # the first date that reads in this order only
    ambiguous: dict[str, tuple[int, str]] = {}  # the first that reads two ways
    number = short_year = None
    for batch in batches:
        frame = batch.drop_nulls()
        if not counts and frame.height:
            head = frame["text"].head(1000)
            if 2 * parse_times(head, None, "us")["time"].count() > len(head):
                return None
        number = number or _first(frame, read_numbers(frame["text"], ".").is_not_null())
        dates = frame.with_columns(pl.col("text").str.extract(_DATE)).drop_nulls()
        dates = dates.unique("text", keep="first", maintain_order=True)
        short = dates["text"].str.contains(r"^\d\d?[ ./-]\w+[ ./-]\d\d$")
        short_year = short_year or _first(dates, short)
        read = {
            pattern: _strptime(dates["text"], pattern)
            for pattern in (
                *_MONTH_FIRST_BY_DAY_FIRST,
                *_MONTH_FIRST_BY_DAY_FIRST.values(),
                *_UNAMBIGUOUS,
            )
        }
        counts += Counter({pattern: times.count() for pattern, times in read.items()})
        for pair in _MONTH_FIRST_BY_DAY_FIRST.items():
            for one, other in (pair, pair[::-1]):
                if example := _first(dates, read[one].is_not_null() & read[other].is_null()):
                    proven.setdefault(one, example)
                if example := _first(dates, read[one] != read[other]):
                    ambiguous.setdefault(one, example)

    def refusal(example: tuple[int, str], cause: str, remedy: str, detail: str = "") -> FormatError:
        return FormatError.of(
            "time_format",
            f'{locate(example[0])}, column "{column}": {cause}',
            remedy,
            private=f'"{example[1]}" {detail or "is the value"}.',
        )

    if not counts:
        if short_year:
            cause = "a year of two digits leaves the order and the century open."
            raise refusal(short_year, cause, _short_year_remedy(short_year[1]))
        if number:
            raise refusal(number, "the times are numbers.", numbers_remedy)
        return None
    best = counts.most_common(1)[0][0]
    for day_first, month_first in _MONTH_FIRST_BY_DAY_FIRST.items():
        if best not in (day_first, month_first):
            continue
        remedy = f'Set time_format, for example "{day_first}" or "{month_first}".'
        if day_first in proven and month_first in proven:
            other = locate(proven[month_first][0])
            cause = f"this date has the day first, but {other} has the month first."
            raise refusal(proven[day_first], cause, f"Correct the wrong one. {remedy}")
        if best not in proven and best in ambiguous:
            first, second = map(int, re.findall(r"\d+", ambiguous[best][1])[:2])
            raise refusal(
                ambiguous[best],
                "the day or the month could come first.",
                remedy,
                f"could be {first} {month_name[second]} or {second} {month_name[first]}",
            )
    return best


def find_swapped(unreadable: pl.Series, time_format: str) -> tuple[int, str] | None:
    """Find the first value that parses with day and month swapped. Give its index and a message.

    One such value casts doubt on every date that the format did read.
    """
    exchange = str.maketrans("dem", "mmd")
    swapped = re.sub(r"%[-_0]?[dem]", lambda code: code[0].translate(exchange), time_format)
    if not (re.search(r"%[-_0]?m", time_format) and re.search(r"%[-_0]?m", swapped)):
        return None
    found = parse_times(unreadable, swapped, "us")["time"].is_not_null().arg_true()
    if found.is_empty():
        return None
    return found[0], (
        f'a date has its day and month in the other order than time_format "{time_format}". '
        f'Set time_format to "{swapped}", or correct the date if it alone is wrong.'
    )


def _parse_plain_iso(text: pl.Series, unit: TimeUnit) -> pl.DataFrame | None:
    """Parse with Arrow, which is faster, if all are ISO 8601, and all or none have a zone."""
    if unit == "ns":  # which would overflow unnoticed
        return None
    values = text.to_arrow()
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            # Arrow goes on after a failure, and failing is slow.
            values.drop_null()[:16].cast(kind := pa.timestamp(unit, zone))
            times = pl.Series(values.cast(kind).view(pa.timestamp(unit)))
            if times.dt.year().is_between(1000, 9999).all():
                return pl.DataFrame({"time": times, "zoned": times.is_not_null() & bool(zone)})
    return None


def _strptime(text: pl.Series, pattern: str, unit: TimeUnit = "us") -> pl.Series:
    def parse(values: pl.Series, unit: TimeUnit) -> pl.Series:
        times = values.str.to_datetime(pattern, time_unit=unit, strict=False)
        return times.dt.replace_time_zone(None)

    times = parse(text, "us" if unit == "ns" else unit)
    # %Y also takes "20" for the year 20, and nanoseconds reach only from 1677 to 2262.
    first, last = (1678, 2261) if unit == "ns" else (1000, 9999)
    outside = ~times.dt.year().is_between(first, last).fill_null(True)
    return parse(text.set(outside, None), unit) if unit == "ns" else times.set(outside, None)


def _formats_to_try(time_format: str | None, first: str) -> Iterator[tuple[str, bool]]:
    """Give formats to try in turn, and whether each reads the output of `_normalize_iso`."""
    stated = parser_format(time_format) if time_format else None
    # A year and then the day would otherwise be read as ISO 8601 wherever the format fails.
    iso = not (stated and re.match(r"%Y-?%[de]", stated))
    if iso and (form := re.fullmatch(r"\d{4}-\d\d-\d\d(?:([T ])[\d:]{8}(\.\d+)?(.*))?", first)):
        clock = f"{form[1]}%H:%M:%S{'%.f' if form[2] else ''}{'%#z' if form[3] else ''}"
        yield "%Y-%m-%d" + (clock if form[1] else ""), False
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


def _normalize_iso(text: pl.Series) -> pl.Series:
    """Rewrite every form of ISO 8601 as one. Digits alone could be a count, and give null."""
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


def _short_year_remedy(date: str) -> str:
    """Say what to set for a date such as 03-JAN-55, keeping its separators and form of month."""
    _, first, month, second, _ = re.split(r"([ ./-])", date)
    orders = ("dmy", "mdy") if month.isdigit() else ("dby" if len(month) == 3 else "dBy",)
    formats = " or ".join(f'"%{a}{first}%{b}{second}%{c}"' for a, b, c in map(tuple, orders))
    return (
        f"Write all four digits, or set time_format, for example {formats}, which puts 55 in 2055 "
        "and 75 in 1975."
    )


def _first(frame: pl.DataFrame, found: pl.Series) -> tuple[int, str] | None:
    at = found.arg_true()
    return (frame[ROW][at[0]], frame["text"][at[0]]) if len(at) else None
