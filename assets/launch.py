"""A run as `tokenloom run` and `Project.run` start it: the refresh job, in this process.

Dagster is imported inside functions, so that neither a reader nor an idle run waits for it.
"""

import logging
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from tokenloom.project.pipeline import Pipeline
from tokenloom.project.runner import RunObserver, run_pipeline
from tokenloom.project.state import instance_folder, prepare_instance, using_instance
from tokenloom.project.status import Freshness
from tokenloom.project.summary import RunSummary
from tokenloom.support.compute import Progress

if TYPE_CHECKING:
    import dagster as dg

# The instance still records every event.
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass
class RunCommand:
    """What the caller asked for, and what came of it.

    The error comes back here whole, since Dagster's record of it must not hold patients' data.
    """

    dataset: str | None
    force: bool
    compute: Mapping[str, object]
    progress: Progress | None
    summary: RunSummary | None = None
    error: BaseException | None = None

    def run(self, pipeline: Pipeline, observer: RunObserver | None = None) -> RunSummary:
        self.summary = run_pipeline(
            pipeline, observer, self.dataset, self.force, self.compute, self.progress
        )
        return self.summary


def launch(
    pipeline: Pipeline,
    dataset: str | None,
    force: bool,
    compute: Mapping[str, object],
    progress: Progress | None = None,
) -> RunSummary:
    """Build what is due, as a run of the instance that `tokenloom ui` shows."""
    command, look = RunCommand(dataset, force, compute, progress), Freshness(pipeline.hashes)
    try:
        if any(force or look.why_stale(step) for step in pipeline.steps_for(dataset)):
            with _restoring_process_state():
                return _execute_refresh(pipeline, command)
        return command.run(pipeline)
    except BaseException as error:
        if _interruption(error):
            raise KeyboardInterrupt from None
        raise


def open_instance(project: Path) -> "dg.DagsterInstance":
    """Open the Dagster instance in the project's `.tokenloom/`."""
    import dagster as dg

    home = prepare_instance(project)
    # The first opening creates the tables, which two processes cannot do at once.
    with FileLock(home / ".lock"):
        return dg.DagsterInstance.from_config(str(home))


def raise_if_interrupted(error: BaseException) -> None:
    """Raise the Ctrl-C or termination behind an error. DuckDB wraps one in an error of its own."""
    if interruption := _interruption(error):
        raise interruption from None


def _execute_refresh(pipeline: Pipeline, command: RunCommand) -> RunSummary:
    from tokenloom.assets.automation import refresh_job
    from tokenloom.assets.definitions import stage_assets
    from tokenloom.assets.graph import ProjectGraph

    project = ProjectGraph(pipeline)
    stage_assets(project)
    pipeline.create_folder(instance_folder(pipeline.folder))
    with using_instance(pipeline.folder), open_instance(pipeline.folder) as instance:
        try:
            refresh_job(project, command).execute_in_process(_QUIET, instance)
        except Exception:
            if command.error is None:
                raise
    if command.error:
        raise command.error
    assert command.summary
    return command.summary


@contextmanager
def _restoring_process_state() -> Iterator[None]:
    """Undo what a Dagster run leaves: SIGTERM acting as Ctrl-C, and its logger set to DEBUG."""
    logger = logging.getLogger("dagster")
    level = logger.level
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals() if is_main}
    try:
        yield
    finally:
        logger.setLevel(level)
        for number, handler in handlers.items():
            # None stands for a handler that was set outside Python, which cannot put it back.
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)


def _interruption(error: BaseException | None) -> BaseException | None:
    # Dagster's class for this is not public.
    names = ("KeyboardInterrupt", "DagsterExecutionInterruptedError")
    while error and type(error).__name__ not in names:
        error = error.__cause__ or error.__context__
    return error
