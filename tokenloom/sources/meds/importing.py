"""The source `meds`: a MEDS folder, read into collated events a batch at a time."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import Field

from tokenloom.config.settings import ANY_CASE
from tokenloom.config.values import Names
from tokenloom.io import parquet_input as parquet
from tokenloom.io.collated import (
    DESCRIPTIONS_FILE,
    EVENTS_FILE,
    OPTIONAL_COLUMNS,
    SPLITS_FILE,
    VERSION_FOOTER,
    events_schema,
)
from tokenloom.io.columns import misnamed_columns
from tokenloom.io.free_text import MANY_TEXTS, SHORT_TEXT_CHARACTERS, TextUse
from tokenloom.io.jobs import Job
from tokenloom.io.object_storage import SourcePath, is_inside
from tokenloom.io.publishing import Staging, finish_commit
from tokenloom.io.time_checks import BIRTH, DEATH, suspects, time_warnings
from tokenloom.sources.accounting import REPORT_FILE, Ledger, Report
from tokenloom.sources.budget import batch_rows, count_impossible_times
from tokenloom.sources.meds import layout
from tokenloom.sources.meds.metadata import (
    OriginalIds,
    read_descriptions,
    read_metadata,
    read_record,
    to_footer,
    write_descriptions,
)
from tokenloom.sources.meds.rows import CodeModifiers, count, row_notices, usable_rows, with_column
from tokenloom.sources.meds.shards import (
    Shard,
    common_id_type,
    common_time_type,
    import_splits,
    open_shards,
    read_shard,
)
from tokenloom.sources.source import Source, WrittenEvents
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, first_few, named, plural, worst_codes

_TEXT_IGNORED = "text_value_ignored"


class MedsSource(Source):
    key = "meds"
    description = "A MEDS folder, with data/ and metadata/."

    text_value: Annotated[TextUse, ANY_CASE] | None = Field(
        default=None, description="With meds, when a row's text is used."
    )
    code_modifiers: Names = Field(
        default=(), description="With meds, columns such as unit whose values join the code."
    )

    def event_files(self) -> dict[str, SourcePath]:
        return self.manifest_names(layout.event_files(self.folder))

    def split_files(self) -> dict[str, SourcePath]:
        return self.manifest_names(layout.split_files(self.folder))

    def event_settings(self) -> dict[str, Any]:
        modifiers = {"code_modifiers": list(self.code_modifiers)} if self.code_modifiers else {}
        return {"text_value": self.text_value, **modifiers}

    def write_events(self, staging: Staging, compute: Compute) -> WrittenEvents:
        report = _import_events(self.folder, staging, self.text_value, compute, self.code_modifiers)
        return WrittenEvents.from_report(report)

    def write_splits(self, target: Path, previous: Path, compute: Compute) -> list[Notice]:
        import_splits(self.folder, target, compute)
        return []


def import_folder(
    folder: SourcePath,
    out: Path,
    text_use: TextUse | None,
    compute: Compute,
    code_modifiers: Sequence[str] = (),
) -> Report:
    """Write the events and splits of the MEDS `folder` to `out`."""
    if isinstance(folder, Path):
        finish_commit(folder.resolve().parent)  # an export is published as a whole folder
    layout.require_shards(folder)
    for part in (layout.DATA, "metadata"):
        if is_inside(out, folder / part):
            raise TokenloomError(f"{out} is inside the MEDS data. Choose a folder outside it.")
    job = Job(out, lambda: [*layout.event_files(folder), *layout.split_files(folder)])
    with job.run(compute) as (staging, compute):
        import_splits(folder, staging.path(SPLITS_FILE), compute)
        return _import_events(folder, staging, text_use, compute, code_modifiers)


def _import_events(
    folder: SourcePath,
    staging: Staging,
    text_use: TextUse | None,
    compute: Compute,
    code_modifiers: Sequence[str],
) -> Report:
    """Stage the events, the descriptions of their codes, and the report."""
    shards = open_shards(folder)
    metadata, record = read_metadata(folder), read_record(folder)
    other_columns = {name for shard in shards for name in shard.others}
    modifiers = CodeModifiers(code_modifiers, other_columns, metadata.get("code_modifier_columns"))
    descriptions = read_descriptions(folder / layout.CODES, modifiers.chosen)
    ids = OriginalIds(folder, record)
    time_type = common_time_type(shards)
    if record:
        recorded = pa.timestamp(record.time_unit, record.time_zone)
        time_type = parquet.time_type(folder / layout.DATASET, "time", recorded)
    schema = events_schema(pa.string() if ids.are_text else common_id_type(shards), time_type)
    schema = schema.with_metadata(VERSION_FOOTER | to_footer(metadata))
    # Our own exports hold only texts that were chosen as values.
    texts = _TextFilter(text_use or (TextUse.ALWAYS if record else TextUse.WITHOUT_NUMBER))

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


class _TextFilter:
    """Applies the `text_value` setting. Each text that it keeps can become a tokenizer's word."""

    def __init__(self, use: TextUse) -> None:
        self._use = use
        self._long = Counter[str]()  # rows, by code
        # No longer added to once there are too many, so that memory stays flat.
        self._distinct = pl.DataFrame(schema={"code": pl.String, "text_value": pl.UInt64})

    def apply(self, table: pa.Table, ledger: Ledger) -> pa.Table:
        """Blank the texts of a batch that the setting leaves out, and count them in `ledger`."""
        texts = table["text_value"]
        if texts.null_count == len(texts):
            return table
        is_long = pc.greater(pc.utf8_length(texts), SHORT_TEXT_CHARACTERS).fill_null(False)
        if self._use is not TextUse.ALWAYS:
            ignored = texts.is_valid()
            if self._use is not TextUse.NEVER:
                unwanted = pc.invert(table["numeric_value"].is_null(nan_is_null=True))
                if self._use is TextUse.SHORT:
                    unwanted = pc.or_(unwanted, is_long)
                ignored = pc.and_(ignored, unwanted)
            ledger.noted[_TEXT_IGNORED] += count(ignored)
            table = with_column(table, "text_value", pc.if_else(ignored, None, texts))
        kept = table["text_value"].is_valid()
        long_codes = table["code"].filter(pc.and_(kept, is_long))
        self._long.update(dict(pl.Series("code", long_codes).value_counts().iter_rows()))
        if not self._has_many:
            short = table.select(["code", "text_value"]).filter(pc.and_not(kept, is_long))
            hashed = pl.DataFrame(short).with_columns(pl.col("text_value").hash())
            self._distinct = pl.concat([self._distinct, hashed]).unique()
        return table

    @property
    def _has_many(self) -> bool:
        return self._distinct["text_value"].n_unique() > MANY_TEXTS

    def notices(self, totals: Ledger) -> list[Notice]:
        notices = []
        if (rows := totals.noted[_TEXT_IGNORED]) and self._use is not TextUse.NEVER:
            message = f"Ignored the text_value of {plural(rows, 'row')} with a numeric value"
            if self._use is TextUse.SHORT:
                message += f" or over {SHORT_TEXT_CHARACTERS} characters."
            else:
                message += '. To keep both, set text_value to "always".'
            notices.append(Notice(_TEXT_IGNORED, rows, message, needs_action=False))
        harm = "Each would become a word, and be written out in full in the tokenizer's files."
        if rows := self._long.total():
            message = (
                f"The text_value of {plural(rows, 'row')} has over {SHORT_TEXT_CHARACTERS} "
                f"characters, as notes do: {worst_codes(self._long)}. {harm} To keep short texts "
                "only, set `text_value: short`, or pass --text-value short."
            )
            notices.append(Notice("free_text", rows, message, codes=named(self._long)))
        if self._has_many:
            by_code = Counter(dict(self._distinct["code"].value_counts().iter_rows()))
            message = (
                f"The column text_value has over {MANY_TEXTS:,} distinct texts. Of the first "
                f"found, most are under: {worst_codes(by_code)}. {harm} Empty it for those codes, "
                "set `text_value: never`, or pass --text-value never."
            )
            notices.append(Notice("free_text", MANY_TEXTS, message, codes=named(by_code)))
        return notices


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
    counts = count_impossible_times(events, flagged, compute)
    return time_warnings(counts, "Correct or remove those rows in the MEDS folder.")


def _column_notices(shards: Sequence[Shard], modifiers: Sequence[str]) -> list[Notice]:
    notices, unused = [], set[str]()
    for shard in shards:
        others = [column for name, column in shard.others.items() if name not in modifiers]
        missing = [name for name in OPTIONAL_COLUMNS if name not in shard.columns]
        notices += misnamed_columns(missing, others)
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
