"""From a MEDS folder to collated events, a batch at a time."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.collated import parquet_input as parquet
from tokenloom.collated.dataset import EVENTS_FILE, MARKS, SPLITS_FILE
from tokenloom.collated.events_file import OPTIONAL_COLUMNS, events_schema
from tokenloom.collated.time_checks import BIRTH, DEATH, count_impossible, suspects, time_warnings
from tokenloom.ingest.accounting import REPORT_FILE, Ledger, Report
from tokenloom.ingest.budget import batch_rows
from tokenloom.ingest.meds import layout
from tokenloom.ingest.meds.dataset_metadata import declared_modifiers, read_metadata, to_footer
from tokenloom.ingest.meds.descriptions import (
    DESCRIPTIONS_FILE,
    read_descriptions,
    write_descriptions,
)
from tokenloom.ingest.meds.export_record import OriginalIds, read_record
from tokenloom.ingest.meds.modifiers import CodeModifiers
from tokenloom.ingest.meds.rows import row_notices, usable_rows, with_column
from tokenloom.ingest.meds.shards import (
    Shard,
    common_id_type,
    common_time_type,
    open_shard,
    read_shard,
)
from tokenloom.ingest.meds.supplied_splits import import_splits
from tokenloom.ingest.meds.text_use import TextUse
from tokenloom.ingest.meds.texts import TextChooser
from tokenloom.ingest.unchanged import watching
from tokenloom.support.commits import finish_commit
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, first_few, plural
from tokenloom.support.publishing import Staging, publish

_TIME_CHECK_BYTES_PER_ROW = 500


def import_folder(
    folder: Path,
    out: Path,
    text_use: TextUse | None,
    compute: Compute,
    code_modifiers: Sequence[str] = (),
) -> Report:
    """Write the events and splits of the MEDS `folder` to `out`."""
    finish_commit(folder.resolve().parent)  # an export is published as a whole folder
    layout.require_shards(folder)
    for part in (layout.DATA, "metadata"):
        if out.resolve().is_relative_to((folder / part).resolve()):
            raise TokenloomError(f"{out} is inside the MEDS data. Choose a folder outside it.")
    with (
        watching(lambda: [*layout.event_files(folder), *layout.split_files(folder)]) as check,
        publish(out) as staging,
    ):
        import_splits(folder, staging.path(SPLITS_FILE), compute)
        report = import_events(folder, staging, text_use, compute, code_modifiers)
        check()
    return report


def import_events(
    folder: Path,
    staging: Staging,
    text_use: TextUse | None,
    compute: Compute,
    code_modifiers: Sequence[str] = (),
) -> Report:
    """Stage the events, the descriptions of their codes, and the report."""
    shards = [open_shard(path) for path in layout.require_shards(folder)]
    metadata, record = read_metadata(folder), read_record(folder)
    other_columns = {name for shard in shards for name in shard.others}
    modifiers = CodeModifiers(code_modifiers, other_columns, declared_modifiers(metadata))
    descriptions = read_descriptions(folder / layout.CODES, modifiers.chosen)
    ids = OriginalIds(folder, record)
    time_type = common_time_type(shards)
    if record:
        recorded = pa.timestamp(record.time_unit, record.time_zone)
        time_type = parquet.time_type(folder / layout.DATASET, "time", recorded)
    schema = events_schema(pa.string() if ids.are_text else common_id_type(shards), time_type)
    schema = schema.with_metadata(MARKS | to_footer(metadata))
    # Our own exports hold only texts that were chosen as values.
    texts = TextChooser(text_use or (TextUse.ALWAYS if record else TextUse.WITHOUT_NUMBER))

    ledgers: dict[str, Ledger] = {}
    with pq.ParquetWriter(staging.path(EVENTS_FILE), schema, compression="zstd") as writer:
        for done, shard in enumerate(shards, 1):
            name = f"{layout.DATA}/{layout.shard_group(folder, shard.path)}"
            ledger = ledgers.setdefault(name, Ledger(name))
            for table in read_shard(shard, batch_rows(compute), modifiers.columns):
                table = texts.apply(modifiers.apply(usable_rows(table, ledger)), ledger)
                table = with_column(table, "subject_id", ids.restore(table["subject_id"]))
                writer.write_table(table.cast(schema))
                ledger.kept += len(table)
            compute.progress("Importing shards", done, len(shards))
    write_descriptions(modifiers.describe(descriptions), staging.path(DESCRIPTIONS_FILE))

    report = Report(list(ledgers.values()), [])
    report.notices.extend(
        row_notices(report.totals, f"{layout.DATA}/")
        + texts.notices(report.totals)
        + modifiers.notices()
        + _column_notices(shards, modifiers.chosen)
        + _time_notices(staging.path(EVENTS_FILE), compute)
    )
    report.write(staging.path(REPORT_FILE))
    return report


def _time_notices(path: Path, compute: Compute) -> list[Notice]:
    """Warn of times that cannot be true. Only the subjects who may have one are read whole."""
    events = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    events = events.select("subject_id", pl.col("time").dt.replace_time_zone(None), "code")
    time, code = pl.col("time"), pl.col("code")
    spans = (
        events.group_by("subject_id")
        .agg(
            first=pl.when(code != BIRTH).then(time).min(),
            last=pl.when(code != BIRTH).then(time).max(),
            birth=pl.when(code == BIRTH).then(time).min(),
            death=pl.when(code == DEATH).then(time).max(),
            rows=pl.len().cast(pl.Int64),
        )
        .collect(engine="streaming")
    )
    flagged = spans.filter(
        suspects(spans["first"], spans["last"], birth=spans["birth"], death=spans["death"])
    )
    part = pl.col("rows").cum_sum() // max(compute.memory // _TIME_CHECK_BYTES_PER_ROW, 1)
    counts = Counter[str]()
    for _, subjects in flagged.group_by(part):
        wanted = pl.col("subject_id").is_in(subjects["subject_id"].implode())
        rows = events.filter(wanted).collect(engine="streaming")
        counts += count_impossible(rows["subject_id"], rows["time"], rows["code"])
    return time_warnings(counts, "Correct or remove those rows in the MEDS folder.")


def _column_notices(shards: Sequence[Shard], modifiers: Sequence[str]) -> list[Notice]:
    notices, unused = [], set[str]()
    for shard in shards:
        others = [column for name, column in shard.others.items() if name not in modifiers]
        missing = [name for name in OPTIONAL_COLUMNS if name not in shard.columns]
        notices += parquet.misnamed_columns(missing, others)
        unused.update(others)
    if rows := sum(shard.int96_rows for shard in shards):
        notices.append(parquet.spark_times_notice(f"{layout.DATA}/", rows))
    if unused:
        message = (
            f"Ignored {plural(len(unused), 'column')} outside the standard: "
            f"{first_few(sorted(unused))}."
        )
        notices.append(Notice("ignored_column", len(unused), message, needs_action=False))
    return list(dict.fromkeys(notices))
