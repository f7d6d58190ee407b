"""The user's files as observed assets, whose data versions come from their contents."""

import warnings
from collections.abc import Iterable, Iterator, Sequence

import dagster as dg

from tokenloom.project.outputs.fingerprints import FileHashes, fingerprint
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.stages.freshness import UNREADABLE, source_hashes
from tokenloom.project.stages.step import Step

_VERSION = "dagster/data_version"

# By the asset that reads it: a source's name, group and description. Events and splits have one
# each, so that new rows do not make unchanged splits look out of date.
_SOURCES = {
    "meds": ("event_files", "datasets", "The files that a dataset's events are read from."),
    "subject_splits": ("split_files", "datasets", "The files that a dataset's splits come from."),
    "documents": ("document_files", "corpora", "The files that hold a corpus's documents."),
}


def source_dependencies(asset: str) -> list[dg.AssetDep]:
    return [dg.AssetDep(_SOURCES[asset][0])] if asset in _SOURCES else []


def source_assets(pipeline: Pipeline) -> list[dg.AssetsDefinition]:
    readers = ([step for step in pipeline.steps if step.name == name] for name in _SOURCES)
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return [_source(steps, pipeline.hashes) for steps in readers if steps]


def report_sources(instance: dg.DagsterInstance, steps: Iterable[Step], hashes: FileHashes) -> None:
    """Dagster counts a partition as filled once it is materialised, so new contents are both."""
    for step in steps:
        for seen in observations([step], hashes):
            found = source_hashes(step, hashes).values()
            if found and UNREADABLE not in found and _is_new(instance, seen):
                instance.report_runless_asset_event(
                    dg.AssetMaterialization(
                        seen.asset_key,
                        partition=seen.partition,
                        metadata=seen.metadata,
                        tags=seen.tags,
                    )
                )
            instance.report_runless_asset_event(seen)


def _is_new(instance: dg.DagsterInstance, seen: dg.AssetObservation) -> bool:
    which = dg.AssetRecordsFilter(seen.asset_key, asset_partitions=[str(seen.partition)])
    last = (r.asset_materialization for r in instance.fetch_materializations(which, 1).records)
    return not any(m and (m.tags or {}).get(_VERSION) == seen.tags[_VERSION] for m in last)


def observations(steps: Iterable[Step], hashes: FileHashes) -> list[dg.AssetObservation]:
    """Of the sources of those steps that have one."""
    return [
        dg.AssetObservation(
            _SOURCES[step.name][0],
            partition=step.partition,
            metadata={"files": len(step.sources())},
            tags={_VERSION: fingerprint(source_hashes(step, hashes))},
        )
        for step in steps
        if step.name in _SOURCES
    ]


def _source(steps: Sequence[Step], hashes: FileHashes) -> dg.AssetsDefinition:
    name, group, description = _SOURCES[steps[0].name]

    def observe() -> Iterator[dg.AssetObservation]:
        yield from observations(steps, hashes)

    # `can_subset` spares it a result of its own, which could cover only one partition.
    source: dg.AssetsDefinition = dg.multi_observable_source_asset(
        name=name,
        specs=[dg.AssetSpec(name, group_name=group, description=description)],
        partitions_def=dg.StaticPartitionsDefinition([step.partition for step in steps]),
        can_subset=True,
    )(observe)
    return source
