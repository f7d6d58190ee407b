"""The first pass: reading a dataset's events into chunks, with one table of their code-texts.

No setting but `shuffle_rows` changes what it gives, and no later pass changes that in place.
"""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from tokenloom.events.engine import chunks
from tokenloom.events.engine.chunks import UNLISTED, EventChunk, SubjectIndex, SubjectSpans
from tokenloom.events.transforms import Anomalies
from tokenloom.events.words import BEGIN, END
from tokenloom.io.collated import Collated
from tokenloom.io.parquet_input import one_chunk
from tokenloom.io.spill import Column, SpillStore, read_table
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice

_LEAST_MERGED = 1 << 19
_LAYOUT = 3  # of stored batches. Raise it when they change, so that no run resumes from older ones.

EncodedBatch = Mapping[str, Column]
"""What `chunks.encode_events` gives, and a JSON `report`. Without events, it has no `subjects`."""


class EventBatches(Protocol):
    """Events in groups of rows, as `io.collated.EventsFile` gives them."""

    path: Path
    id_type: pa.DataType
    time_type: pa.DataType
    row_groups: list[int]  # their sizes

    def read(self, row_groups: Sequence[int], most_rows: int) -> Iterator[pa.Table]: ...

    def notices(self) -> list[Notice]: ...


@dataclass(frozen=True)
class CodeTexts:
    """Code-text i is `codes[code[i]]` with `texts[text[i]]`. A null text stands for none."""

    codes: pa.Array
    texts: pa.Array
    code: Ints
    text: Ints

    def count_by_code(self, code_texts: Ints, counts: Ints) -> Counter[str]:
        """Sum `counts` by the code of each of these code-texts."""
        totals = arrays.totals(self.code[code_texts], counts, len(self.codes))
        names = self.codes.filter(totals > 0).to_pylist()
        return Counter(dict(zip(names, totals[totals > 0].tolist(), strict=True)))

    def table(self) -> pa.Table:
        return pa.table({"code": self.codes.take(self.code), "text": self.texts.take(self.text)})


@dataclass(frozen=True)
class ScannedDataset:
    """A dataset's events as chunks, and what was found while reading them."""

    source: Collated
    time_type: pa.DataType
    subjects_with_split: int
    subject_index: SubjectIndex
    spans: SubjectSpans
    anomalies: Anomalies
    reserved_words: dict[str, tuple[str, int]]  # by column, the first BOS or EOS and its row
    file_notices: list[Notice]
    chunks: list[EventChunk]
    spill: SpillStore
    name: str  # identifies its contents in the spill store


def scan(
    source: Collated,
    events: EventBatches,
    splits: pa.Table,
    shuffle: bool,
    spill: SpillStore,
    compute: Compute,
) -> tuple[ScannedDataset, CodeTexts]:
    """Read a dataset. Batches that an interrupted run left in `spill` are not read again."""
    unlisted = pa.array([], events.id_type)
    # The splits stand for the dataset, since a mapped copy of its events has a new path each time.
    layout = (str(source.splits.absolute()), events.row_groups, compute.rows_per_task, shuffle)
    # Subjects that the splits lack are rare, so they cost a second reading, and others no census.
    while True:
        index = chunks.index_subjects(splits, unlisted, shuffle)
        name = _digest(*layout, len(index)) if spill.folder else ""
        read = partial(_read_task, events, index, 2 * compute.rows_per_task, spill, name)
        results = compute.spread("Reading events", read, _tasks(events, compute.rows_per_task))
        batches = [batch for own in results for batch in own]
        found = [read_table(batch["unlisted"])["id"] for batch in batches if "unlisted" in batch]
        if not found:
            break
        unlisted = pa.chunked_array([unlisted, *map(one_chunk, found)]).unique()
        batches.clear()
    with_split = len(splits) - splits["split"].null_count
    empty = SubjectSpans.empty(0)
    dataset = ScannedDataset(
        source,
        events.time_type,
        with_split,
        index,
        empty,
        {},
        {},
        events.notices(),
        [],
        spill,
        name,
    )
    return with_batches(dataset, batches)


