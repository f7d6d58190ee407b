"""What timelines cannot tell, read from the events: unknown words, and first times after birth."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import translate

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.collated.events_file import EventsFile
from tokenloom.events.code_rules import MAX_BINS
from tokenloom.events.learned import Learned
from tokenloom.events.readable.bin_steps import bin_data
from tokenloom.events.readable.frames import bins_frame
from tokenloom.events.readable.word_steps import get_pretokenized
from tokenloom.events.words import BIRTH
from tokenloom.support.compute import Compute

_SCHEMA = pl.Schema({"subject_id": pl.String, "time": pl.Int64, "word": pl.String})
_HAS_CODE = pl.col("code").cast(pl.String).str.strip_chars() != ""


@dataclass(frozen=True)
class Unseen:
    """`events` has `subject_id` as text, `time` as an integer or null, and `word`."""

    events: pl.DataFrame
    has_births: bool


def matching(words: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """A word with brackets in it may also be given as it is spelled."""
    match, spelled = re.compile("|".join(map(translate, patterns))).fullmatch, set(patterns)
    return [word for word in words if word in spelled or match(word)] if patterns else []


def find_unseen(
    file: EventsFile, patterns: Sequence[str], learned: Learned, compute: Compute
) -> Unseen:
    """The events whose words match a pattern and have no token, spelled as the tokenizer does."""
    settings, bins = learned.settings, bins_frame(learned.bins, learned.settings.n_bins)
    # A word starts with its code, or is a beginning of it, so most codes need no spelling.
    openings = tuple(re.split(r"[*?\[]", pattern)[0] for pattern in patterns)

    def may_match(code: str) -> bool:
        return code.startswith(openings) or any(each.startswith(f"{code}_") for each in openings)

    def wanted(words: Iterable[str]) -> list[str]:
        return matching((word for word in words if not learned.lookup.token(word)), patterns)

    any_value = not settings.fused and wanted(f"Q{index}" for index in range(MAX_BINS))

    def search(table: pa.Table) -> Unseen:
        codes, texts = table["code"].chunk(0), table["text_value"].chunk(0)
        names = codes.dictionary.to_pylist()
        rows = pa.array(map(may_match, names), pa.bool_()).take(codes.indices)
        if not settings.fused:
            chosen = pa.array(wanted(texts.dictionary.to_pylist()), pa.string())
            rows = pc.or_kleene(rows, pc.is_in(texts.dictionary, chosen).take(texts.indices))
        if any_value:
            rows = pc.or_kleene(rows, table["numeric_value"].is_valid())
        if not pc.any(rows).as_py():
            return Unseen(_SCHEMA.to_frame(), BIRTH in names)
        events = bin_data(_frame(table.filter(rows)).filter(_HAS_CODE), bins, settings)
        words = (
            get_pretokenized(events, settings)
            .select("subject_id", "time", word="to_tokenize")
            .explode("word")
            .collect()
        )
        found = words.filter(pl.col("word").is_in(wanted(words["word"].drop_nulls().unique())))
        return Unseen(found, BIRTH in names)

    def search_group(group: int) -> list[Unseen]:
        return [search(table) for table in file.read([group]) if len(table)]

    groups = compute.map("Finding outcomes", search_group, range(len(file.row_groups)))
    parts = [part for group in groups for part in group]
    events = pl.concat([_SCHEMA.to_frame(), *(part.events for part in parts)], rechunk=True)
    named = events.filter(pl.col("subject_id").str.strip_chars() != "")
    return Unseen(named, any(part.has_births for part in parts))


def first_times(file: EventsFile, compute: Compute) -> pl.DataFrame:
    """Each subject's first timed event other than a birth.

    In a timeline, static events share the time of birth, and look like timed ones.
    """

    def earliest(events: pl.LazyFrame) -> pl.DataFrame:
        return events.group_by("subject_id").agg(pl.col("time").min()).collect()

    def of_group(group: int) -> list[pl.DataFrame]:
        counted = _HAS_CODE & (pl.col("code") != BIRTH)
        tables = (table.select(["subject_id", "time", "code"]) for table in file.read([group]))
        return [earliest(_frame(table).filter(counted)) for table in tables]

    firsts = _SCHEMA.to_frame().drop("word")
    for parts in compute.map("Finding first events", of_group, range(len(file.row_groups))):
        firsts = pl.concat([firsts, *parts])
        if firsts.n_chunks() > 32:
            firsts = earliest(firsts.lazy()).rechunk()
    return earliest(firsts.lazy())


def _frame(table: pa.Table) -> pl.LazyFrame:
    plain = {"time": pa.int64(), "numeric_value": pa.float32()}
    schema = pa.schema((name, plain.get(name, pa.string())) for name in table.column_names)
    return pl.DataFrame(table.cast(schema)).lazy()
