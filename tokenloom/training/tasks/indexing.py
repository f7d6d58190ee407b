"""Finding where predictions fall in their timelines, and making the label files' rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.io.parquet_input import one_chunk, opened
from tokenloom.io.parquet_pages import encode_part, read_lists
from tokenloom.io.spill import Column, SpillStore
from tokenloom.support import arrays
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, Ints, Mask
from tokenloom.training.labels.bounds import DAY_S
from tokenloom.training.labels.cutting import NO_SPLIT
from tokenloom.training.labels.meds import as_meds_times
from tokenloom.training.tasks.flagged import flagged_rows
from tokenloom.training.tasks.predictions import VALUE_COLUMNS, Shard
from tokenloom.training.tasks.report import SplitTotals

# The names of a shard's results, beside the numbers of its splits.
LABELS_PART, FLAGGED_PART = "labels", "flagged"


@dataclass(frozen=True)
class IndexPlan:
    """What indexing needs to know that is the same for every shard."""

    outcome: str
    timelines: Path
    metadata: pq.FileMetaData
    id_type: pa.DataType
    time_type: pa.DataType  # of the predictions, whose unit may be finer than the timelines'
    splits: list[str]
    value_columns: list[str]  # those that any prediction has a value in
    flags_repeats: bool  # an ACES task warns of those itself
    # By timeline: `split`, `meds_id`, and the times `death`, `first` after birth and `last`.
    subjects: Mapping[str, Column]
    store: SpillStore

    @property
    def labels_schema(self) -> pa.Schema:
        """That of `labels.parquet`. It starts with the columns that `winnow` writes."""
        return pa.schema(
            {
                "subject_id": self.id_type,
                "split": pa.string(),
                "outcome": pa.string(),
                "prediction_time": self.time_type,
                "value": pa.bool_(),
                "censored": pa.bool_(),
                "seconds_to_outcome": pa.float64(),
                "in_past": pa.bool_(),
                "past_tokens": pa.int64(),
                "follow_up_seconds": pa.float64(),
                **{name: kind for name, kind in VALUE_COLUMNS.items() if kind != pa.bool_()},
            }
        )

    @property
    def meds_schema(self) -> pa.Schema:
        values = {name: VALUE_COLUMNS[name] for name in self.value_columns}
        return pa.schema(
            {"subject_id": pa.int64(), "prediction_time": pa.timestamp("us"), **values}
        )


@dataclass(frozen=True)
class IndexedShard:
    parts: Mapping[str, Column]  # the flagged rows as a table, and each file's part as Parquet
    totals: dict[str, SplitTotals]


def count_past_tokens(times: pa.Array, timeline: Ints, until: Ints) -> Ints:
    """Count the tokens of each `timeline` up to and including the time `until`, but never EOS.

    A timeline with only static events has no times, and so no past.

    >>> times = pa.array([[1, 1, 5, 9, 9], [None, None, None]], pa.list_(pa.timestamp("s")))
    >>> count_past_tokens(times, np.array([0, 0, 0, 1]), np.array([0, 5, 9, 9])).tolist()
    [0, 3, 4, 0]
    """
    offsets = arrays.list_offsets(times)
    ticks = arrays.filled(times.flatten().view(pa.int64()), LATEST_TIME)
    begin, end = offsets[timeline], offsets[timeline + 1] - 1
    return arrays.first_above(ticks, until, begin, end) - begin


def index_shard(plan: IndexPlan, shard: Shard) -> IndexedShard:
    """Index a shard's predictions, flag the doubtful ones, and encode the files' rows."""
    rows = shard.read()
    timeline, ticks = rows["timeline"].to_numpy(), rows["time"].to_numpy()
    subject = {
        name: column[shard.timelines][timeline - shard.timelines.start]
        for name, column in plan.subjects.items()
    }
    with opened(plan.timelines, plan.metadata) as file:
        ids = file.read_row_group(shard.row_group, ["subject_id"], use_threads=False)["subject_id"]
    times = read_lists(plan.timelines, plan.metadata, shard.row_group, "times")
    finer = arrays.ticks_per_second(plan.time_type) // arrays.ticks_per_second(
        times.type.value_type
    )
    in_group, until, split = timeline - shard.first_of_group, ticks // finer, subject["split"]

    columns = dict(zip(rows.column_names, map(one_chunk, rows.columns), strict=True)) | {
        "subject_id": one_chunk(ids).cast(plan.id_type).take(in_group),
        "split": _encoded(np.maximum(split, 0), plan.splits or [""]),
        "outcome": _encoded(np.zeros(len(rows), np.int32), [plan.outcome]),
        "prediction_time": pa.array(ticks, plan.time_type),
        "past_tokens": pa.array(count_past_tokens(times, in_group, until)),
    }
    if "boolean_value" in columns:
        columns["value"] = columns["boolean_value"]
    labels = _with_schema(columns, plan.labels_schema)
    in_meds = {
        "subject_id": subject["meds_id"],
        "prediction_time": as_meds_times(labels["prediction_time"]),
    }
    meds = _with_schema(columns | in_meds, plan.meds_schema)

    kept = split != NO_SPLIT
    year = 365 * DAY_S * arrays.ticks_per_second(times.type.value_type)
    doubts = {
        "labels_without_value": _lacks_value(meds),
        "labels_before_first_event": until < subject["first"],
        "labels_after_death": until >= subject["death"],
        "labels_long_after_last_event": (subject["last"] != NO_TIME)
        & (until - year > subject["last"]),
    }
    if plan.flags_repeats:
        doubts["repeated_labels"] = ~(arrays.changes(timeline) | arrays.changes(ticks))
    flags = {"labels_without_split": ~kept}
    flags |= {reason: flag & kept for reason, flag in doubts.items()}
    flagged = flagged_rows(columns["subject_id"], columns["prediction_time"], flags)

    parts, totals = {}, {}
    if kept.any():
        parts[LABELS_PART] = encode_part(labels.filter(kept), "zstd", ["subject_id"])
    for index in np.unique(split[kept]):
        own = split == index
        parts[str(index)] = encode_part(meds.filter(own), "zstd", ["subject_id", "prediction_time"])
        totals[plan.splits[index]] = SplitTotals.of(labels.filter(own), timeline[own])
    encoded = {name: np.frombuffer(part, np.uint8) for name, part in parts.items()}
    name = f"indexed-{shard.timelines.start}"
    return IndexedShard(plan.store.keep(name, **encoded, **{FLAGGED_PART: flagged}), totals)


def _encoded(indices: Ints, texts: list[str]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(indices, pa.array(texts, pa.string()))


def _with_schema(columns: dict[str, pa.Array], schema: pa.Schema) -> pa.Table:
    """Choose the schema's columns, with nulls for those that the task does not give."""
    rows = len(columns["time"])
    return pa.table(
        {
            field.name: columns[field.name] if field.name in columns else pa.nulls(rows, field.type)
            for field in schema
        }
    )


def _lacks_value(meds: pa.Table) -> Mask:
    lacking = np.full(len(meds), meds.num_columns > 2)
    for values in meds.columns[2:]:
        lacking &= values.is_null().to_numpy()
    return lacking
