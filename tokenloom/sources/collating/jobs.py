"""Collation's entry points. Each table is streamed once, for all the entries that read it."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import polars as pl

from tokenloom.io.collated import EVENTS_FILE, SPLITS_FILE
from tokenloom.io.jobs import Job
from tokenloom.io.spill import SpillStore
from tokenloom.io.tables.finding import find_table
from tokenloom.io.tables.reading import Table
from tokenloom.sources.accounting import REPORT_FILE, Report
from tokenloom.sources.budget import batch_rows
from tokenloom.sources.collating.entries import EntryPlan, batch_to_events
from tokenloom.sources.collating.events_output import EntrySink, SubjectTimeRanges, writing_events
from tokenloom.sources.collating.findings import (
    RowCounts,
    collation_notices,
    impossible_times,
    refuse_unmatched,
)
from tokenloom.sources.collating.reference import Subjects, augment, find_subjects, read_in_memory
from tokenloom.sources.collating.splits import write_splits
from tokenloom.sources.collating.transforms import TableTransform, evaluating
from tokenloom.sources.collating.validation import ValidatedConfig
from tokenloom.sources.config import REFERENCE, CollationConfig
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice

# The entries that read a table, and a batch of its rows, or None once it has no more.
_Task = tuple[Sequence[EntrySink], pl.DataFrame | None]


def collate_folder(config: CollationConfig, raw: Path, out: Path, compute: Compute) -> Report:
    """Collate the tables in `raw`, and publish the events, splits and report in `out`."""

    def sources() -> list[Path]:
        return event_files(config, raw) + split_files(config, raw)

    job = Job(out, sources)
    validated = ValidatedConfig(config, raw, with_entries=True)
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
    validated = ValidatedConfig(config, raw, with_entries=True)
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
    """Stream every table through `batch_to_events` into the events file, and report on it."""
    config, ranges = validated.config, SubjectTimeRanges(subjects)
    with _spill_store(path, compute) as store, writing_events(path, config, ranges) as out:
        sinks = []
        for entry, spec in validated.entries:
            formats = subjects.formats if entry.table == REFERENCE else validated.open(spec)
            transform = TableTransform(spec, formats, compute.memory)
            plan = EntryPlan(config, entry, transform, subjects)
            sinks.append(EntrySink(plan, out, store, compute))
        # This thread reads the batches, others convert them, and the results come back in order.
        for results in compute.stream(_convert_batch, _batches_of_all_tables(sinks, compute)):
            for sink, result in results:
                if result is None:  # its table has ended
                    sink.finish()
                else:
                    sink.add(*result)
    counted = [(sink.plan.entry, sink.counts) for sink in sinks]
    refuse_unmatched(config, counted)
    notices = validated.notices + collation_notices(config, counted, subjects.counts)
    events, starts = ranges.impossible_events(path, compute), ranges.impossible_starts()
    notices += impossible_times(config, counted, events, starts)
    return Report([sink.counts for sink in sinks], notices, subjects.counts)


def _batches_of_all_tables(sinks: Sequence[EntrySink], compute: Compute) -> Iterator[_Task]:
    """Read all tables as one stream of batches, so that no core waits between two tables."""
    # Entries whose expressions compare rows need their table whole, so they get a pass apart.
    passes: dict[tuple[Table, bool], list[EntrySink]] = defaultdict(list)
    for sink in sinks:
        passes[sink.plan.transform.table, sink.plan.transform.row_wise].append(sink)
    for done, readers in enumerate(passes.values()):
        for frame in readers[0].plan.transform.rebatch(_read_table(readers, compute)):
            yield readers, frame
            compute.progress("Collating tables", done, len(passes))
        yield readers, None
        compute.progress("Collating tables", done + 1, len(passes))


def _read_table(sinks: Sequence[EntrySink], compute: Compute) -> Iterator[pl.DataFrame]:
    """Read the columns that these entries need. At the end, count what the reader left out."""
    inputs = [sink.plan.transform.inputs.values() for sink in sinks]
    left_out = [RowCounts() for _ in sinks]
    for batch in sinks[0].plan.transform.table.batches([*chain(*inputs)], batch_rows(compute)):
        for columns, counts in zip(inputs, left_out, strict=True):
            counts.count_batch(batch, columns)
        yield batch.frame
    for sink, counts in zip(sinks, left_out, strict=True):
        sink.counts.add(counts)


def _convert_batch(task: _Task) -> list[tuple[EntrySink, tuple[pl.DataFrame, RowCounts] | None]]:
    sinks, raw = task
    return [(sink, None if raw is None else batch_to_events(sink.plan, raw)) for sink in sinks]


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
        yield SpillStore(Path(folder))
