"""The views over events, tokenizers, timelines, their notes and their labels."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.events.learned import WITHHELD
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_KEY
from tokenloom.events.transfer.report import CODES_FILE
from tokenloom.io.collated import EVENTS_FILE, SPLITS_FILE
from tokenloom.io.publishing import publish
from tokenloom.views.catalog import (
    CODE,
    CORPUS,
    DATASET,
    DOCUMENT,
    RAW_END,
    RAW_START,
    SUBJECT,
    TIME,
    TIME_UTC,
    TOKEN,
    TOKENIZER,
    WORD,
    Outputs,
    ParquetFile,
    Partition,
    View,
    ViewColumn,
    or_refuse,
    same_fingerprint,
    strings_by_token,
)

# A copy of the lookup, beside the timelines that it decodes. A refresh replaces a tokenizer before
# its timelines, and may fail in between.
KEPT_FILE = ".lookup.parquet"


def _current_lookup(pair: Partition) -> Path:
    return pair.root / "tokenizers" / pair.keys["tokenizer"] / "lookup.parquet"


def has_kept_lookup(folder: Path) -> bool:
    """Whether a folder of timelines has a copy of the lookup that decodes them."""
    return _decodes(folder / KEPT_FILE, folder)


def keep_lookups(outputs: Outputs) -> None:
    """Copy each tokenizer's lookup beside the timelines that were made with it."""
    for pair in _pairs(outputs):
        if not has_kept_lookup(pair.folder) and _decodes(_current_lookup(pair), pair.folder):
            with publish(pair.folder) as staging:
                shutil.copyfile(_current_lookup(pair), staging.path(KEPT_FILE))


def _decodes(lookup: Path, folder: Path) -> bool:
    fingerprint = _fingerprint(lookup)
    return fingerprint is not None and fingerprint == _fingerprint(folder / TIMELINES_FILE)


def _fingerprint(path: Path) -> bytes | None:
    try:
        footer: dict[bytes, bytes] = pq.read_schema(path).metadata or {}
    except (OSError, pa.ArrowException):
        return None
    return footer.get(TOKENIZER_KEY.encode())


def _datasets(outputs: Outputs) -> Iterator[Partition]:
    for name in outputs.datasets:
        yield Partition({"dataset": name}, outputs.root / "datasets" / name, outputs.root)


def _tokenizers(outputs: Outputs) -> Iterator[Partition]:
    for name in outputs.tokenizers:
        yield Partition({"tokenizer": name}, outputs.root / "tokenizers" / name, outputs.root)


def _pairs(outputs: Outputs, names: Sequence[tuple[str, str]] | None = None) -> Iterator[Partition]:
    for dataset, tokenizer in outputs.pairs if names is None else names:
        folder = outputs.root / "timelines" / f"{dataset}@{tokenizer}"
        yield Partition({"dataset": dataset, "tokenizer": tokenizer}, folder, outputs.root)


def _labelled(outputs: Outputs) -> Iterator[Partition]:
    for task, dataset, tokenizer in outputs.labelled:
        keys = {"task": task, "dataset": dataset, "tokenizer": tokenizer}
        folder = outputs.root / "labels" / task / f"{dataset}@{tokenizer}"
        yield Partition(keys, folder, outputs.root)


def _events(file: ParquetFile, _: Partition) -> str:
    time, zone = file.column("time"), file.zone("time")
    return f"""
        SELECT {file.column("subject_id")} AS subject_id,
            {zone.wall(time)} AS time,
            {file.column("code")} AS code,
            {file.column("numeric_value")} AS numeric_value,
            {file.column("text_value")} AS text_value,
            {zone.utc(time)} AS time_utc
        FROM {file.rows}"""


def _bins(file: ParquetFile, _: Partition) -> str:
    return f"""
        SELECT code, bin,
            coalesce(breaks[bin], '-inf'::FLOAT) AS lower,
            coalesce(breaks[bin + 1], 'inf'::FLOAT) AS upper,
            nullif(counts[bin + 1], {WITHHELD}) AS count
        FROM (SELECT *, unnest(range(len(breaks) + 1)) AS bin FROM {file.rows})"""


def _tokens_times(file: ParquetFile, _: Partition) -> str:
    zone = file.zone("times")
    in_utc = f"list_transform(times, lambda t: {zone.utc('t')})" if zone.name else "NULL"
    return f"""
        SELECT subject_id, tokens,
            list_transform(times, lambda t: {zone.wall("t")}) AS times,
            {in_utc} AS times_utc
        FROM {file.rows}"""


