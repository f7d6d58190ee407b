"""The assets of a dataset: its events and its splits."""

import dagster as dg
from tokenloom.assets.graph import Job, ProjectGraph, Result
from tokenloom.assets.history import ObservedInputs

_INGEST = Job("ingest_dataset", "Collate or import one dataset's events and splits.")
# Observed apart, so that new rows do not mark unchanged splits as out of date.
_EVENT_FILES = ObservedInputs(
    "event_files",
    "datasets",
    "The files and settings that a dataset's events come from.",
    shared=False,
)
_SPLIT_FILES = ObservedInputs(
    "split_files",
    "datasets",
    "The files and settings that a dataset's splits come from.",
    shared=False,
)


def dataset_assets(project: ProjectGraph) -> list[dg.AssetsDefinition]:
    @dg.asset(**project.options("meds", _INGEST, _EVENT_FILES), kinds={"parquet"})
    def meds(context: dg.AssetExecutionContext) -> Result:
        """A dataset's events, from raw tables, a MEDS folder or collated files."""
        return project.materialize(context)

    @dg.asset(**project.options("subject_splits", _INGEST, _SPLIT_FILES), kinds={"parquet"})
    def subject_splits(context: dg.AssetExecutionContext) -> Result:
        """Each subject's split. Only `train` subjects are learned from."""
        return project.materialize(context)

    return [meds, subject_splits]
