"""What the asset functions share: their names, partitions, dependencies and way of building."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

import dagster as dg
from tokenloom.assets.history import History, Names, ObservedInputs, base_steps, graph_parents
from tokenloom.assets.metadata import check_specs
from tokenloom.assets.partitions import partitions_of
from tokenloom.resources.compute import COMPUTE_KEY
from tokenloom.resources.project import PROJECT_KEY, ProjectResource

from tokenloom.project.pipeline import Pipeline
from tokenloom.project.stages import STAGES
from tokenloom.project.status import Freshness

IO_MANAGER_KEY = "tokenloom_io_manager"

if TYPE_CHECKING:
    Result = dg.MaterializeResult[None]
else:
    # Dagster refuses `MaterializeResult[None]` as the annotation of an asset that has checks.
    Result = dg.MaterializeResult


@dataclass(frozen=True)
class Job:
    """A job that materialises one partition of the assets that name it."""

    name: str
    description: str


class AssetOptions(TypedDict):
    """The arguments of `@dg.asset` that follow from a stage."""

    key: dg.AssetKey
    group_name: str
    partitions_def: dg.StaticPartitionsDefinition
    deps: Sequence[dg.AssetDep]
    check_specs: Sequence[dg.AssetCheckSpec]
    required_resource_keys: set[str]
    io_manager_key: str


class ProjectGraph:
    """One project's assets. Each asset function takes its options from here, and calls back."""

    def __init__(self, pipeline: Pipeline, key_prefix: str | None = None) -> None:
        self.pipeline = pipeline
        self.names = Names(key_prefix)
        self._jobs: dict[Job, list[str]] = defaultdict(list)
        self._observed: dict[ObservedInputs, list[str]] = defaultdict(list)

    def options(self, name: str, job: Job, inputs: ObservedInputs) -> AssetOptions:
        """Add a stage to the graph, and return the arguments of its `@dg.asset`."""
        if not inputs.shared and inputs in self.names.observed.values():
            raise ValueError(f"{inputs.name} is not shared. Give {name} its own ObservedInputs.")
        self.names.observed[name] = inputs
        steps = [step for step in self.pipeline.steps if step.name == name]
        if steps:
            self._jobs[job].append(name)
            self._observed[inputs].append(name)
        mappings: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for step in steps:
            mappings[inputs.name][inputs.partition(step)].append(step.partition)
            for above in graph_parents(step):
                mappings[above.name][above.partition].append(step.partition)
        key, partitions = self.names.key(name), partitions_of(self.pipeline, name)
        # No `code_version`: it would mark pinned partitions too. Fingerprints cover the code.
        return {
            "key": key,
            "group_name": self.names.prefixed(inputs.group),
            "partitions_def": partitions,
            "deps": [
                dg.AssetDep(self.names.key(up), partition_mapping=dg.StaticPartitionMapping(keys))
                for up, keys in mappings.items()
            ],
            "check_specs": check_specs(key, STAGES[name], steps, partitions),
            "required_resource_keys": self.resource_keys,
            "io_manager_key": self.names.prefixed(IO_MANAGER_KEY),
        }

    @property
    def resource_keys(self) -> set[str]:
        return {self.names.prefixed(PROJECT_KEY), self.names.prefixed(COMPUTE_KEY)}

    def resource(self, context: dg.AssetExecutionContext | dg.OpExecutionContext, key: str) -> Any:
        """The deployment's resource of that name, under this project's prefix."""
        return getattr(context.resources, self.names.prefixed(key))

    def materialize(self, context: dg.AssetExecutionContext) -> Result:
        """Build the running asset's partition, unless it is up to date."""
        project: ProjectResource = self.resource(context, PROJECT_KEY)
        step = project.pipeline.step(context.asset_key.path[-1], context.partition_key)
        history = History(self.names, project.pipeline, context.instance, context.log)
        bases = base_steps(step)
        project.pipeline.create_folder(project.pipeline.output)
        outcome = project.build(step, self.resource(context, COMPUTE_KEY), first=bases)
        history.catch_up(bases)
        return history.result(step, outcome)

    def jobs(self) -> list[Any]:
        """The jobs that have an asset in this project."""
        return [
            dg.define_asset_job(
                self.names.prefixed(job.name),
                [self.names.key(asset) for asset in assets],
                description=job.description,
            )
            for job, assets in self._jobs.items()
        ]

    def observed_assets(self) -> list[dg.AssetsDefinition]:
        """The observed inputs that have an asset below them in this project."""
        return [self._observed_asset(inputs, assets) for inputs, assets in self._observed.items()]

    def _observed_asset(self, inputs: ObservedInputs, assets: Sequence[str]) -> dg.AssetsDefinition:
        steps = [step for step in self.pipeline.steps if step.name in assets]
        partitions = [inputs.partition(step) for step in steps]

        def observe(context: dg.AssetExecutionContext) -> Iterator[dg.AssetObservation]:
            history = History(self.names, self.pipeline, context.instance, context.log)
            look = Freshness(self.pipeline.hashes)
            yield from (history.observation(step, look) for step in steps)

        spec = dg.AssetSpec(
            self.names.key(inputs.name),
            group_name=self.names.prefixed(inputs.group),
            description=inputs.description,
        )
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            # `can_subset` spares it a result of its own, which could cover only one partition.
            observed: dg.AssetsDefinition = dg.multi_observable_source_asset(
                name=self.names.prefixed(inputs.name),
                specs=[spec],
                partitions_def=dg.StaticPartitionsDefinition(partitions),
                can_subset=True,
            )(observe)
        return observed

    def project_resource(self) -> dg.ResourceDefinition:
        """The project as a resource that updates the warehouse once, when its run ends."""

        @dg.resource(description=f"The Tokenloom project in {self.pipeline.folder}.")
        def project(context: dg.InitResourceContext) -> Iterator[ProjectResource]:
            resource = ProjectResource(self.pipeline)
            try:
                yield resource
            finally:
                # A run of one partition cannot include the warehouse, which has none.
                if resource.built and context.instance and context.log:
                    History(
                        self.names, self.pipeline, context.instance, context.log
                    ).update_warehouse()

        return project
