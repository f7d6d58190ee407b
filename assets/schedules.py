"""The `refresh` job and its schedule.

Dagster cannot put assets with different partitions in one run, and its automation conditions make
no first build. So a refresh is one run that does what `tokenloom run` does, as runs of its own.
"""

from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout
from tokenloom.assets.origins import location_of
from tokenloom.assets.running import Host, materialise
from tokenloom.assets.sources import report_sources
from tokenloom.resources.project import shareable

from tokenloom.project.file.config import Schedule, load_project_config
from tokenloom.project.location import PROJECT_FILE, state_folder
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.runs import run_pipeline
from tokenloom.project.summary import RunSummary
from tokenloom.support.errors import TokenloomError

REFRESH = "refresh_project"
_TAG = "tokenloom/refresh"  # on a refresh's runs, with its id
_TIME_TO_LOCK = timedelta(minutes=10)  # ample, from a run's launch
_BUSY = "The last refresh has not finished. The next one picks up what it misses."


def refresh_definitions(pipeline: Pipeline) -> dg.Definitions:
    job, schedule = _job(pipeline.folder), pipeline.plan.schedule
    return dg.Definitions(
        jobs=[job],
        schedules=[_schedule(pipeline.folder, schedule, job)] if schedule else [],
    )


def _job(folder: Path) -> dg.JobDefinition:
    @dg.op
    def build_what_changed(context: dg.OpExecutionContext) -> None:
        try:
            with _turn(folder):
                summary = _refresh(folder, context)
        except Timeout:
            context.log.info(_BUSY)
            return
        except Exception as error:
            description = shareable(error)
        else:
            built = ", ".join(summary.built) or "nothing"
            context.log.info(f"Built {built}. Already up to date: {len(summary.fresh)}.")
            return
        # Raised outside the handler, because Dagster records an exception's whole chain.
        raise dg.Failure(description, allow_retries=False)

    @dg.job(
        name=REFRESH,
        description="Observe the sources and build what is out of date, like `tokenloom run`.",
        executor_def=dg.in_process_executor,
    )
    def refresh() -> None:
        build_what_changed()

    return refresh


def _refresh(folder: Path, context: dg.OpExecutionContext) -> RunSummary:
    # Read again, so that edits made since the definitions were loaded count.
    pipeline = Pipeline(folder)
    report_sources(context.instance, pipeline.steps, pipeline.hashes)
    host = Host(context.instance, location_of(context.run), {_TAG: context.run.run_id})
    return run_pipeline(pipeline, partial(materialise, host))


def _schedule(folder: Path, schedule: Schedule, job: dg.JobDefinition) -> dg.ScheduleDefinition:
    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if _was_removed(folder):
            return dg.SkipReason(f"{PROJECT_FILE} no longer has a schedule.")
        if _is_working(folder):
            return dg.SkipReason(_BUSY)
        _close_killed(context.instance, context.scheduled_execution_time - _TIME_TO_LOCK)
        queued = dg.RunsFilter(job_name=REFRESH, statuses=[dg.DagsterRunStatus.QUEUED])
        if context.instance.get_runs_count(queued):
            return dg.SkipReason(_BUSY)
        return dg.RunRequest()

    return dg.ScheduleDefinition(
        name="scheduled_refresh",
        description=f"The `schedule` of {PROJECT_FILE}.",
        job=job,
        cron_schedule=schedule.cron,
        execution_timezone=schedule.timezone,
        execution_fn=tick,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def _turn(folder: Path) -> FileLock:
    """A lock dies with its process, whereas a killed run's status stays "started"."""
    return FileLock(state_folder(folder) / "refresh.lock", timeout=1)


def _is_working(folder: Path) -> bool:
    try:
        with _turn(folder):
            return False
    except Timeout:
        return True


def _close_killed(instance: dg.DagsterInstance, before: datetime) -> None:
    """With the lock free, no refresh is alive. Left as they are, they would block the run queue."""
    going = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
    for refresh in instance.get_runs(
        dg.RunsFilter(job_name=REFRESH, statuses=going, updated_before=before)
    ):
        own = instance.get_runs(dg.RunsFilter(tags={_TAG: refresh.run_id}, statuses=going))
        for run in (*own, refresh):
            instance.report_run_failed(run, "Its process ended before it had finished.")


def _was_removed(folder: Path) -> bool:
    try:
        return load_project_config(folder).schedule is None
    except TokenloomError:
        return False  # a failed run is easier to notice than a skipped tick
