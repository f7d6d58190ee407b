"""Collation's entry points. Each table is read once, for all the entries that read it."""

import tempfile
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.io.collated import (
    DESCRIPTIONS_FILE,
    EVENTS_FILE,
    SPLITS_FILE,
    VERSION_FOOTER,
    events_schema,
)
from tokenloom.io.jobs import Job
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.parquet_joining import join_parts
from tokenloom.io.spill import SpillStore
from tokenloom.io.tables.finding import find_table
from tokenloom.io.tables.reading import Table
from tokenloom.io.tables.staging import stage_tables
from tokenloom.io.versions import parquet_version
from tokenloom.sources.accounting import REPORT_FILE, Report
from tokenloom.sources.budget import batch_rows, size_of
from tokenloom.sources.collating.converting import Converter, Task
from tokenloom.sources.collating.descriptions import describe_codes
from tokenloom.sources.collating.entries import EntryPlan
from tokenloom.sources.collating.events_output import EntrySink, RowGroup, encode, gathered
from tokenloom.sources.collating.findings import (
    RowCounts,
    collation_notices,
    impossible_times,
    refuse_unmatched,
)
from tokenloom.sources.collating.joined_tables import LoadedEntry, OpenedTable, load_joined_tables
from tokenloom.sources.collating.reference import Subjects, augment, find_subjects, read_in_memory
from tokenloom.sources.collating.splits import write_splits
from tokenloom.sources.collating.time_ranges import SubjectTimeRanges
from tokenloom.sources.collating.transforms import TableTransform, evaluating
from tokenloom.sources.collating.validation import ValidatedConfig
from tokenloom.sources.config import REFERENCE, CollationConfig
from tokenloom.sources.meds.metadata import write_descriptions
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, ignoring_bad_input
from tokenloom.support.notices import Notice
from tokenloom.support.run_cache import file_identity


def collate_folder(config: CollationConfig, raw: SourcePath, out: Path, compute: Compute) -> Report:
    """Collate the tables in `raw`, and publish the events, splits and report in `out`."""

    def sources() -> list[SourcePath]:
        return event_files(config, raw) + split_files(config, raw)

    job = Job(out, sources)
    validated = ValidatedConfig(config, _as_workers_see(raw, compute), with_entries=True)
    _refuse_overwriting(sources(), out)
    with job.run(compute) as (staging, compute):
        events_path, splits_path = staging.path(EVENTS_FILE), staging.path(SPLITS_FILE)
        subjects = _load_subjects(validated, events_path, compute)
        notices = write_splits(config, raw, subjects, splits_path, out / SPLITS_FILE)
        descriptions = staging.path(DESCRIPTIONS_FILE) if config.describes_codes else None
        if _was_written_by_us(out / DESCRIPTIONS_FILE):
            staging.retire(DESCRIPTIONS_FILE)
        report = _write_events(validated, subjects, events_path, descriptions, compute)
        report.notices.extend(notices)
        report.write(staging.path(REPORT_FILE))
    return report


def collate_events(
    config: CollationConfig,
    raw: SourcePath,
    path: Path,
    compute: Compute,
    descriptions: Path | None = None,
) -> Report:
    """Write the events to `path`, and what the config says of their codes to `descriptions`.

    >>> import polars as pl
    >>> from tokenloom.sources.config import load_collation
    >>> lab = {"table": "labs", "prefix": "LAB", "code": "test", "time": "at", "numeric_value": "n"}
    >>> stays = {"table": "stays", "start_time": "admitted"}
    >>> config = load_collation({"subject_id": "id", "reference": stays, "entries": [lab]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     raw = Path(folder)
    ...     _ = (raw / "stays.csv").write_text("id,admitted\\n7,2020-01-01")
    ...     _ = (raw / "labs.csv").write_text("ID,test,at,n\\n7,Urea,2020-01-02 08:00,5\\n7,K,,4")
    ...     report = collate_events(config, raw, raw / "meds.parquet", Compute())
    ...     print(*pl.read_parquet(raw / "meds.parquet").row(0))
    7 2020-01-02 08:00:00+00:00 LAB//urea 5.0 None
    >>> report.totals.dropped
    Counter({'no_time': 1})
    """
    validated = ValidatedConfig(config, _as_workers_see(raw, compute), with_entries=True)
    subjects = _load_subjects(validated, path, compute)
    return _write_events(validated, subjects, path, descriptions, compute)


