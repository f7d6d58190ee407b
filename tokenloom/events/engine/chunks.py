"""Turning a batch of events into a chunk: plain integer arrays, grouped by subject."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.events.engine import value_keys
from tokenloom.events.stored import NO_SPLIT
from tokenloom.events.transforms import Anomalies, count_by_code
from tokenloom.events.words import BIRTH, DEATH
from tokenloom.io.collated import TRAINING_SPLIT
from tokenloom.io.parquet_input import is_blank, one_chunk
from tokenloom.io.spill import Column, OnDisk, SpillStore
from tokenloom.support import arrays
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, Floats, Ints, Mask

UNLISTED = -1


@dataclass(frozen=True)
class SubjectIndex:
    """Numbers the subjects. A subject's number is its row in `subjects`, and in the output."""

    subjects: pa.Table
    trains: Mask
    sorted_ids: pa.Array
    sorted_numbers: Ints

    def __len__(self) -> int:
        return len(self.trains)

    def encoded_splits(self) -> pa.DictionaryArray:
        """Give each subject's split, or NO_SPLIT."""
        return self.subjects["split"].combine_chunks().fill_null(NO_SPLIT).dictionary_encode()

    def numbers(self, ids: pa.Array) -> Ints:
        """Look up the number of each id, which is UNLISTED if the index lacks it."""
        if not len(self):
            return np.full(len(ids), UNLISTED)
        rows = np.minimum(pc.search_sorted(self.sorted_ids, ids).to_numpy(), len(self) - 1)
        known = pc.equal(self.sorted_ids.take(rows), ids).to_numpy(zero_copy_only=False)
        return np.where(known, self.sorted_numbers[rows], UNLISTED)


def index_subjects(splits: pa.Table, unlisted: pa.Array, shuffle: bool) -> SubjectIndex:
    """Number the subjects of `splits`, and those in `unlisted`, whose type the ids take."""
    subjects = splits.select(
        [c for c in ("subject_id", "split", "start_time", "end_time") if c in splits.column_names]
    )
    ids = subjects["subject_id"]
    if ids.type == pa.string() and unlisted.type == pa.int64():
        # Text such as "007" or "A1" is not how any integer id is spelled, so it has no events.
        subjects = subjects.filter(spells_int64(ids))
    subjects = subjects.set_column(0, "subject_id", subjects["subject_id"].cast(unlisted.type))
    subjects = pa.concat_tables(
        [subjects, pa.table({"subject_id": unlisted})], promote_options="default"
    )
    subjects = subjects.take(pc.sort_indices(subjects["subject_id"])).combine_chunks()
    sorted_ids = subjects["subject_id"].combine_chunks()
    order = _shuffled(sorted_ids) if shuffle else np.arange(len(subjects))
    subjects = subjects.take(order)
    trains = pc.equal(subjects["split"], TRAINING_SPLIT).fill_null(False).to_numpy()
    return SubjectIndex(subjects, trains, sorted_ids, np.argsort(order))


