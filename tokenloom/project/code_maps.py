"""A source of any kind, with a code map applied to its events."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenloom.events.code_maps.applying import apply_code_map, map_descriptions
from tokenloom.events.code_maps.rules import read_code_map
from tokenloom.io.collated import EVENTS_FILE
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.publishing import Staging
from tokenloom.sources.meds.metadata import DESCRIPTIONS_FILE, read_descriptions, write_descriptions
from tokenloom.sources.source import Source, WrittenEvents
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice


def with_code_map(source: Source, code_map: Path | None) -> Source:
    """Wrap `source` so that its events are written with the code map applied, if there is one."""
    if code_map is None:
        return source
    return _MappedSource(folder=source.folder, source=source, code_map=code_map)


class _MappedSource(Source):
    source: Source
    code_map: Path

    def event_files(self) -> dict[str, SourcePath]:
        return {**self.source.event_files(), "code map": self.code_map}

    def split_files(self) -> dict[str, SourcePath]:
        return self.source.split_files()

    def event_settings(self) -> dict[str, Any]:
        return self.source.event_settings()

    def split_settings(self) -> dict[str, Any]:
        return self.source.split_settings()

    def write_events(self, staging: Staging, compute: Compute) -> WrittenEvents:
        code_map = read_code_map(self.code_map)  # first, so that a mistake in it costs no collating
        written = self.source.write_events(staging, compute)
        events = staging.path(EVENTS_FILE)
        counts, notices = apply_code_map(code_map, events, events, compute)
        if DESCRIPTIONS_FILE in staging.names:
            path = staging.path(DESCRIPTIONS_FILE)
            write_descriptions(map_descriptions(code_map, read_descriptions(path)), path)
        return replace(
            written, counts={**written.counts, **counts}, notices=[*written.notices, *notices]
        )

    def write_splits(self, target: Path, previous: Path, compute: Compute) -> Sequence[Notice]:
        return self.source.write_splits(target, previous, compute)
