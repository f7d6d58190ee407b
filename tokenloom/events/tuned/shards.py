"""Putting a shard of subjects in timeline order.

Equals the readable steps `add_ends`, `add_clocks` and `insert_time_spacers`, and the sort in
`tokenize_data`. Each event becomes one key, its position above its rank; the sorted keys give
back times and ranks, so nothing else has to be moved.
"""

from dataclasses import dataclass

import numpy as np

from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.tuned import arrays
from tokenloom.events.tuned.arrays import NO_TIME, NO_VALUE, Floats, Ints
from tokenloom.events.tuned.axis import Axis, lay_out
from tokenloom.events.tuned.clocks import find_clocks
from tokenloom.events.tuned.phrasebook import Phrasebook
from tokenloom.events.tuned.planning import Plan
from tokenloom.events.tuned.scan import Dataset


@dataclass(frozen=True)
class Shard:
    """`subjects[i]` has the next `lengths[i]` events. `values` is there if the output needs it."""

    subjects: Ints
    lengths: Ints
    ranks: Ints
    times: Ints
    values: Floats | None


def order_shard(
    dataset: Dataset, book: Phrasebook, settings: TokenizerSettings, plan: Plan
) -> Shard:
    subjects = plan.subjects
    owners, times, ranks, values = _gather(dataset, book, settings, plan)
    bits = book.end.bit_length()
    second = arrays.ticks_per_second(dataset.time_type)
    first, last = dataset.spans.first[subjects], dataset.spans.last[subjects]
    axis, keys = lay_out(owners, times, first, last, second, room=1 << (63 - bits))
    keys <<= bits
    keys |= ranks
    if values is None:
        keys.sort()
    else:
        keys, values = _sort_with_values(keys, values)

    if len(book.of_spacer):
        spacers = _spacer_keys(axis, keys, bits, book, settings, second)
        places = keys.searchsorted(spacers)
        keys = np.insert(keys, places, spacers)
        values = None if values is None else np.insert(values, places, NO_VALUE)

    positions = keys >> bits
    lengths = np.diff(positions.searchsorted(axis.starts))
    keys &= (1 << bits) - 1
    return Shard(subjects, lengths, keys, axis.times(positions, lengths), values)


def _gather(
    dataset: Dataset, book: Phrasebook, settings: TokenizerSettings, plan: Plan
) -> tuple[Ints, Ints, Ints, Floats | None]:
    """The shard's events, ends and clocks: place in `subjects`, time, rank and value."""
    subjects, owners = plan.subjects, [np.repeat(*plan.stretches(dataset))]
    times = plan.rows(dataset, "times")
    ranks = [book.of_key.take(np.concatenate(plan.rows(dataset, "keys")))]

    everyone = np.arange(len(subjects))
    owners += [everyone, everyone]
    times += [np.full(len(subjects), NO_TIME), dataset.spans.last[subjects]]
    ranks += [np.full(len(subjects), book.begin), np.full(len(subjects), book.end)]
    if len(book.of_clock):
        clock_owners, clock_times, hours = find_clocks(dataset, subjects, settings.clocks)
        owners.append(clock_owners)
        times.append(clock_times)
        ranks.append(book.of_clock[hours])

    added = np.full(sum(len(part) for part in ranks[1:]), NO_VALUE)
    all_values = None
    if settings.include_numeric_values:
        all_values = np.concatenate([*plan.rows(dataset, "values"), added])
    return np.concatenate(owners), np.concatenate(times), np.concatenate(ranks), all_values


def _sort_with_values(keys: Ints, values: Floats) -> tuple[Ints, Floats]:
    """Sorted keys, with the values of equal keys in order too."""
    order = np.argsort(keys)
    keys = keys.take(order)
    tied = arrays.pack(np.cumsum(arrays.changes(keys)), values.take(order))
    tied.sort()
    return keys, arrays.unpack_values(tied)


def _spacer_keys(
    axis: Axis, keys: Ints, bits: int, book: Phrasebook, settings: TokenizerSettings, second: int
) -> Ints:
    positions = keys >> bits
    moments = positions[arrays.changes(positions)]
    firsts = moments.searchsorted(axis.starts)
    # Unsigned, as a gap of three centuries overflows signed nanoseconds.
    times = axis.times(moments, np.diff(firsts)).view(np.uint64)
    minutes = np.diff(times, prepend=times[:1]) // np.uint64(60 * second)
    bounds = np.array(list(settings.spacers.values()))
    spaced = minutes >= bounds[0]
    # A subject's untimed position and its first time have no gap before them.
    spaced[firsts[:-1]] = False
    spaced[np.minimum(firsts[:-1] + 1, firsts[1:] - 1)] = False
    labels = bounds[1:].searchsorted(minutes[spaced].astype(np.int64), "left")
    spacers: Ints = moments[spaced] << bits | book.of_spacer[labels]
    return spacers
