"""Dividing a dataset's subjects into shards, and running the transforms on each."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.events.engine.chunks import (
    EventChunk,
    SubjectSpans,
    encode_events,
    subject_stretches,
)
from tokenloom.events.engine.clocks import expected_clocks
from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.reading import EncodedBatch, collect, keep_batch
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.engine.value_keys import NO_VALUE_BITS
from tokenloom.events.settings import MAX_SPACERS, TokenizerSettings
from tokenloom.events.spacers import too_many_spacers
from tokenloom.events.transforms import apply_transforms, transforms_in_use
from tokenloom.io.spill import Column
from tokenloom.support import arrays
from tokenloom.support.arrays import NO_TIME, Ints
from tokenloom.support.compute import MIN_MEMORY, Compute
from tokenloom.support.errors import TokenloomWarning

_MOST_SUBJECTS = 1 << 14  # per shard, so that subject, time and rank fit in one 64-bit sort key


@dataclass
class ShardPlan:
    """Where a shard's events are. With input that is grouped by subject, that is a chunk or two.

    Each row of `parts` is a chunk's index, then the start and end of its subjects and of its rows.
    """

    name: str
    subjects: Ints
    parts: Ints
    ordered: Mapping[str, Column] | None = None  # the shard, if a pass has ordered it already

    def rows(self, dataset: ScannedDataset, column: str) -> list[NDArray[Any]]:
        """Read the shard's slice of a column from each of its chunks."""
        chunks = dataset.chunks
        return [chunks[chunk].columns[column][a:b] for chunk, _, _, a, b in self.parts.tolist()]

    def stretches(self, dataset: ScannedDataset) -> tuple[Ints, Ints]:
        """For each stretch of one subject's rows, give its index in `subjects` and its length."""
        parts = [(dataset.chunks[chunk].columns, a, b) for chunk, a, b, _, _ in self.parts.tolist()]
        members = np.concatenate([columns["subjects"][a:b] for columns, a, b in parts])
        lengths = np.concatenate(
            [np.diff(columns["offsets"][a : b + 1]) for columns, a, b in parts]
        )
        index = np.zeros(self.subjects[-1] + 1 - self.subjects[0], np.int64)
        index[self.subjects - self.subjects[0]] = np.arange(len(self.subjects))
        return index.take(members - self.subjects[0]), lengths


def plan_shards(
    dataset: ScannedDataset, settings: TokenizerSettings, compute: Compute
) -> list[ShardPlan]:
    """Cut the subjects that have events into shards with about equal numbers of tokens."""
    rows = dataset.spans.events
    if settings.insert_clocks:
        rows = rows + expected_clocks(dataset, settings.clocks)
    if settings.repeat_spacers:
        rows = rows + expected_repeats(dataset, settings)
    _warn_of_a_huge_subject(int(rows.max(initial=0)), settings, compute)
    return cut_into_shards(dataset, rows, compute)


