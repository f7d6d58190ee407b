"""The views over events, tokenizers and timelines."""

from tokenloom.collated.dataset import EVENTS_FILE, SPLITS_FILE
from tokenloom.events.bins import WITHHELD
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_KEY
from tokenloom.events.transfer.files import CODES_FILE
from tokenloom.views.catalog import (
    Column,
    Partition,
    View,
    datasets,
    decodable,
    pairs,
    reports,
    tokenizers,
)
from tokenloom.views.columns import CODE, DATASET, SUBJECT, TIME, TIME_UTC, TOKEN, TOKENIZER, WORD
from tokenloom.views.decoding import or_refuse, same_fingerprint, strings_by_token
from tokenloom.views.kept_lookups import KEPT_FILE, present_lookup
from tokenloom.views.stored import Stored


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
    lookups = [path for path in (present_lookup(pair), pair.folder / KEPT_FILE) if path.is_file()]
    words = "NULL::VARCHAR[]"
    for lookup in reversed(lookups):
        fits = same_fingerprint(TOKENIZER_KEY, file.path, lookup)
        its_words = strings_by_token(Stored.open(lookup).rows, "word")
        words = f"CASE WHEN {fits} THEN {its_words} ELSE {words} END"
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
            WHERE {or_refuse("words IS NOT NULL", refusal)}
        )"""


EVENT_VIEWS = (
    View(
        name="events",
        comment="An event, as the dataset gives it.",
        columns=(
            DATASET,
            SUBJECT,
            TIME,
            CODE,
            Column("numeric_value", "FLOAT", "The event's number, if it has one."),
            Column("text_value", "VARCHAR", "The event's text, if it has one."),
            TIME_UTC,
        ),
        partitions=datasets,
        file=EVENTS_FILE,
        select=_events,
    ),
    View(
        name="subject_splits",
        comment="A subject and its split.",
        columns=(
            DATASET,
            SUBJECT,
            Column("split", "VARCHAR", "Tokenizers learn only from the subjects in train."),
        ),
        partitions=datasets,
        file=SPLITS_FILE,
        select=_as_stored,
    ),
    View(
        name="codes",
        comment="A code that a MEDS dataset describes. Join it USING (dataset, code).",
        columns=(
            DATASET,
            CODE,
            Column("description", "VARCHAR", "The code in words."),
            Column("parent_codes", "VARCHAR[]", "The broader codes that it belongs to."),
        ),
        partitions=datasets,
        file="code_descriptions.parquet",
        select=_as_stored,
    ),
    View(
        name="bins",
        comment="A bin of a code: lower <= value < upper, and its count of training values.",
        columns=(
            TOKENIZER,
            CODE,
            Column("bin", "INTEGER", "From 0 for the lowest values. Bin 3 is Q3 in a word."),
            Column("lower", "FLOAT", "The least value in the bin; -inf for the first."),
            Column("upper", "FLOAT", "The least value above the bin; inf for the last."),
            Column("count", "BIGINT", "Training values in the bin. NULL if unknown or withheld."),
        ),
        partitions=tokenizers,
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
            Column("count", "BIGINT", "Uses in the training split. NULL if unknown or withheld."),
        ),
        partitions=tokenizers,
        file="lookup.parquet",
        select=_as_stored,
    ),
    View(
        name="tokens_times",
        comment="A timeline, as lists of tokens and times.",
        columns=(
            DATASET,
            TOKENIZER,
            SUBJECT,
            Column("tokens", "UINTEGER[]", "The tokens in order. Position p is tokens[p + 1]."),
            Column("times", "TIMESTAMP[]", "Each token's time, on the dataset's own wall clock."),
            Column("times_utc", "TIMESTAMP[]", "The same in UTC. NULL without a time zone."),
        ),
        partitions=pairs,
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
            Column("position", "BIGINT", "The token's place in its timeline, from 0."),
            TIME,
            TOKEN,
            WORD,
            TIME_UTC,
        ),
        partitions=decodable,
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
            Column("events", "BIGINT", "The dataset's events with this code."),
            Column(
                "unknown_rate",
                "DOUBLE",
                "How much of the code is unknown to the tokenizer, from 0 to 1.",
            ),
            Column("flag", "VARCHAR", "The kind of finding, or NULL if there is none."),
            Column("reason", "VARCHAR", "The finding in words."),
        ),
        partitions=reports,
        file=CODES_FILE,
        select=_as_stored,
    ),
)
