"""A project's steps as Dagster assets and jobs."""

from collections import defaultdict
from collections.abc import Sequence

import dagster as dg
from tokenloom.assets.stages import STAGES, Stage
from tokenloom.resources.project import ProjectResource

from tokenloom.project.building import Outcome
from tokenloom.project.fingerprints import fingerprint
from tokenloom.project.step import Step


def build_definitions(resource: ProjectResource) -> dg.Definitions:
    steps: dict[str, list[Step]] = defaultdict(list)
    for step in resource.project.steps:
        steps[step.name].append(step)
    stages = [stage for stage in STAGES if steps.keys() & stage.assets.keys()]
    return dg.Definitions(
        assets=[
            _asset(steps[name], stage, description)
            for stage in stages
            for name, description in stage.assets.items()
        ],
        jobs=[
            dg.define_asset_job(stage.job, list(stage.assets), description=stage.purpose)
            for stage in stages
        ],
        resources={"project": resource},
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

    @dg.asset(
        name=name,
        group_name=stage.group,
        description=description,
        partitions_def=dg.StaticPartitionsDefinition(list(recipes)),
        deps=_dependencies(steps, stage),
        code_version=fingerprint(recipes)[:16],
        kinds={stage.kind},
    )
    def build(
        context: dg.AssetExecutionContext, project: dg.ResourceParam[ProjectResource]
    ) -> dg.MaterializeResult[None]:
        step = project.project.step(name, context.partition_key)
        outcome = project.build(step, first=_bases(step, stage))
        for notice in outcome.manifest.notices:
            context.log.warning(notice.message)
        return _describe(step, outcome)

    return build


def _bases(step: Step, stage: Stage) -> list[Step]:
    """The steps of other partitions in its own stage that it needs, in the order to build them.

    An extended tokenizer's `bins` needs its base's `lookup`. Between assets that edge would close
    a cycle, so Dagster sees the base's datasets in its place, and the asset builds a stale base.
    """
    return [above for above in _above(step, stage) if above.partition != step.partition]


def _above(step: Step, stage: Stage) -> list[Step]:
    near = [above for above in step.upstream if above.name in stage.assets]
    return list(dict.fromkeys(found for above in near for found in (*_above(above, stage), above)))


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


def _describe(step: Step, outcome: Outcome) -> dg.MaterializeResult[None]:
    manifest = outcome.manifest
    rows = manifest.accounting
    return dg.MaterializeResult(
        data_version=dg.DataVersion(manifest.fingerprint),
        metadata={
            **manifest.counts,
            **({"row_accounting": dg.MetadataValue.md(rows.entries)} if rows else {}),
            "bytes": sum(record.size for record in manifest.files.values()),
            "notices": len(manifest.notices),
            "folder": dg.MetadataValue.path(step.folder),
            "work": f"Built because {'; '.join(outcome.reasons)}."
            if outcome.reasons
            else "None: it was up to date.",
        },
    )