def expected_repeats(dataset: ScannedDataset, settings: TokenizerSettings) -> Ints:
    """Give the most times that each subject's last spacer can repeat. Refuse too many."""
    minute, spans = 60 * arrays.ticks_per_second(dataset.time_type), dataset.spans
    minutes = np.maximum(spans.last // minute - spans.first // minute, 0)
    repeats: Ints = minutes // int(max(settings.spacers.values()))
    if (repeats > MAX_SPACERS).any():
        subject = dataset.subject_index.subjects["subject_id"][int(repeats.argmax())]
        raise too_many_spacers(f'The subject is "{subject}".')
    return repeats


def transform(
    dataset: ScannedDataset, code_texts: CodeTexts, settings: TokenizerSettings, compute: Compute
) -> tuple[ScannedDataset, CodeTexts]:
    """Run the settings' transforms on whole subjects. Each shard becomes a chunk of the result."""
    if not transforms_in_use(settings):
        return dataset, code_texts
    work = partial(_transform_shard, dataset, code_texts, settings)
    shards = cut_into_shards(dataset, dataset.spans.events, compute)
    batches = compute.spread("Transforming events", work, shards)
    result = collect(batches, dataset.spill, name := f"{dataset.name}-transformed")
    spans = SubjectSpans.of(result.chunks, len(dataset.subject_index))
    anomalies = dataset.anomalies | result.anomalies
    changed = replace(dataset, name=name, chunks=result.chunks, spans=spans, anomalies=anomalies)
    return changed, result.code_texts


def cut_into_shards(dataset: ScannedDataset, rows: Ints, compute: Compute) -> list[ShardPlan]:
    """Cut the subjects that have events into shards, given how many `rows` each one costs."""
    subjects, rows_per_shard = np.flatnonzero(dataset.spans.events), compute.rows_per_task
    if not len(subjects):
        return []
    work = np.maximum(rows[subjects], -(-rows_per_shard // _MOST_SUBJECTS))
    cuts = np.flatnonzero(arrays.changes(arrays.offsets_of(work)[:-1] // rows_per_shard))

    cut = partial(_cut_chunk, np.append(subjects[cuts], subjects[-1] + 1))
    of_chunks = list(compute.spread("Planning shards", cut, dataset.chunks))
    parts = np.concatenate(of_chunks)
    order = np.argsort(parts[:, 0], kind="stable")
    firsts = parts[order, 0].searchsorted(np.arange(1, len(cuts)))
    parts[:, 0] = np.repeat(np.arange(len(of_chunks)), [len(own) for own in of_chunks])
    shards = zip(np.split(subjects, cuts[1:]), np.split(parts[order], firsts), strict=True)
    return [ShardPlan(f"{dataset.name}-shard-{n}", *shard) for n, shard in enumerate(shards)]


def _cut_chunk(first_subjects: Ints, chunk: EventChunk) -> Ints:
    """Give the chunk's rows of `ShardPlan.parts`, with the shard's index in the first column."""
    members = chunk["subjects"].searchsorted(first_subjects)
    rows = chunk["offsets"][members]
    parts = np.column_stack(
        [np.arange(len(first_subjects) - 1), members[:-1], members[1:], rows[:-1], rows[1:]]
    )
    return parts[np.diff(members) > 0].astype(np.int32)


def _warn_of_a_huge_subject(events: int, settings: TokenizerSettings, compute: Compute) -> None:
    # A timeline is one row of the output, so it cannot be made in parts.
    per_event = 80 if settings.fused and not settings.include_numeric_values else 160
    if events * per_event > max(compute.memory, MIN_MEMORY):
        warnings.warn(
            f"One subject has {events:,} events, which may take {events * per_event / 1e9:.1f} GB: "
            "more than the memory budget. Check its id, or raise --memory.",
            TokenloomWarning,
            stacklevel=2,
        )


def _transform_shard(
    dataset: ScannedDataset, code_texts: CodeTexts, settings: TokenizerSettings, plan: ShardPlan
) -> EncodedBatch:
    events, anomalies = apply_transforms(_as_table(dataset, code_texts, plan), settings)
    columns = {}
    if len(events):
        used, *stretches = subject_stretches(events["subject_id"].to_numpy(), len(plan.subjects))
        columns = encode_events(events, plan.subjects[used], *stretches)
    return keep_batch(dataset.spill, f"{plan.name}-transformed", columns, anomalies=anomalies)


def _as_table(dataset: ScannedDataset, code_texts: CodeTexts, plan: ShardPlan) -> pa.Table:
    """Turn a shard back into the table that transforms take."""
    local = zip(plan.parts[:, 0], plan.rows(dataset, "local_ids"), strict=True)
    ids = np.concatenate([dataset.chunks[at]["code_text_ids"].take(own) for at, own in local])
    used, row_ids = arrays.renumber(ids, len(code_texts.code))
    codes = code_texts.codes.take(code_texts.code[used]).dictionary_encode()
    texts = code_texts.texts.take(code_texts.text[used]).dictionary_encode()
    times, values = (np.concatenate(plan.rows(dataset, name)) for name in ("times", "values"))
    members, lengths = plan.stretches(dataset)
    return pa.table(
        {
            "subject_id": np.repeat(members.astype(np.int32), lengths),
            "time": pa.array(times, mask=times == NO_TIME).view(dataset.time_type),
            "code": codes.take(row_ids),
            "numeric_value": pa.array(values, mask=values.view(np.uint32) == NO_VALUE_BITS),
            "text_value": texts.take(row_ids),
        }
    )