def spells_int64(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Flag the texts that are exactly how some 64-bit integer is written."""
    digits = pc.match_substring_regex(ids, r"^(0|-?[1-9][0-9]{0,18})$")
    numbers = pc.if_else(digits, ids, None).cast(pa.decimal128(19))
    limit = pa.scalar(np.iinfo(np.int64).max).cast(pa.decimal128(19))
    return pc.less_equal(pc.abs(numbers), limit).fill_null(False)


def _shuffled(ids: pa.Array) -> Ints:
    # A hash of the id alone keeps two subjects in the same order as the data grows.
    digests = b"".join(
        hashlib.blake2b(str(subject).encode(), digest_size=8).digest()
        for subject in ids.to_pylist()
    )
    return np.argsort(np.frombuffer(digests, ">u8"), kind="stable")


@dataclass(frozen=True)
class EventChunk:
    """A batch of events as arrays, in memory or on disk. `chunk[name]` reads a column.

    Subject `subjects[i]` has rows `offsets[i]:offsets[i + 1]` of `times`, `values` and `local_ids`.
    Subjects are in rising order, so a shard is one slice of each chunk. A row's code-text is
    `code_text_ids[local_ids[row]]`. Binning adds `type_keys`, which give each row's event type.
    """

    spill: SpillStore
    name: str
    columns: Mapping[str, Column]

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column][:]

    def keep(self, what: str, **columns: NDArray[Any]) -> Mapping[str, Column]:
        """Put arrays that were computed from this chunk in the spill store."""
        return self.spill.keep(f"{self.name}-{what}", **columns)

    def with_columns(self, columns: Mapping[str, Column]) -> "EventChunk":
        return replace(self, columns={**self.columns, **columns})

    def with_new(self, **columns: NDArray[Any]) -> "EventChunk":
        """Put these arrays in the spill store, and return the chunk with them as columns."""
        return self.with_columns(self.keep("-".join(columns), **columns))

    @property
    def bytes_in_memory(self) -> int:
        return sum(each.nbytes for each in self.columns.values() if not isinstance(each, OnDisk))

    def by_row(self, of_subject: NDArray[Any]) -> NDArray[Any]:
        """Repeat each subject's entry in `of_subject` for each of its rows."""
        return np.repeat(of_subject[self["subjects"]], np.diff(self["offsets"]))


class SubjectSpans(NamedTuple):
    """Each subject's count of events, and its notable times.

    Where a subject has no such event, `last` is NO_TIME and the other times are LATEST_TIME.
    """

    events: Ints
    first: Ints
    last: Ints
    first_after_birth: Ints
    birth: Ints
    death: Ints

    @classmethod
    def of(cls, chunks: Iterable[EventChunk], subjects: int) -> "SubjectSpans":
        """Merge the chunks' own spans, for this many subjects."""
        starts = (0, LATEST_TIME, NO_TIME, LATEST_TIME, LATEST_TIME, LATEST_TIME)
        merges = (np.add, np.minimum, np.maximum, np.minimum, np.minimum, np.minimum)
        spans = cls(*(np.full(subjects, start) for start in starts))
        for chunk in chunks:
            members, own = chunk["subjects"], chunk["spans"].reshape(len(spans), -1)
            for known, merge, more in zip(spans, merges, own, strict=True):
                known[members] = merge(known[members], more)
        return spans


def drop_incomplete(events: pa.Table, anomalies: Anomalies) -> pa.Table:
    """Drop the events that have no code or no subject, and count them."""
    for column, kind in (("code", "no_code"), ("subject_id", "no_subject")):
        values = one_chunk(events[column])
        blank = is_blank(values.dictionary)
        if values.null_count or blank.true_count:
            missing = blank.take(values.indices).fill_null(True)
            anomalies[kind] = count_by_code(events, missing)
            events = events.filter(pc.invert(missing))
    return events


def count_odd_events(events: pa.Table) -> dict[str, Counter[str]]:
    """Count by code the events that have no time, or a value that can get no bin."""
    anomalies, values = {}, events["numeric_value"]
    if events["time"].null_count:
        anomalies["static_events"] = count_by_code(events, events["time"].is_null())
    if one_chunk(pc.is_finite(values)).false_count:
        anomalies["infinite_values"] = count_by_code(events, pc.is_inf(values))
        anomalies["nan_values"] = count_by_code(events, pc.is_nan(values))
    return anomalies


def encode_events(events: pa.Table, numbers: Ints, starts: Ints, owners: Ints) -> dict[str, Any]:
    """Make a chunk's columns, with its table of `code_texts` and its subjects' `spans`.

    The rows from `starts[i]` up to the next start belong to the subject `numbers[owners[i]]`.

    >>> events = pa.table({
    ...     "time": pa.array([30, 10, 20], pa.timestamp("s")),
    ...     "code": pa.array(["HR", "SEX", "HR"]).dictionary_encode(),
    ...     "numeric_value": pa.array([80, None, 95], pa.float32()),
    ...     "text_value": pa.array([None, "F", None]).dictionary_encode(),
    ... })
    >>> chunk = encode_events(events, np.array([7, 2]), np.arange(3), np.array([0, 1, 0]))
    >>> [chunk[name].tolist() for name in ("subjects", "offsets", "times", "local_ids")]
    [[2, 7], [0, 1, 3], [10, 30, 20], [1, 0, 0]]
    >>> chunk["code_texts"].to_pydict()
    {'code': ['HR', 'SEX'], 'text': [None, 'F']}
    """
    times, codes, values, texts = (
        one_chunk(events[name]) for name in ("time", "code", "numeric_value", "text_value")
    )
    code_texts, local_ids = _number_code_texts(codes, texts)
    rows: dict[str, NDArray[Any]] = {
        "times": arrays.filled(times.view(pa.int64()), NO_TIME),
        "values": _floats(values),
        "local_ids": local_ids,
    }
    subjects, offsets, order = _group_by_subject(numbers, starts, owners, len(events))
    if order is not None:
        rows = {name: column.take(order) for name, column in rows.items()}
    spans = _spans(offsets, rows["times"], rows["local_ids"], code_texts, times.null_count > 0)
    return rows | {
        "subjects": subjects.astype(np.int32),
        "offsets": offsets.astype(np.int32),
        "spans": np.concatenate(spans),
        "code_texts": code_texts,
    }


def subject_stretches(subject_of_row: Ints, subjects: int) -> tuple[Ints, Ints, Ints]:
    """Find the subjects that occur, and each stretch of rows' start and index among them.

    >>> [each.tolist() for each in subject_stretches(np.array([5, 5, 2, 5]), 9)]
    [[2, 5], [0, 2, 3], [1, 0, 1]]
    """
    starts = np.flatnonzero(arrays.changes(subject_of_row))
    used, owners = arrays.renumber(subject_of_row.take(starts), subjects)
    return used, starts, owners


def _number_code_texts(
    codes: pa.DictionaryArray, texts: pa.DictionaryArray
) -> tuple[pa.Table, Ints]:
    """Find the distinct code-texts, and each row's index among them."""
    no_text = len(texts.dictionary) if texts.null_count < len(texts) else 0
    keys = codes.indices.to_numpy()
    if no_text:
        keys = np.multiply(keys, no_text + 1, dtype=np.int64)
        keys += arrays.filled(texts.indices, no_text)
    distinct, local_ids = arrays.renumber(keys, len(codes.dictionary) * (no_text + 1))
    code, text = np.divmod(distinct, no_text + 1)
    code_texts = {
        "code": codes.dictionary.take(code),
        "text": texts.dictionary.take(pa.array(text, mask=text == no_text)),
    }
    return pa.table(code_texts), local_ids


def _floats(values: pa.Array) -> Floats:
    """Give equal values equal bits, and nulls those of NO_VALUE."""
    if (is_nan := pc.is_nan(values)).true_count:
        values = pc.if_else(is_nan, np.float32("nan"), values)
    bits = pc.add(values, np.float32(0)).view(pa.uint32())  # adding zero turns -0.0 into 0.0
    return arrays.filled(bits, value_keys.NO_VALUE_BITS).view(np.float32)


def _group_by_subject(
    numbers: Ints, starts: Ints, owners: Ints, rows: int
) -> tuple[Ints, Ints, Ints | None]:
    """Find the subjects, their offsets, and the order of the rows, or None if they have it."""
    # A subject's rows mostly lie in a few stretches, so sort those instead of the rows.
    subjects, ranks = np.unique(numbers, return_inverse=True)
    lengths = np.diff(starts, append=rows)
    owners = ranks.astype(owners.dtype).take(owners)
    offsets = arrays.offsets_of(arrays.totals(owners, lengths, len(subjects)))
    if (owners[1:] >= owners[:-1]).all():
        return subjects, offsets, None
    order = np.argsort(owners, kind="stable")
    return subjects, offsets, arrays.ranges(starts.take(order), lengths.take(order))


def _spans(
    offsets: Ints, times: Ints, local_ids: Ints, code_texts: pa.Table, has_static: bool
) -> SubjectSpans:
    starts = offsets[:-1]
    timed = np.where(times == NO_TIME, LATEST_TIME, times) if has_static else times
    first = after_birth = np.minimum.reduceat(timed, starts)
    birth, death = np.full((2, len(starts)), LATEST_TIME)
    births, deaths = (pc.equal(code_texts["code"], code).to_numpy() for code in (BIRTH, DEATH))
    if births.any() or deaths.any():
        rows = np.flatnonzero((births | deaths).take(local_ids))
        is_birth = births[local_ids[rows]]
        for earliest, own in ((birth, rows[is_birth]), (death, rows[~is_birth])):
            np.minimum.at(earliest, starts.searchsorted(own, "right") - 1, timed[own])
        others = timed.copy()
        others[rows[is_birth]] = LATEST_TIME
        after_birth = np.minimum.reduceat(others, starts)
    last = np.maximum.reduceat(times, starts)
    return SubjectSpans(np.diff(offsets), first, last, after_birth, birth, death)
