"""The first pass: every dataset's events as runs, with one table of stems for them all."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.collated.dataset import Collated
from tokenloom.collated.events_file import EventsFile
from tokenloom.collated.splits_file import read_splits
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.tuned import arrays
from tokenloom.events.tuned.arrays import LATEST_TIME, NO_TIME, Ints
from tokenloom.events.tuned.roster import Roster, make_roster
from tokenloom.events.tuned.runs import Flaws, Piece, Run, Spans, read_piece
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice


@dataclass(frozen=True)
class Stems:
    """Stem i is `codes[code[i]]` with `texts[text[i]]`. A null in `texts` stands for no text."""

    codes: pa.Array
    texts: pa.Array
    code: Ints
    text: Ints


@dataclass(frozen=True)
class Dataset:
    source: Collated
    time_type: pa.DataType
    subjects_with_split: int
    roster: Roster
    spans: Spans
    flaws: Flaws
    file_notices: list[Notice]
    runs: list[Run]


def scan(
    sources: Sequence[Collated], settings: TokenizerSettings, compute: Compute
) -> tuple[list[Dataset], Stems]:
    scanned = [_scan_dataset(source, settings, compute) for source in sources]
    local_stems = [stems for _, of_runs in scanned for stems in of_runs]
    stems, numbers = _merge_stems(local_stems)
    kinds = iter(np.split(numbers, np.cumsum([len(local) for local in local_stems])))
    datasets = [
        replace(dataset, runs=[replace(run, kinds=next(kinds)) for run in dataset.runs])
        for dataset, _ in scanned
    ]
    return datasets, stems


def _scan_dataset(
    source: Collated,
    settings: TokenizerSettings,
    compute: Compute,
    strangers: pa.Array | None = None,
) -> tuple[Dataset, list[pa.Table]]:
    file = EventsFile(source.events)
    splits = read_splits(source.splits)
    if strangers is None:
        strangers = pa.array([], file.id_type)
    roster = make_roster(splits, strangers, settings.shuffle_rows)
    with_split = len(splits) - splits["split"].null_count
    dataset = Dataset(
        source,
        file.time_type,
        with_split,
        roster,
        _no_spans(len(roster)),
        defaultdict(Counter),
        file.notices(),
        [],
    )
    stems, unlisted = [], []
    read = partial(_read_task, file, roster, settings.fused, 2 * compute.rows_per_task)
    for pieces in compute.map("Reading events", read, _tasks(file, compute.rows_per_task)):
        for piece in pieces:
            for kind, counts in piece.flaws.items():
                dataset.flaws[kind].update(counts)
            if len(piece.strangers):
                unlisted.append(piece.strangers)
            if piece.content:
                run, spans = piece.content
                _widen(dataset.spans, run.subjects, spans)
                dataset.runs.append(run)
                stems.append(piece.stems)
    if not unlisted:
        return dataset, stems
    # Subjects that the splits lack are rare, so they cost a second reading, not a census each run.
    dataset.runs.clear()
    return _scan_dataset(
        source, settings, compute, pa.chunked_array([strangers, *unlisted]).unique()
    )


def _tasks(file: EventsFile, rows_per_task: int) -> list[tuple[int, list[int]]]:
    """Neighbouring row groups that start in the same stretch of rows, with their first row."""
    tasks: dict[int, tuple[int, list[int]]] = {}
    first_row = 0
    for index, rows in enumerate(file.row_groups):
        if rows:
            tasks.setdefault(first_row // rows_per_task, (first_row, []))[1].append(index)
        first_row += rows
    return list(tasks.values())


def _read_task(
    file: EventsFile, roster: Roster, fused: bool, most_rows: int, task: tuple[int, list[int]]
) -> list[Piece]:
    first_row, row_groups = task
    pieces = []
    for table in file.read(row_groups, most_rows):
        pieces.append(read_piece(table, roster, file.path, first_row, fused))
        first_row += len(table)
    return pieces


def _no_spans(subjects: int) -> Spans:
    return Spans(*(np.full(subjects, start) for start in (0, LATEST_TIME, NO_TIME, LATEST_TIME)))


def _widen(spans: Spans, subjects: Ints, more: Spans) -> None:
    np.add.at(spans.events, subjects, more.events)
    np.minimum.at(spans.first, subjects, more.first)
    np.maximum.at(spans.last, subjects, more.last)
    np.minimum.at(spans.first_after_birth, subjects, more.first_after_birth)


def _merge_stems(local: list[pa.Table]) -> tuple[Stems, Ints]:
    """The distinct stems, and the number among them of each local one."""
    codes, texts = (
        pa.chunked_array([chunk for stems in local for chunk in stems[name].chunks], pa.string())
        .cast(pa.large_string())
        .combine_chunks()
        .dictionary_encode("encode")
        for name in ("code", "text")
    )
    width = max(len(texts.dictionary), 1)
    pairs = codes.indices.to_numpy().astype(np.int64) * width + texts.indices.to_numpy()
    distinct, numbers = arrays.renumber(pairs, len(codes.dictionary) * width)
    return Stems(codes.dictionary, texts.dictionary, *np.divmod(distinct, width)), numbers
