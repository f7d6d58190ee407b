"""Labelling stored timelines, a row group at a time, and writing the label files."""

import hashlib
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.events.learned import Learned
from tokenloom.events.stored import require_made_by
from tokenloom.io.collated import Collated, EventsFile
from tokenloom.io.parquet_input import as_ids, one_chunk, opened
from tokenloom.io.parquet_joining import encode_part, join_parts
from tokenloom.io.publishing import Staging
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
    inference: pa.Buffer  # encoded as Parquet already
    labels: pa.Table
    flags: pa.Table  # for the MEDS files: `row`, `prediction_time`, and a column per outcome
    censored: Ints
    in_past: Ints
    empty_pasts: int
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
        return _label_splits(table, rows[span], splits[span], plan)

    # Labelling no timelines gives the files' schemas, even if no subject reaches the cut.
    empty = _label_batch(schema.empty_table(), np.zeros(0, np.int64), "", plan)
    by_split = {
        split: SplitCounts.empty(len(plan.outcomes), int((splits == index).sum()))
        for index, split in enumerate(settings.splits)
    }
    flags = {split: [empty.flags] for split in settings.splits}
    all_statistics = [empty.statistics]
    with ExitStack() as stack:
        inference_schema = empty.schema.with_metadata(footer)
        paths = {split: staging.path(split + files.INFERENCE_SUFFIX) for split in settings.splits}
        inference = {
            split: stack.enter_context(_parts_writer(path, inference_schema))
            for split, path in paths.items()
        }
        labels_schema = empty.labels.schema.with_metadata(footer)
        labels = stack.enter_context(
            pq.ParquetWriter(staging.path(files.LABELS_FILE), labels_schema, compression="zstd")
        )
        for batches in compute.map("Labelling", label, range(len(sizes))):
            for batch in batches:
                all_statistics.append(batch.statistics)
                by_split[batch.split].ended += int(batch.statistics.ended.sum())
            kept = [batch for batch in batches if len(batch.flags)]
            for batch in kept:
                inference[batch.split](batch.inference)
                flags[batch.split].append(batch.flags)
                counts = by_split[batch.split]
                counts.censored += batch.censored
                counts.in_past += batch.in_past
                counts.empty_pasts += batch.empty_pasts
            if kept and plan.outcomes:
                labels.write_table(pa.concat_tables(batch.labels for batch in kept))

    whole = {split: pa.concat_tables(parts).combine_chunks() for split, parts in flags.items()}
    for split, table in whole.items():
        by_split[split].labelled = len(table)
        by_split[split].positive[:] = [pc.sum(each).as_py() or 0 for each in table.columns[2:]]
    statistics = CutStatistics.joined(all_statistics)
    notices = [*plan.notices, *cut_notices(statistics, by_split, plan, compute)]
    if (splits >= 0).all():  # Otherwise a rare outcome may be in the splits that were left out.
        notices += absent_outcomes(statistics, plan)
    notices += _write_meds(
        staging.path(files.MEDS_FOLDER), whole, dataset.events, ids, plan, footer
    )
    return LabelSummary(plan.outcomes, by_split, int((splits < 0).sum()), notices)


def _find_subjects(ids: pa.Array, plan: LabelPlan) -> tuple[Ints, Ints]:
    """Find each id's row in the splits file, and its index among the task's splits, or -1."""
    listed = plan.subjects["subject_id"].cast(pa.string()).combine_chunks()
    rows = pc.index_in(ids.cast(pa.string()), listed)
    splits = pc.index_in(plan.subjects["split"].take(rows), pa.array(plan.settings.splits))
    return rows.fill_null(-1).to_numpy().astype(np.int64), splits.fill_null(-1).to_numpy()


def _label_splits(
    table: pa.Table, rows: Ints, splits: Ints, plan: LabelPlan
) -> list[_LabelledBatch]:
    # A subject with only static events has no times at all.
    timed = pc.list_element(table["times"], 0).is_valid().to_numpy()
    batches = []
    for index, split in enumerate(plan.settings.splits):
        chosen = np.flatnonzero(timed & (splits == index))
        if len(chosen):
            batches.append(_label_batch(_take(table, chosen), rows[chosen], split, plan))
    return batches


def _label_batch(table: pa.Table, rows: Ints, split: str, plan: LabelPlan) -> _LabelledBatch:
    """Cut the timelines of one split, and make the files' rows for those that get labels."""
    batch = _as_batch(table, rows)
    cut, statistics = cut_batch(batch, plan)
    if not cut.labelled.all():
        kept = np.flatnonzero(cut.labelled)
        table, old_starts = _take(table, kept), batch.offsets[kept]
        batch = _as_batch(table, rows[kept])
        cut = cut.select(kept, batch.offsets[:-1] - old_starts)
    inference = inference_table(table, batch, cut, plan)
    flags = {"row": batch.rows, "prediction_time": inference["prediction_time"]}
    flags |= {str(index): waits != NEVER for index, waits in enumerate(cut.wait.T)}
    return _LabelledBatch(
        split,
        inference.schema,
        encode_part(inference, **_INFERENCE_ENCODING),
        labels_table(table["subject_id"], split, cut, plan),
        pa.table(flags),
        cut.censored.sum(axis=0),
        cut.in_past.sum(axis=0),
        int((cut.past_end == batch.offsets[:-1]).sum()),
        statistics,
    )


