"""Labelling one row group of timelines, split by split."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.collated.parquet_input import one_chunk
from tokenloom.support.arrays import offsets_of
from tokenloom.support.parquet_joining import encode_part
from tokenloom.training.labels.bounds import NEVER
from tokenloom.training.labels.cutting import Batch, Ints, Survey, cut_batch
from tokenloom.training.labels.plan import Plan
from tokenloom.training.labels.tables import inference_table, labels_table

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
