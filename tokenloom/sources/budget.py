"""Keeping a source within its memory budget: the size of batches, and rows that spill to disk."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from tokenloom.io.spill import Column, SpillStore
from tokenloom.io.tables.values import column_named
from tokenloom.io.time_checks import count_impossible
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

_BYTES_PER_ROW = 2048  # a row of a batch in flight, with its copies, and room for the rest
_BYTES_PER_CHECKED_EVENT = 500
_COPIES = 4  # joining, sorting and grouping copy what they are given
_VIEW_BYTES = 16  # per cell of text, which Polars leaves out of its estimate
_HASH, _BUCKET = "__hash__", "__bucket__"
_FAN_OUT = 64


def batch_rows(compute: Compute) -> int:
    """Choose how many rows to read at a time, given the batches that are in flight at once."""
    in_flight = compute.threads + 2
    return max(min(compute.rows_per_task, compute.memory // in_flight // _BYTES_PER_ROW), 1)


def _waiting_bytes(compute: Compute, holders: int = 1) -> int:
    """Give the bytes that each of several holders may keep in memory before it spills."""
    return min(compute.memory // 32, compute.rows_per_task * 256) // holders


def size_of(rows: pl.DataFrame) -> int:
    return int(rows.estimated_size()) + _VIEW_BYTES * len(rows) * rows.dtypes.count(pl.String())


def compacted(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy the text of a few chosen rows, which would keep the text of all the others in memory."""
    texts = (column for column in rows if column.dtype == pl.String)
    return rows.with_columns(pl.Series(text.name, text.to_arrow()) for text in texts)


def within_budget(
    frames: Iterable[pl.DataFrame], memory: int, what: str, remedy: str, held: int = 0
) -> Iterator[pl.DataFrame]:
    """Pass on frames that must be held together, and refuse as soon as they outgrow `memory`.

    `held` is the size of what is held already.
    """
    for frame in frames:
        held += size_of(frame)
        if held * _COPIES > memory:
            raise TokenloomError(
                f"{what} must be in memory at once, and outgrow a budget of "
                f"{memory / 1e6:,.0f} MB. Raise --memory or compute.memory, or {remedy}."
            )
        yield frame


def count_impossible_times(
    events: pl.LazyFrame, subjects: pl.DataFrame, compute: Compute
) -> Counter[str]:
    """Count by code the impossible times of these subjects, reading as many at once as fit.

    `subjects` has `subject_id`, its number of `rows`, and perhaps `start_time` and `end_time`.
    """
    bounds = [name for name in ("start_time", "end_time") if name in subjects.columns]
    events, counts = events.select("subject_id", "time", "code"), Counter[str]()
    reading = pl.col("rows").cum_sum() * _BYTES_PER_CHECKED_EVENT // compute.memory
    for _, some in subjects.group_by(reading):
        own = events.join(some.lazy().select("subject_id", *bounds), on="subject_id")
        ids, times, codes, *limits = own.collect(engine="streaming")
        counts += count_impossible(ids, times, codes, **{each.name: each for each in limits})
    return counts


@dataclass
class _Bucket:
    """The spilled rows whose hashes fall in one range."""

    chunks: list[Column] = field(default_factory=list)
    size: int = 0  # in bytes, once read back
    hashes: set[int] = field(default_factory=set)  # enough of them to tell one from several

    def read(self) -> Iterator[pl.DataFrame]:
        return (pl.read_ipc(chunk[:].tobytes()) for chunk in self.chunks)


class KeyBuckets:
    """Groups rows by a key, and spills them to `store` once they outgrow their share of memory.

    Rows come back ordered by a hash of their key, then as they came, whether spilled or not. A
    bucket is a range of hashes, so one that is too large can be split without changing that order.
    `holders` is the number of these that fill at the same time, and so share the memory.
    """

    def __init__(
        self, label: str, key: Sequence[str], store: SpillStore, compute: Compute, holders: int = 1
    ) -> None:
        self._label, self._key, self._store, self._compute = label, key, store, compute
        self._most_bytes = _waiting_bytes(compute, holders)
        self._width = 2**64 // _FAN_OUT
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0
        self._spilled: dict[int, _Bucket] = defaultdict(_Bucket)
        self._names: list[str] = []  # in the store

    def add(self, rows: pl.DataFrame) -> None:
        key = pl.struct(map(column_named, self._key))
        self._hold(rows.with_columns(key.hash().alias(_HASH)))

    def drain(self) -> Iterator[pl.DataFrame]:
        """Give back all rows, once, in frames that each hold every row of their keys."""
        if not self._spilled:
            if self._held:
                yield _in_order(self._take_held())
            return
        if self._held:
            self._spill()
        for bucket in self._neighbors_joined():
            yield from self._drain_bucket(bucket)
        for name in self._names:
            self._store.discard(name)

    def _neighbors_joined(self) -> Iterator[_Bucket]:
        """Join buckets that fit in memory together, since each frame costs its taker time."""
        joined = _Bucket()
        for _, bucket in sorted(self._spilled.items()):
            if joined.chunks and joined.size + bucket.size > self._most_bytes:
                yield joined
                joined = _Bucket()
            joined.chunks += bucket.chunks
            joined.size += bucket.size
            joined.hashes |= bucket.hashes
        yield joined

    def _drain_bucket(self, bucket: _Bucket) -> Iterator[pl.DataFrame]:
        # The floor keeps a tiny budget from splitting buckets of a few rows.
        most_bytes = max(_waiting_bytes(self._compute), 1 << 12)
        if bucket.size <= most_bytes or len(bucket.hashes) == 1:
            what = f"{self._label}: the rows that share one value of {', '.join(self._key)}"
            frames = within_budget(
                bucket.read(), self._compute.memory, what, "filter some of them out"
            )
            yield _in_order(pl.concat(frames))
            return
        finer = KeyBuckets(self._label, self._key, self._store, self._compute)
        parts = min(2 << (bucket.size // most_bytes).bit_length(), _FAN_OUT)
        finer._width = max(self._width // parts, 1)
        for rows in bucket.read():
            finer._hold(rows)
        yield from finer.drain()

    def _hold(self, rows: pl.DataFrame) -> None:
        self._held.append(rows)
        self._held_bytes += size_of(rows)
        if self._held_bytes > self._most_bytes:
            self._spill()

    def _take_held(self) -> pl.DataFrame:
        held, self._held, self._held_bytes = self._held, [], 0
        return pl.concat(held)

    def _spill(self) -> None:
        rows = self._take_held().with_columns((pl.col(_HASH) // self._width).alias(_BUCKET))
        encoded = {}
        for (number,), part in rows.partition_by(_BUCKET, include_key=False, as_dict=True).items():
            bucket = self._spilled[number]
            bucket.size += size_of(part)
            if len(bucket.hashes) < 2:
                bucket.hashes.update(part[_HASH].unique().head(2))
            # Polars writes the Arrow IPC, since a pyarrow table cannot hold its Int128.
            stream = part.write_ipc(None, compression="lz4")
            encoded[str(number)] = np.frombuffer(stream.getbuffer(), np.uint8)
        self._names.append(uuid.uuid4().hex)
        for key, chunk in self._store.keep(self._names[-1], **encoded).items():
            self._spilled[int(key)].chunks.append(chunk)


def _in_order(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort(_HASH, maintain_order=True).drop(_HASH)
