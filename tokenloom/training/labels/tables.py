"""The rows of the label files, from a batch that has been cut."""

import numpy as np
import pyarrow as pa

from tokenloom.collated.parquet_input import one_chunk
from tokenloom.support.arrays import lists, offsets_of, ranges
from tokenloom.training.labels.bounds import NEVER
from tokenloom.training.labels.cutting import Batch, Cut, Ints
from tokenloom.training.labels.plan import Plan

_HOURS = "hours_to_end_time"


def inference_table(timelines: pa.Table, batch: Batch, cut: Cut, plan: Plan) -> pa.Table:
    """A row per timeline: its own columns, those of the splits file, and ours."""
    starts, ends, second = batch.offsets[:-1], batch.offsets[1:], plan.ticks(1)
    elapsed = (batch.times - np.repeat(batch.first, ends - starts)) // second
    past_lengths, future_lengths = cut.past_end - starts, cut.future_end - cut.past_end
    past, future = ranges(starts, past_lengths), ranges(cut.past_end, future_lengths)
    ours = {
        "s_elapsed": _lists(elapsed, ends - starts),
        "s_total_duration": elapsed[ends - 1],
        "last_valid": past_lengths.astype(np.uint32),
        "tokens_past": _lists(batch.tokens[past], past_lengths),
        "s_elapsed_past": _lists(elapsed[past], past_lengths),
        "tokens_future": _lists(batch.tokens[future], future_lengths),
    }
    if _HOURS in timelines.column_names:
        hours = one_chunk(timelines[_HOURS]).flatten()
        ours[f"{_HOURS}_past"] = _lists(hours.take(past), past_lengths)
        ours[f"{_HOURS}_future"] = _lists(hours.take(future), future_lengths)
    if plan.settings.horizon_after_threshold_s is not None:
        last_past = np.maximum(cut.past_end - 1, starts)
        lengths = ends - last_past
        since = batch.times[ranges(last_past, lengths)] - np.repeat(cut.time, lengths)
        ours["s_elapsed_thresh"] = _lists(since // second, lengths)
        ours["valid_future_count"] = future_lengths.astype(np.uint32)
    for place, word in enumerate(plan.outcomes):
        ours[f"{word}_past"] = cut.in_past[:, place]
        ours[f"{word}_future"] = cut.wait[:, place] != NEVER
    ours["prediction_time"] = pa.array(cut.time, plan.time_type)
    ours["censored"] = cut.censored.any(axis=1)
    for place, word in enumerate(plan.outcomes):
        ours[f"{word}_seconds_to_outcome"] = _seconds(cut.wait[:, place], plan)

    own = dict(zip(timelines.column_names, timelines.columns, strict=True))
    details = plan.subjects.take(batch.rows)
    for name in details.column_names:
        if name not in ("subject_id", "split"):
            own[f"{name}_subject" if name in own or name in ours else name] = details[name]
    return pa.table(own | ours)


def labels_table(ids: pa.ChunkedArray, split: str, cut: Cut, plan: Plan) -> pa.Table:
    """A row per timeline and outcome."""
    owners, outcomes = np.indices(cut.wait.shape).reshape(2, -1)
    return pa.table(
        {
            "subject_id": ids.take(owners),
            "split": pa.repeat(split, len(owners)),
            "outcome": pa.array(plan.outcomes, pa.string()).take(outcomes),
            "prediction_time": pa.array(cut.time[owners], plan.time_type),
            "value": cut.wait.ravel() != NEVER,
            "censored": cut.censored.ravel(),
            "seconds_to_outcome": _seconds(cut.wait.ravel(), plan),
            "in_past": cut.in_past.ravel(),
        }
    )


def _lists(values: np.ndarray | pa.Array, lengths: Ints) -> pa.Array:
    return lists(offsets_of(lengths), values)


def _seconds(waits: Ints, plan: Plan) -> pa.Array:
    return pa.array(waits / plan.ticks(1), mask=waits == NEVER)