def collate_splits(
    config: CollationConfig,
    raw: SourcePath,
    path: Path,
    compute: Compute,
    previous: Path | None = None,
) -> list[Notice]:
    """Write the splits alone, to `path`, and count the subjects that moved since `previous`."""
    validated = ValidatedConfig(config, raw, with_entries=False)
    subjects = _load_subjects(validated, path, compute)
    return write_splits(config, raw, subjects, path, previous)


def event_files(config: CollationConfig, raw: SourcePath) -> list[SourcePath]:
    """List the raw files that the events depend on."""
    tables = (t for e in config.entries for t in (e, *e.augmentation_tables, e.hierarchy))
    return _files(config, raw, (table.table for table in tables if table and table.table))


def split_files(config: CollationConfig, raw: SourcePath) -> list[SourcePath]:
    """List the raw files that the splits depend on."""
    return _files(config, raw, filter(None, [config.subject_splits.table]))


def _load_subjects(validated: ValidatedConfig, out: Path, compute: Compute) -> Subjects:
    """Give the subjects, which the events and the splits of one project's run share."""
    if compute.cache is None:
        return _read_subjects(validated, out, compute)
    files = _files(validated.config, validated.raw, ())
    key = ("subjects", validated.config.model_dump_json(), *((f, file_identity(f)) for f in files))
    subjects: Subjects | None = compute.cache.get(key)
    if subjects is None:
        subjects = _read_subjects(validated, out, compute)
        compute.cache.put(key, subjects, size_of(subjects.rows) + 2 * size_of(subjects.bounds))
    return subjects


def _read_subjects(validated: ValidatedConfig, out: Path, compute: Compute) -> Subjects:
    """Read the reference into memory, and join on the augmentation tables."""
    counts = RowCounts(validated.reference.label)
    with _spill_store(out, compute) as store:
        formats = validated.open(validated.reference)
        reference = TableTransform(validated.reference, formats, compute.memory)
        rows = read_in_memory(reference, counts, store, compute)
        for spec in validated.augmentations:
            transform = TableTransform(spec, validated.open(spec), compute.memory)
            own_counts = RowCounts(spec.label)
            joined = read_in_memory(transform, own_counts, store, compute)
            rows = augment(rows, transform, joined, counts)
            counts.add_notes(own_counts, spec.settings.table)
    with evaluating(reference.spec.label):
        return find_subjects(validated.config, reference, rows, counts)


def _write_events(
    validated: ValidatedConfig,
    subjects: Subjects,
    path: Path,
    descriptions: Path | None,
    compute: Compute,
) -> Report:
    """Convert every table into the events file, and report on it."""
    config, ranges = validated.config, SubjectTimeRanges(subjects)

    def taken_in(group: RowGroup) -> memoryview:
        ranges.add(group.times)
        return memoryview(group.encoded)

    times = pa.timestamp(config.default_time_unit, config.default_timezone)
    schema = events_schema(pa.string(), times).with_metadata(VERSION_FOOTER)
    with _spill_store(path, compute) as store:
        planned = _plan_entries(validated, subjects, store, compute)
        sinks = [EntrySink(plan, store, compute) for plan, _ in planned]
        for sink, (_, loaded) in zip(sinks, planned, strict=True):
            sink.counts.add(loaded.notes)
        # Closed here, so that no task still uses the store when it is removed.
        with closing(_convert_tables(sinks, store, compute)) as converted:
            join_parts(map(taken_in, compute.stream(encode, gathered(converted))), schema, path)
        if descriptions:
            parents = (loaded.parents for _, loaded in planned)
            entries = [(s.plan, s.counts, own) for s, own in zip(sinks, parents, strict=True)]
            write_descriptions(describe_codes(entries, compute), descriptions)
    counted = [(sink.plan.entry, sink.counts) for sink in sinks]
    refuse_unmatched(config, counted)
    notices = validated.notices + collation_notices(config, counted, subjects.counts)
    events, starts = ranges.impossible_events(path, compute), ranges.impossible_starts()
    notices += impossible_times(config, counted, events, starts)
    return Report([sink.counts for sink in sinks], notices, subjects.counts)


