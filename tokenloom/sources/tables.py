"""The source `tables`: raw tables, which a collation config turns into events."""

import json
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from tokenloom.config.values import PathText, locate, project_folder
from tokenloom.io.collated import DESCRIPTIONS_FILE, EVENTS_FILE
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.publishing import Staging
from tokenloom.sources.accounting import REPORT_FILE
from tokenloom.sources.collating import jobs
from tokenloom.sources.config import PRESETS, CollationConfig, Names, load_collation
from tokenloom.sources.source import Source, WrittenEvents
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice

# Any other setting of a collation counts for both events and splits.
_ONLY_FOR_SPLITS = {"subject_splits", "pass_through_columns"}
_ONLY_FOR_EVENTS = {
    "entries",
    "extras",
    "drop_duplicate_events",
    "max_lookback_days",
    "max_lookahead_days",
}


def _preset_or_path(text: str, info: ValidationInfo) -> str:
    return text if text.lower() in PRESETS else str(locate(project_folder(info), text))


class TablesSource(Source):
    key = "tables"
    description = (
        "A folder of raw tables, as Parquet, delimited text or workbooks. It needs a collation."
    )

    # Described, with the keys inside it, in project/file/descriptions.yaml.
    collation: CollationConfig | Annotated[PathText, AfterValidator(_preset_or_path)] | None = None
    extras: Names = ()

    def check_options(self) -> None:
        if self.collation is None:
            raise ValueError(
                "tables needs a collation: a mapping, the path of a YAML file, "
                f"or a preset ({', '.join(PRESETS)})"
            )
        if self.extras and not isinstance(self.collation, str):
            raise ValueError("this collation is written out, so put extras inside it")

    @cached_property
    def config(self) -> CollationConfig:
        assert self.collation is not None
        if not isinstance(self.collation, str):
            return self.collation
        overrides = [f"extras={json.dumps(self.extras)}"] if self.extras else []
        return load_collation(self.collation, overrides)

    def event_files(self) -> dict[str, SourcePath]:
        return self.manifest_names(jobs.event_files(self.config, self.folder))

    def split_files(self) -> dict[str, SourcePath]:
        return self.manifest_names(jobs.split_files(self.config, self.folder))

    def event_settings(self) -> dict[str, Any]:
        config = self.config
        # Writing these out silences a warning, even at their default value.
        stated = {
            "default_timezone stated": "default_timezone" in config.model_fields_set,
            "keep_case stated": [
                i for i, entry in enumerate(config.entries) if "keep_case" in entry.model_fields_set
            ],
        }
        settings = config.model_dump(mode="json", exclude=_ONLY_FOR_SPLITS)
        return settings | {key: value for key, value in stated.items() if value}

    def split_settings(self) -> dict[str, Any]:
        return self.config.model_dump(mode="json", exclude=_ONLY_FOR_EVENTS)

    def write_events(self, staging: Staging, compute: Compute) -> WrittenEvents:
        config, events = self.config, staging.path(EVENTS_FILE)
        descriptions = staging.path(DESCRIPTIONS_FILE) if config.describes_codes else None
        report = jobs.collate_events(config, self.folder, events, compute, descriptions)
        report.write(staging.path(REPORT_FILE))
        return WrittenEvents.from_report(report)

    def write_splits(self, target: Path, previous: Path, compute: Compute) -> list[Notice]:
        return jobs.collate_splits(self.config, self.folder, target, compute, previous)
