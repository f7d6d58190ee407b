"""A document as a page: its raw text, with words, subwords and sentences marked on it."""

from collections import defaultdict
from html import escape
from itertools import pairwise

from tokenloom.support.pages import page
from tokenloom.views.show.document import Document, DocumentToken
from tokenloom.views.show.lines import document_summary

_STYLE = """
.text{font:16px/2.3 ui-monospace,monospace;white-space:pre-wrap;overflow-wrap:anywhere}
.w0{background:#dcebfb}.w1{background:#fdf0cf}.s0,.s1{border-bottom:4px solid #c8551b}
.s1{border-color:#2166ac}.text span[title]:hover{outline:1px solid #1c2430}
i{font:600 11px system-ui}i::before{content:attr(data-n);color:#fff;background:#1b6e3c;
border-radius:8px;padding:1px 6px;margin-right:3px;vertical-align:2px}
"""


def document_page(document: Document) -> str:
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
    return page(f"Document {document.id}", body, _STYLE)


def _highlight(text: str, units: list[tuple[str, DocumentToken]]) -> str:
    if not units:
        return escape(text)
    classes = {level: f"{level[0]}{unit.position % 2}" for level, unit in units}
    about = "\n".join(f"{level} {unit.token}: {unit.piece}" for level, unit in units)
    return (
        f'<span class="{" ".join(classes.values())}" title="{escape(about)}">{escape(text)}</span>'
    )