def _plan_entries(
    validated: ValidatedConfig, subjects: Subjects, store: SpillStore, compute: Compute
) -> list[tuple[EntryPlan, LoadedEntry]]:
    """Stage the files that need it, read what is joined, and then infer each entry's formats."""
    entries = [
        replace(each, own=OpenedTable(each.own.spec, subjects.formats))
        if each.entry.table == REFERENCE
        else each
        for each in validated.entries
    ]
    columns: dict[Table, list[str]] = defaultdict(list)
    for opened in (opened for each in entries for opened in each.tables):
        if opened.formats is not subjects.formats:
            columns[opened.formats.table] += opened.columns
    stage_tables(columns, batch_rows(compute), store, compute)
    planned = []
    for each, loaded in zip(entries, load_joined_tables(entries, store, compute), strict=True):
        spec = replace(each.own.spec, joins=tuple(j for _, j in sorted(loaded.joins.items())))
        transform = TableTransform(spec, each.own.formats, compute.memory)
        planned.append((EntryPlan(validated.config, each.entry, transform, subjects), loaded))
    return planned


def _convert_tables(
    sinks: Sequence[EntrySink], store: SpillStore, compute: Compute
) -> Generator[pa.Table | RowGroup, None, None]:
    """Run the pieces of all tables as one list of tasks, so that no core waits between two."""
    # Entries whose expressions compare rows need their table whole, so they get a pass apart.
    passes: dict[tuple[Table, bool], list[int]] = defaultdict(list)
    for index, sink in enumerate(sinks):
        passes[sink.plan.transform.table, sink.plan.transform.row_wise].append(index)
    rows = batch_rows(compute)
    tasks = [
        Task(tuple(entries), piece)
        for (table, row_wise), entries in passes.items()
        for piece in (table.pieces(rows) if row_wise else [None])
    ]
    convert = Converter([sink.plan for sink in sinks], rows, store if compute.cluster else None)
    results = zip(tasks, compute.spread("Collating tables", convert, tasks), strict=True)
    for entries, of_table in groupby(results, lambda pair: pair[0].entries):
        for _, result in of_table:
            converted = convert.receive(result)
            for entry, counts in converted.counts.items():
                sinks[entry].counts.add(counts)
            for entry, held in converted.held:
                sinks[entry].hold(held)
            yield from converted.events
        for entry in entries:
            yield from sinks[entry].finish()


def _as_workers_see(raw: SourcePath, compute: Compute) -> SourcePath:
    return raw.absolute() if compute.cluster else raw


def _was_written_by_us(path: Path) -> bool:
    """Whether a Parquet file is an earlier output, and not one that the user put beside those."""
    with suppress(OSError, pa.ArrowException), path.open("rb") as file:
        return bool(parquet_version(pq.read_metadata(file).metadata))
    return False


def _refuse_overwriting(sources: Iterable[SourcePath], out: Path) -> None:
    names = (EVENTS_FILE, SPLITS_FILE, DESCRIPTIONS_FILE)
    outputs = [out / name for name in names if (out / name).exists()]
    for path in sources:
        # Names would not tell where the file system ignores letter case.
        if isinstance(path, Path) and any(map(path.samefile, outputs)):
            raise TokenloomError(f"{path} is a raw table and an output. Choose another folder.")


def _files(config: CollationConfig, raw: SourcePath, tables: Iterable[str]) -> list[SourcePath]:
    reference = config.reference
    names = {reference.table, *(table.table for table in reference.augmentation_tables), *tables}
    files: set[SourcePath] = set()
    for name in names - {REFERENCE}:
        with ignoring_bad_input():  # what is wrong with a table is for the run to say
            files.update(found.files if (found := find_table(raw, name)) else ())
    return sorted(files)


@contextmanager
def _spill_store(beside: Path, compute: Compute) -> Iterator[SpillStore]:
    # Not the system's temporary folder, which may be small and is no place for patients' rows.
    with tempfile.TemporaryDirectory(dir=compute.scratch or beside.parent) as folder:
        yield SpillStore(Path(folder).absolute())