def _tokens(file: ParquetFile, pair: Partition) -> str:
    """SQL for the tokens and their words, from whichever lookup has the timelines' fingerprint."""
    lookups = [path for path in (_current_lookup(pair), pair.folder / KEPT_FILE) if path.is_file()]
    words = "NULL::VARCHAR[]"
    for lookup in reversed(lookups):
        fits = same_fingerprint(TOKENIZER_KEY, file.path, lookup)
        its_words = strings_by_token(ParquetFile.open(lookup).rows, "word")
        words = f"CASE WHEN {fits} THEN {its_words} ELSE {words} END"
    refusal = (
        f"The timelines of {pair.folder.name} were not made with the lookup that is stored now, "
        "so they cannot be decoded. Run again: tokenloom run"
    )
    zone = file.zone("times")
    # Only positions are unnested, so a query that asks for no times does not read them.
    return f"""
        SELECT subject_id, position,
            {zone.wall("times[position + 1]")} AS time,
            tokens[position + 1] AS token,
            words[tokens[position + 1] + 1] AS word,
            {zone.utc("times[position + 1]")} AS time_utc
        FROM (
            SELECT subject_id, tokens, times, words, unnest(range(len(tokens))) AS position
            FROM {file.rows}, (SELECT {words} AS words)
            WHERE {or_refuse("words IS NOT NULL", refusal)}
        )"""


def _labels(file: ParquetFile, _: Partition) -> str:
    zone = file.zone("prediction_time")
    # Files of the first release have none of these, and those of `winnow` only some.
    optional = ", ".join(
        f"{file.column(each.name)} AS {each.name}" for each in _LATER_LABEL_COLUMNS
    )
    return f"""
        SELECT subject_id, split, outcome, value, censored, seconds_to_outcome, in_past, {optional},
            {zone.wall("stored.prediction_time")} AS prediction_time,
            {zone.utc("stored.prediction_time")} AS prediction_time_utc
        FROM {file.rows} AS stored"""


def _note_tokens(file: ParquetFile, _: Partition) -> str:
    # Lists count from 1, so the indices of both markers fall outside them and give NULL.
    return f"""
        SELECT subject_id, position + place AS position, corpus, document_id,
            subword_positions[place] AS subword_position,
            raw_starts[place] AS raw_start,
            raw_ends[place] AS raw_end
        FROM (SELECT *, unnest(range(len(raw_starts) + 2)) AS place FROM {file.rows})"""


EVENT_VIEWS = (
    View(
        name="events",
        comment="An event, as the dataset gives it.",
        columns=(
            DATASET,
            SUBJECT,
            TIME,
            CODE,
            ViewColumn("numeric_value", "FLOAT", "The event's number, if it has one."),
            ViewColumn("text_value", "VARCHAR", "The event's text, if it has one."),
            TIME_UTC,
        ),
        partitions=_datasets,
        file=EVENTS_FILE,
        select=_events,
    ),
    View(
        name="subject_splits",
        comment="A subject and its split.",
        columns=(
            DATASET,
            SUBJECT,
            ViewColumn("split", "VARCHAR", "Tokenizers learn only from the subjects in train."),
        ),
        partitions=_datasets,
        file=SPLITS_FILE,
    ),
    View(
        name="codes",
        comment="A code in words, with its parents. Join it USING (dataset, code).",
        columns=(
            DATASET,
            CODE,
            ViewColumn("description", "VARCHAR", "The code in words."),
            ViewColumn("parent_codes", "VARCHAR[]", "The broader codes that it belongs to."),
        ),
        partitions=_datasets,
        file="code_descriptions.parquet",
    ),
    View(
        name="bins",
        comment="A bin of a code: lower <= value < upper, and its count of training values.",
        columns=(
            TOKENIZER,
            CODE,
            ViewColumn("bin", "INTEGER", "From 0 for the lowest values. Bin 3 is Q3 in a word."),
            ViewColumn("lower", "FLOAT", "The least value in the bin; -inf for the first."),
            ViewColumn("upper", "FLOAT", "The least value above the bin; inf for the last."),
            ViewColumn(
                "count", "BIGINT", "Training values in the bin. NULL if unknown or withheld."
            ),
        ),
        partitions=_tokenizers,
        file="bins.parquet",
        select=_bins,
    ),
    View(
        name="lookup",
        comment="A word, its token and its count in the training split.",
        columns=(
            TOKENIZER,
            WORD,
            TOKEN,
            ViewColumn(
                "count", "BIGINT", "Uses in the training split. NULL if unknown or withheld."
            ),
        ),
        partitions=_tokenizers,
        file="lookup.parquet",
    ),
    View(
        name="tokens_times",
        comment="A timeline, as lists of tokens and times.",
        columns=(
            DATASET,
            TOKENIZER,
            SUBJECT,
            ViewColumn("tokens", "UINTEGER[]", "The tokens in order. Position p is tokens[p + 1]."),
            ViewColumn(
                "times", "TIMESTAMP[]", "Each token's time, on the dataset's own wall clock."
            ),
            ViewColumn("times_utc", "TIMESTAMP[]", "The same in UTC. NULL without a time zone."),
        ),
        partitions=_pairs,
        file=TIMELINES_FILE,
        select=_tokens_times,
    ),
    View(
        name="tokens",
        comment="A token of a timeline, decoded. Positions count from 0.",
        columns=(
            DATASET,
            TOKENIZER,
            SUBJECT,
            ViewColumn("position", "BIGINT", "The token's place in its timeline, from 0."),
            TIME,
            TOKEN,
            WORD,
            TIME_UTC,
        ),
        partitions=lambda outputs: _pairs(outputs, [*outputs.pairs, *outputs.superseded]),
        file=TIMELINES_FILE,
        select=_tokens,
    ),
    View(
        name="transfer",
        comment="A code of a dataset, and how well a tokenizer fits it. Most have no flag.",
        columns=(
            DATASET,
            TOKENIZER,
            CODE,
            ViewColumn("events", "BIGINT", "The dataset's events with this code."),
            ViewColumn(
                "unknown_rate",
                "DOUBLE",
                "How much of the code is unknown to the tokenizer, from 0 to 1.",
            ),
            ViewColumn("flag", "VARCHAR", "The kind of finding, or NULL if there is none."),
            ViewColumn("reason", "VARCHAR", "The finding in words."),
        ),
        partitions=lambda outputs: _pairs(outputs, outputs.reports),
        file=CODES_FILE,
    ),
)


