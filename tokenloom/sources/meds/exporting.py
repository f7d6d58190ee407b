"""Writing collated events as a standard MEDS folder, in bounded memory."""

import glob
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Literal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.io.collated import (
    DESCRIPTIONS_FILE,
    SPLITS_FILE,
    EventsFile,
    collated_files,
    events_schema,
    read_splits,
)
from tokenloom.io.jobs import Job
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.permissions import create_like_sources
from tokenloom.io.publishing import finish_commit
from tokenloom.sources.accounting import Ledger, Report
from tokenloom.sources.budget import batch_rows
from tokenloom.sources.meds import layout
from tokenloom.sources.meds.metadata import (
    CODES_SCHEMA,
    FORMAT_VERSION,
    ORIGINAL_ID,
    RECORD_KEY,
    ExportRecord,
    from_footer,
    read_descriptions,
    read_record,
)
from tokenloom.sources.meds.rows import (
    are_integers,
    count_events,
    number_subjects,
    row_notices,
    usable_rows,
    with_column,
)
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, plural

_FILE_BROWSER_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}  # left by looking at a folder

MEDS_VERSION = "0.4.1"
ROWS_PER_SHARD = 5_000_000
_SORT_BYTES_PER_THREAD = 150_000_000

_SHARD = pl.struct("folder", "part").rank("dense")
_DATA_SCHEMA = events_schema(pa.int64(), pa.timestamp("us")).set(
    4, pa.field("text_value", pa.large_string())
)


def export_folder(
    folder: SourcePath, target: Path, compute: Compute, rows_per_shard: int = ROWS_PER_SHARD
) -> Report:
    """Write the collated `folder` as the MEDS folder `target`, which may be an earlier export."""
    sources = collated_files(folder)
    events, splits = EventsFile(sources[0]), read_splits(sources[1])
    descriptions = read_descriptions(folder / DESCRIPTIONS_FILE)
    ledger = Ledger(events.path.name)
    target = target.resolve()
    finish_commit(target.parent)
    _require_replaceable(target)
    job = Job(target.parent, lambda: sources)
    with job.run(compute) as (staging, compute):
        assert compute.scratch
        new = staging.path(target.name)
        create_like_sources(new, lambda: sources)
        for part in (layout.DATA, "metadata"):
            (new / part).mkdir(parents=True)
        subjects = _assign_subjects(events, splits, rows_per_shard)
        unsorted = compute.scratch / "unsorted.parquet"
        codes = _convert(events, subjects, unsorted, ledger, compute)
        if not codes:
            raise TokenloomError(f"{events.path} has no event with a subject and a code.")
        for name, chunks in groupby(_sorted_chunks(unsorted, subjects, compute), itemgetter(0)):
            path = new / layout.DATA / name
            path.parent.mkdir(exist_ok=True)
            with pq.ParquetWriter(path, _DATA_SCHEMA, compression="zstd") as writer:
                for _, table in chunks:
                    writer.write_table(table)
                    ledger.kept += len(table)
                    compute.progress("Writing shards", ledger.kept, events.rows)
        described = pl.DataFrame({"code": list(codes)}).join(
            descriptions, on="code", how="full", coalesce=True
        )
        pq.write_table(described.sort("code").to_arrow().cast(CODES_SCHEMA), new / layout.CODES)
        _write_subjects(new, subjects, splits)
        _write_dataset(new, folder.resolve().name, events, subjects)
        _require_replaceable(target)  # again, since the export took time
        if target.exists():
            shutil.copymode(target, new)
        notices = events.notices() + row_notices(ledger, events.path.name) + _notices(subjects)
        return Report([ledger], notices)


def _list_files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(
        path.relative_to(folder).as_posix()
        for path in paths
        if path.name not in _FILE_BROWSER_FILES
    )


def _require_replaceable(target: Path) -> None:
    if not target.exists():
        return
    if target.is_dir() and all(path.name in _FILE_BROWSER_FILES for path in target.iterdir()):
        return
    record = read_record(target)
    if record is None:
        raise TokenloomError(
            f"{target} exists and is not an earlier export. Choose a new or empty folder."
        )
    if added := sorted(set(_list_files(target)) - {*record.files, layout.DATASET}):
        raise TokenloomError(
            f"{target / added[0]} is not part of the earlier export, and would be lost with it. "
            "Move it, or choose another folder."
        )


