"""Labelling stored timelines, a row group at a time, and writing the label files."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.events.learned import Learned
from tokenloom.events.stored import Footer, require_made_by
from tokenloom.io.collated import Collated
from tokenloom.io.parquet_input import one_chunk, opened
from tokenloom.io.parquet_joining import encode_part, join_parts
from tokenloom.io.publishing import Staging
from tokenloom.io.spill import Column, temporary_store
from tokenloom.sources.meds.rows import are_integers, count_events, number_subjects
from tokenloom.support.arrays import Ints, list_offsets
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice
from tokenloom.training.labels import files
from tokenloom.training.labels.cutting import (
    CutStatistics,
    TimelineBatch,
    cut_batch,
    inference_table,
    labels_table,
)
from tokenloom.training.labels.plan import NEVER, LabelPlan, make_plan, text_ids
from tokenloom.training.labels.report import LabelSummary, SplitCounts, absent_outcomes, cut_notices
from tokenloom.training.labels.settings import Winnowing

OUTCOME_KEY = "tokenloom.outcome"
_IDS_FILE = "original_subject_ids.parquet"
_MOST_SLICES = 500
_INFERENCE_ENCODING = {
    "compression": "zstd",
    "compression_level": -5,  # encodes in about half the time, for files a third larger
    "use_dictionary": False,
    "write_batch_size": 1 << 16,
    "write_statistics": ["subject_id"],
}


@dataclass(frozen=True)
class _LabelledBatch:
    """The labels of one split's timelines in one row group, ready to be written."""

    split: str
    schema: pa.Schema
    inference: NDArray[np.uint8]  # encoded as Parquet already
    labels: pa.Table
    flags: pa.Table  # for the MEDS files: `row`, `prediction_time`, and a column per outcome
    counts: SplitCounts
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
    with opened(timelines) as file:
        metadata, schema = file.metadata, file.schema_arrow
        ids = file.read(["subject_id"])["subject_id"].combine_chunks()
    plan = make_plan(dataset, schema.field("times").type.value_type, learned, settings, compute)
    rows, splits = _find_subjects(ids, plan)
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    first_rows = np.cumsum([0, *sizes])

    def label(group: int) -> list[_LabelledBatch]:
        span = slice(first_rows[group], first_rows[group + 1])
        with opened(timelines, metadata) as file:
            table = file.read_row_group(group, use_threads=False)
        # A subject with only static events has no times at all.
        timed = pc.list_element(table["times"], 0).is_valid().to_numpy()
        return [
            _label_batch(_take(table, chosen), rows[span][chosen], split, plan)
            for index, split in enumerate(settings.splits)
            if len(chosen := np.flatnonzero(timed & (splits[span] == index)))
        ]

    # Labelling no timelines gives the files' schemas, even if no subject reaches the cut.
    empty = _label_batch(schema.empty_table(), np.zeros(0, np.int64), "", plan)
    by_split = {
        split: replace(empty.counts, timelines=int((splits == index).sum()))
        for index, split in enumerate(settings.splits)
    }
    flags = {split: [empty.flags] for split in settings.splits}
    all_statistics = [empty.statistics]
    # All the splits' inference files grow at once, so their parts wait on disk.
    parts: dict[str, list[Column]] = {split: [] for split in settings.splits}
    paths = {split: staging.path(split + files.INFERENCE_SUFFIX) for split in settings.splits}
    labels_path = staging.path(files.LABELS_FILE)
    labels_schema = empty.labels.schema.with_metadata(footer)
    with (
        temporary_store(labels_path.parent) as store,
        pq.ParquetWriter(labels_path, labels_schema, compression="zstd") as labels,
    ):
        for batches in compute.map("Labelling", label, range(len(sizes))):
            for batch in batches:
                all_statistics.append(batch.statistics)
                by_split[batch.split] += batch.counts
            kept = [batch for batch in batches if batch.counts.labelled]
            for batch in kept:
                parts[batch.split] += store.keep("", part=batch.inference).values()
                flags[batch.split].append(batch.flags)
            if kept and plan.outcomes:
                labels.write_table(pa.concat_tables(batch.labels for batch in kept))
        for split, path in paths.items():
            join_parts((p[:].data for p in parts[split]), empty.schema.with_metadata(footer), path)

    statistics = CutStatistics.joined(all_statistics)
    notices = [*plan.notices, *cut_notices(statistics, by_split, plan, compute)]
    if (splits >= 0).all():  # Otherwise a rare outcome may be in the splits that were left out.
        notices += absent_outcomes(statistics, plan)
    folder = staging.path(files.MEDS_FOLDER)
    folder.mkdir()
    meds_ids, numbering = _integer_ids(folder, plan, ids, footer)
    _write_meds(folder, flags, meds_ids, plan, footer)
    return LabelSummary(plan.outcomes, by_split, int((splits < 0).sum()), notices + numbering)


def _find_subjects(ids: pa.Array, plan: LabelPlan) -> tuple[Ints, Ints]:
    """Find each id's row in the splits file, and its index among the task's splits, or -1."""
    listed = plan.subjects["subject_id"].cast(pa.string()).combine_chunks()
    rows = pc.index_in(ids.cast(pa.string()), listed)
    splits = pc.index_in(plan.subjects["split"].take(rows), pa.array(plan.settings.splits))
    return rows.fill_null(-1).to_numpy().astype(np.int64), splits.fill_null(-1).to_numpy()


