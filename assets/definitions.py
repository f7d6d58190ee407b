"""What Dagster loads: the project in TOKENLOOM_PROJECT or the current folder, else the demo."""

import os
from pathlib import Path

import dagster as dg
from tokenloom.assets.automation import refresh_job, refresh_schedules, status_sensor
from tokenloom.assets.datasets import dataset_assets
from tokenloom.assets.graph import IO_MANAGER_KEY, ProjectGraph
from tokenloom.assets.partitions import project_partitions
from tokenloom.assets.text import text_assets
from tokenloom.assets.timelines import timeline_assets
from tokenloom.assets.tokenizers import tokenizer_assets
from tokenloom.assets.training import training_assets
from tokenloom.assets.warehouse import warehouse_asset
from tokenloom.resources.compute import COMPUTE_KEY, ComputeResource
from tokenloom.resources.duckdb import DUCKDB_KEY, DuckDBResource
from tokenloom.resources.io_manager import ProjectIOManager
from tokenloom.resources.project import PROJECT_KEY

from tokenloom.project.location import PROJECT_FILE, PROJECT_VARIABLE, find_project
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.web_server import UI_VARIABLE
from tokenloom.support.errors import TokenloomError

__all__ = ["defs", "project_definitions", "project_partitions"]

_DOMAINS = (dataset_assets, text_assets, tokenizer_assets, timeline_assets, training_assets)


@dg.definitions
def defs() -> dg.Definitions:
    """The definitions that `tokenloom ui` and `workspace.yaml` load."""
    try:
        project = project_definitions(_project_or_demo())
    except TokenloomError as error:
        # Any other deployment must fail to load, so that its own validation sees the mistake.
        if UI_VARIABLE not in os.environ:
            raise
        return _show_mistake(error)
    # A step uses every core itself, and a process for each would add seconds.
    return dg.Definitions.merge(project, dg.Definitions(executor=dg.in_process_executor))


def project_definitions(
    folder: Path | str, compute: ComputeResource | None = None, *, key_prefix: str | None = None
) -> dg.Definitions:
    """A project's assets, jobs, schedule and sensor, to merge with a deployment's own definitions.

    Args:
        folder: The folder that holds `tokenloom.yaml`.
        compute: The threads, memory and cluster to use, in place of the project file's.
        key_prefix: A name that sets this project apart from others in the deployment. With
            `study`, the asset `meds` is `study/meds`, and the names of jobs, groups, resources,
            the schedule and the sensor start with `study_`.
    """
    # It starts the names of resources, which assets take as arguments.
    if key_prefix is not None and not (key_prefix.isascii() and key_prefix.isidentifier()):
        raise TokenloomError(
            f"key_prefix is {key_prefix!r}. Use only letters, digits and underscores, "
            "and start with a letter."
        )
    project = ProjectGraph(Pipeline(folder), key_prefix)
    assets = stage_assets(project)
    if compute is None:
        entry = project.pipeline.config.compute
        memory = None if entry.memory is None else f"{entry.memory}B"
        compute = ComputeResource(threads=entry.threads, memory=memory, cluster=entry.cluster)
    resources = {
        PROJECT_KEY: project.project_resource(),
        COMPUTE_KEY: compute,
        IO_MANAGER_KEY: ProjectIOManager(folder=str(project.pipeline.folder)),
        DUCKDB_KEY: DuckDBResource(folder=str(project.pipeline.folder)),
    }
    refresh = refresh_job(project)
    return dg.Definitions(
        assets=[*project.observed_assets(), *assets, warehouse_asset(project)],
        jobs=[*project.jobs(), refresh],
        schedules=refresh_schedules(project, refresh),
        sensors=[status_sensor(project)],
        resources={project.names.prefixed(key): value for key, value in resources.items()},
    )


def stage_assets(project: ProjectGraph) -> list[dg.AssetsDefinition]:
    """Define every domain's assets, and return those that have a partition in this project."""
    used = {project.names.key(step.name) for step in project.pipeline.steps}
    assets = [asset for domain in _DOMAINS for asset in domain(project) if asset.key in used]
    if missing := used - {asset.key for asset in assets}:
        stages = ", ".join(sorted(key.path[-1] for key in missing))
        raise NotImplementedError(f"These stages have no asset function in assets/: {stages}.")
    return assets


def _project_or_demo() -> Path:
    folder = find_project()
    if os.environ.get(PROJECT_VARIABLE) or (folder / PROJECT_FILE).exists():
        return folder
    demo = folder / "tokenloom-demo"
    if not (demo / PROJECT_FILE).exists():
        from tokenloom.demo.project import write_demo

        write_demo(demo)
    return demo


def _show_mistake(error: TokenloomError) -> dg.Definitions:
    """One asset that carries the message, which Dagster would bury in a traceback if raised."""
    # Indented, so that Markdown leaves the user's text as it is.
    message = "".join(f"    {line}\n" for line in error.shareable.splitlines())
    description = (
        "Mend tokenloom.yaml, then reload the definitions. Nothing runs until then.\n\n" + message
    )
    spec = dg.AssetSpec("project_file_has_a_mistake", description=description, group_name="project")
    return dg.Definitions(assets=[spec])
