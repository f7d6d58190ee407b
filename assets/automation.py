"""What runs by itself: the refresh job, its schedule, and the sensor that marks what is stale.

Dagster cannot put assets with different partitions in one run, and its automation conditions make
no first build. So a refresh is one op that calls the library's runner, and records each partition.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import dagster as dg
from filelock import FileLock, Timeout
from tokenloom.assets.graph import ProjectGraph
from tokenloom.assets.history import History
from tokenloom.assets.launch import RunCommand, raise_if_interrupted
from tokenloom.resources.compute import COMPUTE_KEY
from tokenloom.resources.project import shareable

from tokenloom.project.file.config import load_project_config
from tokenloom.project.location import PROJECT_FILE, state_folder
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.runner import Outcome, RunObserver, run_pipeline
from tokenloom.project.stage import Step
from tokenloom.support.errors import TokenloomError

_COMMAND_TAG = "tokenloom/command"  # on a refresh that `tokenloom run` or `Project.run` started
_TIME_TO_LOCK = timedelta(minutes=10)  # ample, from a run's launch
_SECONDS_TO_RECORD = 60  # a newer output is left to the run that built it
_BUSY = "The last refresh has not finished. The next one picks up what it misses."


def refresh_job(project: ProjectGraph, command: RunCommand | None = None) -> dg.JobDefinition:
    """The job that builds all that is due. With a `command`, it runs as that asks, and answers."""
    folder = project.pipeline.folder

    @dg.op(
        name=project.names.prefixed("build_what_changed"),
        required_resource_keys=set() if command else project.resource_keys,
        out={},
    )
    def build_what_changed(context: dg.OpExecutionContext) -> Iterator[Any]:
        """Observe every step's inputs, and build the steps that are out of date, in order."""
        checks: list[dg.AssetCheckEvaluation] = []
        error: BaseException | None = None
        try:
            # A command does not give way to a refresh: the two take turns at each step.
            with nullcontext() if command else _refresh_lock(folder):
                _refresh(project, context, command, checks)
        except Timeout:
            context.log.info(_BUSY)
        except BaseException as raised:
            error = raised
        # Failures go last, since the UI sums up a check by its latest result in any partition.
        yield from sorted(checks, key=lambda check: not check.passed)
        if command:
            command.error = error
        # Raised outside the handler, because Dagster records an exception's whole chain.
        if isinstance(error, Exception):
            raise_if_interrupted(error)
            raise dg.Failure(shareable(error), allow_retries=False)
        if error:
            raise error from None

    @dg.job(
        name=project.names.prefixed("refresh_project"),
        description="Observe the sources and build what is out of date, like `tokenloom run`.",
        executor_def=dg.in_process_executor,
        tags={_COMMAND_TAG: "run"} if command else None,
    )
    def refresh_project() -> None:
        build_what_changed()

    return refresh_project


