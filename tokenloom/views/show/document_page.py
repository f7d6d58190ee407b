"""A document as an HTML page: its raw text, with words, subwords and sentences marked.

The text is cut into lines, those into sentences, those into runs that have the same subwords, and
those into pieces that have the same word.
"""

from collections.abc import Iterator
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np
import regex

from tokenloom.support.pages import render
from tokenloom.views.show.direction import direction
from tokenloom.views.show.document import Document, DocumentToken
from tokenloom.views.show.lines import document_summary


class Piece(NamedTuple):
    """A stretch of text in which no token starts or ends."""

    text: str
    line: int
    sentence: int | None
    words: list[DocumentToken]
    subwords: list[DocumentToken]


class Run(NamedTuple):
    """Pieces with one underline. A letter that takes several subwords has a dash for each."""

    shade: int
    subwords: list[DocumentToken]
    pieces: list[Piece]


class Sentence(NamedTuple):
    """The part of a sentence that is on one line. Only its first part has the `number`."""

    number: int | None
    direction: str
    runs: list[Run]


def document_page(document: Document) -> str:
    return render(
        "views/show/templates/document.html",
        f"Document {document.id}",
        scripts=["views/show/templates/document.js"],
        summary=document_summary(document),
        has_subwords=bool(document.subwords),
        lines=_lines(_pieces(document), direction(document.text)),
    )


def _pieces(document: Document) -> list[Piece]:
    """Cut the text at the edges of lines and tokens, but never between a letter and its marks."""
    text = document.text
    letters = np.array([0, *accumulate(map(len, regex.findall(r"\X", text)))])

    def spans(units: list[DocumentToken]) -> list[tuple[int, int]]:
        starts = letters[letters.searchsorted([each.start for each in units], "right") - 1]
        ends = letters[letters.searchsorted([each.end for each in units])]
        return list(zip(starts.tolist(), ends.tolist(), strict=True))

    words, subwords = (
        [each for each in units if each.end > each.start]
        for units in (document.words, document.subwords)
    )
    line_ends = list(accumulate(map(len, text.splitlines(keepends=True))))
    edges = sorted({0, *line_ends, *(edge for span in spans(words + subwords) for edge in span)})
    index_of = {edge: number for number, edge in enumerate(edges)}

    def covering(units: list[DocumentToken]) -> list[list[DocumentToken]]:
        found: list[list[DocumentToken]] = [[] for _ in edges[1:]]
        for unit, (start, end) in zip(units, spans(units), strict=True):
            for own in found[index_of[start] : index_of[end]]:
                own.append(unit)
        return found

    pieces, line, sentence = [], 0, None
    for (start, end), own_words, own_subwords in zip(
        pairwise(edges), covering(words), covering(subwords), strict=True
    ):
        line += start == line_ends[line]
        # Punctuation that is no word stays in the sentence before it.
        sentence = own_words[0].sentence if own_words else sentence
        pieces.append(Piece(text[start:end], line, sentence, own_words, own_subwords))
    return pieces


def _lines(pieces: list[Piece], whole: str) -> Iterator[tuple[str, list[Sentence]]]:
    """Group pieces by line, sentence and subwords. `whole` is the document's direction."""
    directions = {
        number: direction("".join(piece.text for piece in own), whole)
        for number, own in groupby(pieces, lambda piece: piece.sentence)
    }
    numbered: set[int | None] = set()
    shade, last = 1, list[DocumentToken]()
    for _, on_line in groupby(pieces, lambda piece: piece.line):
        line, sentences = list(on_line), []
        for number, own in groupby(line, lambda piece: piece.sentence):
            runs = []
            for subwords, run in groupby(own, lambda piece: piece.subwords):
                if subwords and subwords != last:
                    shade, last = 1 - shade, subwords
                runs.append(Run(shade, subwords, list(run)))
            shown = None if number in numbered else number
            sentences.append(Sentence(shown, directions[number], runs))
            numbered.add(number)
        yield direction("".join(piece.text for piece in line), whole), sentences
