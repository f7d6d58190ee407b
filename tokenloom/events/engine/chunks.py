"""One chunk of the events file as plain integer arrays, grouped by subject."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.events.engine import value_keys
from tokenloom.events.words import BEGIN, BIRTH, DEATH, END
from tokenloom.io.collated import TRAINING_SPLIT
from tokenloom.io.parquet_input import is_blank, one_chunk
from tokenloom.io.spill import Column, SpillStore
from tokenloom.support import arrays
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, Floats, Ints, Mask
from tokenloom.support.errors import TokenloomError

UNLISTED = -1


@dataclass(frozen=True)
class SubjectIndex:
    """A subject's number is its row in `subjects`, which is in the order of the output."""

    subjects: pa.Table
    trains: Mask
    sorted_ids: pa.Array
    sorted_numbers: Ints

    def __len__(self) -> int:
        return len(self.trains)

    def numbers(self, ids: pa.Array) -> Ints:
        if not len(self):
            return np.full(len(ids), UNLISTED)
        places = np.minimum(pc.search_sorted(self.sorted_ids, ids).to_numpy(), len(self) - 1)
        known = pc.equal(self.sorted_ids.take(places), ids).to_numpy(zero_copy_only=False)
        return np.where(known, self.sorted_numbers[places], UNLISTED)


def index_subjects(splits: pa.Table, unlisted: pa.Array, shuffle: bool) -> SubjectIndex:
    """The subjects of `splits`, and `unlisted` with no split, whose type the ids take."""
    subjects = splits.select(
        [c for c in ("subject_id", "split", "start_time", "end_time") if c in splits.column_names]
    )
    ids = subjects["subject_id"]
    if ids.type == pa.string() and unlisted.type == pa.int64():
        # Text such as "007" or "A1" is not how any integer id is spelled, so it has no events.
        subjects = subjects.filter(_spells_int64(ids))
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


def _spells_int64(ids: pa.ChunkedArray) -> pa.ChunkedArray:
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


# Every chunk lists its subjects in subject_index order, so a shard of subjects is one slice of each chunk.
# A code_text is a distinct pair of code and text value: the only strings that a chunk keeps.


ROW_COLUMNS = ("subjects", "offsets", "times", "values", "labels")
Anomalies = dict[str, Counter[str]]
"""Affected events by kind of flaw, then by code."""


@dataclass(frozen=True)
class Run:
    """`subjects[i]` owns rows `offsets[i]:offsets[i + 1]`. `labels` number its own code_texts."""

    subjects: Ints
    offsets: Ints
    times: Ints
    values: Floats
    labels: Ints


@dataclass
class EventChunk:
    """A chunk's columns, in memory or on disk.

    Once all are read, a row's code_text is `kinds[labels[row]]`. Once values are binned, the column
    `keys` takes the place of those two, with the key of each row's event_type.
    """

    spill: SpillStore
    name: str
    columns: dict[str, Column]

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column][:]

    def keep(self, what: str, **columns: NDArray[Any]) -> Mapping[str, Column]:
        return self.spill.keep(f"{self.name}-{what}", **columns)

    def by_row(self, of_subject: NDArray[Any]) -> NDArray[Any]:
        """Each row's entry in an array that goes by subject."""
        return np.repeat(of_subject[self["subjects"]], np.diff(self["offsets"]))


@dataclass(frozen=True)
class SubjectSpans:
    """Per subject. Without such an event, `last` is NO_TIME and the other times are LATEST_TIME."""

    events: Ints
    first: Ints
    last: Ints
    first_after_birth: Ints
    birth: Ints
    death: Ints


@dataclass(frozen=True)
class Piece:
    """What reading some rows gave. There is no chunk if they hold unlisted, or no events."""

    anomalies: Anomalies
    unlisted: pa.Array
    code_texts: pa.Table
    content: tuple[Run, SubjectSpans] | None


def read_piece(
    table: pa.Table, subject_index: SubjectIndex, path: Path, first_row: int, fused: bool
) -> Piece:
    anomalies: Anomalies = {}
    _refuse_reserved_words(table, path, first_row, fused)
    table = _complete_rows(table, anomalies)
    subjects, times, codes, values, texts = map(one_chunk, table.columns)

    code_texts, labels = _code_texts(codes, texts)
    used, subject_of_row = arrays.renumber(subjects.indices.to_numpy(), len(subjects.dictionary))
    ids = subjects.dictionary.take(used)
    numbers = subject_index.numbers(ids)
    unlisted = ids.filter(numbers == UNLISTED)
    if len(unlisted) or not len(table):
        return Piece(anomalies, unlisted, code_texts, None)

    if times.null_count:
        anomalies["static_events"] = _by_code(codes, times.is_null())
    ticks = arrays.filled(times.view(pa.int64()), NO_TIME)
    floats = _floats(values, codes, anomalies)
    members, offsets, order = _group(numbers, subject_of_row)
    if order is not None:
        ticks, floats, labels = ticks.take(order), floats.take(order), labels.take(order)
    chunk = Run(members.astype(np.int32), offsets.astype(np.int32), ticks, floats, labels)
    return Piece(
        anomalies, unlisted, code_texts, (chunk, _spans(chunk, code_texts, times.null_count > 0))
    )


