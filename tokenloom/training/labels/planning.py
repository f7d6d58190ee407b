"""Gathering, for each row group of timelines, what the events and the splits file tell of it.

All of that waits on disk, so that labelling holds no table with a row for every subject.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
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
from tokenloom.events.parents import read_parents
from tokenloom.io.collated import Collated, EventsFile, read_splits
from tokenloom.io.parquet_input import id_type, one_chunk, opened
from tokenloom.io.spill import Column, SpillStore, temporary_store
from tokenloom.io.time_checks import time_warnings
from tokenloom.support.arrays import Ints, Mask, filled
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice
from tokenloom.support.run_cache import file_identity
from tokenloom.training.labels.bounds import NEVER, read_bounds
from tokenloom.training.labels.cutting import NO_SPLIT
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
    # The fields of `Records`, and `details`: the splits file's other columns, by timeline.
    kept: Mapping[str, Column]


@dataclass(frozen=True)
class _Listed:
    """What the splits file tells of the timelines."""

    subjects: pa.Table  # the columns that a scan takes
    known: Mask  # by timeline: whether the file has its subject
    split: Ints  # by timeline, as in `Records`
    groups: list[Mapping[str, Column]]  # its part of `RowGroup.kept`
    details_schema: pa.Schema
    notices: list[Notice]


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
    events = EventsFile(dataset.events.absolute() if compute.cluster else dataset.events)
    ids, spans = read_ids(timelines, events)
    threshold, trigger = settings.threshold, settings.threshold.first_occurrence

    # 1. The splits file.
    listed = _match_splits(dataset.splits, ids, spans, events.time_type, settings, store)
    in_task = listed.split != NO_SPLIT
    _release_memory()

    # 2. The events. `numbers` gives each timeline's subject among theirs.
    scanned, code_texts = scan_events(dataset, events, listed.subjects, events_store, compute)
    numbers = scanned.subject_index.numbers(ids)
    timeline_of = np.full(len(scanned.subject_index), UNLISTED, np.int32)
    timeline_of[numbers[in_task]] = np.flatnonzero(in_task)
    del ids
    _release_memory()
    # Only the times of the task's subjects are checked.
    scanned.spans.events[timeline_of == UNLISTED] = 0
    impossible = count_impossible_times(scanned, code_texts, compute)
    patterns = [settings.outcome_tokens, [trigger] if trigger else []]
    found = search_events(scanned.chunks, code_texts, patterns, learned, compute)
    # In a timeline, static events share the time of birth, and look like timed ones.
    born = bool((scanned.spans.birth[numbers[listed.known]] != NEVER).any())
    by_start = threshold.after_start_time_s is not None
    has_origins = by_start or (threshold.duration_s is not None and born)
    parents = read_parents(dataset, learned.settings)
    plan, notices = make_plan(found, events.time_type, learned, settings, has_origins, parents)

    # 3. Both, by row group.
    timeline, time, word = _by_timeline(found.words, plan, timeline_of)
    groups = []
    for index, (span, kept) in enumerate(zip(spans, listed.groups, strict=True)):
        own = slice(*timeline.searchsorted([span.start, span.stop]))
        from_events = store.keep(
            f"events-{index}",
            origin=kept["start"][:] if by_start else scanned.spans.first_after_birth[numbers[span]],
            death=scanned.spans.death[numbers[span]],
            word_timeline=timeline[own] - span.start,
            word_time=time[own],
            word=word[own],
        )
        groups.append(RowGroup(index, span.start, {**kept, **from_events}))

    sizes = np.bincount(listed.split - NO_SPLIT, minlength=len(settings.splits) + 1).tolist()
    return Planned(
        plan,
        groups,
        listed.details_schema,
        meds_ids(scanned, events, listed.subjects["subject_id"], numbers),
        timelines_by_split=sizes[1:],
        outside_splits=sizes[0],
        notices=notices + listed.notices + time_warnings(impossible),
    )


def _match_splits(
    path: Path,
    ids: pa.Array,
    spans: list[slice],
    time_type: pa.DataType,
    settings: Winnowing,
    store: SpillStore,
) -> _Listed:
    """Find the row of the splits file for each timeline's id, and keep those of each row group."""
    subjects = _read_subjects(path)
    needs_start = settings.threshold.after_start_time_s is not None
    start, end, notices = read_bounds(path, subjects, time_type, needs_start)
    rows = pc.index_in(ids.cast(pa.string()), one_chunk(subjects["subject_id"]).cast(pa.string()))
    split_of_row = one_chunk(pc.index_in(subjects["split"], pa.array(settings.splits)))
    split = filled(split_of_row.take(rows), NO_SPLIT)
    details = subjects.drop_columns(_KEYS)
    groups = [
        store.keep(
            f"splits-{index}",
            details=details.take(rows[span]),
            split=split[span],
            start=filled(pa.array(start).take(rows[span]), NEVER),
            end=filled(pa.array(end).take(rows[span]), NEVER),
        )
        for index, span in enumerate(spans)
    ]
    scanned = subjects.select([name for name in _SCANNED_COLUMNS if name in subjects.column_names])
    known = rows.is_valid().to_numpy(zero_copy_only=False)
    return _Listed(scanned, known, split, groups, details.schema, notices)


def _release_memory() -> None:
    """Give back what has been freed, which the allocator would keep and other threads not reuse."""
    pa.default_memory_pool().release_unused()


def _read_subjects(path: Path) -> pa.Table:
    """Read the splits file. Each column is joined in turn, so that no more than one is copied."""
    table = read_splits(path)
    for index, field in enumerate(table.schema):
        table = table.set_column(index, field, one_chunk(table.column(index)))
        _release_memory()
    return table


def read_ids(timelines: Path, events: EventsFile) -> tuple[pa.Array, list[slice]]:
    """Read the timelines' ids, and each row group's slice of them. Types must be the events'."""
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
    spans = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
    return ids.cast(events.id_type), spans


def scan_events(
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
