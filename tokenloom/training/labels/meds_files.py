"""Labels in the MEDS label schema: a folder per outcome, with a file per split."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.io.collated import EventsFile
from tokenloom.io.parquet_input import as_ids, opened
from tokenloom.support.notices import Notice
from tokenloom.training.labels.bounds import text_ids
from tokenloom.training.labels.plan import LabelPlan

OUTCOME_KEY = "tokenloom.outcome"
_IDS_FILE = "original_subject_ids.parquet"


def write_meds(
    folder: Path, splits: Mapping[str, pa.Table], events: Path, ids: pa.Array, plan: LabelPlan,
    footer: dict[str, str],
) -> list[Notice]:  # fmt: skip
    """Write the labels of each outcome and split as a MEDS label file.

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