def with_batches(
    dataset: ScannedDataset, batches: Iterable[EncodedBatch]
) -> tuple[ScannedDataset, CodeTexts]:
    """Give a dataset these batches as its chunks, and add what they report to its anomalies."""
    spans, numbering = SubjectSpans.empty(len(dataset.subject_index)), _CodeTextNumbering()
    anomalies = defaultdict(Counter, {k: v.copy() for k, v in dataset.anomalies.items()})
    reserved, found = dataset.reserved_words, list[EventChunk]()
    for batch in batches:
        report = _report(batch)
        reserved = report.get("reserved_words", {}) | reserved
        for kind, counts in report["anomalies"].items():
            anomalies[kind].update(counts)
        if "subjects" in batch:
            columns = {name: batch[name] for name in chunks.ROW_COLUMNS}
            found.append(EventChunk(dataset.spill, f"{dataset.name}-chunk-{len(found)}", columns))
            own = batch["spans"][:].reshape(len(SubjectSpans._fields), -1)
            spans.widen(found[-1]["subjects"], SubjectSpans(*own))
            numbering.add(read_table(batch["code_texts"]))
    code_texts, ids = numbering.finish()
    found = [_with_ids(chunk, own) for chunk, own in zip(found, ids, strict=True)]
    changes = {"anomalies": dict(anomalies), "reserved_words": reserved}
    return replace(dataset, spans=spans, chunks=found, **changes), code_texts  # type: ignore[arg-type]


def pool(
    scanned: Sequence[tuple[ScannedDataset, CodeTexts]],
) -> tuple[list[ScannedDataset], CodeTexts]:
    """Number the code-texts of several datasets together, so that they can be learned from."""
    if len(scanned) == 1:
        return [scanned[0][0]], scanned[0][1]
    numbering = _CodeTextNumbering()
    for _, code_texts in scanned:
        numbering.add(code_texts.table())
    pooled, ids = numbering.finish()
    datasets = []
    for number, ((dataset, _), new_id) in enumerate(zip(scanned, ids, strict=True)):
        renamed = [replace(chunk, name=f"{chunk.name}-pooled-{number}") for chunk in dataset.chunks]
        own = [_with_ids(chunk, new_id[chunk["code_text_ids"]]) for chunk in renamed]
        datasets.append(replace(dataset, chunks=own))
    return datasets, pooled


def keep_batch(
    spill: SpillStore, name: str, columns: dict[str, Any], **report: Any
) -> EncodedBatch:
    """Put an encoded batch in the spill store. Its `report` must have `anomalies`."""
    return spill.keep(name, report=np.frombuffer(json.dumps(report).encode(), np.uint8), **columns)


def _report(batch: EncodedBatch) -> dict[str, Any]:
    return dict(json.loads(batch["report"][:].tobytes()))


def _with_ids(chunk: EventChunk, ids: Ints) -> EventChunk:
    return chunk.with_columns(chunk.keep("code-texts", code_text_ids=ids))


