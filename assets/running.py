"""Materialising steps in this process, as runs of the project's Dagster instance."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

import dagster as dg
from filelock import FileLock
from tokenloom.assets.graph import build_definitions
from tokenloom.assets.origins import Location, runs_from
from tokenloom.assets.sources import observations
from tokenloom.assets.stages import STAGES
from tokenloom.resources.project import ProjectResource

from tokenloom.project.instance import prepare_instance
from tokenloom.project.project import Project
from tokenloom.project.step import Step
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

# The instance still records every event.
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class _Host(NamedTuple):
    instance: dg.DagsterInstance
    location: Location
    tags: dict[str, str]


_HOST: ContextVar[_Host | None] = ContextVar("host", default=None)


@contextmanager
def hosted_by(
    instance: dg.DagsterInstance, location: Location, tags: dict[str, str]
) -> Iterator[None]:
    """Within a refresh, runs go to its own instance, which need not be the project's."""
    token = _HOST.set(_Host(instance, location, tags))
    try:
        yield
    finally:
        _HOST.reset(token)


def open_instance(project: Project) -> dg.DagsterInstance:
    home = prepare_instance(project.folder)
    # The first opening creates the tables, which two processes cannot do at once.
    with FileLock(home / ".lock"):
        return dg.DagsterInstance.from_config(str(home))


def materialise(
    project: Project, due: Sequence[Step], compute: Compute, force: bool
) -> tuple[list[Step], dict[str, TokenloomError]]:
    """The steps that were built, and the errors by step. What needs a failed step is not run."""
    resource = ProjectResource(project, force)
    definitions = build_definitions(resource, compute)
    built: list[Step] = []
    host = _HOST.get()
    with nullcontext(host.instance) if host else open_instance(project) as instance:
        if host is None:  # a refresh has observed every source already
            host = _Host(instance, Location(), {})
            for observation in observations(due, project.hashes):
                instance.report_runless_asset_event(observation)
        for stage in STAGES:
            staged = [step for step in due if step.name in stage.assets]
            for partition in dict.fromkeys(step.partition for step in staged):
                together = [step for step in staged if step.partition == partition]
                unbuilt = set(due) - set(built) - set(together)
                ready = []
                for step in together:
                    if unbuilt.isdisjoint(step.needs):
                        ready.append(step)
                    else:
                        unbuilt.add(step)
                if ready:
                    job = definitions.resolve_job_def(stage.job)
                    built += _run(job, ready, host, resource)
    errors = {}
    for label, error in resource.errors.items():
        if not isinstance(error, TokenloomError):
            raise error
        errors[label] = error
    return built, errors


def _run(
    job: dg.JobDefinition,
    steps: Sequence[Step],
    host: _Host,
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
    if not (result.success or blocked or any(step.label in resource.errors for step in steps)):
        causes = " ".join(error.message.strip() for error in failures)
        raise TokenloomError(f"Dagster could not finish run {result.run_id}. {causes}")
    made = {event.asset_key for event in result.get_asset_materialization_events()}
    return [step for step in steps if dg.AssetKey(step.name) in made]
