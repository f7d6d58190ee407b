"""The views over corpora: their documents, copies, tokens and alignments."""

from collections.abc import Iterator

from tokenloom.views import columns
from tokenloom.views.catalog import (
    Outputs,
    ParquetFile,
    Partition,
    View,
    literal,
    or_refuse,
    same_fingerprint,
    strings_by_token,
)

# Importing the names of a bundle from `tokenloom.text` would slow the start of every query.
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
    # If a corpus no longer has subwords, their links stay in the file until the next run.
    for name in outputs.aligned:
        without = "" if (name, "subword") in outputs.levels else "subword"
        yield _corpus(outputs, name, without=without)


def _documents(file: ParquetFile, _: Partition) -> str:
    time, zone = file.column("time"), file.zone("time")
    return f"""
        SELECT document_id, {file.column("text")} AS text, split, cleaned AS cleaned_text,
            {file.column("subject_id")} AS subject_id,
            {zone.wall(time)} AS time,
            {zone.utc(time)} AS time_utc
        FROM {file.rows}"""


def _text_tokens(file: ParquetFile, level: Partition) -> str:
    vocabulary = level.folder / "vocabulary.parquet"
    if vocabulary.is_file():
        stored = ParquetFile.open(vocabulary).rows
        rows = f"(FROM {stored} WHERE level = {literal(level.keys['level'])})"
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


def _alignments(file: ParquetFile, corpus: Partition) -> str:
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
        columns=columns.DOCUMENTS,
        partitions=_corpora,
        file="documents.parquet",
        select=_documents,
    ),
    View(
        name="copies",
        comment="A document outside train, and the training document that it repeats.",
        columns=columns.COPIES,
        partitions=_corpora,
        file="copies.parquet",
    ),
    View(
        name="text_tokens",
        comment="A word or subword, decoded, with its raw span. Positions count from 0.",
        columns=columns.TEXT_TOKENS,
        partitions=_levels,
        file="{level}.parquet",
        select=_text_tokens,
    ),
    View(
        name="alignments",
        comment="A link from a unit of a document to the coarser unit that holds it.",
        columns=columns.ALIGNMENTS,
        partitions=_aligned,
        file="alignments.parquet",
        select=_alignments,
    ),
)