def _assign_subjects(events: EventsFile, splits: pa.Table, rows_per_shard: int) -> pl.DataFrame:
    """Give each subject of either file a MEDS id and a shard.

    The columns are `original` (text), `subject_id`, `split`, `folder` and `part`. Ids stay as they
    are only if all are plainly written integers. Otherwise all are numbered, so that `007` and `7`
    stay apart.
    """
    listed = pl.DataFrame(
        pa.table({"original": splits["subject_id"].cast(pa.string()), "split": splits["split"]})
    )
    subjects = count_events(events).join(listed, on="original", how="full", coalesce=True)
    ids = number_subjects(subjects["original"])
    if are_integers(ids["original"]):
        ids = ids.with_columns(subject_id=pl.col("original").cast(pl.Int64))
    split, rows = pl.col("split"), pl.col("rows").fill_null(0)
    is_standard = split.is_in(layout.STANDARD_SPLITS)
    return (
        ids.join(subjects, on="original")
        .sort("subject_id")
        # Other names of splits are users' text, which is not fit to name a folder.
        .with_columns(folder=pl.when(is_standard).then(split).fill_null("other"))
        .with_columns(part=((rows.cum_sum() - rows) // rows_per_shard).over("folder"))
    )


def _convert(
    events: EventsFile, subjects: pl.DataFrame, target: Path, ledger: Ledger, compute: Compute
) -> set[str]:
    """Write the events with MEDS ids and times, and what to sort them by. Returns their codes."""
    plain = events_schema(events.id_type, events.time_type)
    schema = _DATA_SCHEMA.append(pa.field("shard", pa.uint32())).append(pa.field("row", pa.int64()))
    known = subjects.select("original", "subject_id", shard=_SHARD).to_arrow()
    codes: set[str] = set()
    with pq.ParquetWriter(target, schema) as writer:
        for table in events.read(range(len(events.row_groups)), batch_rows(compute)):
            first_row = ledger.read
            table = usable_rows(table.cast(plain), ledger)
            indices = _index_of(table["subject_id"], known["original"])
            table = with_column(table, "subject_id", known["subject_id"].take(indices))
            table = table.append_column("shard", known["shard"].take(indices))
            table = table.append_column("row", pa.array(first_row + np.arange(len(table))))
            writer.write_table(table.cast(schema))
            codes.update(table["code"].unique().to_pylist())
            compute.progress("Converting events", ledger.read, events.rows)
    return codes


def _index_of(ids: pa.ChunkedArray, originals: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.index_in(ids.cast(originals.type), value_set=originals)


def _sorted_chunks(
    path: Path, subjects: pl.DataFrame, compute: Compute
) -> Iterator[tuple[str, pa.Table]]:
    """Sort the events, and yield them in chunks with their shard's name. Ties keep their order."""
    names = dict(
        subjects.select(shard=_SHARD, name=pl.format("{}/{}.parquet", "folder", "part"))
        .unique()
        .iter_rows()
    )
    memory = compute.memory // 4  # DuckDB's limit leaves out its readers and the results
    config = {
        "threads": str(max(min(compute.threads, memory // _SORT_BYTES_PER_THREAD), 1)),
        "memory_limit": f"{memory}B",
        "temp_directory": str(path.parent / "spill"),
    }
    with _explaining_lack_of_memory(compute), duckdb.connect(config=dict(config)) as connection:
        connection.execute("SET enable_progress_bar = false")
        rows = connection.read_parquet(glob.escape(path.as_posix()), hive_partitioning=False)
        ordered = rows.order('shard, subject_id, "time" NULLS FIRST, "row"')
        for batch in ordered.to_arrow_reader(batch_rows(compute)):
            table = pa.table(batch).select(_DATA_SCHEMA.names).cast(_DATA_SCHEMA)
            spans = np.unique(batch["shard"].to_numpy(), return_index=True, return_counts=True)
            for shard, start, length in zip(*spans, strict=True):
                yield names[shard], table.slice(start, length)


@contextmanager
def _explaining_lack_of_memory(compute: Compute) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        # Once results stream, DuckDB's error comes as one of Arrow's.
        if "Out of Memory" not in str(error):
            raise
        raise TokenloomError(
            f"Sorting the events outgrew a budget of {compute.memory / 1e6:,.0f} MB, as long "
            "text values can make it. Raise --memory."
        ) from error


def _write_subjects(new: Path, subjects: pl.DataFrame, splits: pa.Table) -> None:
    known = subjects.to_arrow()
    ids = known["subject_id"].take(_index_of(splits["subject_id"], known["original"]))
    splits = with_column(splits, "subject_id", ids)
    # The standard allows no other columns here, and no subject without a split.
    standard = splits.select(["subject_id", "split"]).drop_null()
    pq.write_table(standard, new / layout.SPLITS)
    if standard.shape != splits.shape:
        pq.write_table(splits.drop_columns("split"), new / layout.SUBJECT_DETAILS)
    if not are_integers(subjects["original"]):
        mapping = subjects.select("subject_id", pl.col("original").alias(ORIGINAL_ID))
        pq.write_table(mapping.to_arrow(), new / layout.ORIGINAL_IDS)


def _write_dataset(new: Path, name: str, events: EventsFile, subjects: pl.DataFrame) -> None:
    kept_as: Literal["text", "integers"] = "text" if events.id_type == pa.string() else "integers"
    record = ExportRecord(
        format_version=FORMAT_VERSION,
        subject_ids=kept_as if are_integers(subjects["original"]) else "mapped",
        time_unit=events.time_type.unit,
        time_zone=events.time_type.tz,
        files=_list_files(new),
    )
    content = {
        "dataset_name": name,
        **from_footer(events.path, events.footer),
        "etl_name": "tokenloom",
        "etl_version": version("tokenloom"),
        "meds_version": MEDS_VERSION,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        RECORD_KEY: record.model_dump(),
    }
    (new / layout.DATASET).write_text(json.dumps(content, indent=2) + "\n", "utf-8")


def _notices(subjects: pl.DataFrame) -> list[Notice]:
    notices = []
    if not are_integers(subjects["original"]):
        message = (
            f"MEDS ids are integers, so the subjects were numbered. {layout.ORIGINAL_IDS} "
            "holds their own ids."
        )
        notices.append(Notice("numbered_subjects", len(subjects), message, needs_action=False))
    if unsplit := subjects["split"].null_count():
        message = (
            f"Found {plural(unsplit, 'subject')} with no split. Any events are in data/other, "
            f"where MEDS tools may not look. Give each a split in {SPLITS_FILE}."
        )
        notices.append(Notice("no_split", unsplit, message))
    return notices
