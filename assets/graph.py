"""A project's steps as Dagster assets and jobs."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence

import dagster as dg
from tokenloom.assets.checks import CHECKS
from tokenloom.assets.metadata import describe
from tokenloom.assets.sources import source_assets, source_dependencies
from tokenloom.assets.stages import GROUPS, KINDS, STAGES, Stage
from tokenloom.assets.warehouse import update_warehouse
from tokenloom.resources.compute import COMPUTE_KEY, ComputeResource
from tokenloom.resources.project import ProjectResource

from tokenloom.project.outputs.fingerprints import fingerprint
from tokenloom.project.outputs.manifest import read_manifest
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.repeats import share_datasets, untold
from tokenloom.project.stages.freshness import why_stale
from tokenloom.project.stages.step import Step
from tokenloom.project.summary import standing_notices
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice


def step_definitions(
    resource: ProjectResource, compute: ComputeResource | Compute
) -> dg.Definitions:
    """A `Compute` is already open, so that several runs can share its cluster."""
    steps: dict[str, list[Step]] = defaultdict(list)
    for step in resource.pipeline.steps:
        steps[step.name].append(step)
    stages = [stage for stage in STAGES if steps.keys() & stage.assets.keys()]
    return dg.Definitions(
        assets=source_assets(resource.pipeline)
        + [
            _asset(steps[name], stage, description)
            for stage in stages
            for name, description in stage.assets.items()
        ],
        jobs=[
            dg.define_asset_job(stage.job, list(stage.assets), description=stage.purpose)
            for stage in stages
        ],
        resources={"tokenloom": resource, COMPUTE_KEY: compute},
        # A step uses every core itself, and a process for each would add seconds.
        executor=dg.in_process_executor,
    )


def _asset(steps: Sequence[Step], stage: Stage, description: str) -> dg.AssetsDefinition:
    """The asset whose partitions are these steps of one name."""
    name = steps[0].name
    recipes = {
        step.partition: [[part.version, part.settings] for part in (*_bases(step, stage), step)]
        for step in steps
    }
    partitions = dg.StaticPartitionsDefinition(list(recipes))

    @dg.asset(
        name=name,
        group_name=GROUPS.get(name, stage.group),
        description=description,
        partitions_def=partitions,
        check_specs=_check_specs(steps[0], partitions),
        deps=[*source_dependencies(name), *_dependencies(steps, stage)],
        code_version=fingerprint(recipes)[:16],
        kinds={KINDS.get(name, "parquet")},
    )
    def build(
        context: dg.AssetExecutionContext,
        tokenloom: dg.ResourceParam[ProjectResource],
        tokenloom_compute: dg.ResourceParam[Compute],
    ) -> Iterator[dg.MaterializeResult[None]]:
        step = tokenloom.pipeline.step(name, context.partition_key)
        outcome = tokenloom.build(step, tokenloom_compute, first=_bases(step, stage))
        notices = _new_notices(step, outcome.manifest.notices, tokenloom.pipeline)
        for notice in notices:
            (context.log.warning if notice.needs_action else context.log.info)(notice.message)
        yield describe(step, outcome, notices)
        update_warehouse(context, tokenloom.pipeline)

    return build


def _new_notices(step: Step, own: Sequence[Notice], pipeline: Pipeline) -> list[Notice]:
    """Less the warnings that an earlier step gave, if that step is still up to date."""
    earlier = pipeline.steps[: pipeline.steps.index(step)] if own else []
    told = {
        other: standing_notices(manifest)
        for other in earlier
        if share_datasets(step, other)
        and (manifest := read_manifest(other.manifest_path))
        and manifest.notices
        and not why_stale(other, pipeline.hashes)
    }
    return untold(step, own, told)


def _bases(step: Step, stage: Stage) -> list[Step]:
    """The steps of other partitions in its own stage that it needs, in the order to build them.

    An extended tokenizer's `bins` needs its base's `lookup`. Between assets that edge would close
    a cycle, so Dagster sees the base's datasets in its place, and the asset builds a stale base.
    """
    found: dict[Step, None] = {}

    def visit(below: Step) -> None:
        for above in below.upstream:
            if above.name in stage.assets and above not in found:
                visit(above)
                found[above] = None

    visit(step)
    return [above for above in found if above.partition != step.partition]


def _dependencies(steps: Sequence[Step], stage: Stage) -> list[dg.AssetDep]:
    feeds: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for step in steps:
        bases = _bases(step, stage)
        for above in dict.fromkeys(above for part in (step, *bases) for above in part.upstream):
            if above not in bases:
                feeds[above.name][above.partition].append(step.partition)
    return [
        dg.AssetDep(name, partition_mapping=dg.StaticPartitionMapping(dict(partitions)))
        for name, partitions in feeds.items()
    ]


def _check_specs(step: Step, partitions: dg.StaticPartitionsDefinition) -> list[dg.AssetCheckSpec]:
    """A blocking check fails its run only if it is reported as an error."""
    asked = {**step.checks, **{check.name: check.asks for check in CHECKS.get(step.name, [])}}
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetCheckSpec(
                name,
                asset=step.name,
                description=description,
                blocking=name in step.checks,
                partitions_def=partitions,
            )
            for name, description in asked.items()
        ]
