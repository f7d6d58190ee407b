"""Putting a shard of subjects in timeline order.

Equals the readable steps `add_ends`, `add_clocks` and `insert_time_spacers`, and the sort in
`tokenize_data`. Each event becomes one key, its position above its rank; the sorted keys give
back times and ranks, so nothing else has to be moved.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.tuned import arrays
from tokenloom.events.tuned.arrays import NO_TIME, NO_VALUE, Floats, Ints
from tokenloom.events.tuned.axis import Axis, lay_out
from tokenloom.events.tuned.clocks import expected_clocks, find_clocks
from tokenloom.events.tuned.phrasebook import Phrasebook
from tokenloom.events.tuned.runs import Run
from tokenloom.events.tuned.scan import Dataset

_MOST_SUBJECTS = 1 << 14  # per shard, which keeps the axis short


@dataclass(frozen=True)
class Shard:
    """`subjects[i]` has the next `lengths[i]` events. `values` is there if the output needs it."""

    subjects: Ints
    lengths: Ints
    ranks: Ints
    times: Ints
    values: Floats | None


def plan_shards(dataset: Dataset, settings: TokenizerSettings, rows_per_shard: int) -> list[Ints]:
    """The subjects that have events, in order, cut into groups of about equal work."""
    subjects = np.flatnonzero(dataset.spans.events)
    rows = dataset.spans.events
    if settings.insert_clocks:
        rows = rows + expected_clocks(dataset, settings.clocks)
    work = np.maximum(rows[subjects], -(-rows_per_shard // _MOST_SUBJECTS))
    cuts = np.flatnonzero(arrays.changes(arrays.offsets_of(work)[:-1] // rows_per_shard))
    return [*np.split(subjects, cuts)[1:]]


def order_shard(
    dataset: Dataset, book: Phrasebook, settings: TokenizerSettings, subjects: Ints
) -> Shard:
    owners, times, ranks, values = _gather(dataset, book, settings, subjects)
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


def shard_slices(dataset: Dataset, subjects: Ints) -> Iterator[tuple[Run, slice, Ints]]:
    """Each run that has rows of the shard, those rows, and each row's place in `subjects`."""
    for run in dataset.runs:
        start, end = run.subjects.searchsorted([subjects[0], subjects[-1] + 1])
        if start < end:
            members = subjects.searchsorted(run.subjects[start:end])
            owners = np.repeat(members, np.diff(run.offsets[start : end + 1]))
            yield run, slice(run.offsets[start], run.offsets[end]), owners


def _gather(
    dataset: Dataset, book: Phrasebook, settings: TokenizerSettings, subjects: Ints
) -> tuple[Ints, Ints, Ints, Floats | None]:
    """The shard's events, ends and clocks: place in `subjects`, time, rank and value."""
    owners: list[Ints] = []
    times, ranks, values = [], [], []
    for run, rows, members in shard_slices(dataset, subjects):
        owners.append(members)
        times.append(run.times[rows])
        ranks.append(run.kinds.take(run.labels[rows]))
        values.append(run.values[rows])
    ranks = [book.of_phrase.take(np.concatenate(ranks))]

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
    all_values = np.concatenate([*values, added]) if settings.include_numeric_values else None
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
