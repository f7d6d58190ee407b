"""Collation's entry points. Each table is streamed once, for all the entries that read it."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl

from tokenloom.io.collated import EVENTS_FILE, SPLITS_FILE
from tokenloom.io.jobs import Job
from tokenloom.io.tables.finding import find_table
from tokenloom.io.tables.reading import Batch, Table
from tokenloom.sources.accounting import REPORT_FILE, Report
from tokenloom.sources.budget import batch_rows
from tokenloom.sources.collating.entries import EntryReader
from tokenloom.sources.collating.events_output import EntrySink, SubjectSpans, writing_events
from tokenloom.sources.collating.findings import (
    Tally,
    impossible_times,
    notices_of,
    refuse_unmatched,
)
from tokenloom.sources.collating.reference import Subjects, augment, find_subjects, read_whole
from tokenloom.sources.collating.splits import write_splits
from tokenloom.sources.collating.transforms import Shape, evaluating, whole
from tokenloom.sources.collating.validation import Opened
from tokenloom.sources.config import REFERENCE, CollationConfig
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice

_Task = tuple[Sequence[EntrySink], pl.DataFrame | None]


def collate_folder(config: CollationConfig, raw: Path, out: Path, compute: Compute) -> Report:
    def sources() -> list[Path]:
        return event_files(config, raw) + split_files(config, raw)

    job = Job(out, sources)
    opened = Opened(config, raw, with_entries=True)
    _refuse_overwriting(sources(), out)
    with job.run(compute) as (staging, compute):
        events_path, splits_path = staging.path(EVENTS_FILE), staging.path(SPLITS_FILE)
        subjects = _load_subjects(config, opened, events_path, compute)
        notices = write_splits(config, raw, subjects, splits_path, out / SPLITS_FILE)
        report = _write_events(config, opened, subjects, events_path, compute)
        report.notices.extend(notices)
        report.write(staging.path(REPORT_FILE))
    return report


def _refuse_overwriting(sources: Iterable[Path], out: Path) -> None:
    outputs = [out / name for name in (EVENTS_FILE, SPLITS_FILE) if (out / name).exists()]
    for path in sources:
        # Names would not tell where the file system ignores letter case.
        if any(map(path.samefile, outputs)):
            raise TokenloomError(f"{path} is a raw table and an output. Choose another folder.")


def collate_events(config: CollationConfig, raw: Path, path: Path, compute: Compute) -> Report:
    opened = Opened(config, raw, with_entries=True)
    subjects = _load_subjects(config, opened, path, compute)
    return _write_events(config, opened, subjects, path, compute)


def collate_splits(
    config: CollationConfig, raw: Path, path: Path, compute: Compute, previous: Path | None = None
) -> list[Notice]:
    opened = Opened(config, raw, with_entries=False)
    subjects = _load_subjects(config, opened, path, compute)
    return write_splits(config, raw, subjects, path, previous)


def event_files(config: CollationConfig, raw: Path) -> list[Path]:
    return _files(config, raw, (entry.table for entry in config.entries))


def split_files(config: CollationConfig, raw: Path) -> list[Path]:
    return _files(config, raw, filter(None, [config.subject_splits.table]))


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
def _scratch(beside: Path, compute: Compute) -> Iterator[Path]:
    # Not the system's temporary folder, which may be small and is no place for patients' rows.
    with tempfile.TemporaryDirectory(dir=compute.scratch or beside.parent) as folder:
        yield Path(folder)


def _load_subjects(
    config: CollationConfig, opened: Opened, out: Path, compute: Compute
) -> Subjects:
    tally = Tally(opened.reference.label)
    with _scratch(out, compute) as scratch:
        base = Shape(
            opened.reference,
            opened.source(opened.reference),
            judged=True,
            compute=compute,
            all_columns=True,
        )
        rows = read_whole(base, tally, scratch, compute)
        for use in opened.augmentations:
            shape = Shape(
                use,
                opened.source(use),
                judged=True,
                compute=compute,
                all_columns=not use.settings.agg_expr,
            )
            own = Tally(use.label)
            rows = augment(rows, shape, read_whole(shape, own, scratch, compute), tally)
            tally.add_notes(own, use.settings.table)
    with evaluating(base.use.label):
        return find_subjects(config, base, rows, tally)


def _write_events(
    config: CollationConfig, opened: Opened, subjects: Subjects, path: Path, compute: Compute
) -> Report:
    spans = SubjectSpans(subjects)
    with _scratch(path, compute) as scratch, writing_events(path, config, spans) as out:
        sinks = []
        peers = Counter(entry.table for entry in config.entries)
        for entry, use in opened.entries:
            source = subjects.spelling if entry.table == REFERENCE else opened.source(use)
            shape = Shape(use, source, judged=True, compute=compute, all_columns=False)
            sinks.append(
                EntrySink(
                    EntryReader(config, entry, shape, subjects),
                    out,
                    scratch,
                    compute,
                    peers[entry.table],
                )
            )
        for results in compute.stream(_read, _batches(sinks, compute)):
            for sink, result in results:
                if result:
                    sink.take(*result)
                else:
                    sink.finish()
    counted = [(sink.reader.entry, sink.tally) for sink in sinks]
    refuse_unmatched(config, counted)
    notices = opened.notices + notices_of(config, counted, subjects.tally)
    events, starts = spans.impossible_events(path, compute), spans.impossible_starts()
    notices += impossible_times(config, counted, events, starts)
    return Report([sink.tally for sink in sinks], notices, subjects.tally)


def _batches(sinks: Sequence[EntrySink], compute: Compute) -> Iterator[_Task]:
    """All tables as one stream, so that no core waits between two. None ends a table."""
    passes: dict[tuple[Table, bool], list[EntrySink]] = defaultdict(list)
    for sink in sinks:
        passes[sink.reader.shape.table, sink.reader.shape.row_wise].append(sink)
    for done, ((table, row_wise), readers) in enumerate(passes.items(), 1):
        columns = [own for sink in readers for own in sink.reader.shape.inputs.values()]
        frames = _counted(table.batches(columns, batch_rows(compute)), readers)
        for frame in frames if row_wise else whole(frames, readers[0].tally.name, compute):
            yield readers, frame
            compute.progress("Collating tables", done - 1, len(passes))
        yield readers, None
        compute.progress("Collating tables", done, len(passes))


def _counted(batches: Iterable[Batch], sinks: Sequence[EntrySink]) -> Iterator[pl.DataFrame]:
    """Each batch's rows. What the reader left out is added to the tallies at the table's end."""
    tallies = [Tally("") for _ in sinks]
    for batch in batches:
        for sink, tally in zip(sinks, tallies, strict=True):
            tally.count_batch(batch, sink.reader.shape.inputs.values())
        yield batch.frame
    for sink, tally in zip(sinks, tallies, strict=True):
        sink.tally.add(tally)


def _read(task: _Task) -> list[tuple[EntrySink, tuple[pl.DataFrame, Tally] | None]]:
    sinks, raw = task
    return [(sink, None if raw is None else sink.reader.read(raw)) for sink in sinks]
