"""Gathering, for each row group of timelines, what the events and the splits file tell of it.

All of that waits on disk, so that labelling holds no table with a row for every subject.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.engine.chunks import UNLISTED
from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.findings import count_impossible_times
from tokenloom.events.engine.reading import read_events, shared_reading, spill_name
from tokenloom.events.engine.scan import ScannedDataset, scan
from tokenloom.events.learned import Learned
from tokenloom.io.collated import Collated, EventsFile, read_splits
from tokenloom.io.parquet_input import id_type, one_chunk, opened
from tokenloom.io.spill import Column, KeptTable, SpillStore, temporary_store
from tokenloom.io.time_checks import time_warnings
from tokenloom.support.arrays import Ints, filled, offsets_of
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice
from tokenloom.support.run_cache import file_identity
from tokenloom.training.labels.bounds import NEVER, read_bounds
from tokenloom.training.labels.cutting import NO_SPLIT, Records
from tokenloom.training.labels.meds import MedsIds, meds_ids
from tokenloom.training.labels.plan import LabelPlan, make_plan
from tokenloom.training.labels.search import search_events
from tokenloom.training.labels.settings import Winnowing

_KEYS = ["subject_id", "split"]
_SCANNED_COLUMNS = [*_KEYS, "start_time", "end_time"]


@dataclass(frozen=True)
class RowGroup:
    """One row group of the timelines, and where to find what else labelling it takes."""

    index: int
    first_timeline: int
    details: KeptTable  # each timeline's row of the splits file, without its id and split
    records: Mapping[str, Column]  # the fields of `Records`


@dataclass(frozen=True)
class Planned:
    """A labelling task that is ready to run."""

    plan: LabelPlan
    groups: list[RowGroup]
    details_schema: pa.Schema
    meds_ids: MedsIds
    timelines_by_split: list[int]
    outside_splits: int
    notices: list[Notice]


@contextmanager
def open_store(folder: Path, compute: Compute) -> Iterator[SpillStore]:
    """Open a store on disk: one that a cluster's workers can reach, or else one in `folder`."""
    if compute.cluster and compute.scratch:
        yield SpillStore(compute.scratch.absolute())
    else:
        with temporary_store(folder) as store:
            yield store


