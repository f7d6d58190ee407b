"""Counting the training subjects' words. Equals the readable step `get_lookup`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events import words as reserved
from tokenloom.events.engine.binning import NO_BIN, Phrases
from tokenloom.events.engine.planning import Plan
from tokenloom.events.engine.scan import Dataset
from tokenloom.events.engine.shards import order_shard
from tokenloom.events.engine.word_table import NO_WORD, Phrasebook
from tokenloom.events.learned import Bins, Learned, Lookup
from tokenloom.events.settings import TokenizerSettings
from tokenloom.io.spill import Column
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints
from tokenloom.support.compute import Compute


@dataclass(frozen=True)
class _Places:
    """Where a rank or phrase is counted, or -1. Bins are numbered through all codes."""

    phrase_of_key: Ints
    words_of_rank: Ints
    code_of_phrase: Ints
    bin_of_phrase: Ints
    marks: Ints
    codes: int
    bins: int


def learn_words(
    datasets: Sequence[tuple[Dataset, list[Plan]]],
    phrases: Phrases,
    book: Phrasebook,
    bins: Bins,
    settings: TokenizerSettings,
    compute: Compute,
    *,
    keep_order: bool = False,
) -> Learned:
    """With `keep_order`, shards that had to be ordered stay so in their plans, for writing."""
    bin_offsets = arrays.offsets_of(np.array([len(each) + 1 for each in bins.breaks], np.int64))
    code = np.where(phrases.bin == NO_BIN, -1, phrases.place_in_bins)
    places = _Places(
        phrases.of_key,
        book.counted_words,
        code,
        np.where(code < 0, -1, bin_offsets[code] + phrases.bin),
        np.append(book.of_clock, book.of_spacer),
        len(bins),
        int(bin_offsets[-1]),
    )
    sizes = (len(places.marks), len(book.words), places.codes, places.bins)
    of_marks, subjects, code_subjects, bin_subjects = totals = [
        np.zeros(n, np.int64) for n in sizes
    ]
    for dataset, shards in datasets:
        count = partial(_count_shard, dataset, book, settings, places, keep_order)
        results = compute.spread("Counting words", count, shards)
        for plan, (counted, ordered) in zip(shards, results, strict=True):
            plan.ordered = ordered
            for total, more in zip(totals, counted, strict=False):
                total += more

    by_rank = arrays.totals(book.of_phrase, phrases.training_events, len(book))
    by_rank[places.marks] = of_marks
    by_rank[[book.begin, book.end]] = subjects[book.spelling[book.begin, 0]]
    rank, part = np.nonzero(places.words_of_rank != NO_WORD)
    counts = arrays.totals(places.words_of_rank[rank, part], by_rank[rank], len(book.words))
    by_code = np.split(bin_subjects, bin_offsets[1:])[:-1]
    bins = replace(bins, subjects=[*by_code], code_subjects=code_subjects.tolist())
    return Learned(settings, bins, _lookup(book.words, counts, subjects, settings))


def _lookup(words: pa.Array, counts: Ints, subjects: Ints, settings: TokenizerSettings) -> Lookup:
    frequent = (counts >= settings.min_training_ct) & (subjects >= settings.min_training_subjects)
    kept = pc.and_(
        pc.or_(pa.array(frequent), _is_exempt(words)), pc.not_equal(words, reserved.UNKNOWN)
    )
    kept = kept.to_numpy(zero_copy_only=False) & (counts > 0)
    return Lookup(
        (reserved.UNKNOWN, *words.filter(kept).to_pylist()),
        (None, *counts[kept].tolist()),
        (None, *subjects[kept].tolist()),
    )


def _count_shard(
    dataset: Dataset,
    book: Phrasebook,
    settings: TokenizerSettings,
    places: _Places,
    keep_order: bool,
    plan: Plan,
) -> tuple[list[Ints], Mapping[str, Column] | None]:
    """Among training subjects: the count of each mark, and the subjects per word, code and bin."""
    shard = plan.subjects
    trains = dataset.roster.trains[shard]
    if not trains.any():
        return [], None
    width = len(places.phrase_of_key)
    members, lengths = plan.stretches(dataset)
    pairs = np.repeat(members * width, lengths)
    pairs += np.concatenate(plan.rows(dataset, "keys"))
    owners, keys = np.divmod(arrays.distinct(pairs, len(shard) * width), width)
    owners, phrases = owners[trains[owners]], places.phrase_of_key[keys[trains[owners]]]

    everyone = np.flatnonzero(trains)
    rank_owners: list[Ints] = [owners, everyone, everyone]
    ranks = [
        book.of_phrase[phrases],
        *(np.full(len(everyone), end) for end in (book.begin, book.end)),
    ]
    of_marks: Ints = np.zeros(0, np.int64)
    kept = None
    if marks := len(places.marks):
        # Clocks and spacers exist only in ordered timelines.
        ordered = order_shard(dataset, book, settings, plan)
        place = np.full(len(book), marks, np.min_scalar_type(marks))
        place[places.marks] = np.arange(marks)
        cells = np.repeat(np.arange(len(shard)) * (marks + 1), ordered.lengths)
        cells += place.take(ordered.ranks)
        counts = np.bincount(cells, minlength=len(shard) * (marks + 1)).reshape(len(shard), -1)
        having, mark = np.nonzero(counts[everyone, :marks])
        rank_owners.append(everyone[having])
        ranks.append(places.marks[mark])
        of_marks = counts[everyone, :marks].sum(axis=0)
        kept = dataset.shelf.keep(f"{plan.name}-ordered", **vars(ordered)) if keep_order else None
    words = places.words_of_rank[np.concatenate(ranks)]
    return [
        of_marks,
        _subjects_of_each(np.concatenate(rank_owners)[:, None], words, len(book.words)),
        _subjects_of_each(owners, places.code_of_phrase[phrases], places.codes),
        _subjects_of_each(owners, places.bin_of_phrase[phrases], places.bins),
    ], kept


def _subjects_of_each(owners: Ints, things: Ints, size: int) -> Ints:
    keys = (owners * size + things)[things >= 0]
    pairs = arrays.distinct(keys, (int(owners.max()) + 1) * size)
    return np.bincount(pairs % max(size, 1), minlength=size)


def _is_exempt(words: pa.Array) -> pa.Array:
    """The words that give a timeline its shape stay, however rare."""
    ends = f"{reserved.BEGIN}|{reserved.END}"
    marks = f"{reserved.CLOCK_PREFIX}|{reserved.SPACER_PREFIX}"
    return pc.match_substring_regex(words, f"^(({ends})$|({marks}){reserved.PREFIX_END})")
