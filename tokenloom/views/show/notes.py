"""The notes that are woven into one subject's timeline."""

from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from tokenloom.support.notices import plural


@dataclass(frozen=True)
class Note:
    corpus: str
    document: str
    subwords: int
    text: str  # raw, as far as the timeline holds it
    left_out: int  # characters, if max_tokens cut it

    @property
    def heading(self) -> str:
        cut = f", without its last {plural(self.left_out, 'character')}" if self.left_out else ""
        return f"{self.document} in {self.corpus}, {plural(self.subwords, 'subword')}{cut}"


def read_notes(
    views: DuckDBPyConnection, subject: str, dataset: str, tokenizer: str
) -> dict[int, Note]:
    """By the position of the opening marker."""
    query = """
        SELECT opening, corpus, document_id, subwords, text, last
        FROM (
            SELECT corpus, document_id, min(position) AS opening,
                count(raw_end) AS subwords, max(raw_end) AS last
            FROM note_tokens WHERE subject_id = $1 AND dataset = $2 AND tokenizer = $3 GROUP BY ALL
        ) JOIN (FROM documents WHERE subject_id = $1) USING (corpus, document_id)"""
    rows = views.execute(query, [subject, dataset, tokenizer]).fetchall()
    ends = _last_subword_ends(views, [row[2] for row in rows]) if rows else {}
    notes = {}
    for opening, corpus, document, subwords, text, last in rows:
        # What follows a note's last subword was removed by cleaning, and not by max_tokens.
        left_out = len(text[last:].rstrip()) if ends.get((corpus, document), 0) > last else 0
        notes[opening] = Note(corpus, document, subwords, text[:last], left_out)
    return notes


def _last_subword_ends(
    views: DuckDBPyConnection, documents: list[str]
) -> dict[tuple[str, str], int]:
    # Unlike a join, this filter is applied before the documents' tokens are unnested.
    query = """
        SELECT corpus, document_id, max(raw_end) FROM text_tokens
        WHERE level = 'subword' AND list_contains($1, document_id) AND raw_end > raw_start
        GROUP BY ALL"""
    rows = views.execute(query, [documents]).fetchall()
    return {(corpus, document): end for corpus, document, end in rows}
