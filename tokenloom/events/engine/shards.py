"""Putting a shard's events in timeline order, with ends, clocks and spacers.

Equals the reference's `add_ends`, `add_clocks`, `insert_time_spacers` and its sort. Each event
becomes one 64-bit sort key: a *position*, which stands for its subject and time, above its rank.
The sorted keys give back times and ranks, so nothing else has to be moved.
"""

from dataclasses import dataclass

import numpy as np

from tokenloom.events.engine import value_keys
from tokenloom.events.engine.clocks import find_clocks
from tokenloom.events.engine.planning import ShardPlan
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.engine.value_keys import NO_VALUE
from tokenloom.events.engine.word_table import WordTable
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.spacers import find_spacers
from tokenloom.support import arrays
from tokenloom.support.arrays import NO_TIME, Floats, Ints
from tokenloom.support.errors import TokenloomError


@dataclass(frozen=True)
class PositionMap:
    """How positions map to subjects and times: the subjects' spans, laid end to end.

    `starts[subject]` is for `BOS` and the events that have no time. A timed position is
    `shifts[subject] + step`. A step counts `step_ticks` from the epoch or, if that would overflow,
    is an index into `distinct_times`.
    """

    starts: Ints
    shifts: Ints
    step_ticks: int
    distinct_times: Ints | None

    def times(self, positions: Ints, lengths: Ints) -> Ints:
        """Turn sorted positions back into times, given how many each subject has.

        An untimed position gets its subject's first time, or any time if there is none.
        """
        steps: Ints = np.maximum(positions, np.repeat(self.starts[:-1] + 1, lengths))
        steps -= np.repeat(self.shifts, lengths)
        if self.distinct_times is not None:
            return self.distinct_times.take(steps, mode="clip")
        steps *= self.step_ticks
        return steps


