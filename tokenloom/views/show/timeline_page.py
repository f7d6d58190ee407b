"""A timeline as an HTML page.

The template lists every token, so that the browser's search finds it. The script draws the chart
from that list, and from a few numbers for each of its rows.
"""

import math
import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from heapq import merge
from itertools import groupby
from typing import NamedTuple

from tokenloom.events import words as reserved
from tokenloom.support.pages import render
from tokenloom.views.show.direction import directed_lines
from tokenloom.views.show.lines import timeline_summary
from tokenloom.views.show.timeline import Note, Prediction, Timeline, Token

_EPOCH, _MILLISECOND = datetime(1970, 1, 1), timedelta(milliseconds=1)
# The words for a death in MEDS, in the presets and in cocoa.
_DEATH = re.compile(rf"({reserved.DEATH}|LABEL//death|DSCG//expired)(_|$)", re.IGNORECASE)
_SHADES = 5  # from the lowest bins to the highest, as in the style sheet
_PREDICTIONS, _NOTES, _OTHER = "Predictions", "Notes", "Other"


class Series(NamedTuple):
    """A row of the chart: a code, a corpus or a task."""

    lane: str
    name: str
    description: str = ""
    code: str = ""


class Row(NamedTuple):
    """A row of the list: a token or a prediction. With no `series` it is not drawn."""

    position: int
    time: datetime | None
    kind: str  # its CSS class
    series: Series | None
    word: str
    about: str  # the code behind it, a description, or a prediction's labels
    token: int | None = None
    recorded: str = ""
    range: str = ""
    value: float | None = None
    note: Note | None = None


def timeline_page(timeline: Timeline) -> str:
    """Chart a timeline's codes through time, beside a list of all its tokens."""
    predictions = sorted(timeline.predictions, key=lambda each: (each.past_tokens, each.time))
    tokens = [_token_row(each, timeline.describe(each)) for each in timeline.tokens]
    rows = list(merge(map(_prediction_row, predictions), tokens, key=lambda row: row.position))
    span = _span(timeline.tokens)
    deaths = (n for n, row in enumerate(rows) if row.series and _DEATH.match(row.series.code))
    death = next(deaths, None)
    return render(
        "views/show/templates/timeline.html",
        f"Subject {timeline.subject}",
        scripts=["views/show/templates/timeline.js"],
        summary=timeline_summary(timeline),
        unknown=sum(each.token == 0 for each in timeline.tokens),
        is_cut=timeline.shown < timeline.length,
        span=span,
        death=None if death is None else rows[death],
        days=_days(rows),
        chart=span and _chart(rows, span, death),
        directed_lines=directed_lines,
    )


def _token_row(token: Token, description: str) -> Row:
    where = (token.position, token.time)
    if note := token.note:
        series = Series(_NOTES, note.corpus)
        return Row(*where, "plain", series, token.word, note.heading, token.token, note=note)
    event, meaning = token.event, token.meaning
    is_main = event.is_main if event else token.word != reserved.NOTE_END
    is_structural = re.match(reserved.STRUCTURAL_WORDS, token.code)
    if token.token == 0:
        kind = "unknown"
    elif meaning.bin is not None:
        kind = f"shade{int((meaning.bin + 0.5) / meaning.bins * _SHADES)}"
    else:
        kind = "structural" if is_structural else "plain"
    value = event.value if event else None
    return Row(
        *where,
        kind,
        _series(token.code, description) if is_main and not is_structural else None,
        token.word,
        " · ".join(filter(None, (token.stands_for, description))),
        token.token,
        event.recorded if event and (is_main or token.token == 0) else "",
        meaning.range,
        value if value is not None and math.isfinite(value) else None,
    )


def _series(code: str, description: str) -> Series:
    prefix, cut, name = code.partition(reserved.PREFIX_END)
    return Series(prefix if cut and prefix else _OTHER, name or code, description, code)


def _prediction_row(each: Prediction) -> Row:
    series = Series(_PREDICTIONS, each.task)
    return Row(each.past_tokens, each.time, "prediction", series, each.task, each.labels)


def _span(tokens: list[Token]) -> tuple[datetime, datetime] | None:
    """Find the chart's time range. It leaves out a birth, which would squeeze a stay to a line."""
    times = {each.time for each in tokens if each.time}
    births = {each.time for each in tokens if each.code == reserved.BIRTH}
    return (min(times - births or times), max(times)) if times else None


def _days(rows: list[Row]) -> Iterator[tuple[date | None, list[Row]]]:
    for day, own in groupby(rows, lambda row: row.time and row.time.date()):
        yield day, list(own)


def _chart(
    rows: list[Row], span: tuple[datetime, datetime], death: int | None
) -> dict[str, object]:
    """Make the script's data. Its times are the wall clock's, in milliseconds since 1970."""
    numbers: dict[Series, int] = {}
    of_rows = [numbers.setdefault(row.series, len(numbers)) if row.series else -1 for row in rows]
    # A prediction may lie outside the record.
    cuts = [row.time for row in rows if row.kind == "prediction" and row.time]
    return {
        "first": _milliseconds(min(*span, *cuts)),
        "last": _milliseconds(max(*span, *cuts)),
        "end": _milliseconds(span[1]),
        "death": death,
        "series": [each._asdict() for each in numbers],
        "seriesOfRows": of_rows,
        "subwords": {number: row.note.subwords for number, row in enumerate(rows) if row.note},
        "times": [_milliseconds(row.time or span[0]) for row in rows],
        "values": [None if row.value is None else float(f"{row.value:.7g}") for row in rows],
    }


def _milliseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MILLISECOND
