"""Bringing rows with equal keys together, on disk once they outgrow memory."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from tokenloom.sources.budget import fitting, size_of, waiting_bytes
from tokenloom.sources.collating.formats import column
from tokenloom.support.compute import Compute

_HASH, _BUCKET = "__hash__", "__bucket__"
_FAN_OUT = 64


@dataclass
class _Spilled:
    path: Path
    lengths: list[int] = field(default_factory=list)
    size: int = 0
    hashes: set[int] = field(default_factory=set)  # enough of them to tell one from several

    def append(self, rows: pl.DataFrame) -> None:
        with self.path.open("ab") as file:
            self.lengths.append(file.write(rows.write_ipc(None, compression="lz4").getbuffer()))
        self.size += size_of(rows)
        if len(self.hashes) < 2:
            self.hashes.update(rows[_HASH].unique().head(2))

    def take(self) -> Iterator[pl.DataFrame]:
        with self.path.open("rb") as file:
            for length in self.lengths:
                yield pl.read_ipc(file.read(length))
        self.path.unlink()


class Buckets:
    """Rows come back ordered by a hash of their key, then as they came, whether spilled or not.

    A bucket is a range of hashes, so one that is too large can be split without changing that
    order. `holders` is the number of such stores that fill at the same time.
    """

    def __init__(
        self, label: str, key: Sequence[str], scratch: Path, compute: Compute, holders: int = 1
    ) -> None:
        self._label, self._key, self._scratch, self._compute = label, key, scratch, compute
        self._most_bytes = waiting_bytes(compute, holders)
        self._width = 2**64 // _FAN_OUT
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0
        self._spilled: dict[int, _Spilled] = {}
        self._folder: Path | None = None

    def add(self, rows: pl.DataFrame) -> None:
        self._hold(rows.with_columns(pl.struct(map(column, self._key)).hash().alias(_HASH)))

    def drain(self) -> Iterator[pl.DataFrame]:
        """Frames that each hold all the rows of their keys."""
        if not self._spilled:
            if self._held:
                yield _in_order(self._take_held())
            return
        if self._held:
            self._spill()
        for _, bucket in sorted(self._spilled.items()):
            yield from self._drain_bucket(bucket)

    def _drain_bucket(self, bucket: _Spilled) -> Iterator[pl.DataFrame]:
        # The floor keeps a tiny budget from splitting buckets of a few rows.
        most_bytes = max(waiting_bytes(self._compute), 1 << 12)
        if bucket.size <= most_bytes or len(bucket.hashes) == 1:
            what = f"{self._label}: the rows that share one value of {', '.join(self._key)}"
            frames = fitting(bucket.take(), self._compute, what, "filter some of them out")
            yield _in_order(pl.concat(frames))
            return
        finer = Buckets(self._label, self._key, self._scratch, self._compute)
        parts = min(2 << (bucket.size // most_bytes).bit_length(), _FAN_OUT)
        finer._width = max(self._width // parts, 1)
        for rows in bucket.take():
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
        folder = self._folder = self._folder or Path(tempfile.mkdtemp(dir=self._scratch))
        rows = self._take_held().with_columns((pl.col(_HASH) // self._width).alias(_BUCKET))
        for (at,), part in rows.partition_by(_BUCKET, include_key=False, as_dict=True).items():
            self._spilled.setdefault(at, _Spilled(folder / str(at))).append(part)


def _in_order(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort(_HASH, maintain_order=True).drop(_HASH)
