"""The first pass: every dataset's events as runs, with one table of stems for them all."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.collated.dataset import Collated
from tokenloom.collated.events_file import EventsFile
from tokenloom.collated.splits_file import read_splits
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.tuned.pieces import Reader
from tokenloom.events.tuned.roster import Roster, make_roster
from tokenloom.events.tuned.runs import Flaws, Spans, StoredRun
from tokenloom.events.tuned.stems import StemCollector, Stems
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, Ints
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice
from tokenloom.support.shelf import Shelf

# The most that the passes hold at once, for rows in random order with distinct values.
_BYTES_PER_EVENT = 40
_LAYOUT = 2  # of stored pieces. Raise it when they change, so that no run resumes from older ones.


@dataclass(frozen=True)
class Dataset:
    source: Collated
    time_type: pa.DataType
    subjects_with_split: int
    roster: Roster
    spans: Spans
    flaws: Flaws
    file_notices: list[Notice]
    runs: list[StoredRun]
    shelf: Shelf
    name: str  # stands for its runs on the shelf


def scan(
    sources: Sequence[Collated], settings: TokenizerSettings, compute: Compute
) -> tuple[list[Dataset], Stems]:
    files = [EventsFile(s.events.absolute() if compute.cluster else s.events) for s in sources]
    fits = sum(file.rows for file in files) * _BYTES_PER_EVENT <= compute.spare_memory
    shelf = Shelf(None if fits and not compute.cluster else compute.scratch)
    stems = StemCollector()
    datasets = [
        _scan_dataset(source, file, place, settings, compute, shelf, stems)
        for place, (source, file) in enumerate(zip(sources, files, strict=True))
    ]
    return datasets, stems.finish()


def _scan_dataset(
    source: Collated,
    file: EventsFile,
    place: int,
    settings: TokenizerSettings,
    compute: Compute,
    shelf: Shelf,
    stems: StemCollector,
) -> Dataset:
    splits = read_splits(source.splits)
    with_split = len(splits) - splits["split"].null_count
    strangers = pa.array([], file.id_type)
    # The splits stand for the dataset, since a mapped copy of its events has a new path each run.
    layout = (place, str(source.splits.resolve()), file.row_groups, compute.rows_per_task)
    # Subjects that the splits lack are rare, so they cost a second reading, not a census each run.
    while True:
        roster = make_roster(splits, strangers, settings.shuffle_rows)
        name = _name(*layout, len(roster)) if shelf.folder else ""
        spans, flaws, runs = _no_spans(len(roster)), defaultdict[str, Counter[str]](Counter), []
        read = Reader(file, roster, settings.fused, 2 * compute.rows_per_task, shelf, name)
        known = len(strangers)
        for pieces in compute.spread("Reading events", read, _tasks(file, compute.rows_per_task)):
            for piece in pieces:
                for kind, counts in piece.flaws().items():
                    flaws[kind].update(counts)
                if len(unlisted := piece.table("strangers")["id"]):
                    strangers = pa.chunked_array([strangers, *unlisted.chunks]).unique()
                if len(strangers) == known and (content := piece.content()):
                    run, own_spans = content
                    _widen(spans, run["subjects"], own_spans)
                    stems.add(run, piece.table("stems"))
                    runs.append(run)
        if len(strangers) == known:
            notices = file.notices()
            return Dataset(
                source, file.time_type, with_split, roster, spans, flaws, notices, runs, shelf, name
            )
        for run in runs:
            run.columns.clear()


def _name(*parts: object) -> str:
    """The scratch folder stands for the inputs and settings, and this for all else."""
    from importlib.metadata import version

    return hashlib.sha256(repr((version("tokenloom"), _LAYOUT, *parts)).encode()).hexdigest()[:12]


def _tasks(file: EventsFile, rows_per_task: int) -> list[tuple[int, list[int]]]:
    """Neighbouring row groups that start in the same stretch of rows, with their first row."""
    tasks: dict[int, tuple[int, list[int]]] = {}
    first_row = 0
    for index, rows in enumerate(file.row_groups):
        if rows:
            tasks.setdefault(first_row // rows_per_task, (first_row, []))[1].append(index)
        first_row += rows
    return list(tasks.values())


def _no_spans(subjects: int) -> Spans:
    starts = (0, LATEST_TIME, NO_TIME, LATEST_TIME, LATEST_TIME, LATEST_TIME)
    return Spans(*(np.full(subjects, start) for start in starts))


def _widen(spans: Spans, subjects: Ints, more: Spans) -> None:
    spans.events[subjects] += more.events
    spans.last[subjects] = np.maximum(spans.last[subjects], more.last)
    for name in ("first", "first_after_birth", "birth", "death"):
        earliest = getattr(spans, name)
        earliest[subjects] = np.minimum(earliest[subjects], getattr(more, name))
