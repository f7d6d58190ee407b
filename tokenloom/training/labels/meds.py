"""Writing labels in the MEDS schema: a folder per outcome, with a file per split."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.stored import Footer
from tokenloom.io.collated import EventsFile
from tokenloom.io.parquet_joining import join_parts
from tokenloom.io.parquet_pages import ColumnChunk, as_part, encode_columns
from tokenloom.sources.meds.rows import are_integers, count_events, number_subjects
from tokenloom.support.arrays import Ints
from tokenloom.support.notices import Notice
from tokenloom.training.labels.plan import LabelPlan

OUTCOME_KEY = "tokenloom.outcome"
IDS_FILE = "original_subject_ids.parquet"
_GROUP_ROWS = 1 << 20


@dataclass(frozen=True)
class MedsIds:
    """The integer id that `export-meds` gives the subject of each timeline."""

    of_timeline: Ints
    originals: pl.Series | None = None  # of subjects 1, 2 and so on, if they had to be numbered


def meds_ids(
    scanned: ScannedDataset, events: EventsFile, listed: pa.ChunkedArray, subjects: Ints
) -> MedsIds:
    """Find the ids of these `subjects` of the scanned dataset. `listed` has the splits' ids."""
    ids = scanned.subject_index.sorted_ids
    # An export also numbers subjects that the scan leaves out: listed ones whose id cannot be an
    # event's, and those whose events were all dropped.
    others = [pl.Series(listed.cast(pa.string()))] if listed.type != ids.type else []
    others += [count_events(events)["original"]] if "no_code" in scanned.anomalies else []
    if ids.type == pa.int64() and not others:
        return MedsIds(ids.to_numpy()[subjects])
    originals = own = pl.Series(ids.cast(pa.string()))
    if others:
        originals = number_subjects(pl.concat([own, *others]))["original"]
    if are_integers(originals):
        return MedsIds(own.cast(pl.Int64).to_numpy()[subjects])
    rows = originals.search_sorted(own).to_numpy()[subjects] if others else subjects
    return MedsIds(rows.astype(np.int64) + 1, originals)


def as_meds_times(times: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give times in microseconds with no zone. Those with one become UTC, as exported events do."""
    return pc.cast(times, options=pc.CastOptions(pa.timestamp("us"), allow_time_truncate=True))


def write_meds(
    folder: Path,
    flags: dict[str, list[pa.Table]],
    ids: MedsIds,
    plan: LabelPlan,
    footer: Footer,
) -> list[Notice]:
    """Write each split's `flags`: `timeline`, `prediction_time`, and a column per outcome."""
    names = file_names(plan.outcomes)
    # MEDS tools show a model the events at prediction_time, but a cut by time has them as future.
    earlier = pa.scalar(int(plan.settings.threshold.first_occurrence is None), pa.duration("us"))
    folder.mkdir()
    for name in names:
        (folder / name).mkdir()
    for split, parts in flags.items():
        table = pa.concat_tables(parts).combine_chunks()
        cuts = as_meds_times(table["prediction_time"])
        subjects = ids.of_timeline[table["timeline"].to_numpy()]
        shared = pa.table({"subject_id": subjects, "prediction_time": pc.subtract(cuts, earlier)})
        schema = shared.schema.append(pa.field("boolean_value", pa.bool_()))
        # Every outcome's file has these two columns, so they are encoded once.
        groups = [
            (row, len(rows), encode_columns(rows, "zstd", statistics=shared.column_names))
            for row in range(0, len(table), _GROUP_ROWS)
            for rows in [shared.slice(row, _GROUP_ROWS)]
        ]
        for word, name, values in zip(plan.outcomes, names, table.columns[2:], strict=True):
            encoded = (
                _with_values(chunks, values.slice(row, size)) for row, size, chunks in groups
            )
            path = folder / name / f"{split}.parquet"
            join_parts(encoded, schema.with_metadata(footer | {OUTCOME_KEY: word}), path)
    return [] if ids.originals is None else [write_originals(folder, ids.originals, footer)]


def _with_values(shared: list[ColumnChunk], values: pa.ChunkedArray) -> memoryview:
    own = encode_columns(pa.table({"boolean_value": values}), "zstd")
    return memoryview(as_part(shared + own, len(values)))


def write_originals(folder: Path, originals: pl.Series, footer: Footer) -> Notice:
    """Write the own id of each numbered subject, and tell of it."""
    numbers = np.arange(1, len(originals) + 1, dtype=np.int64)
    pairs = pl.DataFrame({"subject_id": numbers, "original_subject_id": originals})
    pairs.write_parquet(folder / IDS_FILE, metadata=footer)
    message = (
        "MEDS ids are integers, so the subjects are numbered in the MEDS label files, as "
        f"export-meds numbers them. {folder.name}/{IDS_FILE} holds their own ids."
    )
    return Notice("numbered_subjects", len(originals), message, needs_action=False)


def file_names(words: list[str]) -> list[str]:
    """Name a file or folder for each word. Names that would clash get a digest of the word."""
    names = [re.sub(r"[^A-Za-z0-9-]+", "_", word).strip("_")[:100] for word in words]
    uses = Counter(name.lower() for name in names)
    return [
        name
        if name and uses[name.lower()] == 1
        else f"{name}-{hashlib.sha256(word.encode()).hexdigest()[:8]}"
        for word, name in zip(words, names, strict=True)
    ]
