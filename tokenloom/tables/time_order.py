"""Working out how a column spells its dates, from all of its values."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

import polars as pl

from tokenloom.support.errors import TokenloomError
from tokenloom.tables.reading import ROW
from tokenloom.tables.time_text import parse_times, strptime
from tokenloom.tables.values import read_numbers

NUMBERS_REMEDY = (
    "Set epoch_unit if they count from 1970, offset_unit if they count from a reference time, "
    'or time_format (such as "%Y%m%d") if they spell dates. '
    "If they are a spreadsheet's serial numbers, format the column as dates and save it again."
)
_DATE = r"^\s*(\d{1,4}[ ./-]*[A-Za-z]{3,9}[ ./,-]*\d{2,4}|\w{1,9}[ ./-]+\d\d?[ ./,-]+\d{1,4})"
_RIVALS = {f"%d{mark}%m{mark}%Y": f"%m{mark}%d{mark}%Y" for mark in "/.-"}
_PLAIN = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%B-%d"),
    *("%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%d%B%Y", "%B %d, %Y", "%B %d %Y"),
)


def find_date_format(
    batches: Iterable[pl.DataFrame],
    column: str,
    locate: Callable[[int], str],
    numbers_remedy: str = NUMBERS_REMEDY,
) -> str | None:
    """The format of the column's dates. None if they are ISO 8601, or in no known spelling.

    Each batch holds ROW, which `locate` turns into a place, and the column's values as `text`.
    """
    counts: Counter[str] = Counter()
    proofs: dict[str, tuple[int, str]] = {}  # the first date that reads in this order only
    doubts: dict[str, tuple[int, str]] = {}  # the first that reads two ways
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
            spelling: strptime(dates["text"], spelling)
            for spelling in (*_RIVALS, *_RIVALS.values(), *_PLAIN)
        }
        counts += Counter({spelling: times.count() for spelling, times in read.items()})
        for pair in _RIVALS.items():
            for one, other in (pair, pair[::-1]):
                if proof := _first(dates, read[one].is_not_null() & read[other].is_null()):
                    proofs.setdefault(one, proof)
                if doubt := _first(dates, read[one] != read[other]):
                    doubts.setdefault(one, doubt)

    def refusal(example: tuple[int, str], cause: str, detail: str = "") -> TokenloomError:
        return TokenloomError(
            f'{locate(example[0])}, column "{column}": {cause}',
            private=f'"{example[1]}" {detail or "is the value"}.',
        )

    if not counts:
        if short_year:
            raise refusal(short_year, _short_year_hint(short_year[1]))
        if number:
            raise refusal(number, f"the times are numbers. {numbers_remedy}")
        return None
    best = counts.most_common(1)[0][0]
    for day_first, month_first in _RIVALS.items():
        if best not in (day_first, month_first):
            continue
        remedy = f'Set time_format, for example "{day_first}" or "{month_first}".'
        if day_first in proofs and month_first in proofs:
            other = locate(proofs[month_first][0])
            cause = f"this date has the day first, but {other} has the month first."
            raise refusal(proofs[day_first], f"{cause} Correct the wrong one. {remedy}")
        if best not in proofs and best in doubts:
            first, second = map(int, re.findall(r"\d+", doubts[best][1])[:2])
            raise refusal(
                doubts[best],
                f"the day or the month could come first. {remedy}",
                f"could be {first} {_MONTHS[second - 1]} or {second} {_MONTHS[first - 1]}",
            )
    return best


def _short_year_hint(date: str) -> str:
    """What to set for a date such as 03-JAN-55, with the marks and the month as it spells them."""
    _, first, month, second, _ = re.split(r"([ ./-])", date)
    orders = ("dmy", "mdy") if month.isdigit() else ("dby" if len(month) == 3 else "dBy",)
    formats = " or ".join(f'"%{a}{first}%{b}{second}%{c}"' for a, b, c in map(tuple, orders))
    return (
        "a year of two digits leaves the order and the century open. Write all four digits, or "
        f"set time_format, for example {formats}, which puts 55 in 2055 and 75 in 1975."
    )


def find_swapped(unreadable: pl.Series, time_format: str) -> tuple[int, str] | None:
    """The first of these values that reads with day and month swapped, and what to tell the user.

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


_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)


def _first(frame: pl.DataFrame, found: pl.Series) -> tuple[int, str] | None:
    at = found.arg_true()
    return (frame[ROW][at[0]], frame["text"][at[0]]) if len(at) else None