def _refuse_reserved_words(table: pa.Table, path: Path, first_row: int, fused: bool) -> None:
    for column in ["code"] if fused else ["code", "text_value"]:
        for chunk in table[column].chunks:
            for word in (BEGIN, END):
                entry = chunk.dictionary.index(word).as_py()
                if entry >= 0 and (row := chunk.indices.index(entry).as_py()) >= 0:
                    example = f"LAB//{word.lower()}" if column == "code" else word.lower()
                    raise TokenloomError(
                        f'{path}, column "{column}", row {first_row + row + 1}: "{word}" is '
                        "reserved for the ends of a timeline. Rename it in the data, for example "
                        f'to "{example}".'
                    )


def _by_code(codes: pa.DictionaryArray, rows: pa.Array) -> Counter[str]:
    counted = codes.filter(rows).dictionary_decode().fill_null("").value_counts()
    names, counts = counted.flatten()
    return Counter(dict(zip(names.to_pylist(), counts.to_pylist(), strict=True)))


def _complete_rows(table: pa.Table, anomalies: Anomalies) -> pa.Table:
    for column, kind in (("code", "no_code"), ("subject_id", "no_subject")):
        values = one_chunk(table[column])
        blank = is_blank(values.dictionary)
        if values.null_count or blank.true_count:
            missing = blank.take(values.indices).fill_null(True)
            anomalies[kind] = _by_code(one_chunk(table["code"]), missing)
            table = table.filter(pc.invert(missing))
    return table


def _code_texts(codes: pa.DictionaryArray, texts: pa.DictionaryArray) -> tuple[pa.Table, Ints]:
    no_text = len(texts.dictionary) if texts.null_count < len(texts) else 0
    keys = codes.indices.to_numpy()
    if no_text:
        keys = keys.astype(np.int64) * (no_text + 1) + arrays.filled(texts.indices, no_text)
    distinct, labels = arrays.renumber(keys, len(codes.dictionary) * (no_text + 1))
    code, text = np.divmod(distinct, no_text + 1)
    code_texts = {
        "code": codes.dictionary.take(code),
        "text": texts.dictionary.take(pa.array(text, mask=text == no_text)),
    }
    return pa.table(code_texts), labels


def _floats(values: pa.Array, codes: pa.DictionaryArray, anomalies: Anomalies) -> Floats:
    if pc.is_finite(values).false_count:
        anomalies["infinite_values"] = _by_code(codes, pc.is_inf(values))
        anomalies["nan_values"] = _by_code(codes, pc.is_nan(values))
        values = pc.if_else(pc.is_nan(values), np.float32("nan"), values)
    # Adding zero turns -0.0 into 0.0, so that equal values have equal bits.
    bits = pc.add(values, np.float32(0)).view(pa.uint32())
    return arrays.filled(bits, value_keys.NO_VALUE_BITS).view(np.float32)


def _group(numbers: Ints, subject_of_row: Ints) -> tuple[Ints, Ints, Ints | None]:
    """The chunk's subjects, their offsets, and the order of rows, unless they have it already."""
    # A subject's rows mostly lie in a few stretches, so sort those instead of the rows.
    members, ranks = np.unique(numbers, return_inverse=True)
    starts = np.flatnonzero(arrays.changes(subject_of_row))
    lengths = np.diff(starts, append=len(subject_of_row))
    owners = ranks.astype(subject_of_row.dtype).take(subject_of_row.take(starts))
    offsets = arrays.offsets_of(arrays.totals(owners, lengths, len(members)))
    if (owners[1:] >= owners[:-1]).all():
        return members, offsets, None
    order = np.argsort(owners, kind="stable")
    return members, offsets, arrays.ranges(starts.take(order), lengths.take(order))


def _spans(chunk: Run, code_texts: pa.Table, has_static: bool) -> SubjectSpans:
    starts = chunk.offsets[:-1]
    timed = (
        np.where(chunk.times == NO_TIME, LATEST_TIME, chunk.times) if has_static else chunk.times
    )
    first = after_birth = np.minimum.reduceat(timed, starts)
    birth, death = np.full((2, len(starts)), LATEST_TIME)
    births, deaths = (pc.equal(code_texts["code"], code).to_numpy() for code in (BIRTH, DEATH))
    if births.any() or deaths.any():
        rows = np.flatnonzero((births | deaths).take(chunk.labels))
        is_birth = births[chunk.labels[rows]]
        for earliest, own in ((birth, rows[is_birth]), (death, rows[~is_birth])):
            np.minimum.at(earliest, starts.searchsorted(own, "right") - 1, timed[own])
        others = timed.copy()
        others[rows[is_birth]] = LATEST_TIME
        after_birth = np.minimum.reduceat(others, starts)
    last = np.maximum.reduceat(chunk.times, starts)
    return SubjectSpans(np.diff(chunk.offsets), first, last, after_birth, birth, death)
