"""Indexing a task's predictions into stored timelines, and writing the label files."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.engine.chunks import UNLISTED, SubjectIndex
from tokenloom.events.learned import Learned
from tokenloom.events.stored import Footer, require_made_by
from tokenloom.io.collated import MAX_SPLITS, Collated, EventsFile, read_splits
from tokenloom.io.parquet_input import one_chunk, opened
from tokenloom.io.parquet_joining import join_parts
from tokenloom.io.publishing import Staging
from tokenloom.io.spill import Column, read_table
from tokenloom.sources.meds.layout import STANDARD_SPLITS
from tokenloom.support.arrays import Ints, filled
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice
from tokenloom.training.labels import files
from tokenloom.training.labels.bounds import read_bounds
from tokenloom.training.labels.cutting import NO_SPLIT
from tokenloom.training.labels.meds import OUTCOME_KEY, file_names, meds_ids, write_originals
from tokenloom.training.labels.planning import open_store, read_ids, scan_events
from tokenloom.training.tasks.aces import AcesTask
from tokenloom.training.tasks.aces.extraction import Extraction
from tokenloom.training.tasks.flagged import FlaggedLabels, flagged_rows, flagging
from tokenloom.training.tasks.indexing import FLAGGED_PART, LABELS_PART, IndexPlan, index_shard
from tokenloom.training.tasks.label_files import LabelFiles, LabelReader
from tokenloom.training.tasks.predictions import VALUE_COLUMNS, Predictions, StoredPredictions
from tokenloom.training.tasks.report import SplitTotals, TaskSummary, task_notices


def write_task_labels(
    dataset: Collated,
    timelines: Path,
    learned: Learned,
    task: AcesTask | LabelFiles,
    name: str,
    staging: Staging,
    compute: Compute,
) -> TaskSummary:
    """Write a task's `labels.parquet` and MEDS label files into `staging`.

    `dataset` holds the events that `timelines` were made from, after any code map. `name` becomes
    each row's `outcome`.
    """
    if isinstance(task, LabelFiles):
        task.check()  # before the events are read, which takes long
    footer = require_made_by(timelines, learned.fingerprint)
    folder = staging.path(files.LABELS_FILE).parent
    events = EventsFile(dataset.events.absolute() if compute.cluster else dataset.events)
    ids, row_groups = read_ids(timelines, events)
    listed = read_splits(dataset.splits, others=False)

    with open_store(folder, compute) as store, flagging(staging, footer) as flagged:
        # 1. Find the predictions, and put them on disk. `numbers` has each timeline's subject.
        with open_store(folder, compute) as events_store:
            scanned, code_texts = scan_events(dataset, events, listed, events_store, compute)
            subjects, numbers = scanned.subject_index, scanned.subject_index.numbers(ids)
            splits, split_of = _number_splits(dataset, subjects.subjects["split"])
            in_meds = meds_ids(scanned, events, listed["subject_id"], np.arange(len(subjects)))
            source: LabelReader | Extraction
            if isinstance(task, LabelFiles):
                source = LabelReader(task, scanned, in_meds, flagged)
                time_type, notices = source.time_type, list[Notice]()
            else:
                time_type = events.time_type
                _, end, notices = read_bounds(dataset.splits, subjects.subjects, time_type, False)
                source = Extraction(task, scanned, code_texts, compute, end)
            tables = _with_timelines(source.predictions(), time_type, subjects, numbers, flagged)
            stored = StoredPredictions(tables, len(numbers), store)
            attrition = source.attrition() if isinstance(source, Extraction) else []
            notices += source.notices()

        # 2. Index them into the timelines, a shard at a time.
        with opened(timelines) as file:
            metadata = file.metadata
        plan = IndexPlan(
            outcome=name,
            timelines=timelines.absolute() if compute.cluster else timelines,
            metadata=metadata,
            id_type=ids.type,
            time_type=time_type,
            splits=splits,
            value_columns=[column for column in VALUE_COLUMNS if column in stored.column_names],
            flags_repeats=isinstance(task, LabelFiles),
            subjects=store.keep(
                "task-subjects",
                split=split_of[numbers],
                meds_id=in_meds.of_timeline[numbers],
                death=scanned.spans.death[numbers],
                first=scanned.spans.first_after_birth[numbers],
                last=scanned.spans.last[numbers],
            ),
            store=store,
        )
        shards = stored.shards(row_groups, max(compute.rows_per_task // 4, 1))
        totals, parts = dict.fromkeys(splits, SplitTotals()), []
        for shard in compute.spread("Indexing labels", partial(index_shard, plan), shards):
            parts.append(shard.parts)
            flagged.add(read_table(shard.parts[FLAGGED_PART]))
            for split, own in shard.totals.items():
                totals[split] += own

        # 3. Join the shards' parts.
        _write_files(parts, plan, staging, footer)
    notices += flagged.notices() + task_notices(totals)
    if in_meds.originals is not None:
        notices.append(write_originals(staging.path(files.MEDS_FOLDER), in_meds.originals, footer))
    return TaskSummary(totals, flagged.counts, flagged.first_ids, attrition, notices)


def _number_splits(dataset: Collated, of_subject: pa.ChunkedArray) -> tuple[list[str], Ints]:
    """List the splits, the standard ones first, and give each subject's index among them."""
    found = set(of_subject.unique().drop_null().to_pylist())
    if len(found) > MAX_SPLITS:
        raise TokenloomError(
            f"{dataset.splits} has {len(found):,} splits, and the limit for a task is "
            f"{MAX_SPLITS}. Check that its column split holds names such as train."
        )
    splits = [name for name in STANDARD_SPLITS if name in found]
    splits += sorted(found.difference(splits))
    indices = pc.index_in(of_subject, pa.array(splits, pa.string()))
    return splits, filled(one_chunk(indices), NO_SPLIT)


def _with_timelines(
    predictions: Iterable[Predictions],
    time_type: pa.DataType,
    subjects: SubjectIndex,
    numbers: Ints,
    flagged: FlaggedLabels,
) -> Iterator[pa.Table]:
    """Give each prediction its timeline, and flag those with none. `numbers` is by timeline."""
    timeline_of = np.full(len(subjects), UNLISTED, np.int32)
    timeline_of[numbers] = np.arange(len(numbers))
    for some in predictions:
        timeline = timeline_of[some.subjects]
        given = {name: each for name, each in some.columns.items() if each.null_count < len(each)}
        rows = pa.table({"timeline": timeline, "time": some.times, **given})
        if (unknown := timeline == UNLISTED).any():  # listed in the splits, but with no events
            ids = one_chunk(subjects.subjects["subject_id"].take(some.subjects))
            flags = {"labels_of_unknown_subjects": unknown}
            flagged.add(flagged_rows(ids, pa.array(some.times, time_type), flags))
            rows = rows.filter(~unknown)
        if len(rows):
            yield rows


def _write_files(
    parts: list[Mapping[str, Column]], plan: IndexPlan, staging: Staging, footer: Footer
) -> None:
    def parts_of(name: str) -> Iterator[memoryview]:
        return (each[name][:].data for each in parts if name in each)

    schema = plan.labels_schema.with_metadata(footer)
    join_parts(parts_of(LABELS_PART), schema, staging.path(files.LABELS_FILE))
    folder = staging.path(files.MEDS_FOLDER) / file_names([plan.outcome])[0]
    folder.mkdir(parents=True)
    schema = plan.meds_schema.with_metadata(footer | {OUTCOME_KEY: plan.outcome})
    for index, name in enumerate(file_names(plan.splits)):
        join_parts(parts_of(str(index)), schema, folder / f"{name}.parquet")
