"""Giving each exported subject an integer id and a shard."""

import polars as pl
import pyarrow as pa

from tokenloom.collated.events_file import EventsFile
from tokenloom.ingest.meds.layout import STANDARD_SPLITS

_COUNTS_HELD = 32


def plan_subjects(events: EventsFile, splits: pa.Table, rows_per_shard: int) -> pl.DataFrame:
    """A row per subject of either file: `original` (text), `subject_id`, `split`, `folder`, `part`.

    Ids stay as they are only if all are integers in their one plain spelling. Otherwise all are
    numbered, so that `007` and `7` stay apart.
    """
    listed = pl.DataFrame(
        pa.table({"original": splits["subject_id"].cast(pa.string()), "split": splits["split"]})
    )
    subjects = (
        _count_events(events)
        .join(listed, on="original", how="full", coalesce=True)
        .filter(pl.col("original").str.strip_chars() != "")
        .with_columns(subject_id=pl.col("original").cast(pl.Int64, strict=False))
        .sort("original")
    )
    if not keeps_ids(subjects):
        subjects = subjects.with_columns(subject_id=pl.int_range(1, pl.len() + 1))
    split, rows = pl.col("split"), pl.col("rows").fill_null(0)
    return (
        subjects.sort("subject_id")
        # Other names of splits are users' text, which is not fit to name a folder.
        .with_columns(folder=pl.when(split.is_in(STANDARD_SPLITS)).then(split).fill_null("other"))
        .with_columns(part=((rows.cum_sum() - rows) // rows_per_shard).over("folder"))
    )


def keeps_ids(subjects: pl.DataFrame) -> bool:
    return bool(subjects["subject_id"].cast(pl.String).eq_missing(subjects["original"]).all())


def _count_events(events: EventsFile) -> pl.DataFrame:
    counts = [pl.DataFrame(schema={"original": pl.String, "rows": pl.Int64})]
    for table in events.read(range(len(events.row_groups))):
        ids = pl.DataFrame(pa.table({"original": table["subject_id"].cast(pa.string())}))
        counts.append(ids.group_by("original").agg(rows=pl.len().cast(pl.Int64)))
        if len(counts) > _COUNTS_HELD:
            counts = [pl.concat(counts).group_by("original").sum()]
    return pl.concat(counts).group_by("original").sum()
