"""The second pass: matching a reading's subjects with their splits, and numbering them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.events.engine.chunks import (
    UNLISTED,
    EventChunk,
    SubjectIndex,
    SubjectSpans,
    index_subjects,
)
from tokenloom.events.engine.code_texts import CodeTextNumbering, CodeTexts
from tokenloom.events.engine.reading import Reading
from tokenloom.events.transforms import Anomalies
from tokenloom.io.collated import Collated, EventsFile
from tokenloom.io.parquet_input import one_chunk
from tokenloom.io.spill import SpillStore, read_table
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints, Mask
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice


@dataclass(frozen=True)
class ScannedDataset:
    """A dataset's events as chunks, its subjects, and what was found while reading them."""

    source: Collated
    time_type: pa.DataType
    subjects_with_split: int
    events_read: Ints  # by subject, before any transform
    subject_index: SubjectIndex
    spans: SubjectSpans
    anomalies: Anomalies
    reserved_words: dict[str, tuple[str, int]]
    file_notices: list[Notice]
    chunks: list[EventChunk]
    spill: SpillStore  # for what the later passes compute
    name: str  # identifies its contents in the spill store

    @property
    def had_events(self) -> Mask:
        return self.events_read > 0


def scan(
    source: Collated,
    events: EventsFile,
    reading: Reading,
    splits: pa.Table,
    shuffle: bool,
    spill: SpillStore,
    name: str,
    compute: Compute,
) -> ScannedDataset:
    """Give each chunk the numbers of its `subjects`. Those that `splits` lacks get numbers too."""
    own = [
        EventChunk(spill, f"{name}-{n}", chunk.columns) for n, chunk in enumerate(reading.chunks)
    ]
    unlisted = pa.array([], events.id_type)
    # Subjects that the splits lack are rare. Where there are some, index them and try again.
    while True:
        index = index_subjects(splits, unlisted, shuffle)
        results = list(compute.map("Matching subjects", partial(_number_subjects, index), own))
        if not (found := [ids for ids in results if isinstance(ids, pa.Array)]):
            break
        unlisted = pa.chunked_array(found).unique()
    spans = SubjectSpans.of(results, len(index))
    return ScannedDataset(
        source,
        events.time_type,
        len(splits) - splits["split"].null_count,
        spans.events,
        index,
        spans,
        reading.anomalies,
        reading.reserved_words,
        events.notices(),
        results,
        spill,
        name,
    )


def pool(
    scanned: Sequence[tuple[ScannedDataset, CodeTexts]],
) -> tuple[list[ScannedDataset], CodeTexts]:
    """Number the code-texts of several datasets together, so that they can be learned from."""
    if len(scanned) == 1:
        return [scanned[0][0]], scanned[0][1]
    numbering = CodeTextNumbering()
    for _, code_texts in scanned:
        numbering.add(code_texts.table())
    pooled, ids = numbering.finish()
    datasets = []
    for number, ((dataset, _), new_id) in enumerate(zip(scanned, ids, strict=True)):
        renamed = [replace(chunk, name=f"{chunk.name}-pooled-{number}") for chunk in dataset.chunks]
        own = [chunk.with_new(code_text_ids=new_id[chunk["code_text_ids"]]) for chunk in renamed]
        datasets.append(replace(dataset, chunks=own))
    return datasets, pooled


def _number_subjects(index: SubjectIndex, chunk: EventChunk) -> EventChunk | pa.Array:
    """Return the chunk with its `subjects`, or else those of its ids that the index lacks."""
    ids = one_chunk(read_table(chunk.columns["ids"])["id"])
    numbers = index.numbers(ids).astype(np.int32)
    if (numbers == UNLISTED).any():
        return ids.filter(numbers == UNLISTED)
    if (numbers[1:] > numbers[:-1]).all():
        return chunk.with_new(subjects=numbers)
    # Shuffled subjects are numbered in another order than that of their ids.
    order, offsets = np.argsort(numbers), chunk["offsets"]
    lengths = np.diff(offsets)[order]
    rows = arrays.ranges(offsets[order], lengths)
    return chunk.with_new(
        subjects=numbers[order],
        offsets=arrays.offsets_of(lengths).astype(np.int32),
        spans=chunk["spans"].reshape(-1, len(order))[:, order].ravel(),
        **{name: chunk[name].take(rows) for name in ("times", "values", "local_ids")},
    )
