"""The kinds of source of a dataset, each as the recipes for its events and its splits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenloom.io.collated import EVENTS_FILE, SPLITS_FILE, Collated, read_splits
from tokenloom.io.free_text import TextUse
from tokenloom.io.publishing import Staging
from tokenloom.project.outputs.manifest import Accounting
from tokenloom.project.stages.step import StepResult
from tokenloom.sources.accounting import REPORT_FILE, Report
from tokenloom.sources.collated import store_events, store_splits
from tokenloom.sources.collating import jobs as collating
from tokenloom.sources.config import CollationConfig
from tokenloom.sources.meds import layout
from tokenloom.sources.meds.importing import import_events
from tokenloom.sources.meds.metadata import DESCRIPTIONS_FILE, read_descriptions, write_descriptions
from tokenloom.sources.meds.shards import import_splits
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice

# Any other setting of a collation counts for both steps.
_ONLY_FOR_SPLITS = {"subject_splits", "pass_through_columns"}
_ONLY_FOR_EVENTS = {"entries", "drop_duplicate_events", "max_lookback_days", "max_lookahead_days"}


@dataclass(frozen=True)
class Recipe:
    build: Callable[[Staging, Compute], StepResult]
    files: Callable[[], Mapping[str, Path]]
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    events: Recipe
    splits: Recipe


def collated_source(folder: Path) -> Source:
    source, descriptions = Collated.in_folder(folder), folder / DESCRIPTIONS_FILE

    def events(staging: Staging, compute: Compute) -> StepResult:
        read = store_events(source.events, staging.path(EVENTS_FILE), compute)
        if descriptions.exists():
            write_descriptions(read_descriptions(descriptions), staging.path(DESCRIPTIONS_FILE))
        # A standard file is copied whole, so its notices come with its timelines.
        return StepResult({"events": read.rows}, [] if read.is_standard else read.notices())

    def event_files() -> dict[str, Path]:
        described = {"source descriptions": descriptions} if descriptions.exists() else {}
        return {"source events": source.events, **described}

    def splits(staging: Staging, compute: Compute) -> StepResult:
        store_splits(source.splits, staging.path(SPLITS_FILE))
        return _split_sizes(staging)

    return Source(
        Recipe(events, event_files),
        Recipe(splits, lambda: {"source splits": source.splits}),
    )


def tables_source(raw: Path, config: CollationConfig, stored_splits: Path) -> Source:
    """`stored_splits` is the file that a build replaces, to count the subjects who move."""

    def events(staging: Staging, compute: Compute) -> StepResult:
        report = collating.collate_events(config, raw, staging.path(EVENTS_FILE), compute)
        report.write(staging.path(REPORT_FILE))
        return _accounted(report)

    def splits(staging: Staging, compute: Compute) -> StepResult:
        notices = collating.collate_splits(
            config, raw, staging.path(SPLITS_FILE), compute, stored_splits
        )
        return _split_sizes(staging, notices)

    return Source(
        Recipe(
            events,
            lambda: _named(raw, collating.event_files(config, raw)),
            config.model_dump(mode="json", exclude=_ONLY_FOR_SPLITS) | _stated(config),
        ),
        Recipe(
            splits,
            lambda: _named(raw, collating.split_files(config, raw)),
            config.model_dump(mode="json", exclude=_ONLY_FOR_EVENTS),
        ),
    )


def _stated(config: CollationConfig) -> dict[str, Any]:
    """Which settings are written out, of those that silence a warning even at their default."""
    stated = {
        "default_timezone stated": "default_timezone" in config.model_fields_set,
        "keep_case stated": [
            at for at, entry in enumerate(config.entries) if "keep_case" in entry.model_fields_set
        ],
    }
    return {key: value for key, value in stated.items() if value}


def meds_source(folder: Path, text_use: TextUse | None, code_modifiers: Sequence[str]) -> Source:
    settings: dict[str, Any] = {"text_value": text_use}
    if code_modifiers:
        settings["code_modifiers"] = list(code_modifiers)

    def events(staging: Staging, compute: Compute) -> StepResult:
        return _accounted(import_events(folder, staging, text_use, compute, code_modifiers))

    def splits(staging: Staging, compute: Compute) -> StepResult:
        import_splits(folder, staging.path(SPLITS_FILE), compute)
        return _split_sizes(staging)

    return Source(
        Recipe(events, lambda: _named(folder, layout.event_files(folder)), settings),
        Recipe(splits, lambda: _named(folder, layout.split_files(folder))),
    )


def _named(folder: Path, files: Iterable[Path]) -> dict[str, Path]:
    """By their paths within the folder, so that the folder can move."""
    return {f"source {path.relative_to(folder).as_posix()}": path for path in files}


def _accounted(report: Report) -> StepResult:
    totals = report.totals
    counts = {
        "events": totals.kept,
        "rows_read": totals.read,
        "rows_added_by_joins": totals.added_by_joins,
        "rows_merged": totals.merged,
        "rows_dropped": totals.dropped.total(),
    }
    accounting = Accounting(totals=report.describe(), entries=report.describe_entries())
    return StepResult(counts, report.notices, accounting)


def _split_sizes(staging: Staging, notices: Sequence[Notice] = ()) -> StepResult:
    splits = read_splits(staging.path(SPLITS_FILE))["split"]
    sizes = {size["values"]: size["counts"] for size in splits.value_counts().to_pylist()}
    by_split = {f"{split}_subjects": sizes.get(split, 0) for split in layout.STANDARD_SPLITS}
    return StepResult({"subjects": len(splits), **by_split}, notices)
