"""What Dagster loads: the project in TOKENLOOM_PROJECT or the current folder, else the demo."""

import os
from pathlib import Path

import dagster as dg
from tokenloom.assets.graph import step_definitions
from tokenloom.assets.mistake import show_mistake
from tokenloom.assets.schedules import refresh_definitions
from tokenloom.assets.warehouse import warehouse_definitions
from tokenloom.resources.compute import ComputeResource
from tokenloom.resources.project import ProjectResource

from tokenloom.project.location import PROJECT_FILE, PROJECT_VARIABLE, find_project
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.web_server import UI_VARIABLE
from tokenloom.support.errors import TokenloomError

__all__ = ["defs", "project_definitions"]


@dg.definitions
def defs() -> dg.Definitions:
    try:
        pipeline = Pipeline(_project_or_demo())
    except TokenloomError as error:
        # Any other deployment must fail to load, so that its own validation sees the mistake.
        if UI_VARIABLE not in os.environ:
            raise
        return show_mistake(error)
    return _definitions(pipeline)


def project_definitions(
    folder: Path | str, compute: ComputeResource | None = None
) -> dg.Definitions:
    """A project's assets, jobs and schedule, to merge with a deployment's own definitions."""
    ours = _definitions(Pipeline(folder), compute)
    # All but the executor, which would apply to the deployment's own jobs too.
    return dg.Definitions(
        assets=ours.assets,
        asset_checks=ours.asset_checks,
        jobs=ours.jobs,
        schedules=ours.schedules,
        sensors=ours.sensors,
        resources=ours.resources,
    )


def _definitions(pipeline: Pipeline, compute: ComputeResource | None = None) -> dg.Definitions:
    if compute is None:
        entry = pipeline.plan.compute
        memory = None if entry.memory is None else f"{entry.memory}B"
        compute = ComputeResource(threads=entry.threads, memory=memory, cluster=entry.cluster)
    return dg.Definitions.merge(
        step_definitions(ProjectResource(pipeline), compute),
        refresh_definitions(pipeline),
        warehouse_definitions(pipeline),
    )


def _project_or_demo() -> Path:
    folder = find_project()
    if os.environ.get(PROJECT_VARIABLE) or (folder / PROJECT_FILE).exists():
        return folder
    demo = folder / "tokenloom-demo"
    if not (demo / PROJECT_FILE).exists():
        from tokenloom.demo.project import write_demo

        write_demo(demo)
    return demo
