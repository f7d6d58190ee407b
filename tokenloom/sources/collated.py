"""The source `collated`: events and splits that need only be checked and stored."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq

from tokenloom.events.engine.reading import shared_reading
from tokenloom.io.collated import (
    DESCRIPTIONS_FILE,
    EVENTS_FILE,
    VERSION_FOOTER,
    EventsFile,
    collated_files,
    events_schema,
    read_splits,
)
from tokenloom.io.object_storage import OBJECT_BUFFER, SourcePath
from tokenloom.io.publishing import Staging
from tokenloom.sources.meds.metadata import (
    from_footer,
    read_descriptions,
    to_footer,
    write_descriptions,
)
from tokenloom.sources.source import Source, WrittenEvents
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice


class CollatedSource(Source):
    key = "collated"
    description = "A folder with meds.parquet and subject_splits.parquet."

    @property
    def _events(self) -> SourcePath:
        return collated_files(self.folder)[0]

    @property
    def _splits(self) -> SourcePath:
        return collated_files(self.folder)[1]

    def event_files(self) -> dict[str, SourcePath]:
        files = {"source events": self._events}
        if (descriptions := self.folder / DESCRIPTIONS_FILE).exists():
            files["source descriptions"] = descriptions
        return files

    def split_files(self) -> dict[str, SourcePath]:
        return {"source splits": self._splits}

    def write_events(self, staging: Staging, compute: Compute) -> WrittenEvents:
        events = EventsFile(self._events)
        store = _copy if events.is_standard else _convert
        store(events, staging.path(EVENTS_FILE), compute)
        if (descriptions := self.folder / DESCRIPTIONS_FILE).exists():
            write_descriptions(read_descriptions(descriptions), staging.path(DESCRIPTIONS_FILE))
        # A standard file is copied whole, so its notices come with its timelines.
        notices = [] if events.is_standard else events.notices()
        return WrittenEvents({"events": events.rows}, notices)

    def write_splits(self, target: Path, previous: Path, compute: Compute) -> list[Notice]:
        splits = read_splits(self._splits)
        pq.write_table(splits.replace_schema_metadata(VERSION_FOOTER), target)
        return []


def _copy(events: EventsFile, target: Path, compute: Compute) -> None:
    if isinstance(events.path, Path):
        shutil.copyfile(events.path, target)
    else:
        with events.path.open("rb") as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy, OBJECT_BUFFER)
    try:
        _decode(EventsFile(target), compute)
    except TokenloomError as error:  # the source is the file to mend
        message = error.shareable.replace(str(target), str(events.path))
        raise type(error)(message, error.private) from error


def _decode(events: EventsFile, compute: Compute) -> None:
    """Read every page. A damaged one shows only then, and must not replace a good stored copy."""
    if compute.cache:
        shared_reading(events, compute)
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
