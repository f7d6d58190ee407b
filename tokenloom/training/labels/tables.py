"""Making the rows of the label files from timelines that have been cut."""

import numpy as np
import pyarrow as pa

from tokenloom.io.parquet_input import is_text, one_chunk
from tokenloom.support.arrays import Ints, Mask, list_offsets, lists, offsets_of
from tokenloom.training.labels.bounds import NEVER
from tokenloom.training.labels.cutting import Cut, TimelineBatch
from tokenloom.training.labels.plan import LabelPlan

_HOURS_TO_END = "hours_to_end_time"


def filter_timelines(timelines: pa.Table, chosen: Mask) -> pa.Table:
    """Keep the chosen rows. Filtering a list's flat values is far quicker than Arrow's way."""

    def filtered(column: pa.Array) -> pa.Array:
        if not pa.types.is_list(column.type) or column.null_count:
            return column.filter(chosen)
        lengths = np.diff(list_offsets(column))
        values = column.flatten().filter(_as_arrow(np.repeat(chosen, lengths)))
        return pa.ListArray.from_arrays(offsets_of(lengths[chosen]), values, column.type)

    columns = [filtered(one_chunk(column)) for column in timelines.columns]
    return pa.Table.from_arrays(columns, schema=timelines.schema)


def inference_table(timelines: pa.Table, details: pa.Table, cut: Cut, plan: LabelPlan) -> pa.Table:
    """Make the rows of `*_for_inference.parquet`: a timeline, its subject, its past and future."""
    batch, second = TimelineBatch.of(timelines), plan.ticks(1)
    lengths, past_lengths, future_lengths = (
        np.diff(batch.offsets),
        cut.past_lengths,
        cut.future_lengths,
    )
    elapsed = _seconds_since(batch.times, batch.first, lengths, second)
    past = _stretches(lengths, np.zeros_like(lengths), past_lengths)
    future = _stretches(lengths, past_lengths, future_lengths)
    added = {
        "s_elapsed": _lists(elapsed, lengths),
        "s_total_duration": elapsed[batch.offsets[1:] - 1],
        "last_valid": past_lengths.astype(np.uint32),
        "tokens_past": _lists(batch.tokens[past], past_lengths),
        "s_elapsed_past": _lists(elapsed[past], past_lengths),
        "tokens_future": _lists(batch.tokens[future], future_lengths),
    }
    if _HOURS_TO_END in timelines.column_names:
        hours = one_chunk(timelines[_HOURS_TO_END]).flatten()
        added[f"{_HOURS_TO_END}_past"] = _lists(hours.filter(past), past_lengths)
        added[f"{_HOURS_TO_END}_future"] = _lists(hours.filter(future), future_lengths)
    if plan.settings.horizon_after_threshold_s is not None:
        skipped = np.maximum(past_lengths - 1, 0)
        times = batch.times[_stretches(lengths, skipped, lengths - skipped)]
        since = _seconds_since(times, cut.time, lengths - skipped, second)
        added["s_elapsed_thresh"] = _lists(since, lengths - skipped)
        added["valid_future_count"] = future_lengths.astype(np.uint32)
    for index, word in enumerate(plan.outcomes):
        added[f"{word}_past"] = cut.in_past[:, index]
        added[f"{word}_future"] = cut.wait[:, index] != NEVER
    added["prediction_time"] = pa.array(cut.time, plan.time_type)
    added["censored"] = cut.censored.any(axis=1)
    for index, word in enumerate(plan.outcomes):
        added[f"{word}_seconds_to_outcome"] = _seconds(cut.wait[:, index], plan)

    stored = dict(zip(timelines.column_names, timelines.columns, strict=True))
    for name, column in zip(details.column_names, details.columns, strict=True):
        stored[f"{name}_subject" if name in stored or name in added else name] = column
    return pa.table(stored | added)


def labels_table(ids: pa.Array, split: Ints, cut: Cut, plan: LabelPlan) -> pa.Table:
    """Make the rows of `labels.parquet`: one for each timeline and outcome.

    Its text comes as dictionaries, which Parquet stores without hashing each row.
    """
    timeline, outcomes = np.indices(cut.wait.shape, np.int32).reshape(2, -1)
    encoded, splits = pa.DictionaryArray.from_arrays, pa.array(plan.settings.splits, pa.string())
    followed = np.where(cut.wait == NEVER, cut.followed[:, None], cut.wait)
    return pa.table(
        {
            "subject_id": encoded(timeline, ids) if is_text(ids.type) else ids.take(timeline),
            "split": encoded(split[timeline], splits),
            "outcome": encoded(outcomes, pa.array(plan.outcomes, pa.string())),
            "prediction_time": pa.array(cut.time[timeline], plan.time_type),
            "value": cut.wait.ravel() != NEVER,
            "censored": cut.censored.ravel(),
            "seconds_to_outcome": _seconds(cut.wait.ravel(), plan),
            "in_past": cut.in_past.ravel(),
            "past_tokens": cut.past_lengths[timeline].astype(np.int64, copy=False),
            "follow_up_seconds": _seconds(followed.ravel(), plan),
        }
    )


def _stretches(lengths: Ints, skipped: Ints, kept: Ints) -> Mask:
    """Flag in each list the `kept` items that follow the `skipped` ones.

    >>> _stretches(np.array([4, 2]), np.array([1, 0]), np.array([2, 1])).astype(int).tolist()
    [0, 1, 1, 0, 1, 0]
    """
    runs = np.column_stack([skipped, kept, lengths - skipped - kept]).ravel()
    return np.repeat(np.tile([False, True, False], len(lengths)), runs)


def _as_arrow(flags: Mask) -> pa.Array:
    # Far quicker than pa.array, which sets one bit at a time.
    bits = pa.py_buffer(np.packbits(flags, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, bits])


def _seconds_since(times: Ints, origins: Ints, lengths: Ints, second: int) -> Ints:
    """Count the whole seconds from each list's origin to each of its times."""
    since = np.repeat(origins, lengths)
    np.subtract(times, since, out=since)
    since //= second
    return since


def _lists(values: np.ndarray | pa.Array, lengths: Ints) -> pa.Array:
    return lists(offsets_of(lengths), values)


def _seconds(waits: Ints, plan: LabelPlan) -> pa.Array:
    return pa.array(waits / plan.ticks(1), mask=waits == NEVER)
