"""Labelling stored timelines, a row group at a time."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.collated.dataset import Collated
from tokenloom.collated.parquet_input import opened
from tokenloom.events.learned import Learned
from tokenloom.events.stored import require_made_by
from tokenloom.support.compute import Compute
from tokenloom.support.parquet_joining import join_parts
from tokenloom.support.publishing import Staging
from tokenloom.training.labels import files
from tokenloom.training.labels.checks import absent_outcomes, check_cuts
from tokenloom.training.labels.cutting import Survey
from tokenloom.training.labels.meds_files import write_meds
from tokenloom.training.labels.pieces import Piece, make_piece, make_pieces
from tokenloom.training.labels.plan import make_plan
from tokenloom.training.labels.report import Labelled, Tally
from tokenloom.training.labels.settings import Winnowing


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
