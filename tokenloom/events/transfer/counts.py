"""Exact counts of the target's events and tokens, by code, split and prefix."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow.compute as pc

from tokenloom.events.engine.binning import NO_BIN
from tokenloom.events.engine.chunks import EventChunk
from tokenloom.events.engine.jobs import BinnedDataset
from tokenloom.events.engine.planning import ShardPlan
from tokenloom.events.engine.shards import OrderedShard, order_shard
from tokenloom.events.engine.word_table import NO_WORD
from tokenloom.events.learned import Learned
from tokenloom.events.transfer.report import Rate
from tokenloom.events.words import PREFIX_END
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints, Mask
from tokenloom.support.compute import Compute

_ADDED_TOKENS = "(ends, clocks, spacers)"
_NO_PREFIX = "(no prefix)"


@dataclass(frozen=True)
class CodeCounts:
    """The target's counts for each of `codes`. `used` alone has an entry per token instead.

    `own_tokens` counts the events with no unknown token, apart from those that took an ancestor's.
    """

    codes: list[str]
    events: Ints
    unknown_events: Ints
    own_tokens: Ints
    tokens: Ints
    unknown_tokens: Ints
    values: Ints  # that got a bin
    dropped: Ints  # values outside the plausible range
    index_in_bins: Ints  # or -1
    used: Mask


def count_codes(binned: BinnedDataset, learned: Learned, tokens: Ints) -> CodeCounts:
    """Count each code's events, tokens and values. `tokens` has those of each word table rank."""
    event_types, codes = binned.event_types, binned.code_texts.codes.to_pylist()
    code = binned.code_texts.code[event_types.code_text]
    word_table = binned.word_table
    of_type = tokens[word_table.rank_of_type]
    widths, unknown = _sizes(of_type).T
    own = (unknown == 0) & ~word_table.takes_ancestor(learned.lookup)[word_table.rank_of_type]
    weights = (1, unknown > 0, own, widths, unknown, event_types.bin != NO_BIN)
    events, unknown_events, own_tokens, all_tokens, unknown_tokens, values = (
        arrays.totals(code, event_types.events * weight, len(codes)) for weight in weights
    )
    outside = binned.dataset.anomalies.get("out_of_range", Counter[str]())
    dropped = np.array([outside.get(name, 0) for name in codes], np.int64)
    indices = np.full(len(codes), -1)
    indices[code] = event_types.index_in_bins
    used = np.zeros(len(learned.lookup), np.bool_)
    used[of_type[of_type > 0]] = True
    ancestors = word_table.words.take(np.unique(word_table.ancestors.values))
    used[learned.lookup.tokens(ancestors)] = True
    used[0] = False
    return CodeCounts(
        codes,
        events,
        unknown_events,
        own_tokens,
        all_tokens,
        unknown_tokens,
        values,
        dropped,
        indices,
        used,
    )


def count_tokens(
    binned: BinnedDataset,
    learned: Learned,
    tokens: Ints,
    compute: Compute,
) -> dict[tuple[str, str], Rate]:
    """Count all tokens and unknown tokens, by split and prefix.

    If the timelines were written, their totals save making them again to count clocks and spacers.
    """
    dataset, codes = binned.dataset, binned.code_texts.codes
    splits = dataset.subject_index.encoded_splits()
    before = pc.list_element(pc.split_pattern(codes, PREFIX_END, max_splits=1), 0)
    prefixes = pc.if_else(pc.match_substring(codes, PREFIX_END), before, _NO_PREFIX)
    prefixes = prefixes.dictionary_encode()
    split_names, prefix_names = splits.dictionary.to_pylist(), prefixes.dictionary.to_pylist()
    split_of = splits.indices.to_numpy().astype(np.int64)
    prefix_of = prefixes.indices.to_numpy()[binned.code_texts.code[binned.event_types.code_text]]
    sizes = _sizes(tokens)
    of_type = sizes[binned.word_table.rank_of_type]

    counts = np.zeros((2, len(split_names), len(prefix_names) + 1), np.int64)
    for split, event_type, events in compute.spread(
        "Counting unknown tokens",
        partial(_count_chunk, split_of, binned.event_types.of_key),
        dataset.chunks,
    ):
        cells = split * counts.shape[2] + prefix_of[event_type]
        for total, size in zip(counts, of_type[event_type].T, strict=True):
            np.add.at(total.reshape(-1), cells, events * size)

    if written := binned.written.get(learned.fingerprint):
        for at, name in enumerate(split_names):
            if whole := written.get(name):
                counts[:, at, -1] = (whole.tokens, whole.unknown_tokens) - counts[:, at].sum(1)
    elif learned.settings.insert_clocks or learned.settings.insert_spacers:
        whole_counts = _count_timelines(binned, learned, sizes, split_of, counts.shape[1], compute)
        counts[:, :, -1] = whole_counts - counts.sum(2)
    else:
        timelines = np.bincount(split_of[dataset.spans.events > 0], minlength=len(split_names))
        counts[:, :, -1] = np.outer(
            sizes[binned.word_table.begin] + sizes[binned.word_table.end], timelines
        )
    prefix_names.append(_ADDED_TOKENS)
    found = {
        (split_names[split], prefix_names[prefix]): Rate(*counts[:, split, prefix].tolist())
        for split, prefix in np.argwhere(counts[0])
    }
    return dict(sorted(found.items()))


def _sizes(tokens: Ints) -> Ints:
    """Count the tokens and the unknown tokens in each row."""
    return np.column_stack([(tokens != NO_WORD).sum(axis=1), (tokens == 0).sum(axis=1)])


def _count_chunk(split_of: Ints, type_of_key: Ints, chunk: EventChunk) -> tuple[Ints, Ints, Ints]:
    """Find a chunk's distinct pairs of split and event type, and count the events of each."""
    width = len(type_of_key)
    pairs = chunk.by_row(split_of * width)
    pairs += chunk["type_keys"]
    found, events = arrays.counted(pairs, (int(split_of.max()) + 1) * width)
    return found // width, type_of_key[found % width], events


def _count_timelines(
    binned: BinnedDataset,
    learned: Learned,
    sizes: Ints,
    split_of: Ints,
    splits: int,
    compute: Compute,
) -> Ints:
    """Make the timelines and count their tokens, since only they have clocks and spacers."""
    order = partial(order_shard, binned.dataset, binned.word_table, learned.settings)
    count = partial(_count_shard, order, sizes, split_of, splits)
    counts = compute.spread("Counting clocks and spacers", count, binned.shards)
    return sum(counts, np.zeros((2, splits), np.int64))


def _count_shard(
    order: Callable[[ShardPlan], OrderedShard],
    sizes: Ints,
    split_of: Ints,
    splits: int,
    plan: ShardPlan,
) -> Ints:
    shard = order(plan)
    starts = arrays.offsets_of(shard.lengths)[:-1]
    sums = (np.add.reduceat(size.take(shard.ranks), starts) for size in sizes.T)
    return np.array([arrays.totals(split_of[plan.subjects], each, splits) for each in sums])
