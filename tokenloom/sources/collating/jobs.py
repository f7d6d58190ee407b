"""Collation's entry points. Each table is read once, for all the entries that read it."""

import tempfile
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from tokenloom.io.collated import EVENTS_FILE, SPLITS_FILE, VERSION_FOOTER, events_schema
from tokenloom.io.jobs import Job
from tokenloom.io.parquet_joining import join_parts
from tokenloom.io.spill import SpillStore
from tokenloom.io.tables.finding import find_table
from tokenloom.io.tables.reading import Table
from tokenloom.io.tables.staging import stage_tables
from tokenloom.sources.accounting import REPORT_FILE, Report
from tokenloom.sources.budget import batch_rows, size_of
from tokenloom.sources.collating.converting import Converter, Task
from tokenloom.sources.collating.entries import EntryPlan
from tokenloom.sources.collating.events_output import EntrySink, RowGroup, encode, gathered
from tokenloom.sources.collating.findings import (
    RowCounts,
    collation_notices,
    impossible_times,
    refuse_unmatched,
)
from tokenloom.sources.collating.reference import Subjects, augment, find_subjects, read_in_memory
from tokenloom.sources.collating.splits import write_splits
from tokenloom.sources.collating.time_ranges import SubjectTimeRanges
from tokenloom.sources.collating.transforms import TableTransform, evaluating, find_inputs
from tokenloom.sources.collating.validation import ValidatedConfig
from tokenloom.sources.config import REFERENCE, CollationConfig
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice
from tokenloom.support.run_cache import file_identity


def collate_folder(config: CollationConfig, raw: Path, out: Path, compute: Compute) -> Report:
    """Collate the tables in `raw`, and publish the events, splits and report in `out`."""

    def sources() -> list[Path]:
        return event_files(config, raw) + split_files(config, raw)

    job = Job(out, sources)
    validated = ValidatedConfig(config, _as_workers_see(raw, compute), with_entries=True)
    _refuse_overwriting(sources(), out)
    with job.run(compute) as (staging, compute):
        events_path, splits_path = staging.path(EVENTS_FILE), staging.path(SPLITS_FILE)
        subjects = _load_subjects(validated, events_path, compute)
        notices = write_splits(config, raw, subjects, splits_path, out / SPLITS_FILE)
        report = _write_events(validated, subjects, events_path, compute)
        report.notices.extend(notices)
        report.write(staging.path(REPORT_FILE))
    return report


def collate_events(config: CollationConfig, raw: Path, path: Path, compute: Compute) -> Report:
    """Write the events alone, to `path`.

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
    return _write_events(validated, subjects, path, compute)


def collate_splits(
    config: CollationConfig, raw: Path, path: Path, compute: Compute, previous: Path | None = None
) -> list[Notice]:
    """Write the splits alone, to `path`, and count the subjects that moved since `previous`."""
    validated = ValidatedConfig(config, raw, with_entries=False)
    subjects = _load_subjects(validated, path, compute)
    return write_splits(config, raw, subjects, path, previous)


def event_files(config: CollationConfig, raw: Path) -> list[Path]:
    """List the raw files that the events depend on."""
    return _files(config, raw, (entry.table for entry in config.entries))


def split_files(config: CollationConfig, raw: Path) -> list[Path]:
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
    validated: ValidatedConfig, subjects: Subjects, path: Path, compute: Compute
) -> Report:
    """Convert every table into the events file, and report on it."""
    config, ranges = validated.config, SubjectTimeRanges(subjects)

    def taken_in(group: RowGroup) -> memoryview:
        ranges.add(group.times)
        return memoryview(group.encoded)

    times = pa.timestamp(config.default_time_unit, config.default_timezone)
    schema = events_schema(pa.string(), times).with_metadata(VERSION_FOOTER)
    with _spill_store(path, compute) as store:
        plans = _plan_entries(validated, subjects, store, compute)
        sinks = [EntrySink(plan, store, compute) for plan in plans]
        # Closed here, so that no task still uses the store when it is removed.
        with closing(_convert_tables(sinks, store, compute)) as events:
            join_parts(map(taken_in, compute.stream(encode, gathered(events))), schema, path)
    counted = [(sink.plan.entry, sink.counts) for sink in sinks]
    refuse_unmatched(config, counted)
    notices = validated.notices + collation_notices(config, counted, subjects.counts)
    events, starts = ranges.impossible_events(path, compute), ranges.impossible_starts()
    notices += impossible_times(config, counted, events, starts)
    return Report([sink.counts for sink in sinks], notices, subjects.counts)


def _plan_entries(
    validated: ValidatedConfig, subjects: Subjects, store: SpillStore, compute: Compute
) -> list[EntryPlan]:
    """Stage the files that need it, and then infer each entry's formats."""
    columns: dict[Table, list[str]] = defaultdict(list)
    opened = []
    for entry, spec in validated.entries:
        formats = subjects.formats if entry.table == REFERENCE else validated.open(spec)
        opened.append((entry, spec, formats))
        if entry.table != REFERENCE:
            columns[formats.table] += find_inputs(spec, formats.table).values()
    stage_tables(columns, batch_rows(compute), store, compute)
    return [
        EntryPlan(validated.config, entry, TableTransform(spec, formats, compute.memory), subjects)
        for entry, spec, formats in opened
    ]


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


def _as_workers_see(raw: Path, compute: Compute) -> Path:
    return raw.absolute() if compute.cluster else raw


def _refuse_overwriting(sources: Iterable[Path], out: Path) -> None:
    outputs = [out / name for name in (EVENTS_FILE, SPLITS_FILE) if (out / name).exists()]
    for path in sources:
        # Names would not tell where the file system ignores letter case.
        if any(map(path.samefile, outputs)):
            raise TokenloomError(f"{path} is a raw table and an output. Choose another folder.")


def _files(config: CollationConfig, raw: Path, tables: Iterable[str]) -> list[Path]:
    reference = config.reference
    names = {reference.table, *(table.table for table in reference.augmentation_tables), *tables}
    files: set[Path] = set()
    for name in names - {REFERENCE}:
        # What is wrong with a table is for the run to say.
        with suppress(TokenloomError, OSError):
            files.update(found.files if (found := find_table(raw, name)) else ())
    return sorted(files)


@contextmanager
def _spill_store(beside: Path, compute: Compute) -> Iterator[SpillStore]:
    # Not the system's temporary folder, which may be small and is no place for patients' rows.
    with tempfile.TemporaryDirectory(dir=compute.scratch or beside.parent) as folder:
        yield SpillStore(Path(folder).absolute())