def _label_batch(table: pa.Table, rows: Ints, split: str, plan: LabelPlan) -> _LabelledBatch:
    """Cut the timelines of one split, and make the files' rows for those that get labels."""
    batch = _as_batch(table, rows)
    cut, statistics = cut_batch(batch, plan)
    if not cut.labelled.all():
        table = _take(table, np.flatnonzero(cut.labelled))
        batch, cut = _as_batch(table, rows[cut.labelled]), cut.only_labelled()
    inference = inference_table(table, batch, cut, plan)
    values = {str(index): waits != NEVER for index, waits in enumerate(cut.wait.T)}
    flags = pa.table({"row": batch.rows, "prediction_time": inference["prediction_time"], **values})
    encoded = np.frombuffer(encode_part(inference, **_INFERENCE_ENCODING), np.uint8)
    labels = labels_table(table["subject_id"], split, cut, plan)
    counts = SplitCounts(
        positive=(cut.wait != NEVER).sum(axis=0),
        censored=cut.censored.sum(axis=0),
        in_past=cut.in_past.sum(axis=0),
        labelled=len(table),
        empty_pasts=int((cut.past_lengths == 0).sum()),
        ended=int(statistics.ended.sum()),
    )
    return _LabelledBatch(split, inference.schema, encoded, labels, flags, counts, statistics)


def _take(table: pa.Table, rows: Ints) -> pa.Table:
    """Select rows. Copying slices of adjacent rows is far quicker than `take` for long lists."""
    stretches = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    if not len(rows) or len(stretches) > _MOST_SLICES:
        return table.take(rows)
    return pa.concat_tables(table.slice(each[0], len(each)) for each in stretches).combine_chunks()


def _as_batch(table: pa.Table, rows: Ints) -> TimelineBatch:
    tokens, times = one_chunk(table["tokens"]), one_chunk(table["times"])
    ticks = times.flatten().cast(pa.int64())
    return TimelineBatch(rows, list_offsets(tokens), tokens.flatten().to_numpy(), ticks.to_numpy())


def _write_meds(
    folder: Path, flags: dict[str, list[pa.Table]], ids: pa.Array, plan: LabelPlan, footer: Footer
) -> None:
    """Write each split's `flags` in the MEDS label schema: a folder per outcome, a file per split.

    `ids` has the integer id of each row of the splits file.
    """
    # A cast drops the zone and keeps UTC, as in exported events.
    in_microseconds = pc.CastOptions(pa.timestamp("us"), allow_time_truncate=True)
    names = _folder_names(plan.outcomes)
    # MEDS tools show a model the events at prediction_time, but a cut by time has them as future.
    earlier = pa.scalar(int(plan.settings.threshold.first_occurrence is None), pa.duration("us"))
    for split, parts in flags.items():
        table = pa.concat_tables(parts).combine_chunks()
        cuts = pc.cast(table["prediction_time"], options=in_microseconds)
        columns = {
            "subject_id": ids.take(table["row"]),
            "prediction_time": pc.subtract(cuts, earlier),
        }
        for word, name, values in zip(plan.outcomes, names, table.columns[2:], strict=True):
            (folder / name).mkdir(exist_ok=True)
            labels = pa.table(
                columns | {"boolean_value": values}, metadata=footer | {OUTCOME_KEY: word}
            )
            pq.write_table(labels, folder / name / f"{split}.parquet", compression="zstd")


def _integer_ids(
    folder: Path, plan: LabelPlan, timeline_ids: pa.Array, footer: Footer
) -> tuple[pa.Array, list[Notice]]:
    """Give each row of the splits file the integer id that `export-meds` gives its subject."""
    listed = text_ids(plan.subjects)
    every = pl.concat([listed, pl.Series(timeline_ids.cast(pa.string()))])
    if are_integers(every):
        return listed.cast(pl.Int64).to_arrow(), []
    # A subject whose events were all dropped has no timeline, but takes a number in an export.
    numbered = number_subjects(pl.concat([every, count_events(plan.events)["original"]]))
    pairs = numbered.select("subject_id", original_subject_id="original")
    pairs.write_parquet(folder / _IDS_FILE, metadata=footer)
    numbers = listed.replace_strict(numbered["original"], numbered["subject_id"], default=None)
    message = (
        "MEDS ids are integers, so the subjects are numbered in the MEDS label files, as "
        f"export-meds numbers them. {folder.name}/{_IDS_FILE} holds their own ids."
    )
    notice = Notice("numbered_subjects", len(numbered), message, needs_action=False)
    return numbers.to_arrow(), [notice]


def _folder_names(words: list[str]) -> list[str]:
    """Name a folder for each word. Names that would clash get a digest of the word."""
    names = [re.sub(r"[^A-Za-z0-9-]+", "_", word).strip("_")[:100] for word in words]
    uses = Counter(name.lower() for name in names)
    return [
        name
        if name and uses[name.lower()] == 1
        else f"{name}-{hashlib.sha256(word.encode()).hexdigest()[:8]}"
        for word, name in zip(words, names, strict=True)
    ]
