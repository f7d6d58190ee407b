"""Finding events whose time cannot be true of their subject. Every stage uses this one check.

A time is impossible if it is

- over a year before the subject's `MEDS_BIRTH` or, with no birth, ten years before `start_time`;
- over a year after `end_time` (a death may be), or over 90 days after `MEDS_DEATH`;
- over 120 years from the subject's birth or from its median event;
- on a day that databases write for "unknown", such as 1900-01-01 or 1970-01-01, and over a year
  outside all else that is known of the subject.

With the events at hand, give one entry for each event in every argument:

>>> times = np.array(["1900-01-01", "2019-01-03", "2019-02-03"], "datetime64[us]")
>>> counts = count_impossible([1, 1, 2], times, ["dx", "admitted", "admitted"])
>>> counts
Counter({'dx': 1})
>>> [notice.kind for notice in time_warnings(counts)]
['impossible_times']

With many events, first give `suspects` one entry for each subject, and then read the events of
the subjects that it marks. On clean data there are next to none.

Times may be NumPy, Arrow or Polars columns of any unit and zone, with nulls, or float seconds
from the epoch, with NaN. Counts of several batches add up, if no subject spans two batches.
"""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints, Mask
from tokenloom.support.notices import Notice, named, plural, worst_codes

BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
BIRTH_OR_DEATH_IN_ANY_SPELLING = f"(?i)(^|//)({BIRTH}|{DEATH})$"
DROP_IN_COLLATION = (
    "Correct them in the source, or drop them with a filter_expr; if years have two digits, "
    "write all four."
)

Seconds = NDArray[np.float64]
"""Seconds from the epoch. NaN is unknown, so that no comparison with it holds."""

_DAY = 86_400.0
_YEAR = 365.25 * _DAY
_LONGEST_LIFE = 120 * _YEAR
_LONGEST_HISTORY = 10 * _YEAR
_LATEST_RESULT = 90 * _DAY  # Cultures and autopsies are reported weeks after a death.
_OLDEST_WITH_PLACEHOLDER_BIRTH = 105 * _YEAR  # People were really born on 1970-01-01.

# Day zero, or the last day, of .NET, SQL Server, MUMPS, Excel, SAS and Unix, and those that
# people type.
_PLACEHOLDER_DAYS = (
    np.array(
        [
            *("0001-01-01", "1753-01-01", "1800-01-01", "1840-12-31", "1899-12-30", "1899-12-31"),
            *("1900-01-01", "1901-01-01", "1904-01-01", "1960-01-01", "1970-01-01", "2079-06-06"),
            *("2099-12-31", "2999-12-31", "9999-01-01", "9999-09-09", "9999-12-31"),
        ],
        "datetime64[s]",
    )
    .astype(np.int64)
    .astype(np.float64)
)


def suspects(
    first: Any,
    last: Any,
    *,
    start_time: Any = None,
    end_time: Any = None,
    birth: Any = None,
    death: Any = None,
) -> Mask:
    """Mark the subjects that may have an impossible time. The others have none.

    Each argument has one entry for each subject. `first` and `last` are the times of its earliest
    and latest events other than `MEDS_BIRTH`. Leave out what is not known.
    """
    first, last, start, end, birth, death = (
        _seconds(times, len(first)) for times in (first, last, start_time, end_time, birth, death)
    )
    known = [first, last, start, end, birth]
    span = np.fmax.reduce(known) - np.fmin.reduce(known)
    found: Mask = (
        (span > _OLDEST_WITH_PLACEHOLDER_BIRTH)
        | ((span > _YEAR) & (_is_placeholder(first) | _is_placeholder(last)))
        | (first < _earliest(birth, start))
        | (np.fmax(last, birth) > np.fmin(end + _YEAR, death + _LATEST_RESULT))
    )
    return found


