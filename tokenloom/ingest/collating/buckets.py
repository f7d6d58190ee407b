"""Bringing rows with equal keys together, on disk once they outgrow memory."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from tokenloom.ingest.collating.derived import column

_BUCKETS = 128
_BUCKET = "__bucket__"


class Buckets:
    """Rows come back ordered by a hash of their key, then as they came, whether spilled or not."""

    def __init__(self, key: Sequence[str], scratch: Path, most_rows: int) -> None:
        self._bucket = (pl.struct(map(column, key)).hash() % _BUCKETS).alias(_BUCKET)
        self._scratch = scratch
        self._most_rows = most_rows
        self._held: list[pl.DataFrame] = []
        self._spilled: dict[int, list[Path]] = {}

    def add(self, rows: pl.DataFrame) -> None:
        self._held.append(rows)
        if sum(map(len, self._held)) > self._most_rows:
            self._spill()

    def drain(self) -> Iterator[pl.DataFrame]:
        """Frames that each hold all the rows of their keys."""
        if not self._spilled:
            if self._held:
                yield self._take_held().sort(_BUCKET, maintain_order=True).drop(_BUCKET)
            return
        if self._held:
            self._spill()
        for _, paths in sorted(self._spilled.items()):
            yield pl.concat(pl.read_ipc(path.read_bytes()) for path in paths)
            for path in paths:
                path.unlink()

    def _take_held(self) -> pl.DataFrame:
        held, self._held = self._held, []
        return pl.concat(held).with_columns(self._bucket)

    def _spill(self) -> None:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        parts = self._take_held().partition_by(_BUCKET, include_key=False, as_dict=True)
        for (bucket,), rows in parts.items():
            path = folder / f"{bucket}.arrow"
            with path.open("wb") as file:
                rows.write_ipc(file, compression="lz4")
            self._spilled.setdefault(bucket, []).append(path)
