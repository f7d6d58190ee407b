"""Reading a bounded part of a stored output, so that looking costs the same at any size."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MOST_VALUES = 1_000_000


def count_values(path: Path, column: str) -> int:
    """From the footer. A list column counts its items, and an empty list as one."""
    footer = pq.read_metadata(path)
    place = _place(footer, column)
    groups = range(footer.num_row_groups)
    return sum(footer.row_group(group).column(place).num_values for group in groups)


def spread_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Batches with the numbers of their first rows, from all over the file.

    That is every row if the first column has at most MOST_VALUES values. Past that, it is the
    first rows of evenly spaced row groups, which hold about that many together.
    """
    values = count_values(path, columns[0])
    with pq.ParquetFile(path) as file:
        sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        firsts = np.cumsum([0, *sizes]).tolist()
        groups, most_rows = [n for n, size in enumerate(sizes) if size], firsts[-1]
        if values > MOST_VALUES:
            groups = groups[:: -(-len(groups) // 8)]
            most_rows = max(firsts[-1] * MOST_VALUES // (values * len(groups)), 1)
        for group in groups:
            yield firsts[group], next(file.iter_batches(most_rows, [group], list(columns)))


def of_all(seen: int, total: int, noun: str) -> str:
    return f"{total:,} {noun}" if seen == total else f"a sample of {seen:,} of {total:,} {noun}"


def _place(footer: pq.FileMetaData, column: str) -> int:
    paths = [footer.schema.column(place).path for place in range(footer.num_columns)]
    return [path.partition(".")[0] for path in paths].index(column)
