"""The first pass: decoding a file of events into chunks, with one table of their code-texts.

A reading depends on the file alone, and no later pass changes it. So the steps of a run share one.
"""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.engine import chunks
from tokenloom.events.engine.chunks import EventChunk
from tokenloom.events.engine.code_texts import CodeTextNumbering, CodeTexts
from tokenloom.events.transforms import Anomalies
from tokenloom.events.words import BEGIN, END
from tokenloom.io.collated import EventsFile
from tokenloom.io.parquet_input import one_chunk
from tokenloom.io.publishing import published_path
from tokenloom.io.spill import Column, SpillStore, read_table
from tokenloom.support.compute import Compute
from tokenloom.support.run_cache import FileIdentity, file_identity

_LAYOUT = 4  # of stored batches. Raise it when they change, so that no run resumes from older ones.
_BYTES_PER_EVENT = 16  # a time, a value and a code-text

EncodedBatch = Mapping[str, Column]
"""What `chunks.encode_events` gives, and a JSON `report`. Without events, it has only that."""


@dataclass(frozen=True)
class Reading:
    """Events as chunks. Each chunk's `ids` is a table of its subjects' ids, in rising order."""

    chunks: list[EventChunk]
    code_texts: CodeTexts
    anomalies: Anomalies
    reserved_words: dict[str, tuple[str, int]]  # by column, the first BOS or EOS and its row


def read_events(events: EventsFile, spill: SpillStore, name: str, compute: Compute) -> Reading:
    """Decode the events. Batches that an interrupted run left under `name` are not read again."""
    read = partial(_read_task, events, 2 * compute.rows_per_task, spill, name)
    results = compute.spread("Reading events", read, _tasks(events, compute.rows_per_task))
    return collect((batch for own in results for batch in own), spill, name)


def shared_reading(events: EventsFile, compute: Compute) -> Reading:
    """Give the run's reading of a file, and make it if this is the first step to ask.

    It is in memory if the run's cache has room, and else in the cache's folder.
    """
    cache, path = compute.cache, events.path
    assert cache
    assert isinstance(path, Path)
    # A step reads its copy of the events before it publishes it, and that rename is no change.
    key = ("reading", published_path(path.absolute()))
    identity = file_identity(path)._replace(status_changed=0)
    kept: tuple[FileIdentity, Reading] | None = cache.get(key)
    if kept and kept[0] == identity:
        return kept[1]
    del kept
    cache.forget(key)
    fits = cache.has_room(events.rows * _BYTES_PER_EVENT) and not compute.cluster
    spill = SpillStore(None if fits else cache.folder())
    reading = read_events(events, spill, spill_name(key, identity, compute.rows_per_task), compute)
    size = sum(chunk.bytes_in_memory for chunk in reading.chunks) + reading.code_texts.nbytes
    cache.put(key, (identity, reading), size)
    return reading


def spill_name(*parts: object) -> str:
    """Name what is spilled after all that decides it, so that only an equal job resumes from it."""
    from importlib.metadata import version

    return hashlib.sha256(repr((version("tokenloom"), _LAYOUT, *parts)).encode()).hexdigest()[:12]


def keep_batch(
    spill: SpillStore, name: str, columns: dict[str, Any], **report: Any
) -> EncodedBatch:
    """Put an encoded batch in the spill store. Its `report` must have `anomalies`."""
    return spill.keep(name, report=np.frombuffer(json.dumps(report).encode(), np.uint8), **columns)


def collect(batches: Iterable[EncodedBatch], spill: SpillStore, name: str) -> Reading:
    """Make a chunk of each batch that has events, and add up what the batches report."""
    anomalies: Anomalies = defaultdict(Counter)
    reserved: dict[str, tuple[str, int]] = {}
    found, numbering = list[EventChunk](), CodeTextNumbering()
    for batch in batches:
        report = _report(batch)
        reserved = report.get("reserved_words", {}) | reserved
        for kind, counts in report["anomalies"].items():
            anomalies[kind].update(counts)
        if "code_texts" in batch:
            numbering.add(read_table(batch["code_texts"]))
            columns = {key: batch[key] for key in batch if key not in ("report", "code_texts")}
            found.append(EventChunk(spill, f"{name}-chunk-{len(found)}", columns))
    code_texts, ids = numbering.finish()
    found = [chunk.with_new(code_text_ids=own) for chunk, own in zip(found, ids, strict=True)]
    return Reading(found, code_texts, dict(anomalies), reserved)


def _report(batch: EncodedBatch) -> dict[str, Any]:
    return dict(json.loads(batch["report"][:].tobytes()))


def _tasks(events: EventsFile, rows_per_task: int) -> list[tuple[int, list[int]]]:
    """Group neighbouring row groups into tasks, each with the number of its first row."""
    tasks: dict[int, tuple[int, list[int]]] = {}
    first_row = 0
    for index, rows in enumerate(events.row_groups):
        if rows:
            tasks.setdefault(first_row // rows_per_task, (first_row, []))[1].append(index)
        first_row += rows
    return list(tasks.values())


def _read_task(
    events: EventsFile, most_rows: int, spill: SpillStore, name: str, task: tuple[int, list[int]]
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
        columns, anomalies = _encode(table)
        report = {"rows": len(table), "reserved_words": find_reserved_words(table, row)}
        batches.append(keep_batch(spill, f"{name}-{row}", columns, anomalies=anomalies, **report))
        row += len(table)
    return batches


def _encode(events: pa.Table) -> tuple[dict[str, Any], Anomalies]:
    """Encode a batch, with its subjects in the order of their ids."""
    anomalies: Anomalies = {}
    events = chunks.drop_incomplete(events, anomalies)
    if not len(events):
        return {}, anomalies
    anomalies |= chunks.count_odd_events(events)
    subjects = one_chunk(events["subject_id"])
    indices = subjects.indices.to_numpy()
    used, starts, owners = chunks.subject_stretches(indices, len(subjects.dictionary))
    ids = subjects.dictionary.take(used)
    ranks = pc.rank(ids, tiebreaker="dense").to_numpy().astype(np.int64)
    columns = chunks.encode_events(events, ranks, starts, owners)
    del columns["subjects"]
    firsts = np.unique(ranks, return_index=True)[1]
    return columns | {"ids": pa.table({"id": ids.take(firsts)})}, anomalies


def find_reserved_words(events: pa.Table, first_row: int) -> dict[str, tuple[str, int]]:
    """Find a code and a text that are spelled as a timeline's end, each with its row from 1."""
    found: dict[str, tuple[str, int]] = {}
    for column in ("code", "text_value"):
        values = one_chunk(events[column])
        for word in (BEGIN, END):
            entry = values.dictionary.index(word).as_py()
            if entry >= 0 and (row := values.indices.index(entry).as_py()) >= 0:
                found.setdefault(column, (word, first_row + row + 1))
    return found
