"""Materialising steps in this process, as runs of the project's Dagster instance."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg
from filelock import FileLock
from tokenloom.assets.graph import step_definitions
from tokenloom.assets.origins import Location, runs_from
from tokenloom.assets.sources import report_sources
from tokenloom.assets.stages import STAGES
from tokenloom.resources.project import ProjectResource

from tokenloom.project.pipeline import Pipeline
from tokenloom.project.runs import Built
from tokenloom.project.stages.step import Step
from tokenloom.project.state import prepare_instance
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

# The instance still records every event.
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Host(NamedTuple):
    """Where runs are recorded. A refresh uses its own instance, which need not be the project's."""

    instance: dg.DagsterInstance
    location: Location
    tags: dict[str, str]


def open_instance(project: Path) -> dg.DagsterInstance:
    home = prepare_instance(project)
    # The first opening creates the tables, which two processes cannot do at once.
    with FileLock(home / ".lock"):
        return dg.DagsterInstance.from_config(str(home))


def materialise_at_home(
    pipeline: Pipeline, due: Sequence[Step], compute: Compute, force: bool
) -> Built:
    """In the instance that `tokenloom ui` shows."""
    with open_instance(pipeline.folder) as instance:
        report_sources(instance, due, pipeline.hashes)
        return materialise(Host(instance, Location(), {}), pipeline, due, compute, force)


def materialise(
    host: Host, pipeline: Pipeline, due: Sequence[Step], compute: Compute, force: bool
) -> Built:
    """What needs a failed step is not run."""
    resource = ProjectResource(pipeline, force)
    definitions = step_definitions(resource, compute)
    built: list[Step] = []
    unbuilt = set(due)
    for stage in STAGES:
        partitions: dict[str, list[Step]] = defaultdict(list)
        for step in due:
            if step.name in stage.assets:
                partitions[step.partition].append(step)
        for together in partitions.values():
            ready: list[Step] = []
            for step in together:
                if all(above in ready or above not in unbuilt for above in step.needs):
                    ready.append(step)
            if ready:
                made = _run(definitions.resolve_job_def(stage.job), ready, host, resource)
                built += made
                unbuilt.difference_update(made)
    errors = {}
    for label, error in resource.errors.items():
        if not isinstance(error, TokenloomError):
            raise error
        errors[label] = error
    return built, errors


def _run(
    job: dg.JobDefinition,
    steps: Sequence[Step],
    host: Host,
    resource: ProjectResource,
) -> list[Step]:
    with runs_from(host.instance, host.location, job.name):
        result = job.execute_in_process(
            run_config=_QUIET,
            instance=host.instance,
            partition_key=steps[0].partition,
            asset_selection=[dg.AssetKey(step.name) for step in steps],
            raise_on_error=False,
            tags=host.tags,
        )
    # Dagster reports Ctrl-C as one more failure, which would let the next run start.
    failures = [
        error
        for event in result.all_events
        if (error := getattr(event.event_specific_data, "error", None))
    ]
    if any("Interrupt" in (error.cls_name or "") for error in failures):
        raise KeyboardInterrupt
    blocked = any(
        not check.passed and check.severity == dg.AssetCheckSeverity.ERROR
        for check in result.get_asset_check_evaluations()
    )
    keys = {event.asset_key for event in result.get_asset_materialization_events()}
    made = [step for step in steps if dg.AssetKey(step.name) in keys]
    if not (result.success or blocked or any(step.label in resource.errors for step in steps)):
        stopped = next((step for step in steps if step not in made), steps[-1])
        resource.errors[stopped.label] = _unexpected(failures[0], result.run_id)
    return made


def _unexpected(error: Any, run: str) -> TokenloomError:
    """For a fault around a step's own work, as in drawing its picture."""
    while error.cause:
        error = error.cause
    return TokenloomError(
        f"An unexpected {error.cls_name} was raised. "
        f"`tokenloom ui` has the traceback under Runs, in {run}.",
        error.message.strip(),
    )
