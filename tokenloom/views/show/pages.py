"""A timeline or a document as an HTML page."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from html import escape
from itertools import pairwise

from tokenloom.events import words as reserved
from tokenloom.support.pages import page
from tokenloom.views.show.document import Document, DocumentToken
from tokenloom.views.show.lines import document_summary, format_time, timeline_summary
from tokenloom.views.show.timeline import Meaning, Timeline, Token

_DOCUMENT_STYLE = """
.text{font:16px/2.3 ui-monospace,monospace;white-space:pre-wrap;overflow-wrap:anywhere}
.w0{background:#dcebfb}.w1{background:#fdf0cf}.s0,.s1{border-bottom:4px solid #c8551b}
.s1{border-color:#2166ac}.text span[title]:hover{outline:1px solid #1c2430}
i{font:600 11px system-ui}i::before{content:attr(data-n);color:#fff;background:#1b6e3c;
border-radius:8px;padding:1px 6px;margin-right:3px;vertical-align:2px}
"""
_MOST_ROWS, _MOST_LANES, _MOST_LISTED = 15, 40, 5000
_LONGEST_LANE, _LONGEST_LABEL, _LONGEST_HINT = 22, 36, 500
_LEFT, _WIDTH, _ROW, _TOP, _TICKS = 400, 690, 16, 36, 6
_LOW_TO_HIGH = ("#2166ac", "#67a9cf", "#9aa0a6", "#ef8a62", "#b2182b")
_NO_BIN, _UNKNOWN = "#1c2430", "#d400c8"
_TIMELINE_STYLE = """
svg{width:100%}svg text{font-size:11px;fill:#566171}svg .lane{font-weight:600;fill:#1c2430}
svg line{stroke:#dde2e8}svg .band{fill:#f3f5f8}svg rect[rx]:hover{stroke:#000}
td.text{white-space:pre-wrap;overflow-wrap:anywhere;background:#f3f5f8;padding:8px 12px}
"""


def timeline_page(timeline: Timeline) -> str:
    """Draw a timeline with a lane for each prefix and a row for each code, and list its tokens."""
    swatches = "".join(f'<span style="color:{colour}">■</span>' for colour in _LOW_TO_HIGH)
    has_descriptions = bool(timeline.descriptions)
    rows = "".join(
        f'<tr><td class="n">{each.position}<td class="n">{format_time(each.time)}'
        f'<td class="n">{each.token}<td><code>{escape(each.word)}</code><td>{escape(each.value)}'
        f"{'<td>' * has_descriptions}{escape(timeline.describe(each))}{_note_row(each)}"
        for each in timeline.tokens[:_MOST_LISTED]
    )
    listed = (
        "The tokens"
        if len(timeline.tokens) <= _MOST_LISTED and timeline.shown == timeline.length
        else f"The first {_MOST_LISTED:,}"
    )
    body = (
        f'<p class="note">{escape(timeline_summary(timeline))}. Low bin {swatches} high bin, '
        f'<span style="color:{_NO_BIN}">■</span> no bin, <span style="color:{_UNKNOWN}">■</span> '
        "unknown. Point at a mark for its word.</p>"
        f"{_plot(timeline)}<h2>{listed}</h2><table><tr><th>Position<th>Time<th>Token<th>Word"
        f"<th>Value{'<th>Description' * has_descriptions}{rows}</table>"
    )
    return page(f"Subject {timeline.subject}", body, _TIMELINE_STYLE)


def _note_row(token: Token) -> str:
    return f'<tr><td><td colspan="4" class="text">{escape(token.note.text)}' if token.note else ""


def _plot(timeline: Timeline) -> str:
    first, last = _span(timeline.tokens)
    seconds = (last - first).total_seconds() or 1
    parts, top = [], _TOP
    for number, (lane, rows) in enumerate(_lanes(timeline.tokens, timeline.descriptions)):
        if number % 2 == 0:
            parts.append(f'<rect class="band" y="{top}" width="100%" height="{_ROW * len(rows)}"/>')
        parts.append(f'<text class="lane" x="4" y="{top + 12}">{_cut(lane, _LONGEST_LANE)}</text>')
        for label, own in rows:
            parts.append(
                f'<text x="{_LEFT - 10}" y="{top + 12}" text-anchor="end">'
                f"{_cut(label, _LONGEST_LABEL)}</text>"
            )
            for each in own:
                share = max(((each.time or first) - first).total_seconds(), 0) / seconds
                lines = (f"{each.word} {each.value}", timeline.describe(each))
                about = "\n".join(filter(None, (*lines, format_time(each.time))))
                about += f"\n\n{each.note.text[:_LONGEST_HINT]}" if each.note else ""
                parts.append(
                    f'<rect x="{_LEFT + share * _WIDTH - 2:.1f}" y="{top + 3}" width="4" '
                    f'height="10" rx="1" fill="{_colour(each)}">'
                    f"<title>{escape(about)}</title></rect>"
                )
            top += _ROW
    for tick in range(_TICKS + 1 if last > first else int(first > datetime.min)):
        x, time = _LEFT + _WIDTH * tick // _TICKS, first + (last - first) / _TICKS * tick
        parts.append(
            f'<line x1="{x}" x2="{x}" y1="{_TOP - 5}" y2="{_TOP}"/><g text-anchor="middle">'
            f'<text x="{x}" y="12">{time.date()}</text><text x="{x}" y="26">{time:%H:%M}</text></g>'
        )
    return f'<svg viewBox="0 0 {_LEFT + _WIDTH + 40} {top + 4}">{"".join(parts)}</svg>'


def _cut(text: str, longest: int) -> str:
    return escape(text if len(text) <= longest else f"{text[: longest - 1]}…")


def _span(tokens: list[Token]) -> tuple[datetime, datetime]:
    """Find the plot's time range. It leaves out a birth, which would squeeze the stay to a line."""
    times = [each.time for each in tokens if each.time] or [datetime.min]
    births = {each.time for each in tokens if each.meaning.code == reserved.BIRTH}
    return min(set(times) - births or times), max(times)


def _lanes(
    tokens: list[Token], descriptions: dict[str, str]
) -> Iterator[tuple[str, list[tuple[str, list[Token]]]]]:
    """Group tokens into a lane for each prefix, and within it a labelled row for each code.

    A row is labelled with its code's description, or else with the code. Rows that share a
    description, as a procedure's start and end do, get both.
    """
    busiest = dict(Counter(each.meaning.prefix for each in tokens).most_common(_MOST_LANES))
    lanes: dict[str, list[Token]] = defaultdict(list)
    for each in tokens:
        lanes[each.meaning.prefix if each.meaning.prefix in busiest else ""].append(each)
    for lane, own in lanes.items():
        if any(each.note for each in own):  # a note is one mark, in the row of its corpus
            own = [_by_corpus(each) for each in own if each.word != reserved.NOTE_END]
        codes = Counter(each.meaning.code for each in own)
        if lane in (reserved.CLOCK_PREFIX, reserved.SPACER_PREFIX):
            yield lane, [("", own)]
            continue
        labels = {code: descriptions.get(code) or "" for code, _ in codes.most_common(_MOST_ROWS)}
        uses = Counter(labels.values())
        for code, label in labels.items():
            if not label or uses[label] > 1:
                name = code.removeprefix(lane + reserved.PREFIX_END)
                labels[code] = f"{name} {label}" if label else name
        rows: dict[str, list[Token]] = {code: [] for code in sorted(labels, key=labels.__getitem__)}
        rest: list[Token] = []
        for each in own:
            rows.get(each.meaning.code, rest).append(each)
        more = [(f"{len(codes) - _MOST_ROWS:,} more", rest)] if rest else []
        yield lane, [(labels[code], marks) for code, marks in rows.items()] + more


def _by_corpus(token: Token) -> Token:
    return replace(token, meaning=Meaning(token.note.corpus)) if token.note else token


def _colour(token: Token) -> str:
    meaning = token.meaning
    if meaning.bin is None:
        return _NO_BIN if token.token else _UNKNOWN
    return _LOW_TO_HIGH[int((meaning.bin + 0.5) / meaning.bins * len(_LOW_TO_HIGH))]


def document_page(document: Document) -> str:
    """Show a document's raw text, with its words, subwords and sentences highlighted."""
    levels = {"word": document.words, "subword": document.subwords}
    spans = [(unit.start, unit.end) for units in levels.values() for unit in units]
    edges = sorted({0, len(document.text), *(edge for span in spans for edge in span)})
    index_of = {edge: number for number, edge in enumerate(edges)}
    covering: dict[int, list[tuple[str, DocumentToken]]] = defaultdict(list)
    for level, units in levels.items():
        for unit in units:
            for edge in edges[index_of[unit.start] : index_of[unit.end]]:
                covering[edge].append((level, unit))
    sentence_starts = {unit.sentence: unit.start for unit in reversed(document.words)}
    sentences = {start: number for number, start in sentence_starts.items() if number is not None}

    parts = []
    for start, end in pairwise(edges):
        if start in sentences:
            parts.append(f'<i data-n="{sentences[start]}"></i>')
        parts.append(_highlight(document.text[start:end], covering[start]))
    subwords = '<span class="s0">sub</span><span class="s1">words</span> are underlined, '
    body = (
        f'<p class="note">{escape(document_summary(document))}. <span class="w0">Words</span> '
        f'<span class="w1">are</span> shaded, {subwords if document.subwords else ""}and '
        '<i data-n="0"></i>opens a sentence. Point at the text for its tokens.</p>'
        f'<div class="text">{"".join(parts)}</div>'
    )
    return page(f"Document {document.id}", body, _DOCUMENT_STYLE)


def _highlight(text: str, units: list[tuple[str, DocumentToken]]) -> str:
    if not units:
        return escape(text)
    classes = {level: f"{level[0]}{unit.position % 2}" for level, unit in units}
    about = "\n".join(f"{level} {unit.token}: {unit.piece}" for level, unit in units)
    return (
        f'<span class="{" ".join(classes.values())}" title="{escape(about)}">{escape(text)}</span>'
    )
