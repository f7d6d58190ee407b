"""The views over events, tokenizers and timelines."""

from tokenloom.events.bins import WITHHELD
from tokenloom.events.transfer.files import CODES_FILE
from tokenloom.views.catalog import (
    Partition,
    View,
    datasets,
    pairs,
    reports,
    tokenizer_folder,
    tokenizers,
)
from tokenloom.views.decoding import or_refuse, same_fingerprint, strings_by_token
from tokenloom.views.stored import Stored

FINGERPRINT_KEY = "tokenloom.tokenizer"


def _events(file: Stored, _: Partition) -> str:
    time, clock = file.column("time"), file.clock("time")
    return f"""
        SELECT {file.column("subject_id")} AS subject_id,
            {clock.wall(time)} AS time,
            {file.column("code")} AS code,
            {file.column("numeric_value")} AS numeric_value,
            {file.column("text_value")} AS text_value,
            {clock.utc(time)} AS time_utc
        FROM {file.rows}"""


def _as_stored(file: Stored, _: Partition) -> str:
    return f"FROM {file.rows}"


def _bins(file: Stored, _: Partition) -> str:
    return f"""
        SELECT code, bin,
            coalesce(breaks[bin], '-inf'::FLOAT) AS lower,
            coalesce(breaks[bin + 1], 'inf'::FLOAT) AS upper,
            nullif(counts[bin + 1], {WITHHELD}) AS count
        FROM (SELECT *, unnest(range(len(breaks) + 1)) AS bin FROM {file.rows})"""


def _tokens_times(file: Stored, _: Partition) -> str:
    clock = file.clock("times")
    in_utc = f"list_transform(times, lambda t: {clock.utc('t')})" if clock.zone else "NULL"
    return f"""
        SELECT subject_id, tokens,
            list_transform(times, lambda t: {clock.wall("t")}) AS times,
            {in_utc} AS times_utc
        FROM {file.rows}"""


def _tokens(file: Stored, pair: Partition) -> str:
    lookup = tokenizer_folder(pair.root, pair.keys["tokenizer"]) / "lookup.parquet"
    if lookup.is_file():
        words = strings_by_token(Stored.open(lookup).rows, "word")
        same_tokenizer = same_fingerprint(FINGERPRINT_KEY, file.path, lookup)
    else:
        words, same_tokenizer = "[]::VARCHAR[]", "false"
    refusal = (
        f"The timelines of {pair.folder.name} were not made with the lookup that is stored now, "
        "so they cannot be decoded. Run again: tokenloom run"
    )
    clock = file.clock("times")
    # Only positions are unnested, so a query that asks for no times does not read them.
    return f"""
        SELECT subject_id, position,
            {clock.wall("times[position + 1]")} AS time,
            tokens[position + 1] AS token,
            words[tokens[position + 1] + 1] AS word,
            {clock.utc("times[position + 1]")} AS time_utc
        FROM (
            SELECT subject_id, tokens, times, words, unnest(range(len(tokens))) AS position
            FROM {file.rows}, (SELECT {words} AS words)
            WHERE {or_refuse(same_tokenizer, refusal)}
        )"""


_PAIR = {"dataset": "VARCHAR", "tokenizer": "VARCHAR"}

EVENT_VIEWS = (
    View(
        name="events",
        comment="An event, as the dataset gives it.",
        columns={
            "dataset": "VARCHAR",
            "subject_id": "VARCHAR",
            "time": "TIMESTAMP",
            "code": "VARCHAR",
            "numeric_value": "FLOAT",
            "text_value": "VARCHAR",
            "time_utc": "TIMESTAMP",
        },
        partitions=datasets,
        file="meds.parquet",
        select=_events,
    ),
    View(
        name="subject_splits",
        comment="A subject and its split.",
        columns={"dataset": "VARCHAR", "subject_id": "VARCHAR", "split": "VARCHAR"},
        partitions=datasets,
        file="subject_splits.parquet",
        select=_as_stored,
    ),
    View(
        name="codes",
        comment="A code that a MEDS dataset describes. Join it USING (dataset, code).",
        columns={
            "dataset": "VARCHAR",
            "code": "VARCHAR",
            "description": "VARCHAR",
            "parent_codes": "VARCHAR[]",
        },
        partitions=datasets,
        file="code_descriptions.parquet",
        select=_as_stored,
    ),
    View(
        name="bins",
        comment="A bin of a code: lower <= value < upper, and its count of training values.",
        columns={
            "tokenizer": "VARCHAR",
            "code": "VARCHAR",
            "bin": "INTEGER",
            "lower": "FLOAT",
            "upper": "FLOAT",
            "count": "BIGINT",
        },
        partitions=tokenizers,
        file="bins.parquet",
        select=_bins,
    ),
    View(
        name="lookup",
        comment="A word, its token and its count in the training split.",
        columns={"tokenizer": "VARCHAR", "word": "VARCHAR", "token": "UINTEGER", "count": "BIGINT"},
        partitions=tokenizers,
        file="lookup.parquet",
        select=_as_stored,
    ),
    View(
        name="tokens_times",
        comment="A timeline, as lists of tokens and times.",
        columns={
            **_PAIR,
            "subject_id": "VARCHAR",
            "tokens": "UINTEGER[]",
            "times": "TIMESTAMP[]",
            "times_utc": "TIMESTAMP[]",
        },
        partitions=pairs,
        file="tokens_times.parquet",
        select=_tokens_times,
    ),
    View(
        name="tokens",
        comment="A token of a timeline, decoded. Positions count from 0.",
        columns={
            **_PAIR,
            "subject_id": "VARCHAR",
            "position": "BIGINT",
            "time": "TIMESTAMP",
            "token": "UINTEGER",
            "word": "VARCHAR",
            "time_utc": "TIMESTAMP",
        },
        partitions=pairs,
        file="tokens_times.parquet",
        select=_tokens,
    ),
    View(
        name="transfer",
        comment="A code of a dataset, and how well a tokenizer fits it. Most have no flag.",
        columns={
            **_PAIR,
            "code": "VARCHAR",
            "events": "BIGINT",
            "unknown_rate": "DOUBLE",
            "flag": "VARCHAR",
            "reason": "VARCHAR",
        },
        partitions=reports,
        file=CODES_FILE,
        select=_as_stored,
    ),
)
