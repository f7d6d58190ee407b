"""The views over corpora: their documents, tokens and alignments."""

from collections.abc import Iterator

from tokenloom.views.catalog import (
    CORPUS,
    DOCUMENT,
    TIME_UTC,
    Clock,
    Column,
    Outputs,
    Partition,
    Stored,
    View,
    literal,
    or_refuse,
    same_fingerprint,
    strings_by_token,
)

FINGERPRINT_KEY = "tokenloom.bundle"
SUBWORDS_FOLDER = "subwords"


def _corpus(outputs: Outputs, name: str, subfolder: str = "", **keys: str) -> Partition:
    folder = outputs.root / "corpora" / name / subfolder
    return Partition({"corpus": name, **keys}, folder, outputs.root)


def _corpora(outputs: Outputs) -> Iterator[Partition]:
    return (_corpus(outputs, name) for name in outputs.corpora)


def _levels(outputs: Outputs) -> Iterator[Partition]:
    for name, level in outputs.levels:
        yield _corpus(outputs, name, SUBWORDS_FOLDER if level == "subword" else "", level=level)


def _aligned(outputs: Outputs) -> Iterator[Partition]:
    # Links of subwords stay in the file until the next run, after a corpus has given them up.
    for name in outputs.aligned:
        without = "" if (name, "subword") in outputs.levels else "subword"
        yield _corpus(outputs, name, without=without)


def _documents(file: Stored, _: Partition) -> str:
    time, clock = file.column("time"), file.clock("time") if "time" in file.fields else Clock(None)
    return f"""
        SELECT document_id, text, split, cleaned AS cleaned_text,
            {file.column("subject_id")} AS subject_id,
            {clock.wall(time)} AS time,
            {clock.utc(time)} AS time_utc
        FROM {file.rows}"""


def _text_tokens(file: Stored, level: Partition) -> str:
    vocabulary = level.folder / "vocabulary.parquet"
    if vocabulary.is_file():
        rows = f"(FROM {Stored.open(vocabulary).rows} WHERE level = {literal(level.keys['level'])})"
        pieces = strings_by_token(rows, "piece")
        same_bundle = same_fingerprint(FINGERPRINT_KEY, file.path, vocabulary)
    else:
        pieces, same_bundle = "[]::VARCHAR[]", "false"
    refusal = (
        f"The tokens of {level.keys['corpus']} were not made with the vocabulary that is stored "
        "now, so they cannot be decoded. Run again: tokenloom run"
    )
    # Only positions are unnested, so a query that asks for no spans does not read them.
    return f"""
        SELECT document_id, position,
            tokens[position + 1] AS token,
            pieces[tokens[position + 1] + 1] AS piece,
            raw_starts[position + 1] AS raw_start,
            raw_ends[position + 1] AS raw_end
        FROM (
            SELECT document_id, tokens, raw_starts, raw_ends, pieces,
                unnest(range(len(tokens))) AS position
            FROM {file.rows}, (SELECT {pieces} AS pieces)
            WHERE {or_refuse(same_bundle, refusal)}
        )"""


def _alignments(file: Stored, corpus: Partition) -> str:
    return f"""
        FROM (
            SELECT document_id, source_level, target_level,
                unnest(range(len(targets))) AS source_position,
                unnest(targets) AS target_position
            FROM {file.rows}
            WHERE source_level <> {literal(corpus.keys["without"])}
        )
        WHERE target_position >= 0"""


TEXT_VIEWS = (
    View(
        name="documents",
        comment="A document: its raw text, its split if it has one, and its cleaned text.",
        columns=(
            CORPUS,
            DOCUMENT,
            Column("text", "VARCHAR", "The raw text, as the source gives it."),
            Column("split", "VARCHAR", "From the corpus's dataset or split_column, else NULL."),
            Column(
                "cleaned_text", "VARCHAR", "The text after cleaning, which tokens are cut from."
            ),
            Column("subject_id", "VARCHAR", "Whom it is about. NULL without a subject_column."),
            Column(
                "time", "TIMESTAMP", "When, on its dataset's clock. NULL without a time_column."
            ),
            TIME_UTC,
        ),
        partitions=_corpora,
        file="documents.parquet",
        select=_documents,
    ),
    View(
        name="text_tokens",
        comment="A word or subword, decoded, with its raw span. Positions count from 0.",
        columns=(
            CORPUS,
            DOCUMENT,
            Column("level", "VARCHAR", "word or subword. Both levels cover the same text."),
            Column("position", "BIGINT", "The token's place in its document and level, from 0."),
            Column("token", "UINTEGER", "The number that a model sees for the piece."),
            Column("piece", "VARCHAR", "The vocabulary's string for the token."),
            Column(
                "raw_start", "INTEGER", "Where it starts in the raw text, in code points from 0."
            ),
            Column("raw_end", "INTEGER", "The first code point after it."),
        ),
        partitions=_levels,
        file="{level}.parquet",
        select=_text_tokens,
    ),
    View(
        name="alignments",
        comment="A link from a unit of a document to the coarser unit that holds it.",
        columns=(
            CORPUS,
            DOCUMENT,
            Column("source_level", "VARCHAR", "The finer level: subword, word or sentence."),
            Column("source_position", "BIGINT", "The finer unit's place in its document, from 0."),
            Column("target_level", "VARCHAR", "The coarser level: word, sentence or paragraph."),
            Column("target_position", "BIGINT", "The place of the unit that holds it, from 0."),
        ),
        partitions=_aligned,
        file="alignments.parquet",
        select=_alignments,
    ),
)
