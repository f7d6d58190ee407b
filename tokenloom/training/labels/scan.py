"""Reading from the events what timelines cannot tell: words with no token, births and deaths."""

import glob
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.learned import Learned
from tokenloom.events.patterns import matching
from tokenloom.events.reference.frames import bins_frame
from tokenloom.events.reference.steps import bin_data, get_pretokenized
from tokenloom.events.settings import MAX_BINS, TokenizerSettings
from tokenloom.io.collated import EventsFile
from tokenloom.io.time_checks import BIRTH, BIRTH_OR_DEATH_IN_ANY_SPELLING
from tokenloom.support.compute import Compute

_SCHEMA = pl.Schema({"subject_id": pl.String, "time": pl.Int64, "word": pl.String})
_HAS_CODE = pl.col("code").cast(pl.String).str.strip_chars() != ""
_ROWS_PER_TASK = 500_000
_ROWS_PER_SEARCH = 100_000  # Making words has a fixed cost, so matches are gathered first.


@dataclass(frozen=True)
class EventSearch:
    """What one pass over the events found.

    `words` has the matching words that tokens cannot be relied on for. It and `births_and_deaths`
    have the columns `subject_id` as text, `time` as an integer or null, and `word`.

    `near_misses` has a counter for each list of patterns. It counts the events that the list would
    match but for a bin or text, by the wider pattern that does match them.
    """

    near_misses: list[Counter[str]]
    words: pl.DataFrame
    births_and_deaths: pl.DataFrame
    codes: set[str]  # of the events that a pattern may match


def tokens_are_exact(settings: TokenizerSettings) -> bool:
    """Whether a token always means that the event had its very word, whatever training saw."""
    return settings.bin_codes_without_breaks and not settings.fall_back_to_code


def search_events(
    file: EventsFile, pattern_lists: Sequence[Sequence[str]], learned: Learned, compute: Compute
) -> EventSearch:
    """Find the events whose words match a pattern, and collect the births and deaths.

    `candidates` rules out most rows by their code, and `search` makes words of the rest.
    """
    patterns = [pattern for each in pattern_lists for pattern in each]
    exact = tokens_are_exact(learned.settings)
    # Otherwise an event's word would have a bin only if training had a value for its code.
    settings = learned.settings.model_copy(update={"bin_codes_without_breaks": True})
    bins = bins_frame(learned.bins, settings.n_bins)
    # A word starts with its code, or is a beginning of it, so most codes are ruled out at once.
    prefixes = {re.split(r"[*?\[]", pattern)[0] for pattern in patterns}
    shorter = [each[:at] for each in prefixes for at, letter in enumerate(each) if letter == "_"]
    whole_codes = pa.array(shorter, pa.string())

    def may_match(codes: pa.Array) -> pa.Array:
        found = pc.is_in(codes, whole_codes)
        for prefix in prefixes:
            found = pc.or_(found, pc.starts_with(codes, prefix))
        return found

    def wanted(words: Iterable[str]) -> list[str]:
        return matching((w for w in words if not (exact and learned.lookup.token(w))), patterns)

    any_value = not settings.fused and wanted(f"Q{index}" for index in range(MAX_BINS))

    def candidates(table: pa.Table) -> pa.Table:
        codes, texts = table["code"].chunk(0), table["text_value"].chunk(0)
        standard = pc.match_substring_regex(codes.dictionary, BIRTH_OR_DEATH_IN_ANY_SPELLING)
        rows = pc.or_(standard, may_match(codes.dictionary)).take(codes.indices)
        if not settings.fused:
            chosen = pa.array(wanted(texts.dictionary.to_pylist()), pa.string())
            rows = pc.or_kleene(rows, pc.is_in(texts.dictionary, chosen).take(texts.indices))
        if any_value:
            rows = pc.or_kleene(rows, table["numeric_value"].is_valid())
        return _decoded(table.filter(rows))

    def search(tables: list[pa.Table]) -> EventSearch:
        rows = pl.DataFrame(pa.concat_tables(tables))
        births_and_deaths = rows.filter(pl.col("code").str.contains(BIRTH_OR_DEATH_IN_ANY_SPELLING))
        binned = bin_data(rows.lazy().filter(_HAS_CODE), bins, settings)
        events = get_pretokenized(binned, settings).collect()
        words = events.select("subject_id", "time", word="to_tokenize").explode("word")
        no_misses = [Counter[str]() for _ in pattern_lists]
        return EventSearch(
            _near_misses(events, pattern_lists) if settings.fused else no_misses,
            words.filter(pl.col("word").is_in(wanted(words["word"].drop_nulls().unique()))),
            births_and_deaths.select("subject_id", "time", word="code"),
            set(events["code"].unique()),
        )

    def search_groups(groups: list[int]) -> list[EventSearch]:
        found, waiting = [], []
        for table in (table for group in groups for table in file.read([group])):
            if len(table) and len(chosen := candidates(table)):
                waiting.append(chosen)
            if sum(map(len, waiting)) >= _ROWS_PER_SEARCH:
                found.append(search(waiting))
                waiting = []
        return [*found, search(waiting)] if waiting else found

    task_of_group = np.cumsum(file.row_groups) // _ROWS_PER_TASK
    tasks = [np.flatnonzero(task_of_group == task).tolist() for task in np.unique(task_of_group)]
    parts = list(chain.from_iterable(compute.map("Finding outcomes", search_groups, tasks)))
    return EventSearch(
        [sum((p.near_misses[i] for p in parts), Counter()) for i in range(len(pattern_lists))],
        _joined(part.words for part in parts),
        _joined(part.births_and_deaths for part in parts),
        set().union(*(part.codes for part in parts)),
    )