def _take(table: pa.Table, rows: Ints) -> pa.Table:
    """Select rows. Copying slices of adjacent rows is far quicker than `take` for long lists."""
    stretches = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    if not len(rows) or len(stretches) > _MOST_SLICES:
        return table.take(rows)
    return pa.concat_tables(table.slice(each[0], len(each)) for each in stretches).combine_chunks()


def _as_batch(table: pa.Table, rows: Ints) -> TimelineBatch:
    tokens, times = one_chunk(table["tokens"]), one_chunk(table["times"])
    offsets = list_offsets(tokens)
    ticks = times.flatten().cast(pa.int64())
    return TimelineBatch(rows, offsets, tokens.flatten().to_numpy(), ticks.to_numpy())


@contextmanager
def _parts_writer(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Buffer], None]]:
    """Yield a function that takes encoded parts, and join them into one file at the end.

    The parts wait on disk, since all the splits' files grow at once.
    """
    sizes: list[int] = []
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        yield lambda part: sizes.append(waiting.write(part))
        waiting.seek(0)
        join_parts((memoryview(waiting.read(size)) for size in sizes), schema, path)


def _write_meds(
    folder: Path, splits: Mapping[str, pa.Table], events: Path, ids: pa.Array, plan: LabelPlan,
    footer: dict[str, str],
) -> list[Notice]:  # fmt: skip
    """Write the labels in the MEDS label schema: a folder per outcome, with a file per split.

    Each table of `splits` has `row`, `prediction_time` and a column of flags per outcome, in that
    order. `ids` are those of all timelines.
    """
    folder.mkdir()
    numbers, notices = _integer_ids(folder, events, ids, plan.subjects, footer)
    # A cast drops the zone and keeps UTC, as in exported events.
    in_microseconds = pc.CastOptions(pa.timestamp("us"), allow_time_truncate=True)
    names = _folder_names(plan.outcomes)
    # MEDS tools show a model the events at prediction_time, but a cut by time has them as future.
    earlier = pa.scalar(int(plan.settings.threshold.first_occurrence is None), pa.duration("us"))
    for split, table in splits.items():
        cuts = pc.cast(table["prediction_time"], options=in_microseconds)
        columns = {
            "subject_id": numbers.take(table["row"]),
            "prediction_time": pc.subtract(cuts, earlier),
        }
        for word, name, values in zip(plan.outcomes, names, table.columns[2:], strict=True):
            (folder / name).mkdir(exist_ok=True)
            labels = pa.table(
                columns | {"boolean_value": values}, metadata=footer | {OUTCOME_KEY: word}
            )
            pq.write_table(labels, folder / name / f"{split}.parquet", compression="zstd")
    return notices


def _integer_ids(
    folder: Path, events: Path, ids: pa.Array, subjects: pa.Table, footer: dict[str, str]
) -> tuple[pa.Array, list[Notice]]:
    """Give each row of the splits file the integer id that `export-meds` gives its subject."""
    listed = text_ids(subjects)
    every = pl.concat([listed, pl.Series(ids.cast(pa.string()))])
    if every.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(every).all():
        return listed.cast(pl.Int64).to_arrow(), []
    # A subject whose events were all dropped has no timeline, but takes a number in an export.
    originals = pl.concat([every, _ids_in_events(EventsFile(events))]).unique().sort()
    numbered = (
        originals.filter(originals.str.strip_chars() != "")
        .to_frame("original")
        .with_columns(subject_id=pl.int_range(1, pl.len() + 1))
    )
    pairs = numbered.select("subject_id", original_subject_id="original")
    pairs.write_parquet(folder / _IDS_FILE, metadata=footer)
    numbers = listed.replace_strict(numbered["original"], numbered["subject_id"], default=None)
    message = (
        "MEDS ids are integers, so the subjects are numbered in the MEDS label files, as "
        f"export-meds numbers them. {folder.name}/{_IDS_FILE} holds their own ids."
    )
    return numbers.to_arrow(), [
        Notice("numbered_subjects", len(numbered), message, needs_action=False)
    ]


def _ids_in_events(events: EventsFile) -> pl.Series:
    """Read the distinct ids from their column alone, which is quicker than reading the events."""
    column, found = events.columns["subject_id"], pl.Series(dtype=pl.String)
    with opened(events.path, dictionaries=[column]) as file:
        for batch in file.iter_batches(1 << 20, columns=[column], use_threads=False):
            ids = as_ids(events.path, column, batch[column].unique().drop_null())
            found = pl.concat([found, pl.Series(ids.cast(pa.string()))]).unique()
    return found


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
