"""Counting the training subjects' words. Equals the readable step `get_lookup`."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events import words as reserved
from tokenloom.events.lookup import Lookup
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.tuned import arrays
from tokenloom.events.tuned.arrays import Ints
from tokenloom.events.tuned.binning import Phrases
from tokenloom.events.tuned.phrasebook import NO_WORD, Phrasebook
from tokenloom.events.tuned.scan import Dataset
from tokenloom.events.tuned.shards import order_shard, plan_shards
from tokenloom.support.compute import Compute


def learn_words(
    datasets: Sequence[Dataset],
    phrases: Phrases,
    book: Phrasebook,
    settings: TokenizerSettings,
    compute: Compute,
) -> Lookup:
    by_rank = arrays.totals(book.of_phrase, phrases.training_events, len(book))
    marks = np.append(book.of_clock, book.of_spacer)
    if len(marks):
        # Clocks and spacers exist only in ordered timelines, so those are made once to count them.
        by_rank[marks] = 0
        for dataset in datasets:
            count = partial(_count_marks, dataset, book, settings, marks)
            shards = plan_shards(dataset, settings, compute.rows_per_task)
            by_rank[marks] += sum(compute.map("Counting clocks and spacers", count, shards))
    timelines = sum(np.count_nonzero(d.spans.events[d.roster.trains]) for d in datasets)
    by_rank[[book.begin, book.end]] = timelines

    rank, part = np.nonzero(book.spelling != NO_WORD)
    counts = arrays.totals(book.spelling[rank, part], by_rank[rank], len(book.words))
    frequent = pc.or_(pa.array(counts >= settings.min_training_ct), _is_exempt(book.words))
    kept = pc.and_(frequent, pc.not_equal(book.words, reserved.UNKNOWN))
    kept = kept.to_numpy(zero_copy_only=False) & (counts > 0)
    return Lookup(
        (reserved.UNKNOWN, *book.words.filter(kept).to_pylist()), (None, *counts[kept].tolist())
    )


def _count_marks(
    dataset: Dataset, book: Phrasebook, settings: TokenizerSettings, marks: Ints, subjects: Ints
) -> Ints:
    trains = dataset.roster.trains[subjects]
    if not trains.any():
        return np.zeros(len(marks), np.int64)
    shard = order_shard(dataset, book, settings, subjects)
    return np.bincount(shard.ranks[np.repeat(trains, shard.lengths)], minlength=len(book))[marks]


def _is_exempt(words: pa.Array) -> pa.Array:
    """The words that give a timeline its shape stay, however rare."""
    ends = f"{reserved.BEGIN}|{reserved.END}"
    marks = f"{reserved.CLOCK_PREFIX}|{reserved.SPACER_PREFIX}"
    return pc.match_substring_regex(words, f"^(({ends})$|({marks}){reserved.PREFIX_END})")
