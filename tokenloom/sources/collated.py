"""The source `collated`: events and splits that need only be checked and stored."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq

from tokenloom.events.engine.reading import shared_reading
from tokenloom.io.collated import (
    EVENTS_FILE,
    VERSION_FOOTER,
    Collated,
    EventsFile,
    events_schema,
    read_splits,
)
from tokenloom.io.publishing import Staging
from tokenloom.sources.meds.metadata import (
    DESCRIPTIONS_FILE,
    from_footer,
    read_descriptions,
    to_footer,
    write_descriptions,
)
from tokenloom.sources.source import Source, WrittenEvents
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice


class CollatedSource(Source):
    key = "collated"
    description = "A folder with meds.parquet and subject_splits.parquet."

    def event_files(self) -> dict[str, Path]:
        files = {"source events": Collated.in_folder(self.folder).events}
        if (descriptions := self.folder / DESCRIPTIONS_FILE).exists():
            files["source descriptions"] = descriptions
        return files

    def split_files(self) -> dict[str, Path]:
        return {"source splits": Collated.in_folder(self.folder).splits}

    def write_events(self, staging: Staging, compute: Compute) -> WrittenEvents:
        events = EventsFile(Collated.in_folder(self.folder).events)
        store = _copy if events.is_standard else _convert
        store(events, staging.path(EVENTS_FILE), compute)
        if (descriptions := self.folder / DESCRIPTIONS_FILE).exists():
            write_descriptions(read_descriptions(descriptions), staging.path(DESCRIPTIONS_FILE))
        # A standard file is copied whole, so its notices come with its timelines.
        notices = [] if events.is_standard else events.notices()
        return WrittenEvents({"events": events.rows}, notices)

    def write_splits(self, target: Path, previous: Path, compute: Compute) -> list[Notice]:
        splits = read_splits(Collated.in_folder(self.folder).splits)
        pq.write_table(splits.replace_schema_metadata(VERSION_FOOTER), target)
        return []


def _copy(events: EventsFile, target: Path, compute: Compute) -> None:
    shutil.copyfile(events.path, target)
    # A damaged page shows only when decoded, and must not replace a good stored copy.
    if compute.cache:
        shared_reading(events, compute, copy=target)
        return
    groups = range(len(events.row_groups))
    for _ in compute.map("Checking events", lambda g: sum(map(len, events.read([g]))), groups):
        pass


def _convert(events: EventsFile, target: Path, compute: Compute) -> None:
    """Rewrite the events with the standard column names and types."""
    footer = VERSION_FOOTER | to_footer(from_footer(events.path, events.footer))
    schema = events_schema(events.id_type, events.time_type).with_metadata(footer)
    with pq.ParquetWriter(target, schema, compression="zstd") as writer:
        for group in range(len(events.row_groups)):
            for table in events.read([group]):
                writer.write_table(table.cast(schema))
            compute.progress("Converting events", group + 1, len(events.row_groups))
