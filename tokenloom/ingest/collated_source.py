"""A source that is already collated: check its two files, and store them in the standard form."""

import shutil
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from tokenloom.collated.events_file import EventsFile
from tokenloom.collated.splits_file import read_splits
from tokenloom.support.compute import Compute


def store_events(source: Path, target: Path, compute: Compute) -> int:
    """Copy the events, with their columns under the standard names, and count them."""
    events = EventsFile(source)

    def check(group: int) -> None:
        for _ in events.read([group]):
            pass

    # A damaged page shows only when decoded, and must not replace a good stored copy.
    for _ in compute.map("Checking events", check, range(len(events.row_groups))):
        pass
    renamed = {found: name for name, found in events.columns.items() if found != name}
    if renamed:
        _copy_renamed(source, target, renamed, compute.rows_per_task)
    else:
        shutil.copyfile(source, target)
    return events.rows


def store_splits(source: Path, target: Path) -> Counter[str]:
    """Store one row per subject, and count the subjects in each split."""
    splits = read_splits(source)
    pq.write_table(splits, target)
    sizes = splits["split"].value_counts().to_pylist()
    return Counter({size["values"]: size["counts"] for size in sizes})


def _copy_renamed(source: Path, target: Path, renamed: dict[str, str], batch_rows: int) -> None:
    with pq.ParquetFile(source) as file:
        names = [renamed.get(name, name) for name in file.schema_arrow.names]
        schema = file.schema_arrow.empty_table().rename_columns(names).schema.remove_metadata()
        with pq.ParquetWriter(target, schema, compression="zstd") as writer:
            for batch in file.iter_batches(batch_rows):
                writer.write_batch(batch.rename_columns(names))