def count_impossible(
    subjects: Any, times: Any, codes: Any, *, start_time: Any = None, end_time: Any = None
) -> Counter[str]:
    """Count by code the events whose time cannot be true.

    Each argument has one entry for each event, in any order. Give all of a subject's events,
    births and deaths included. `start_time` and `end_time` are those of the event's subject.
    """
    if not len(times):
        return Counter()
    subject, _ = _numbered(subjects)
    code, names = _numbered(codes)
    names = names.cast(pa.large_string()).fill_null("")
    is_birth, is_death = (code == names.index(name).as_py() for name in (BIRTH, DEATH))
    time = _seconds(times, len(subject))

    # Limits are kept by subject, not by event, since one subject may have millions of events.
    def of_subject(extreme: np.ufunc, rows: Mask) -> Seconds:
        found = np.full(subject.max() + 1, np.nan)
        extreme.at(found, subject[rows], time[rows])
        return found

    def outside(earliest: Seconds, latest: Seconds) -> Mask:
        found: Mask = (time < earliest[subject]) | (time > latest[subject])
        return found

    a_row = np.zeros(subject.max() + 1, np.int64)
    a_row[subject] = np.arange(len(subject))
    start, end = (
        _seconds(None if each is None else np.asarray(each)[a_row], len(a_row))
        for each in (start_time, end_time)
    )
    placeholder = _is_placeholder(time)
    ordinary = ~placeholder & ~is_birth & ~np.isnan(time)
    first = np.fmin(start, of_subject(np.fmin, ordinary))
    last = np.fmax(end, of_subject(np.fmax, ordinary))
    wrong = placeholder & np.where(
        is_birth,
        outside(first - _OLDEST_WITH_PLACEHOLDER_BIRTH, last + _YEAR),
        outside(first - _YEAR, last + _YEAR),
    )
    typical = _medians(subject, time, ordinary)
    typical = np.where(np.isnan(typical), of_subject(np.fmin, ~is_birth), typical)
    wrong |= outside(typical - _LONGEST_LIFE, typical + _LONGEST_LIFE)
    wrong |= ~is_death & (time > (end + _YEAR)[subject])

    # A birth or death that is itself wrong says nothing about the subject's other events.
    birth = of_subject(np.fmin, is_birth & ~wrong)
    wrong |= outside(_earliest(birth, start), birth + _LONGEST_LIFE)
    wrong |= time > (of_subject(np.fmax, is_death & ~wrong) + _LATEST_RESULT)[subject]

    found, counts = np.unique(code[wrong], return_counts=True)
    return Counter(dict(zip(names.take(found).to_pylist(), counts.tolist(), strict=True)))


def time_warnings(counts: Counter[str], remedy: str = DROP_IN_COLLATION) -> list[Notice]:
    """Give one warning of what `count_impossible` found, or none. `remedy` is a whole sentence."""
    if not (total := counts.total()):
        return []
    message = (
        f"Found {plural(total, 'event')} with a time that cannot be true of the subject: "
        f"{worst_codes(counts)}. Such a time is a placeholder, like 1900-01-01, or lies long "
        "before the subject's birth or start_time, or long after its death or end_time. It "
        f"distorts the timeline and its labels. {remedy} If they are a true history from before "
        f"start_time, give each subject a {BIRTH} event."
    )
    return [Notice("impossible_times", total, message, codes=named(counts))]


def spelling_warnings(counts: Counter[str]) -> list[Notice]:
    """Warn of near misses, given the counts of codes that match birth or death in any spelling."""
    wrong = Counter({code: n for code, n in counts.items() if code not in (BIRTH, DEATH)})
    if not (total := wrong.total()):
        return []
    message = (
        f"Did not take {plural(total, 'event')} for a birth or death, which must be spelled "
        f"{BIRTH} or {DEATH}: {worst_codes(wrong)}. Clocks and cuts may count from such a birth, "
        "and subjects may be labelled after such a death. Collate again with the standard code as "
        "literal_code and no prefix, or rename the code in a code map."
    )
    return [Notice("misspelled_standard_codes", total, message, codes=named(wrong))]


def _earliest(birth: Seconds, start: Seconds) -> Seconds:
    # The year allows for prenatal events, and for births of which only the year is known.
    return np.where(np.isnan(birth), start - _LONGEST_HISTORY, birth - _YEAR)


def _is_placeholder(times: Seconds) -> Mask:
    """Whether each time falls on a placeholder day in some time zone."""
    widest_zone = 14 * 3600
    days_begun = _PLACEHOLDER_DAYS.searchsorted(times + widest_zone, "right")
    days_ended = _PLACEHOLDER_DAYS.searchsorted(times - widest_zone - _DAY, "right")
    found: Mask = days_begun > days_ended
    return found


def _medians(subject: Ints, times: Seconds, rows: Mask) -> Seconds:
    """Give each subject's median time among these rows, the earlier of two."""
    sizes = np.bincount(subject)
    counts = np.bincount(subject[rows], minlength=len(sizes))
    order = np.lexsort((times, ~rows, subject))
    middles = order[np.where(counts > 0, sizes.cumsum() - sizes + (counts - 1) // 2, 0)]
    return np.where(counts > 0, times[middles], np.nan)


def _numbered(values: Any) -> tuple[Ints, pa.Array]:
    """Dictionary-encode the values: give each row's index, and the distinct values."""
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    if not isinstance(values, pa.Array):
        values = values.combine_chunks() if hasattr(values, "chunks") else pa.array(values)
    if pa.types.is_dictionary(values.type) and values.null_count:
        values = values.dictionary_decode()
    encoded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode("encode")
    return encoded.indices.to_numpy().astype(np.int32, copy=False), encoded.dictionary


def _seconds(times: Any, length: int) -> Seconds:
    values = np.asarray(times)
    if values.dtype.kind == "M":
        # By way of whole seconds, since the year 9999 overflows in nanoseconds.
        whole = values.astype("datetime64[s]")
        return np.where(np.isnat(whole), np.nan, whole.astype(np.int64))
    # None, and a column that holds no times, tell nothing.
    return values if values.dtype.kind == "f" else np.full(length, np.nan)
