"""The learned breaks of every numeric code, and `bins.parquet`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.collated.parquet_input import opened
from tokenloom.events import stored
from tokenloom.support.notices import Notice, first_few, plural

WITHHELD = -1


@dataclass(frozen=True, eq=False)
class Bins:
    """`counts` and `subjects` hold each code's training values and subjects per bin, or WITHHELD.

    Files made by cocoa have neither, and `bins.parquet` has no subjects.
    """

    codes: Sequence[str]
    breaks: Sequence[NDArray[np.float32]]
    counts: Sequence[NDArray[np.int64]] | None = None
    subjects: Sequence[NDArray[np.int64]] | None = None
    code_subjects: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def collapsed_codes(self) -> list[str]:
        """Codes with tied breaks or all values in one bin, those with the fewest bins first."""
        collapsed = []
        for index, (code, breaks) in enumerate(zip(self.codes, self.breaks, strict=True)):
            reachable = len(set(breaks.tolist())) + 1
            used = reachable if self.counts is None else np.count_nonzero(self.counts[index])
            if len(breaks) and (reachable <= len(breaks) or used == 1):
                collapsed.append((used, code))
        return [code for _, code in sorted(collapsed)]

    def notices(self) -> list[Notice]:
        codes = self.collapsed_codes()
        message = (
            f"Collapsed bins in {len(codes):,} of {plural(len(self), 'numeric code')}, where tied "
            f"values leave some bins empty: {first_few(codes)}."
        )
        return [Notice("collapsed_bins", len(codes), message, needs_action=False)] if codes else []

    def write_parquet(self, path: Path) -> None:
        counts = [None] * len(self) if self.counts is None else self.counts
        columns = {
            "code": pa.array(self.codes, pa.string()),
            "breaks": pa.array(self.breaks, pa.list_(pa.float32())),
            "counts": pa.array(counts, pa.list_(pa.int64())),
        }
        pq.write_table(pa.table(columns, metadata=stored.marks()), path, compression="zstd")

    @classmethod
    def read_parquet(cls, path: Path) -> "Bins":
        stored.read_marks(path)  # refuses a newer format
        with opened(path) as file:
            table = file.read()
        counts = None if table["counts"].null_count else list(table["counts"].to_numpy())
        return cls(table["code"].to_pylist(), list(table["breaks"].to_numpy()), counts)
