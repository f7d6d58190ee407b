"""A source that is already collated: check its two files, and store them in the standard form."""

import shutil
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from tokenloom.io.collated import VERSION_FOOTER, EventsFile, events_schema, read_splits
from tokenloom.sources.meds.metadata import from_footer, to_footer
from tokenloom.support.compute import Compute


def store_events(source: Path, target: Path, compute: Compute) -> EventsFile:
    """Copy the events, with standard column names and types. Returns the source, as read."""
    events = EventsFile(source)
    groups = range(len(events.row_groups))
    if events.is_standard:
        # A damaged page shows only when decoded, and must not replace a good stored copy.
        for _ in compute.map("Checking events", lambda g: sum(map(len, events.read([g]))), groups):
            pass
        shutil.copyfile(source, target)
        return events
    footer = VERSION_FOOTER | to_footer(from_footer(source, events.footer))
    schema = events_schema(events.id_type, events.time_type).with_metadata(footer)
    with pq.ParquetWriter(target, schema, compression="zstd") as writer:
        for group in groups:
            for table in events.read([group]):
                writer.write_table(table.cast(schema))
            compute.progress("Converting events", group + 1, len(groups))
    return events


def store_splits(source: Path, target: Path) -> Counter[str]:
    """Store one row per subject, and count the subjects in each split."""
    splits = read_splits(source)
    pq.write_table(splits.replace_schema_metadata(VERSION_FOOTER), target)
    sizes = splits["split"].value_counts().to_pylist()
    return Counter({size["values"]: size["counts"] for size in sizes})
