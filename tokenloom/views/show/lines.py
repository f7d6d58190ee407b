"""A timeline or a document as aligned lines of text."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from tokenloom.support.notices import plural
from tokenloom.views.show.document import Document
from tokenloom.views.show.timeline import Timeline, Token

_WIDEST_PADDED = 60
_NOTE_MARGIN = "          | "


def timeline_summary(timeline: Timeline) -> str:
    shown = timeline.shown
    cut = f", of which the first {shown:,} are shown" if shown < timeline.length else ""
    return f"{timeline.pair}, {plural(timeline.length, 'token')}{cut}"


def document_summary(document: Document) -> str:
    shown = len(document.text)
    cut = f", of which the first {shown:,} are shown" if shown < document.length else ""
    return f"{document.corpus}, {plural(document.length, 'character')}{cut}"


def format_time(time: datetime | None) -> str:
    return time.isoformat(" ") if time else "no time"


def timeline_lines(timeline: Timeline) -> Iterator[str]:
    yield f"Subject {_visible(timeline.subject)} in {timeline_summary(timeline)}\n"
    rows = [
        (
            str(each.position),
            format_time(each.time),
            str(each.token),
            each.word,
            _value(each),
            timeline.describe(each),
        )
        for each in timeline.tokens
    ]
    described = "description" if timeline.descriptions else ""
    lines = _aligned([("position", "time", "token", "word", "value", described), *rows])
    yield next(lines)
    for each, line in zip(timeline.tokens, lines, strict=True):
        yield line
        for text in each.note.text.splitlines() if each.note else ():
            yield f"{_NOTE_MARGIN}{_visible(text)}".rstrip()


def _value(token: Token) -> str:
    """A note's heading, or the event that a word does not name, or else a bin's range."""
    if token.note:
        return token.note.heading
    if token.event and (token.stands_for or token.token == 0):
        return " ".join(filter(None, (token.event.code, token.event.recorded)))
    return token.meaning.range


def document_lines(document: Document) -> Iterator[str]:
    yield f"Document {_visible(document.id)} in {document_summary(document)}\n"
    rows = [
        (
            level,
            str(unit.position),
            "" if unit.sentence is None else str(unit.sentence),
            str(unit.token),
            unit.piece,
            f"{unit.start}:{unit.end}",
            document.text[unit.start : unit.end],
        )
        for level, units in (("word", document.words), ("subword", document.subwords))
        for unit in units
    ]
    yield from _aligned([("level", "position", "sentence", "token", "piece", "span", "raw"), *rows])


def _visible(text: str) -> str:
    """Escape unprintable characters, so that a line break in a word cannot pass for a new row."""
    return text if text.isprintable() else repr(text)[1:-1]


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    columns = [list(map(_visible, column)) for column in zip(*rows, strict=True)]
    widths = [min(max(map(len, column)), _WIDEST_PADDED) for column in columns]
    for cells in zip(*columns, strict=True):
        yield "  ".join(map(str.ljust, cells, widths)).rstrip()
