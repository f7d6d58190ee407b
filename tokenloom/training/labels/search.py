"""Searching the events for what timelines cannot tell: the words that have no token."""

import glob
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.engine.chunks import EventChunk
from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.value_keys import NO_VALUE_BITS
from tokenloom.events.learned import Learned
from tokenloom.events.patterns import matching
from tokenloom.events.reference.frames import bins_frame
from tokenloom.events.reference.steps import bin_data, get_pretokenized
from tokenloom.events.settings import MAX_BINS, TokenizerSettings
from tokenloom.io.time_checks import BIRTH_OR_DEATH_IN_ANY_SPELLING
from tokenloom.support.arrays import Mask
from tokenloom.support.compute import Compute

_WORDS = pl.Schema({"subject": pl.Int32, "time": pl.Int64, "word": pl.String})
_ROWS_PER_SEARCH = 100_000  # Making words has a fixed cost, so matches are gathered first.


@dataclass(frozen=True)
class EventSearch:
    """What one pass over the events found.

    `words` has the matching words that tokens cannot be relied on for: each with the number of its
    `subject`, its `time` as an integer or NO_TIME, and the `word`.

    `near_misses` has a counter for each list of patterns. It counts the events that the list would
    match but for a bin or text, by the wider pattern that does match them.
    """

    near_misses: list[Counter[str]]
    words: pl.DataFrame
    births_and_deaths: Counter[str]  # by code, in any spelling
    codes: set[str]  # of the events that a pattern may match


def tokens_are_exact(settings: TokenizerSettings) -> bool:
    """Whether a token always means that the event had its very word, whatever training saw."""
    return settings.bin_codes_without_breaks and not settings.falls_back


def search_events(
    chunks: Sequence[EventChunk],
    code_texts: CodeTexts,
    pattern_lists: Sequence[Sequence[str]],
    learned: Learned,
    compute: Compute,
) -> EventSearch:
    """Find the events whose words match a pattern, and count the births and deaths.

    Most rows are ruled out by their code and text, and `search` makes words of the rest.
    """
    patterns = [pattern for each in pattern_lists for pattern in each]
    exact = tokens_are_exact(learned.settings)
    # Otherwise an event's word would have a bin only if training had a value for its code.
    settings = learned.settings.model_copy(update={"bin_codes_without_breaks": True})
    bins = bins_frame(learned.bins, settings.n_bins)

    def wanted(words: Iterable[str]) -> list[str]:
        return matching((w for w in words if not (exact and learned.lookup.token(w))), patterns)

    any_value = not settings.fused and wanted(f"Q{index}" for index in range(MAX_BINS))

    may_match = _codes_that_may_match(code_texts.codes, patterns)[code_texts.code]
    if not settings.fused:
        texts = code_texts.texts
        chosen = pc.is_in(texts, pa.array(wanted(texts.drop_null().to_pylist()), texts.type))
        may_match |= chosen.to_numpy(zero_copy_only=False)[code_texts.text]

    def candidates() -> Iterator[pa.Table]:
        waiting: list[pa.Table] = []
        for done, chunk in enumerate(chunks, 1):
            waiting += _candidates(chunk, may_match, bool(any_value))
            if waiting and (done == len(chunks) or sum(map(len, waiting)) >= _ROWS_PER_SEARCH):
                yield pa.concat_tables(waiting)
                waiting = []
            compute.progress("Finding outcomes", done, len(chunks))

    def search(table: pa.Table) -> EventSearch:
        code_text = table["code_text"].to_numpy()
        rows = pl.DataFrame(table).with_columns(
            code=pl.Series(code_texts.codes.take(code_texts.code[code_text])),
            text_value=pl.Series(code_texts.texts.take(code_texts.text[code_text])),
        )
        events = get_pretokenized(bin_data(rows.lazy(), bins, settings), settings).collect()
        words = events.select("subject", "time", word="to_tokenize").explode("word")
        codes = rows["code"].value_counts()
        standard = codes.filter(pl.col("code").str.contains(BIRTH_OR_DEATH_IN_ANY_SPELLING))
        no_misses = [Counter[str]() for _ in pattern_lists]
        return EventSearch(
            _near_misses(events, pattern_lists) if settings.fused else no_misses,
            words.filter(pl.col("word").is_in(wanted(words["word"].drop_nulls().unique()))),
            Counter(dict(standard.iter_rows())),
            set(codes["code"]),
        )

    parts = list(compute.stream(search, candidates()))
    return EventSearch(
        [sum((p.near_misses[i] for p in parts), Counter()) for i in range(len(pattern_lists))],
        pl.concat([_WORDS.to_frame(), *(part.words for part in parts)], rechunk=True),
        sum((part.births_and_deaths for part in parts), Counter()),
        set().union(*(part.codes for part in parts)),
    )


def _codes_that_may_match(codes: pa.Array, patterns: Sequence[str]) -> Mask:
    """Mark births, deaths and the codes that could start a word which matches a pattern.

    >>> _codes_that_may_match(pa.array(["RX", "RX_iv_K", "HR"]), ["RX_iv*"]).tolist()
    [True, True, False]
    """
    prefixes = {re.split(r"[*?\[]", pattern)[0] for pattern in patterns}
    shorter = [each[:at] for each in prefixes for at, letter in enumerate(each) if letter == "_"]
    found = pc.match_substring_regex(codes, BIRTH_OR_DEATH_IN_ANY_SPELLING)
    found = pc.or_(found, pc.is_in(codes, pa.array(shorter, codes.type)))
    for prefix in prefixes:
        found = pc.or_(found, pc.starts_with(codes, prefix))
    return np.array(found, bool)


def _candidates(chunk: EventChunk, may_match: Mask, any_value: bool) -> list[pa.Table]:
    """Give the rows whose code-text may match, if there are any. `any_value` adds all values."""
    code_text_ids = chunk["code_text_ids"]
    if not (any_value or may_match[code_text_ids].any()):
        return []
    local_ids, values = chunk["local_ids"], chunk["values"]
    chosen = may_match[code_text_ids].take(local_ids)
    if any_value:
        chosen |= values.view(np.uint32) != NO_VALUE_BITS
    rows = np.flatnonzero(chosen)
    values = values[rows]
    columns = {
        "subject": chunk["subjects"][chunk["offsets"].searchsorted(rows, "right") - 1],
        "time": chunk["times"][rows],
        "code_text": code_text_ids[local_ids[rows]],
        "numeric_value": pa.array(values, mask=values.view(np.uint32) == NO_VALUE_BITS),
    }
    return [pa.table(columns)] if len(rows) else []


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
