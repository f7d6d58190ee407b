"""Exact counts of the target's events and tokens, by code, split and prefix."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow.compute as pc

from tokenloom.events.engine.binning import NO_BIN
from tokenloom.events.engine.chunks import StoredRun
from tokenloom.events.engine.jobs import Binned
from tokenloom.events.engine.planning import Plan
from tokenloom.events.engine.shards import Shard, order_shard
from tokenloom.events.engine.word_table import NO_WORD
from tokenloom.events.learned import Learned
from tokenloom.events.stored import NO_SPLIT, SplitSummary
from tokenloom.events.words import PREFIX_END
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints, Mask
from tokenloom.support.compute import Compute

VERSION_FOOTER = "(ends, clocks, spacers)"
NO_PREFIX = "(no prefix)"


@dataclass(frozen=True)
class Tally:
    """Entry i of every array is about `codes[i]`, except in `used`, which goes by token."""

    codes: list[str]
    events: Ints
    unknown_events: Ints
    tokens: Ints
    unknown_tokens: Ints
    values: Ints  # that got a bin
    dropped: Ints  # values outside the plausible range
    place_in_bins: Ints  # or -1
    used: Mask


@dataclass(frozen=True)
class Cell:
    split: str
    prefix: str
    tokens: int
    unknown_tokens: int


def tally_codes(binned: Binned, learned: Learned, tokens: Ints) -> Tally:
    """`tokens` are those of each rank in the phrasebook."""
    phrases, codes = binned.phrases, binned.stems.codes.to_pylist()
    code = binned.stems.code[phrases.stem]
    of_phrase = tokens[binned.book.of_phrase]
    widths, unknown = _sizes(of_phrase).T
    weights = (1, unknown > 0, widths, unknown, phrases.bin != NO_BIN)
    events, unknown_events, all_tokens, unknown_tokens, values = (
        arrays.totals(code, phrases.events * weight, len(codes)) for weight in weights
    )
    outside = binned.dataset.flaws.get("out_of_range", Counter[str]())
    dropped = np.array([outside.get(name, 0) for name in codes], np.int64)
    places = np.full(len(codes), -1)
    places[code] = phrases.place_in_bins
    used = np.zeros(len(learned.lookup), np.bool_)
    used[of_phrase[of_phrase > 0]] = True
    return Tally(
        codes, events, unknown_events, all_tokens, unknown_tokens, values, dropped, places, used
    )


def tally_cells(
    binned: Binned,
    learned: Learned,
    tokens: Ints,
    written: dict[str, SplitSummary] | None,
    compute: Compute,
) -> list[Cell]:
    """Tokens by split and prefix. The totals of `written` timelines save counting their marks."""
    dataset, codes = binned.dataset, binned.stems.codes
    splits = dataset.roster.subjects["split"].combine_chunks().fill_null(NO_SPLIT)
    splits = splits.dictionary_encode()
    before = pc.list_element(pc.split_pattern(codes, PREFIX_END, max_splits=1), 0)
    prefixes = pc.if_else(pc.match_substring(codes, PREFIX_END), before, NO_PREFIX)
    prefixes = prefixes.dictionary_encode()
    split_names, prefix_names = splits.dictionary.to_pylist(), prefixes.dictionary.to_pylist()
    split_of = splits.indices.to_numpy().astype(np.int64)
    prefix_of = prefixes.indices.to_numpy()[binned.stems.code[binned.phrases.stem]]
    sizes = _sizes(tokens)
    of_phrase = sizes[binned.book.of_phrase]

    counts = np.zeros((2, len(split_names), len(prefix_names) + 1), np.int64)
    for split, phrase, events in compute.spread(
        "Counting unknown tokens",
        partial(_count_run, split_of, binned.phrases.of_key),
        dataset.runs,
    ):
        cells = split * counts.shape[2] + prefix_of[phrase]
        for total, size in zip(counts, of_phrase[phrase].T, strict=True):
            np.add.at(total.reshape(-1), cells, events * size)

    if written is not None:
        for at, name in enumerate(split_names):
            if whole := written.get(name):
                counts[:, at, -1] = (whole.tokens, whole.unknown_tokens) - counts[:, at].sum(1)
    elif learned.settings.insert_clocks or learned.settings.insert_spacers:
        whole_counts = _count_timelines(binned, learned, sizes, split_of, counts.shape[1], compute)
        counts[:, :, -1] = whole_counts - counts.sum(2)
    else:
        timelines = np.bincount(split_of[dataset.spans.events > 0], minlength=len(split_names))
        counts[:, :, -1] = np.outer(sizes[binned.book.begin] + sizes[binned.book.end], timelines)
    prefix_names.append(VERSION_FOOTER)
    found = [
        Cell(split_names[split], prefix_names[prefix], *counts[:, split, prefix].tolist())
        for split, prefix in np.argwhere(counts[0])
    ]
    return sorted(found, key=lambda cell: (cell.split, cell.prefix))


def _sizes(tokens: Ints) -> Ints:
    """For each row, its number of tokens and of unknown ones."""
    return np.column_stack([(tokens != NO_WORD).sum(axis=1), (tokens == 0).sum(axis=1)])


def _count_run(split_of: Ints, phrase_of_key: Ints, run: StoredRun) -> tuple[Ints, Ints, Ints]:
    """The pairs of split and phrase in a run, and the events of each."""
    width = len(phrase_of_key)
    pairs = run.by_row(split_of * width)
    pairs += run["keys"]
    found, events = arrays.counted(pairs, (int(split_of.max()) + 1) * width)
    return found // width, phrase_of_key[found % width], events


def _count_timelines(
    binned: Binned, learned: Learned, sizes: Ints, split_of: Ints, splits: int, compute: Compute
) -> Ints:
    """Clocks and spacers exist only in ordered timelines, so those are made to count them."""
    order = partial(order_shard, binned.dataset, binned.book, learned.settings)
    count = partial(_count_shard, order, sizes, split_of, splits)
    counts = compute.spread("Counting marks", count, binned.shards)
    return sum(counts, np.zeros((2, splits), np.int64))


def _count_shard(
    order: Callable[[Plan], Shard], sizes: Ints, split_of: Ints, splits: int, plan: Plan
) -> Ints:
    shard = order(plan)
    starts = arrays.offsets_of(shard.lengths)[:-1]
    sums = (np.add.reduceat(size.take(shard.ranks), starts) for size in sizes.T)
    return np.array([arrays.totals(split_of[plan.subjects], each, splits) for each in sums])
