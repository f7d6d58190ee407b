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
    left_out: int  # characters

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
    return {
        opening: Note(corpus, document, subwords, text[:last], len(text[last:].rstrip()))
        for opening, corpus, document, subwords, text, last in rows
    }
