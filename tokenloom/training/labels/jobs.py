"""Labelling stored timelines, a row group at a time."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.events.learned import Learned
from tokenloom.events.stored import require_made_by
from tokenloom.io.collated import Collated
from tokenloom.io.parquet_input import one_chunk, opened
from tokenloom.io.parquet_joining import encode_part, join_parts
from tokenloom.io.publishing import Staging
from tokenloom.support.arrays import offsets_of
from tokenloom.support.compute import Compute
from tokenloom.training.labels import files
from tokenloom.training.labels.bounds import NEVER
from tokenloom.training.labels.cutting import (
    Batch,
    Ints,
    Survey,
    cut_batch,
    inference_table,
    labels_table,
)
from tokenloom.training.labels.meds_files import write_meds
from tokenloom.training.labels.plan import Plan, make_plan
from tokenloom.training.labels.report import Labelled, Tally, absent_outcomes, check_cuts
from tokenloom.training.labels.settings import Winnowing

_MOST_RUNS = 500
_OPTIONS = {
    "compression": "zstd",
    "compression_level": -5,  # encodes in about half the time, for files a third larger
    "use_dictionary": False,
    "write_batch_size": 1 << 16,
    "write_statistics": ["subject_id"],
}


@dataclass(frozen=True)
class Piece:
    """One split's share of a row group."""

    split: str
    schema: pa.Schema
    inference: pa.Buffer
    labels: pa.Table
    flags: pa.Table
    censored: Ints
    in_past: Ints
    empty_pasts: int
    survey: Survey


def make_pieces(table: pa.Table, rows: Ints, splits: Ints, plan: Plan) -> list[Piece]:
    # A subject with only static events has no times at all.
    timed = pc.list_element(table["times"], 0).is_valid().to_numpy()
    pieces = []
    for place, split in enumerate(plan.settings.splits):
        chosen = np.flatnonzero(timed & (splits == place))
        if len(chosen):
            pieces.append(make_piece(_take(table, chosen), rows[chosen], split, plan))
    return pieces


def make_piece(table: pa.Table, rows: Ints, split: str, plan: Plan) -> Piece:
    batch = _batch(table, rows)
    cut, survey = cut_batch(batch, plan)
    if not cut.reached.all():
        kept = np.flatnonzero(cut.reached)
        table, old_starts = _take(table, kept), batch.offsets[kept]
        batch = _batch(table, rows[kept])
        cut = cut.of(kept, batch.offsets[:-1] - old_starts)
    inference = inference_table(table, batch, cut, plan)
    flags = {"row": batch.rows, "prediction_time": inference["prediction_time"]}
    flags |= {str(place): waits != NEVER for place, waits in enumerate(cut.wait.T)}
    return Piece(
        split,
        inference.schema,
        encode_part(inference, **_OPTIONS),
        labels_table(table["subject_id"], split, cut, plan),
        pa.table(flags),
        cut.censored.sum(axis=0),
        cut.in_past.sum(axis=0),
        int((cut.past_end == batch.offsets[:-1]).sum()),
        survey,
    )


def _take(table: pa.Table, rows: Ints) -> pa.Table:
    """Runs of rows are copied whole, which for long lists is far quicker than `take`."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    if not len(rows) or len(runs) > _MOST_RUNS:
        return table.take(rows)
    return pa.concat_tables(table.slice(run[0], len(run)) for run in runs).combine_chunks()


def _batch(table: pa.Table, rows: Ints) -> Batch:
    tokens, times = one_chunk(table["tokens"]), one_chunk(table["times"])
    offsets = offsets_of(tokens.value_lengths().to_numpy())
    ticks = times.flatten().cast(pa.int64())
    return Batch(rows, offsets, tokens.flatten().to_numpy(), ticks.to_numpy())


def write_labels(
    dataset: Collated,
    timelines: Path,
    learned: Learned,
    settings: Winnowing,
    staging: Staging,
    compute: Compute,
) -> Labelled:
    """`dataset` holds the events that `timelines` were made from, after any code map."""
    marks = require_made_by(timelines, learned.fingerprint)
    with opened(timelines) as file:
        metadata, schema = file.metadata, file.schema_arrow
        ids = file.read(["subject_id"])["subject_id"].combine_chunks()
    plan = make_plan(dataset, schema.field("times").type.value_type, learned, settings, compute)
    listed = plan.subjects["subject_id"].cast(pa.string()).combine_chunks()
    found = pc.index_in(ids.cast(pa.string()), listed)
    wanted = pa.array(settings.splits)
    splits = pc.index_in(plan.subjects["split"].take(found), wanted).fill_null(-1).to_numpy()
    rows = found.fill_null(-1).to_numpy().astype(np.int64)
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    bounds = np.cumsum([0, *sizes])

    def label(group: int) -> list[Piece]:
        span = slice(bounds[group], bounds[group + 1])
        with opened(timelines, metadata) as file:
            table = file.read_row_group(group, use_threads=False)
        return make_pieces(table, rows[span], splits[span], plan)

    blank = make_piece(schema.empty_table(), np.zeros(0, np.int64), "", plan)
    tallies = {
        split: Tally.empty(len(plan.outcomes), int((splits == place).sum()))
        for place, split in enumerate(settings.splits)
    }
    flags = {split: [blank.flags] for split in settings.splits}
    surveys = [blank.survey]
    with ExitStack() as stack:
        wide_schema = blank.schema.with_metadata(marks)
        paths = {split: staging.path(split + files.INFERENCE_SUFFIX) for split in settings.splits}
        inference = {
            split: stack.enter_context(_joining(path, wide_schema)) for split, path in paths.items()
        }
        long_schema = blank.labels.schema.with_metadata(marks)
        labels = stack.enter_context(
            pq.ParquetWriter(staging.path(files.LABELS_FILE), long_schema, compression="zstd")
        )
        for pieces in compute.map("Labelling", label, range(len(sizes))):
            for piece in pieces:
                surveys.append(piece.survey)
                tallies[piece.split].ended += int(piece.survey.ended.sum())
            kept = [piece for piece in pieces if len(piece.flags)]
            for piece in kept:
                inference[piece.split](piece.inference)
                flags[piece.split].append(piece.flags)
                tallies[piece.split].censored += piece.censored
                tallies[piece.split].in_past += piece.in_past
                tallies[piece.split].empty_pasts += piece.empty_pasts
            if kept and plan.outcomes:
                labels.write_table(pa.concat_tables(piece.labels for piece in kept))

    whole = {split: pa.concat_tables(parts).combine_chunks() for split, parts in flags.items()}
    for split, table in whole.items():
        tallies[split].labelled = len(table)
        tallies[split].positive[:] = [pc.sum(each).as_py() or 0 for each in table.columns[2:]]
    survey = Survey.joined(surveys)
    notices = [*plan.notices, *check_cuts(survey, tallies, plan, compute)]
    if (splits >= 0).all():  # Otherwise a rare outcome may be in the splits that were left out.
        notices += absent_outcomes(survey, plan)
    notices += write_meds(staging.path(files.MEDS_FOLDER), whole, dataset.events, ids, plan, marks)
    return Labelled(plan.outcomes, tallies, int((splits < 0).sum()), notices)


@contextmanager
def _joining(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Buffer], None]]:
    """Takes encoded parts. They wait on disk, since all the splits' files grow at once."""
    sizes: list[int] = []
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        yield lambda part: sizes.append(waiting.write(part))
        waiting.seek(0)
        join_parts((memoryview(waiting.read(size)) for size in sizes), schema, path)