def plan_labels(
    dataset: Collated,
    timelines: Path,
    learned: Learned,
    settings: Winnowing,
    store: SpillStore,
    events_store: SpillStore,
    compute: Compute,
) -> Planned:
    """Read the events and splits. The result is kept in `store`, and all else in `events_store`."""
    subjects = read_splits(dataset.splits).combine_chunks()
    events = EventsFile(dataset.events.absolute() if compute.cluster else dataset.events)
    ids, offsets = _read_ids(timelines, events)
    spans = [slice(*ends) for ends in pairwise(offsets.tolist())]
    threshold, trigger = settings.threshold, settings.threshold.first_occurrence
    by_start = threshold.after_start_time_s is not None

    # 1. The splits file. Its columns that only go into the output are put aside at once.
    rows = pc.index_in(ids.cast(pa.string()), one_chunk(subjects["subject_id"]).cast(pa.string()))
    split_of_row = pc.index_in(subjects["split"], pa.array(settings.splits))
    split = filled(one_chunk(split_of_row.take(rows)), NO_SPLIT)
    others = subjects.drop_columns(_KEYS)
    details = [
        store.keep(f"details-{index}", table=others.take(rows[span]))["table"]
        for index, span in enumerate(spans)
    ]
    details_schema = others.schema
    del others
    subjects = subjects.select([c for c in _SCANNED_COLUMNS if c in subjects.column_names])
    *bounds, bound_notices = read_bounds(dataset.splits, subjects, events.time_type, by_start)
    start, end = (filled(pa.array(times).take(rows), NEVER) for times in bounds)

    # 2. The events. `numbers` gives each timeline's subject among theirs.
    scanned, code_texts = _scan(dataset, events, subjects, events_store, compute)
    numbers = scanned.subject_index.numbers(ids)
    patterns = [settings.outcome_tokens, [trigger] if trigger else []]
    found = search_events(scanned.chunks, code_texts, patterns, learned, compute)
    # In a timeline, static events share the time of birth, and look like timed ones.
    born = (scanned.spans.birth[numbers[rows.is_valid().to_numpy(False)]] != NEVER).any()
    has_origins = by_start or (threshold.duration_s is not None and bool(born))
    plan, notices = make_plan(found, events.time_type, learned, settings, has_origins)
    origin = start if by_start else scanned.spans.first_after_birth[numbers]
    death = scanned.spans.death[numbers]

    # 3. Both, by row group.
    timeline_of = np.full(len(scanned.subject_index), UNLISTED)
    timeline_of[numbers[split != NO_SPLIT]] = np.flatnonzero(split != NO_SPLIT)
    timeline, time, word = _by_timeline(found.words, plan, timeline_of)
    groups = []
    for index, span in enumerate(spans):
        own = slice(*timeline.searchsorted([span.start, span.stop]))
        by_timeline = (column[span] for column in (split, origin, start, end, death))
        records = Records(*by_timeline, timeline[own] - span.start, time[own], word[own])
        kept = store.keep(f"records-{index}", **records._asdict())
        groups.append(RowGroup(index, span.start, details[index], kept))

    # Only the times of the task's subjects are checked.
    checked = scanned.spans._replace(events=scanned.spans.events * (timeline_of != UNLISTED))
    impossible = count_impossible_times(replace(scanned, spans=checked), code_texts, compute)
    outside, *by_split = np.bincount(split - NO_SPLIT, minlength=len(settings.splits) + 1).tolist()
    return Planned(
        plan,
        groups,
        details_schema,
        meds_ids(scanned, events, subjects["subject_id"], numbers),
        by_split,
        outside,
        notices + bound_notices + time_warnings(impossible),
    )


def _read_ids(timelines: Path, events: EventsFile) -> tuple[pa.Array, Ints]:
    """Read the timelines' ids and their row groups' offsets, if their types are the events'."""
    with opened(timelines) as file:
        ids = file.read(["subject_id"])["subject_id"].combine_chunks()
        sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
        time_type = file.schema_arrow.field("times").type.value_type
    for what, theirs, ours in [
        ("times", events.time_type, time_type),
        ("ids", events.id_type, id_type(timelines, "subject_id", ids.type)),
    ]:
        if theirs != ours:
            raise TokenloomError(
                f"{events.path} has {what} as {theirs}, and its timelines as {ours}. "
                "Tokenize it again."
            )
    return ids.cast(events.id_type), offsets_of(np.array(sizes, np.int64))


def _scan(
    dataset: Collated, events: EventsFile, subjects: pa.Table, store: SpillStore, compute: Compute
) -> tuple[ScannedDataset, CodeTexts]:
    """Take the run's reading of the events, or make one, and number the subjects by their ids."""
    name = spill_name("labels", file_identity(events.path), compute.rows_per_task)
    if compute.cache:
        reading = shared_reading(events, compute)
    else:
        reading = read_events(events, store, f"{name}-read", compute)
    return scan(dataset, events, reading, subjects, False, store, name, compute), reading.code_texts


def _by_timeline(words: pl.DataFrame, plan: LabelPlan, timeline_of: Ints) -> list[Ints]:
    """Give the timeline, time and number of each word that was found, sorted by timeline."""
    numbered = pl.DataFrame({"word": plan.words}, {"word": pl.String}).with_row_index("number")
    words = words.join(numbered, "word")
    timeline = timeline_of[words["subject"].to_numpy()]
    order = np.argsort(timeline)
    return [timeline[order], words["time"].to_numpy()[order], words["number"].to_numpy()[order]]
