"""One document's raw text, with its words, subwords and sentences."""

from dataclasses import dataclass

from duckdb import DuckDBPyConnection

MAX_CHARACTERS = 200_000
_OWN = "corpus = $corpus AND document_id = $id"
_UNITS = f"""
    SELECT position, token, piece, raw_start, raw_end, target_position
    FROM (FROM text_tokens WHERE {_OWN} AND level = $level AND raw_end <= {MAX_CHARACTERS})
    LEFT JOIN (
        FROM alignments WHERE {_OWN} AND source_level = $level AND target_level = 'sentence'
    ) ON source_position = position
    ORDER BY position"""


@dataclass(frozen=True)
class DocumentToken:
    """A word or subword, with its span in the raw text and the sentence that holds it."""

    position: int
    token: int
    piece: str
    start: int
    end: int
    sentence: int | None


@dataclass(frozen=True)
class Document:
    """A document to show. Its text and tokens cover the first MAX_CHARACTERS of `length`."""

    id: str
    corpus: str
    length: int
    text: str
    words: list[DocumentToken]
    subwords: list[DocumentToken]


def read_document(views: DuckDBPyConnection, document: str, corpus: str) -> Document | None:
    own = {"corpus": corpus, "id": document}
    if not (row := views.execute(f"SELECT text FROM documents WHERE {_OWN}", own).fetchone()):
        return None
    words, subwords = (
        [DocumentToken(*unit) for unit in views.execute(_UNITS, own | {"level": level}).fetchall()]
        for level in ("word", "subword")
    )
    return Document(document, corpus, len(row[0]), row[0][:MAX_CHARACTERS], words, subwords)
