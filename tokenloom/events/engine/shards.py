"""Putting a shard of subjects in timeline order."""

from dataclasses import dataclass

import numpy as np

from tokenloom.events.engine import value_keys
from tokenloom.events.engine.planning import ShardPlan, find_clocks
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.engine.value_keys import NO_VALUE
from tokenloom.events.engine.word_table import WordTable
from tokenloom.events.settings import TokenizerSettings
from tokenloom.support import arrays
from tokenloom.support.arrays import NO_TIME, Floats, Ints
from tokenloom.support.errors import TokenloomError

# A position stands for a subject and a time together, which leaves room for a rank in the same
# 64 bits. Each subject's first position is for `BOS` and the events that have no time.


@dataclass(frozen=True)
class Axis:
    """A timed position is `shifts[subject] + step`, and `starts[subject]` is the untimed one.

    A step counts `step_ticks` from the epoch, or else is a place in `distinct_times`.
    """

    starts: Ints
    shifts: Ints
    step_ticks: int
    distinct_times: Ints | None

    def times(self, positions: Ints, lengths: Ints) -> Ints:
        """The times of sorted positions, given how many each subject has.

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
) -> tuple[Axis, Ints]:
    """An axis shorter than `room`, and the position on it of each row. `times` is used up.

    The rows come in stretches: `subjects[i]` has the next `lengths[i]`.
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
    return Axis(starts, shifts, step_ticks, distinct), steps


def _length(low: Ints, high: Ints) -> float:
    # In floats, since nanoseconds overflow here; the factor more than covers their rounding.
    return float((high.astype(np.float64) - low + 2).sum()) * 1.01


# Equals the readable steps `add_ends`, `add_clocks` and `insert_time_spacers`, and the sort in
# `tokenize_data`. Each event becomes one key, its position above its rank; the sorted keys give
# back times and ranks, so nothing else has to be moved.


@dataclass(frozen=True)
class OrderedShard:
    """Subject i has the next `lengths[i]` events, and the time `moments[m]` the next `sizes[m]`.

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
    if plan.ordered:
        return OrderedShard(**{name: column[:] for name, column in plan.ordered.items()})
    bits, second = word_table.end.bit_length(), arrays.ticks_per_second(dataset.time_type)
    axis, keys, values = _keys(dataset, word_table, settings, plan, bits)
    if len(values):
        keys, values = _sort_with_values(keys, values)
    else:
        keys.sort()

    # All that is left to do with times is done once for each moment, which has several events.
    firsts = np.flatnonzero(arrays.changes(keys >> bits))
    positions, sizes = keys[firsts] >> bits, np.diff(firsts, append=len(keys)).astype(np.int32)
    openings = positions.searchsorted(axis.starts)
    moments = axis.times(positions, np.diff(openings))
    ranks = keys.astype(word_table.rank_of_id.dtype)
    ranks &= (1 << bits) - 1
    if len(word_table.rank_of_spacer):
        spaced, labels = _spacers(moments, openings, settings, second)
        spacers, places = word_table.rank_of_spacer[labels], firsts[spaced]
        if word_table.rank_of_spacer.max() >= _least_other_rank(
            word_table
        ):  # else a spacer opens its moment
            places = keys.searchsorted(positions[spaced] << bits | spacers)
        ranks = np.insert(ranks, places, spacers)
        values = np.insert(values, places, NO_VALUE) if len(values) else values
        sizes[spaced] += 1
    lengths = np.add.reduceat(sizes, openings[:-1], dtype=np.int64)
    return OrderedShard(lengths, ranks, moments, sizes, values)


def _least_other_rank(word_table: WordTable) -> int:
    return int(
        min(
            ranks.min(initial=word_table.end)
            for ranks in (word_table.rank_of_type, word_table.rank_of_clock)
        )
    )


def _keys(
    dataset: ScannedDataset,
    word_table: WordTable,
    settings: TokenizerSettings,
    plan: ShardPlan,
    bits: int,
) -> tuple[Axis, Ints, Floats]:
    """The keys of the shard's events, ends and clocks, and their values if those are wanted."""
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
    axis, keys = lay_out(
        np.append(members, owners),
        np.append(lengths, np.ones_like(owners)),
        np.concatenate([*plan.rows(dataset, "times"), times]),
        first,
        last,
        arrays.ticks_per_second(dataset.time_type),
        room=1 << (63 - bits),
    )
    keys <<= bits
    keys[: -len(ranks)] |= word_table.rank_of_id.take(
        np.concatenate(plan.rows(dataset, "type_ids"))
    )
    keys[-len(ranks) :] |= ranks
    values = np.empty(0, np.float32)
    if settings.include_numeric_values:
        values = np.concatenate([*plan.rows(dataset, "values"), np.full(len(ranks), NO_VALUE)])
    return axis, keys, values


def _sort_with_values(keys: Ints, values: Floats) -> tuple[Ints, Floats]:
    """Sorted keys, with the values of equal keys in order too."""
    order = np.argsort(keys)
    keys = keys.take(order)
    tied = value_keys.pack(np.cumsum(arrays.changes(keys)), values.take(order))
    tied.sort()
    return keys, value_keys.unpack_values(tied)


def _spacers(
    moments: Ints, openings: Ints, settings: TokenizerSettings, second: int
) -> tuple[Ints, Ints]:
    """The moments that a gap precedes, and the place of each gap's label among the spacers."""
    # Unsigned, as a gap of three centuries overflows signed nanoseconds.
    times = moments.view(np.uint64)
    minutes = (np.diff(times, prepend=times[:1]) // np.uint64(60 * second)).view(np.int64)
    bounds = np.array(list(settings.spacers.values()))
    is_spaced = minutes >= bounds[0]
    # A subject's untimed position and its first time have no gap before them.
    is_spaced[openings[:-1]] = False
    is_spaced[np.minimum(openings[:-1] + 1, openings[1:] - 1)] = False
    spaced = np.flatnonzero(is_spaced)
    return spaced, bounds[1:].searchsorted(minutes[spaced], "left")
