"""The view that leads from a position in a timeline to a note's raw text."""

from tokenloom.views.catalog import Column, Partition, View, pairs
from tokenloom.views.columns import CORPUS, DATASET, DOCUMENT, SUBJECT, TOKENIZER
from tokenloom.views.stored import Stored


def _note_tokens(file: Stored, _: Partition) -> str:
    # Lists count from 1, so the places of both markers fall outside them and give NULL.
    return f"""
        SELECT subject_id, position + place AS position, corpus, document_id,
            subword_positions[place] AS subword_position,
            raw_starts[place] AS raw_start,
            raw_ends[place] AS raw_end
        FROM (SELECT *, unnest(range(len(raw_starts) + 2)) AS place FROM {file.rows})"""


NOTE_VIEWS = (
    View(
        name="note_tokens",
        comment="A token of a note in a timeline, with its raw span. A marker has no span.",
        columns=(
            DATASET,
            TOKENIZER,
            SUBJECT,
            Column("position", "BIGINT", "The token's place in its timeline, as in tokens."),
            CORPUS,
            DOCUMENT,
            Column("subword_position", "BIGINT", "Its place in its document, as in text_tokens."),
            Column(
                "raw_start", "INTEGER", "Where it starts in the raw text, in code points from 0."
            ),
            Column("raw_end", "INTEGER", "The first code point after it."),
        ),
        partitions=pairs,
        file="note_tokens.parquet",
        select=_note_tokens,
    ),
)