def refresh_schedules(project: ProjectGraph, job: dg.JobDefinition) -> list[dg.ScheduleDefinition]:
    """The schedule of the refresh job, if the project file has one."""
    folder, schedule = project.pipeline.folder, project.pipeline.config.schedule
    if schedule is None:
        return []

    @dg.schedule(
        name=project.names.prefixed("scheduled_refresh"),
        description=f"The `schedule` of {PROJECT_FILE}.",
        job=job,
        cron_schedule=schedule.cron,
        execution_timezone=schedule.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def scheduled_refresh(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if _schedule_was_removed(folder):
            return dg.SkipReason(f"{PROJECT_FILE} no longer has a schedule.")
        if _is_refreshing(folder):
            return dg.SkipReason(_BUSY)
        _close_killed(context.instance, job, context.scheduled_execution_time - _TIME_TO_LOCK)
        queued = dg.RunsFilter(job_name=job.name, statuses=[dg.DagsterRunStatus.QUEUED])
        return dg.SkipReason(_BUSY) if context.instance.get_runs_count(queued) else dg.RunRequest()

    return [scheduled_refresh]


def status_sensor(project: ProjectGraph) -> dg.SensorDefinition:
    """The sensor that keeps Dagster's marks equal to `tokenloom status`. It starts no run."""

    @dg.sensor(
        name=project.names.prefixed("observe_project"),
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def observe_project(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Marks the partitions that `tokenloom status` calls stale. It builds nothing."""
        try:
            pipeline = Pipeline(project.pipeline.folder)
            history = History(project.names, pipeline, context.instance, context.log)
            history.catch_up(pipeline.steps, built_before=time.time() - _SECONDS_TO_RECORD)
            if history.recorded:
                history.update_warehouse()
        except Exception as error:
            return dg.SkipReason(shareable(error))
        return dg.SkipReason("Looked at the project's files, and recorded any change.")

    return observe_project


def _refresh(
    project: ProjectGraph,
    context: dg.OpExecutionContext,
    command: RunCommand | None,
    checks: list[dg.AssetCheckEvaluation],
) -> None:
    """Run the project. `checks` gains the results of the steps' checks, even if it then raises."""
    # The file is read again, so that edits made since the definitions were loaded count.
    pipeline = project.pipeline if command else Pipeline(project.pipeline.folder)
    history = History(project.names, pipeline, context.instance, context.log, context.log_event)
    observer = _Recorder(history, context)
    try:
        if command:
            summary = command.run(pipeline, observer)
        else:
            compute = project.resource(context, COMPUTE_KEY)
            summary = run_pipeline(pipeline, observer, compute=compute)
    finally:
        checks += history.checks
    if history.errors:
        raise history.errors[0]  # the log has them all
    built = ", ".join(summary.built) or "nothing"
    context.log.info(f"Built {built}. Already up to date: {len(summary.fresh)}.")


class _Recorder(RunObserver):
    """Records a run's progress in the Dagster run that it is part of."""

    def __init__(self, history: History, context: dg.OpExecutionContext) -> None:
        self._history, self._log = history, context.log

    def planned(self, steps: Sequence[Step], due: Sequence[Step]) -> None:
        self._history.catch_up(steps)

    def fresh(self, step: Step, outcome: Outcome) -> None:
        # A pinned step stays up to date when its parents are rebuilt, which Dagster must be told.
        if not set(step.upstream).isdisjoint(self._history.recorded):
            self._history.catch_up([step])

    def skipped(self, step: Step) -> None:
        self._log.info(f"Not building {step.label}, which needs a step that failed.")

    def before(self, step: Step) -> None:
        self._log.info(f"Building {step.label}.")

    def after(self, step: Step, outcome: Outcome) -> None:
        self._history.record(step, outcome)

    def failed(self, step: Step, error: Exception) -> None:
        raise_if_interrupted(error)
        self._log.error(f"{step.label} failed: {shareable(error)}")

    def warehouse_written(self, path: Path) -> None:
        if self._history.recorded:
            self._history.record_warehouse()


def _refresh_lock(folder: Path) -> FileLock:
    """A lock dies with its process, whereas a killed run's status stays "started"."""
    return FileLock(state_folder(folder) / "refresh.lock", timeout=1)


def _is_refreshing(folder: Path) -> bool:
    try:
        with _refresh_lock(folder):
            return False
    except Timeout:
        return True


def _close_killed(instance: dg.DagsterInstance, job: dg.JobDefinition, before: datetime) -> None:
    """Fail killed refreshes, which would block the queue. Call it only if the lock is free."""
    going = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
    for run in instance.get_runs(
        dg.RunsFilter(job_name=job.name, statuses=going, updated_before=before)
    ):
        if _COMMAND_TAG not in run.tags:  # a command takes no lock, so it may still be working
            instance.report_run_failed(run, "Its process ended before it had finished.")


def _schedule_was_removed(folder: Path) -> bool:
    try:
        return load_project_config(folder).schedule is None
    except TokenloomError:
        return False  # a failed run is easier to notice than a skipped tick