_LATER_LABEL_COLUMNS = (
    ViewColumn("past_tokens", "BIGINT", "A model may see the tokens whose position is below this."),
    ViewColumn(
        "follow_up_seconds", "DOUBLE", "From the cut to the outcome, or else to follow-up's end."
    ),
    ViewColumn("integer_value", "BIGINT", "The label, if it is a whole number."),
    ViewColumn("float_value", "FLOAT", "The label, if it is any number."),
    ViewColumn("categorical_value", "VARCHAR", "The label, if it is a class."),
)

LABEL_VIEWS = (
    View(
        name="labels",
        comment="A label: an outcome of a subject, at one of a task's prediction times.",
        columns=(
            ViewColumn("task", "VARCHAR", "The task's name in the project file."),
            DATASET,
            TOKENIZER,
            SUBJECT,
            ViewColumn("split", "VARCHAR", "The subject's split."),
            ViewColumn(
                "outcome", "VARCHAR", "The task's name, or a word that its outcome_tokens match."
            ),
            ViewColumn("prediction_time", "TIMESTAMP", "The cut, on the dataset's own wall clock."),
            ViewColumn("value", "BOOLEAN", "The label, if it is true or false."),
            ViewColumn(
                "censored",
                "BOOLEAN",
                "Whether follow-up ends before the horizon does, without the outcome.",
            ),
            ViewColumn(
                "seconds_to_outcome",
                "DOUBLE",
                "From the cut to the outcome. NULL where value is false.",
            ),
            ViewColumn(
                "prediction_time_utc", "TIMESTAMP", "The cut in UTC. NULL without a time zone."
            ),
            ViewColumn(
                "in_past", "BOOLEAN", "Whether the subject already had the outcome at the cut."
            ),
            *_LATER_LABEL_COLUMNS,
        ),
        partitions=_labelled,
        file="labels.parquet",
        select=_labels,
    ),
)


NOTE_VIEWS = (
    View(
        name="note_tokens",
        comment="A token of a note in a timeline, with its raw span. A marker has no span.",
        columns=(
            DATASET,
            TOKENIZER,
            SUBJECT,
            ViewColumn("position", "BIGINT", "The token's place in its timeline, as in tokens."),
            CORPUS,
            DOCUMENT,
            ViewColumn(
                "subword_position", "BIGINT", "Its place in its document, as in text_tokens."
            ),
            RAW_START,
            RAW_END,
        ),
        partitions=_pairs,
        file="note_tokens.parquet",
        select=_note_tokens,
    ),
)
