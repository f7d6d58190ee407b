"""Labelling stored timelines, a row group at a time, and writing the label files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.events.learned import Learned
from tokenloom.events.stored import require_made_by
from tokenloom.io.collated import Collated
from tokenloom.io.parquet_input import one_chunk, opened, plain_type
from tokenloom.io.parquet_joining import join_parts
from tokenloom.io.parquet_pages import encode_part
from tokenloom.io.publishing import Staging
from tokenloom.io.spill import Column, SpillStore, read_table
from tokenloom.support.arrays import Ints, Mask
from tokenloom.support.compute import Compute
from tokenloom.training.labels import files
from tokenloom.training.labels.bounds import NEVER
from tokenloom.training.labels.cutting import Cut, CutStatistics, Records, TimelineBatch, cut_batch
from tokenloom.training.labels.meds import write_meds
from tokenloom.training.labels.plan import LabelPlan
from tokenloom.training.labels.planning import RowGroup, open_store, plan_labels
from tokenloom.training.labels.report import LabelSummary, SplitCounts, absent_outcomes, cut_notices
from tokenloom.training.labels.settings import Winnowing
from tokenloom.training.labels.tables import filter_timelines, inference_table, labels_table

_LABELS_PART = "/labels"  # no split can have this name


@dataclass(frozen=True)
class _LabelledGroup:
    """The labels of one row group. The dictionaries go by split, and omit those with no rows."""

    parts: Mapping[str, Column]  # of the inference files and of `labels.parquet`, as Parquet
    flags: dict[str, pa.Table]  # for the MEDS files
    counts: dict[str, SplitCounts]
    statistics: CutStatistics


def write_labels(
    dataset: Collated,
    timelines: Path,
    learned: Learned,
    settings: Winnowing,
    staging: Staging,
    compute: Compute,
) -> LabelSummary:
    """Label stored timelines, and write the inference, label and MEDS files into `staging`.

    `dataset` holds the events that `timelines` were made from, after any code map.
    """
    footer = require_made_by(timelines, learned.fingerprint)
    labels_path = staging.path(files.LABELS_FILE)
    with opened(timelines) as file:
        metadata, no_timelines = file.metadata, file.schema_arrow.empty_table()
    # All the files grow at once, so their parts wait on disk.
    with open_store(labels_path.parent, compute) as store:
        with open_store(labels_path.parent, compute) as events_store:
            planned = plan_labels(
                dataset, timelines, learned, settings, store, events_store, compute
            )
        plan = planned.plan
        # Labelling no timelines gives the files' schemas, even if no subject reaches the cut.
        nothing = np.zeros(0, np.int64)
        no_records = Records(*[nothing] * len(Records._fields))
        no_cut, statistics = cut_batch(TimelineBatch.of(no_timelines), no_records, plan)
        inference = inference_table(
            no_timelines, planned.details_schema.empty_table(), no_cut, plan
        )
        labels = labels_table(one_chunk(no_timelines["subject_id"]), nothing, no_cut, plan)
        labels_schema = pa.schema(each.with_type(plain_type(each.type)) for each in labels.schema)

        by_split = {
            split: replace(_count(no_cut, no_cut.labelled), timelines=count)
            for split, count in zip(settings.splits, planned.timelines_by_split, strict=True)
        }
        flags = {split: [_flags(nothing, no_cut, plan)] for split in settings.splits}
        parts = []
        path = timelines.absolute() if compute.cluster else timelines
        label = partial(_label_group, path, metadata, plan, store)
        for group in compute.spread("Labelling", label, planned.groups):
            parts.append(group.parts)
            statistics += group.statistics
            for split, counts in group.counts.items():
                by_split[split] += counts
            for split, table in group.flags.items():
                flags[split].append(table)

        def parts_of(name: str) -> Iterator[memoryview]:
            return (each[name][:].data for each in parts if name in each)

        join_parts(parts_of(_LABELS_PART), labels_schema.with_metadata(footer), labels_path)
        for split in settings.splits:
            path = staging.path(split + files.INFERENCE_SUFFIX)
            join_parts(parts_of(split), inference.schema.with_metadata(footer), path)

    notices = [*planned.notices, *cut_notices(statistics, by_split, plan)]
    if not planned.outside_splits:  # Otherwise a rare outcome may be in the splits left out.
        notices += absent_outcomes(statistics, plan)
    folder = staging.path(files.MEDS_FOLDER)
    notices += write_meds(folder, flags, planned.meds_ids, plan, footer)
    return LabelSummary(plan.outcomes, by_split, planned.outside_splits, notices)


def _label_group(
    timelines: Path, metadata: pq.FileMetaData, plan: LabelPlan, store: SpillStore, group: RowGroup
) -> _LabelledGroup:
    """Cut a row group's timelines, and encode the files' rows for those that get labels."""
    with opened(timelines, metadata) as file:
        table = file.read_row_group(group.index, use_threads=False)
    details = read_table(group.kept["details"])
    records = Records(*(group.kept[name][:] for name in Records._fields))
    cut, statistics = cut_batch(TimelineBatch.of(table), records, plan)

    parts, flags, counts = {}, {}, {}
    for index, split in enumerate(plan.settings.splits):
        if (members := records.split == index).any():
            counts[split] = _count(cut, members)
        if (chosen := members & cut.labelled).any():
            kept = np.flatnonzero(chosen)
            own, rows = cut.only(kept), filter_timelines(table, chosen)
            inference = inference_table(rows, details.take(kept), own, plan)
            # Snappy takes half the time of the quickest zstd, for files a third larger.
            parts[split] = encode_part(inference, "snappy", ["subject_id"])
            flags[split] = _flags(group.first_timeline + kept, own, plan)
    if flags and plan.outcomes:
        order = np.flatnonzero(cut.labelled)
        order = order[np.argsort(records.split[order], kind="stable")]
        ids = one_chunk(table["subject_id"]).take(order)
        labels = labels_table(ids, records.split[order], cut.only(order), plan)
        parts[_LABELS_PART] = encode_part(labels, "zstd")
    encoded = {name: np.frombuffer(part, np.uint8) for name, part in parts.items()}
    return _LabelledGroup(
        store.keep(f"labelled-{group.index}", **encoded), flags, counts, statistics
    )


def _count(cut: Cut, members: Mask) -> SplitCounts:
    """Count the labels of one split's timelines."""
    labelled = members & cut.labelled

    def count(flags: Mask) -> Ints:
        return np.asarray(flags.compress(labelled, axis=0).sum(axis=0))

    return SplitCounts(
        positive=count(cut.wait != NEVER),
        censored=count(cut.censored),
        in_past=count(cut.in_past),
        labelled=int(labelled.sum()),
        empty_pasts=int((labelled & (cut.past_lengths == 0)).sum()),
        ended=int((members & cut.ended).sum()),
    )


def _flags(timelines: Ints, cut: Cut, plan: LabelPlan) -> pa.Table:
    """Make the rows that `write_meds` takes."""
    values = {str(index): waits != NEVER for index, waits in enumerate(cut.wait.T)}
    times = pa.array(cut.time, plan.time_type)
    return pa.table({"timeline": timelines, "prediction_time": times, **values})
