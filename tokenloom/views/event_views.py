"""The views over events, tokenizers, timelines, their notes and their labels."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.events.learned import WITHHELD
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_KEY
from tokenloom.events.transfer.report import CODES_FILE
from tokenloom.io.collated import DESCRIPTIONS_FILE, EVENTS_FILE, SPLITS_FILE
from tokenloom.io.publishing import publish
from tokenloom.views import columns
from tokenloom.views.catalog import (
    Outputs,
    ParquetFile,
    Partition,
    View,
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
    """Tell whether a folder of timelines has a copy of the lookup that decodes them."""
    return _decodes(folder / KEPT_FILE, folder)


def keep_lookups(outputs: Outputs) -> None:
    """Copy each tokenizer's lookup beside the timelines that were made with it."""
    for pair in _pairs(outputs):
        if not has_kept_lookup(pair.folder) and _decodes(_current_lookup(pair), pair.folder):
            with publish(pair.folder) as staging:
                shutil.copyfile(_current_lookup(pair), staging.path(KEPT_FILE))


def _decodes(lookup: Path, folder: Path) -> bool:
    """Tell whether the folder's timelines were made with this lookup."""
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
    """Select the tokens and their words, from whichever lookup has the timelines' fingerprint."""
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
    optional = ", ".join(
        f"{file.column(name)} AS {name}" for name, _, _ in columns.OPTIONAL_IN_LABELS
    )
    return f"""
        SELECT subject_id, split, outcome, value, censored, seconds_to_outcome, in_past, {optional},
            {zone.wall("stored.prediction_time")} AS prediction_time,
            {zone.utc("stored.prediction_time")} AS prediction_time_utc
        FROM {file.rows} AS stored"""


def _note_tokens(file: ParquetFile, _: Partition) -> str:
    # Lists count from 1, so the indices of both markers fall outside them and give NULL.
    return f"""
        SELECT subject_id, position + item AS position, corpus, document_id,
            subword_positions[item] AS subword_position,
            raw_starts[item] AS raw_start,
            raw_ends[item] AS raw_end
        FROM (SELECT *, unnest(range(len(raw_starts) + 2)) AS item FROM {file.rows})"""


EVENT_VIEWS = (
    View(
        name="events",
        comment="An event, as the dataset gives it.",
        columns=columns.EVENTS,
        partitions=_datasets,
        file=EVENTS_FILE,
        select=_events,
    ),
    View(
        name="subject_splits",
        comment="A subject and its split.",
        columns=columns.SUBJECT_SPLITS,
        partitions=_datasets,
        file=SPLITS_FILE,
    ),
    View(
        name="codes",
        comment="A code in words, with its parents. Join it USING (dataset, code).",
        columns=columns.CODES,
        partitions=_datasets,
        file=DESCRIPTIONS_FILE,
    ),
    View(
        name="bins",
        comment="A bin of a code: lower <= value < upper, and its count of training values.",
        columns=columns.BINS,
        partitions=_tokenizers,
        file="bins.parquet",
        select=_bins,
    ),
    View(
        name="lookup",
        comment="A word, its token and its count in the training split.",
        columns=columns.LOOKUP,
        partitions=_tokenizers,
        file="lookup.parquet",
    ),
    View(
        name="tokens_times",
        comment="A timeline, as lists of tokens and times.",
        columns=columns.TOKENS_TIMES,
        partitions=_pairs,
        file=TIMELINES_FILE,
        select=_tokens_times,
    ),
    View(
        name="tokens",
        comment="A token of a timeline, decoded. Positions count from 0.",
        columns=columns.TOKENS,
        partitions=lambda outputs: _pairs(outputs, [*outputs.pairs, *outputs.superseded]),
        file=TIMELINES_FILE,
        select=_tokens,
    ),
    View(
        name="transfer",
        comment="A code of a dataset, and how well a tokenizer fits it. Most have no flag.",
        columns=columns.TRANSFER,
        partitions=lambda outputs: _pairs(outputs, outputs.reports),
        file=CODES_FILE,
    ),
)


LABEL_VIEWS = (
    View(
        name="labels",
        comment="A label: an outcome of a subject, at one of a task's prediction times.",
        columns=columns.LABELS,
        partitions=_labelled,
        file="labels.parquet",
        select=_labels,
    ),
)


NOTE_VIEWS = (
    View(
        name="note_tokens",
        comment="A token of a note in a timeline, with its raw span. A marker has no span.",
        columns=columns.NOTE_TOKENS,
        partitions=_pairs,
        file="note_tokens.parquet",
        select=_note_tokens,
    ),
)