def _joined(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    has_subject = pl.col("subject_id").str.strip_chars() != ""
    return pl.concat([_SCHEMA.to_frame(), *frames], rechunk=True).filter(has_subject)


def _near_misses(
    events: pl.DataFrame, pattern_lists: Sequence[Sequence[str]]
) -> list[Counter[str]]:
    """Count the fused words that match only without their bin or text. See `EventSearch`."""
    longer = events.filter(pl.any_horizontal(pl.col("binned_value", "text_value").is_not_null()))
    if longer.is_empty():
        return [Counter() for _ in pattern_lists]
    kinds = longer.group_by("code", "binned_value", "text_value").agg(
        pl.len(), pl.col("to_tokenize").first()
    )
    code, word = pl.col("code"), pl.col("to_tokenize")
    with_bin, with_text = code + "_" + pl.col("binned_value"), code + "_" + pl.col("text_value")
    forms = kinds.select(pl.concat_list(word, code, with_bin, with_text).alias("form"))
    every_form = forms.explode("form")["form"].drop_nulls().unique().to_list()

    def of_list(patterns: Sequence[str]) -> Counter[str]:
        hits = matching(every_form, patterns)
        shorter = pl.coalesce(pl.when(form.is_in(hits)).then(form) for form in (code, with_bin))
        missed = kinds.filter(~word.list.eval(pl.element().is_in(hits)).list.any())
        counts: Counter[str] = Counter()
        for start, count in missed.group_by(shorter).agg(pl.sum("len")).drop_nulls().rows():
            counts[f"{glob.escape(start)}*"] += count
        by_text = missed.filter(shorter.is_null(), with_text.is_in(hits))
        for name, text, count in by_text.select(code, "text_value", "len").rows():
            counts[f"{glob.escape(name)}*_{glob.escape(text)}"] += count
        return counts

    return [of_list(patterns) if patterns else Counter() for patterns in pattern_lists]


def first_times(file: EventsFile, compute: Compute) -> pl.DataFrame:
    """Find each subject's first timed event other than a birth.

    Timelines cannot tell: there, static events share the time of birth, and look like timed ones.
    """
    not_birth = pl.col("code") != BIRTH

    def earliest(events: pl.LazyFrame) -> pl.DataFrame:
        return events.group_by("subject_id").agg(pl.col("time").min()).collect()

    def of_group(group: int) -> list[pl.DataFrame]:
        return [earliest(_coded_events(table).filter(not_birth)) for table in file.read([group])]

    firsts = _SCHEMA.to_frame().drop("word")
    for parts in compute.map("Finding first events", of_group, range(len(file.row_groups))):
        firsts = pl.concat([firsts, *parts])
        if firsts.n_chunks() > 32:
            firsts = earliest(firsts.lazy()).rechunk()
    return earliest(firsts.lazy())


def events_of(file: EventsFile, ids: pa.Array, compute: Compute) -> pl.DataFrame:
    """Read `subject_id`, `time` and `code` of all the events of the subjects with these ids."""

    def of_group(group: int) -> list[pl.DataFrame]:
        found = []
        for table in filter(len, file.read([group])):
            subjects = table["subject_id"].chunk(0)
            theirs = pc.is_in(subjects.dictionary.cast(pa.string()), ids).take(subjects.indices)
            found.append(_coded_events(table.filter(theirs)).collect())
        return found

    groups = compute.map("Checking times", of_group, range(len(file.row_groups)))
    return pl.concat([part for parts in groups for part in parts], rechunk=True)


def _coded_events(table: pa.Table) -> pl.LazyFrame:
    events = _decoded(table.select(["subject_id", "time", "code"]))
    return pl.DataFrame(events).lazy().filter(_HAS_CODE)


def _decoded(table: pa.Table) -> pa.Table:
    plain = {"time": pa.int64(), "numeric_value": pa.float32()}
    schema = pa.schema((name, plain.get(name, pa.string())) for name in table.column_names)
    return table.cast(schema)