def lay_out(
    subjects: Ints, lengths: Ints, times: Ints, first: Ints, last: Ints, second: int, room: int
) -> tuple[PositionMap, Ints]:
    """Give each row a position below `room`. This overwrites `times`.

    The rows come in stretches: `subjects[i]` has the next `lengths[i]`. `first` and `last` are
    each subject's times, and `second` is the ticks in a second.

    >>> subjects, lengths, times = np.array([0, 1]), np.array([2, 2]), np.array([7, 5, NO_TIME, 90])
    >>> lay_out(subjects, lengths, times, np.array([5, 90]), np.array([7, 90]), 1, 99)[1].tolist()
    [3, 1, 4, 5]
    """
    untimed = np.flatnonzero(times == NO_TIME)
    their_subjects = subjects[np.cumsum(lengths).searchsorted(untimed, "right")]
    timed = last != NO_TIME
    first, last = np.where(timed, first, 0), np.where(timed, last, 0)
    times[untimed] = first[their_subjects]

    distinct, step_ticks = None, 1
    steps, low, high = times, first, last
    if _length(low, high) > room and np.array_equal((seconds := times // second) * second, times):
        steps, low, high, step_ticks = seconds, first // second, last // second, second
    if _length(low, high) > room:
        distinct, steps = np.unique(times, return_inverse=True)
        low, high = distinct.searchsorted(first), distinct.searchsorted(last)
        if _length(low, high) > room:
            raise TokenloomError("Too many distinct words and times to order. Split the dataset.")

    starts = arrays.offsets_of(high - low + 2)
    shifts = starts[:-1] + 1 - low
    steps += np.repeat(shifts[subjects], lengths)
    steps[untimed] = starts[their_subjects]
    return PositionMap(starts, shifts, step_ticks, distinct), steps


def _length(low: Ints, high: Ints) -> float:
    # In floats, since nanoseconds overflow here; the factor more than covers their rounding.
    return float((high.astype(np.float64) - low + 2).sum()) * 1.01


@dataclass(frozen=True)
class OrderedShard:
    """A shard's events in order, as their ranks.

    Subject i has the next `lengths[i]` events, and the time `moments[m]` the next `sizes[m]`.
    `values` is empty unless the output needs them.
    """

    lengths: Ints
    ranks: Ints
    moments: Ints
    sizes: Ints
    values: Floats


def order_shard(
    dataset: ScannedDataset, word_table: WordTable, settings: TokenizerSettings, plan: ShardPlan
) -> OrderedShard:
    """Sort a shard's events, ends and clocks, and then put the spacers after each gap."""
    if plan.ordered:
        return OrderedShard(**{name: column[:] for name, column in plan.ordered.items()})
    bits, second = word_table.end.bit_length(), arrays.ticks_per_second(dataset.time_type)
    position_map, keys, values = _sort_keys(dataset, word_table, settings, plan, bits)
    if len(values):
        keys, values = _sort_with_values(keys, values)
    else:
        keys.sort()

    # All that is left to do with times is done once for each moment, which has several events.
    firsts = np.flatnonzero(arrays.changes(keys >> bits))
    positions, sizes = keys[firsts] >> bits, np.diff(firsts, append=len(keys)).astype(np.int32)
    openings = positions.searchsorted(position_map.starts)
    moments = position_map.times(positions, np.diff(openings))
    ranks = keys.astype(word_table.rank_of_key.dtype)
    ranks &= (1 << bits) - 1
    if len(word_table.rank_of_spacer):
        spaced, labels, _ = find_spacers(gap_minutes(moments, openings, second), settings)
        spacers, rows = word_table.rank_of_spacer[labels], firsts[spaced]
        # Unless `ordering` puts something before them, spacers are first at their time.
        if word_table.rank_of_spacer.max() >= _least_other_rank(word_table):
            rows = keys.searchsorted(positions[spaced] << bits | spacers)
        ranks = np.insert(ranks, rows, spacers)
        values = np.insert(values, rows, NO_VALUE) if len(values) else values
        np.add.at(sizes, spaced, np.int32(1))
    lengths = np.add.reduceat(sizes, openings[:-1], dtype=np.int64)
    return OrderedShard(lengths, ranks, moments, sizes, values)


def _least_other_rank(word_table: WordTable) -> int:
    others = np.append(word_table.rank_of_type, word_table.rank_of_clock)
    return int(others.min(initial=word_table.end))


def _sort_keys(
    dataset: ScannedDataset,
    word_table: WordTable,
    settings: TokenizerSettings,
    plan: ShardPlan,
    bits: int,
) -> tuple[PositionMap, Ints, Floats]:
    """Make the sort keys of the shard's events, ends and clocks, with their values if wanted."""
    subjects, everyone = plan.subjects, np.arange(len(plan.subjects))
    first, last = dataset.spans.first[subjects], dataset.spans.last[subjects]
    added: list[tuple[Ints, Ints, Ints]] = [
        (everyone, np.full(len(subjects), NO_TIME), np.full(len(subjects), word_table.begin)),
        (everyone, last, np.full(len(subjects), word_table.end)),
    ]
    if len(word_table.rank_of_clock):
        clock_owners, clock_times, hours = find_clocks(dataset, subjects, settings.clocks)
        added.append((clock_owners, clock_times, word_table.rank_of_clock[hours]))
    owners, times, ranks = map(np.concatenate, zip(*added, strict=True))

    members, lengths = plan.stretches(dataset)
    position_map, keys = lay_out(
        np.append(members, owners),
        np.append(lengths, np.ones_like(owners)),
        np.concatenate([*plan.rows(dataset, "times"), times]),
        first,
        last,
        arrays.ticks_per_second(dataset.time_type),
        room=1 << (63 - bits),
    )
    keys <<= bits
    keys[: -len(ranks)] |= word_table.rank_of_key.take(
        np.concatenate(plan.rows(dataset, "type_keys"))
    )
    keys[-len(ranks) :] |= ranks
    values = np.empty(0, np.float32)
    if settings.include_numeric_values:
        values = np.concatenate([*plan.rows(dataset, "values"), np.full(len(ranks), NO_VALUE)])
    return position_map, keys, values


def _sort_with_values(keys: Ints, values: Floats) -> tuple[Ints, Floats]:
    """Sort the keys, and the values of equal keys too."""
    order = np.argsort(keys)
    keys = keys.take(order)
    tied = value_keys.pack(np.cumsum(arrays.changes(keys)), values.take(order))
    tied.sort()
    return keys, value_keys.unpack_values(tied)


def gap_minutes(moments: Ints, openings: Ints, second: int) -> Ints:
    """Give the whole minutes since the subject's previous moment, or -1 if there is none."""
    # Unsigned, as a gap of three centuries overflows signed nanoseconds.
    times = moments.view(np.uint64)
    minutes: Ints = (np.diff(times, prepend=times[:1]) // np.uint64(60 * second)).view(np.int64)
    # A subject's untimed position and its first time have no gap before them.
    minutes[openings[:-1]] = -1
    minutes[np.minimum(openings[:-1] + 1, openings[1:] - 1)] = -1
    return minutes
