"""From a MEDS folder to collated events, a batch at a time."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.collated import parquet_input as parquet
from tokenloom.collated.dataset import EVENTS_FILE, MARKS, SPLITS_FILE
from tokenloom.collated.events_file import events_schema
from tokenloom.ingest.accounting import REPORT_FILE, Ledger, Report
from tokenloom.ingest.budget import batch_rows
from tokenloom.ingest.meds import layout
from tokenloom.ingest.meds.descriptions import (
    DESCRIPTIONS_FILE,
    read_descriptions,
    write_descriptions,
)
from tokenloom.ingest.meds.export_record import OriginalIds, read_record
from tokenloom.ingest.meds.rows import TEXT_IGNORED, count, loss_notices, usable_rows, with_column
from tokenloom.ingest.meds.shards import (
    Shard,
    common_id_type,
    common_time_type,
    open_shard,
    read_shard,
)
from tokenloom.ingest.meds.supplied_splits import import_splits
from tokenloom.ingest.meds.text_use import TextUse
from tokenloom.support.commits import finish_commit
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, first_few, plural
from tokenloom.support.publishing import Staging, publish


def import_folder(folder: Path, out: Path, text_use: TextUse | None, compute: Compute) -> Report:
    finish_commit(folder.resolve().parent)  # an export is published as a whole folder
    layout.require_shards(folder)
    for part in (layout.DATA, "metadata"):
        if out.resolve().is_relative_to((folder / part).resolve()):
            raise TokenloomError(f"{out} is inside the MEDS data. Choose a folder outside it.")
    with publish(out) as staging:
        import_splits(folder, staging.path(SPLITS_FILE), compute)
        return import_events(folder, staging, text_use, compute)


def import_events(
    folder: Path, staging: Staging, text_use: TextUse | None, compute: Compute
) -> Report:
    """Stage the events, the descriptions of their codes, and the report."""
    shards = [open_shard(path) for path in layout.require_shards(folder)]
    write_descriptions(read_descriptions(folder / layout.CODES), staging.path(DESCRIPTIONS_FILE))
    record = read_record(folder)
    ids = OriginalIds(folder, record)
    time_type = common_time_type(shards)
    if record:
        recorded = pa.timestamp(record.time_unit, record.time_zone)
        time_type = parquet.time_type(folder / layout.DATASET, "time", recorded)
    schema = events_schema(pa.string() if ids.are_text else common_id_type(shards), time_type)
    # Our own exports hold only texts that were chosen as values.
    text_use = text_use or (TextUse.ALWAYS if record else TextUse.WITHOUT_NUMBER)

    ledgers: dict[str, Ledger] = {}
    path = staging.path(EVENTS_FILE)
    with pq.ParquetWriter(path, schema.with_metadata(MARKS), compression="zstd") as writer:
        for done, shard in enumerate(shards, 1):
            name = f"{layout.DATA}/{layout.shard_group(folder, shard.path)}"
            ledger = ledgers.setdefault(name, Ledger(name))
            for table in read_shard(shard, batch_rows(compute)):
                table = _choose_texts(usable_rows(table, ledger), text_use, ledger)
                table = with_column(table, "subject_id", ids.restore(table["subject_id"]))
                writer.write_table(table.cast(schema))
                ledger.kept += len(table)
            compute.progress("Importing shards", done, len(shards))
    entries = list(ledgers.values())
    report = Report(entries, _notices(Report(entries, []).totals, shards, text_use))
    report.write(staging.path(REPORT_FILE))
    return report


def _choose_texts(table: pa.Table, text_use: TextUse, ledger: Ledger) -> pa.Table:
    if text_use is TextUse.ALWAYS:
        return table
    ignored = table["text_value"].is_valid()
    if text_use is TextUse.WITHOUT_NUMBER:
        ignored = pc.and_not(ignored, table["numeric_value"].is_null(nan_is_null=True))
    ledger.noted[TEXT_IGNORED] += count(ignored)
    return with_column(table, "text_value", pc.if_else(ignored, None, table["text_value"]))


def _notices(totals: Ledger, shards: Sequence[Shard], text_use: TextUse) -> list[Notice]:
    notices = loss_notices(totals)
    if (rows := totals.noted[TEXT_IGNORED]) and text_use is TextUse.WITHOUT_NUMBER:
        message = (
            f"Ignored the text_value of {plural(rows, 'row')} with a numeric value. "
            'To keep both, set text_value to "always".'
        )
        notices.append(Notice(TEXT_IGNORED, rows, message))
    if unused := sorted({name for shard in shards for name in shard.unused}):
        message = f"Ignored {plural(len(unused), 'column')} outside the standard: "
        notices.append(Notice("ignored_column", len(unused), f"{message}{first_few(unused)}."))
    return notices