def _tasks(events: EventBatches, rows_per_task: int) -> list[tuple[int, list[int]]]:
    """Group neighbouring row groups into tasks, each with the number of its first row."""
    tasks: dict[int, tuple[int, list[int]]] = {}
    first_row = 0
    for index, rows in enumerate(events.row_groups):
        if rows:
            tasks.setdefault(first_row // rows_per_task, (first_row, []))[1].append(index)
        first_row += rows
    return list(tasks.values())


def _read_task(
    events: EventBatches,
    index: SubjectIndex,
    most_rows: int,
    spill: SpillStore,
    name: str,
    task: tuple[int, list[int]],
) -> list[EncodedBatch]:
    """Read and encode some row groups, unless an earlier run finished them."""
    first_row, row_groups = task
    row, end = first_row, first_row + sum(events.row_groups[group] for group in row_groups)
    batches: list[EncodedBatch] = []
    while row < end and (found := spill.find(f"{name}-{row}")):
        batches.append(found)
        row += _report(found)["rows"]
    if row == end:
        return batches
    row, batches = first_row, []
    for table in events.read(row_groups, most_rows):
        columns, anomalies = _encode(table, index)
        report = {"rows": len(table), "reserved_words": _reserved_words(table, row)}
        batches.append(keep_batch(spill, f"{name}-{row}", columns, anomalies=anomalies, **report))
        row += len(table)
    return batches


def _encode(events: pa.Table, index: SubjectIndex) -> tuple[dict[str, Any], Anomalies]:
    """Encode a batch. If the index lacks some of its subjects, give only those, as `unlisted`."""
    anomalies: Anomalies = {}
    events = chunks.drop_incomplete(events, anomalies)
    if not len(events):
        return {}, anomalies
    subjects = one_chunk(events["subject_id"])
    used, subject_of_row = arrays.renumber(subjects.indices.to_numpy(), len(subjects.dictionary))
    ids = subjects.dictionary.take(used)
    numbers = index.numbers(ids)
    if (numbers == UNLISTED).any():
        return {"unlisted": pa.table({"id": ids.filter(numbers == UNLISTED)})}, {}
    anomalies |= chunks.count_odd_events(events)
    return chunks.encode_events(events, numbers, subject_of_row), anomalies


def _reserved_words(events: pa.Table, first_row: int) -> dict[str, tuple[str, int]]:
    """Find a code and a text that are spelled as a timeline's end, each with its row from 1."""
    found: dict[str, tuple[str, int]] = {}
    for column in ("code", "text_value"):
        values = one_chunk(events[column])
        for word in (BEGIN, END):
            entry = values.dictionary.index(word).as_py()
            if entry >= 0 and (row := values.indices.index(entry).as_py()) >= 0:
                found.setdefault(column, (word, first_row + row + 1))
    return found


def _digest(*parts: object) -> str:
    """Name a reading. The scratch folder stands for the files' contents, and this for all else."""
    from importlib.metadata import version

    return hashlib.sha256(repr((version("tokenloom"), _LAYOUT, *parts)).encode()).hexdigest()[:12]


class _CodeTextNumbering:
    """Gives the rows of many tables of `code` and `text` common numbers.

    Tables wait until they outweigh what is known, which keeps both time and memory linear.
    """

    def __init__(self) -> None:
        self._strings = dict.fromkeys(("code", "text"), pa.array([], pa.large_string()))
        self._known = np.empty(0, np.int64)  # a code's number above a text's
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0
        self._ids: list[Ints] = []

    def add(self, code_texts: pa.Table) -> None:
        self._waiting.append(code_texts)
        self._waiting_rows += len(code_texts)
        if self._waiting_rows >= max(len(self._known), _LEAST_MERGED):
            self._merge()

    def finish(self) -> tuple[CodeTexts, list[Ints]]:
        """Return the distinct code-texts, and for each table the numbers of its rows."""
        self._merge()
        code, text = np.divmod(self._known, 1 << 32)
        return CodeTexts(self._strings["code"], self._strings["text"], code, text), self._ids

    def _merge(self) -> None:
        # Arrow numbers values by first occurrence, so what is known keeps its numbers.
        numbers = {}
        for name, known in self._strings.items():
            new = (one_chunk(table[name]).cast(known.type) for table in self._waiting)
            encoded = pa.concat_arrays([known, *new]).dictionary_encode("encode")
            self._strings[name] = encoded.dictionary
            numbers[name] = encoded.indices[len(known) :].to_numpy().astype(np.int64)
        keys = np.append(self._known, numbers["code"] << 32 | numbers["text"])
        encoded = pa.array(keys).dictionary_encode()
        ids = encoded.indices[len(self._known) :].to_numpy().copy()
        self._ids += np.split(ids, np.cumsum([len(table) for table in self._waiting], dtype=int))[
            :-1
        ]
        self._known, self._waiting, self._waiting_rows = encoded.dictionary.to_numpy(), [], 0
