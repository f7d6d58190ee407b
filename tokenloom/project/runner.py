"""The one runner of a project: it builds the steps that are due, and then the warehouse.

`tokenloom run`, `Project.run` and Dagster's refresh all call `run_pipeline`. Materialising a single
asset calls `build_step`.
"""

import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from tokenloom.config.settings import parse_settings
from tokenloom.io.jobs import Job
from tokenloom.io.publishing import Staging, clear_staging
from tokenloom.project.file.config import ComputeEntry
from tokenloom.project.manifest import (
    FORMAT_VERSION,
    FileHashes,
    FileRecord,
    Manifest,
    StepReference,
    fingerprint,
    read_manifest,
)
from tokenloom.project.outputs import write_warehouse
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.stage import Step, with_upstream
from tokenloom.project.status import (
    Freshness,
    forget_failure,
    look_around,
    record_failure,
    setting_digests,
)
from tokenloom.project.summary import RunSummary, summarise
from tokenloom.support.cluster import idle_warning, using_cluster
from tokenloom.support.compute import Compute, Progress
from tokenloom.support.errors import ClusterError, StorageError, TokenloomError, TokenloomWarning
from tokenloom.support.run_cache import RunCache
from tokenloom.support.scratch import clear_scratch


@dataclass(frozen=True)
class Outcome:
    """A step's manifest, now that the step is up to date."""

    manifest: Manifest
    reasons: list[str]  # why it was built; empty if it was already fresh


class RunObserver:
    """Is told of a run's progress. Override what you need; an error in a method ends the run.

    Every step of the run gets, in order, one of `fresh` and `skipped`, or else `before` and then
    one of `after` and `failed`.
    """

    def planned(self, steps: Sequence[Step], due: Sequence[Step]) -> None:
        """The run has these steps, and is about to build those that are due."""

    def fresh(self, step: Step, outcome: Outcome) -> None:
        """The step was up to date when the run began."""

    def skipped(self, step: Step) -> None:
        """The step is due, but needs one that failed."""

    def before(self, step: Step) -> None:
        """The step is about to be built."""

    def after(self, step: Step, outcome: Outcome) -> None:
        """The step's files are published."""

    def failed(self, step: Step, error: Exception) -> None:
        """The step raised `error`, whose message may hold a patient's id or value."""

    def warehouse_written(self, path: Path) -> None:
        """The warehouse is up to date. This comes last, even if steps failed."""


def run_pipeline(
    pipeline: Pipeline,
    observer: RunObserver | None = None,
    dataset: str | None = None,
    force: bool = False,
    compute: Mapping[str, object] | Compute | None = None,
    progress: Progress | None = None,
) -> RunSummary:
    """Build the steps that are out of date, in order and in this process.

    Args:
        pipeline: The project.
        observer: Is told of each step.
        dataset: Build only this dataset's steps, and those that they need.
        force: Rebuild what is up to date too, except pinned tokenizers.
        compute: Settings that override the project file's `compute`, or an open `Compute`.
        progress: Is told of the tasks within a step, unless `compute` is already open.

    Raises:
        RunFailedError: A step failed. All that do not depend on it have run.
    """
    observer, steps = observer or RunObserver(), pipeline.steps_for(dataset)
    look = Freshness(pipeline.hashes)
    due = [step for step in steps if (force and not step.is_pinned) or look.why_stale(step)]
    built: dict[Step, Manifest] = {}
    fresh: dict[Step, Manifest] = {}
    known: dict[Step, str] = {}  # the fingerprints of both
    errors: dict[Step, Exception] = {}
    unbuilt = set(due)
    pipeline.create_folder(pipeline.output)
    with _stopping_on_sigterm():
        with (
            _open_compute(pipeline, compute, progress, needed=bool(due)) as opened,
            _open_cache(pipeline.output, opened, errors.values()) as cache,
        ):
            observer.planned(steps, due)
            for step in steps:
                if step not in unbuilt and (manifest := look.manifest(step)):
                    _clear_leftovers(step)
                    fresh[step], known[step] = manifest, manifest.fingerprint
                    observer.fresh(step, Outcome(manifest, []))
                elif unbuilt.intersection(step.needs):
                    observer.skipped(step)
                else:
                    observer.before(step)
                    left = replace(opened, cache=cache, memory=opened.memory - cache.held)
                    try:
                        outcome = build_step(step, pipeline.hashes, left, force, known)
                    except Exception as error:
                        errors[step] = error
                    else:
                        unbuilt.remove(step)
                        built[step], known[step] = outcome.manifest, outcome.manifest.fingerprint
                    # Outside the handler, so that what the observer raises has no private cause.
                    if step in errors:
                        observer.failed(step, errors[step])
                    else:
                        observer.after(step, outcome)
            asked = isinstance(compute, Mapping) and compute.get("cluster")
            if asked and due and not errors and (message := idle_warning(opened)):
                warnings.warn(message, TokenloomWarning, stacklevel=4)
        try:
            warehouse = write_warehouse(pipeline.config)
        except TokenloomError:
            if not errors:  # otherwise the steps' own errors say more
                raise
        else:
            observer.warehouse_written(warehouse)
    return summarise(built, fresh, [step for step in due if step in unbuilt], errors)


def build_step(
    step: Step,
    hashes: FileHashes,
    compute: Compute,
    force: bool = False,
    known: dict[Step, str] | None = None,
) -> Outcome:
    """Bring one step up to date, publishing all of its files or none.

    Its upstream steps must be up to date. A lock makes a second caller wait, and then find the
    step fresh. A failure is recorded for `tokenloom status`. `known` has the fingerprints of steps
    that the caller has found up to date.
    """
    new_look = partial(look_around, step, hashes, known or {})
    with _explaining_file_errors(step):
        step.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(step.lock_path):
            look = new_look()
            _require_fresh_upstream(step, look)
            reasons = ["it was forced"] if force and not step.is_pinned else look.why_stale(step)
            if not reasons and (stored := look.manifest(step)):
                _clear_leftovers(step)
                return Outcome(stored, [])
            if outage := look.store_failure(step):
                raise outage
            inputs = look.inputs(step)
            try:
                with _explaining_file_errors(step):
                    manifest = _build_and_commit(step, inputs, hashes, compute, new_look)
            except Exception as error:
                record_failure(hashes.base, step, inputs, error)
                raise
            forget_failure(hashes.base, step)
            return Outcome(manifest, reasons)


def _build_and_commit(
    step: Step,
    inputs: dict[str, str],
    hashes: FileHashes,
    compute: Compute,
    new_look: Callable[[], Freshness],
) -> Manifest:
    earlier = read_manifest(step.manifest_path)
    # The job is given no sources to watch, since a step's inputs go by contents and not by times.
    job = Job(step.folder, resume_key=inputs, name=step.name)
    with job.run(compute) as (staging, working):
        try:
            result = step.build(staging, working)
        except (ClusterError, StorageError):
            raise
        except (TokenloomError, OSError):
            # A source that was replaced meanwhile explains the error better than the error does.
            _require_same_inputs(step, inputs, new_look())
            raise
        # Otherwise the manifest would vouch for files that were made from something else.
        _require_same_inputs(step, inputs, look := new_look())
        _require_fresh_upstream(step, look)
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            step=step.name,
            partition=step.partition,
            fingerprint=fingerprint(inputs),
            inputs=inputs,
            setting_digests=setting_digests(step),
            read_with=[StepReference(step=s.name, partition=s.partition) for s in step.read_with],
            files=_record_files(staging),
            counts=dict(result.counts),
            notices=list(result.notices),
            accounting=result.accounting,
            findings=result.findings,
        )
        # Staged last, so that it is the first to leave and the last to arrive.
        staging.path(step.manifest_path.name).write_text(
            manifest.model_dump_json(indent=2) + "\n", "utf-8"
        )
        # Another kind of source writes other files, and those of the last one would mislead.
        beside = {path.name for path in step.folder.iterdir()}
        staging.retire(*beside.intersection(earlier.files if earlier else ()))
    for name, record in manifest.files.items():
        hashes.remember(step.folder / name, record.sha256)
    step.after_publishing()
    return manifest


def _record_files(staging: Staging) -> dict[str, FileRecord]:
    """A folder is recorded file by file, so that the loss of any one shows."""
    return {
        name: FileRecord(size=size, sha256=sha256) for name, size, sha256 in staging.hash_files()
    }


def _require_same_inputs(step: Step, inputs: dict[str, str], look: Freshness) -> None:
    if look.inputs(step) != inputs:
        _require_stores(step, look)
        raise TokenloomError(
            f"A source of {step.label} changed while it was being built. "
            "Run again once the file is complete."
        )


def _require_stores(step: Step, look: Freshness) -> None:
    """Raise the failure of any store that holds a source of the step, or of one above it."""
    for each in with_upstream([step]):
        if outage := look.store_failure(each):
            raise outage


def _require_fresh_upstream(step: Step, look: Freshness) -> None:
    for above in step.needs:
        if reasons := look.why_stale(above):
            _require_stores(above, look)
            raise TokenloomError(
                f"{step.label} needs {above.label}, which is not up to date: "
                f"{'; '.join(reasons)}. Materialise that first, or use `tokenloom run`."
            )


def _clear_leftovers(step: Step) -> None:
    """Remove what a killed run left of a step that is fresh, and so has nothing to resume."""
    clear_staging(step.folder)
    clear_scratch(step.folder, step.name)
    with suppress(OSError):  # a project that may only be read is up to date all the same
        step.after_publishing()


@contextmanager
def _open_compute(
    pipeline: Pipeline,
    compute: Mapping[str, object] | Compute | None,
    progress: Progress | None,
    needed: bool,
) -> Iterator[Compute]:
    """The settings are always checked, but a cluster is joined only if it is `needed`."""
    if isinstance(compute, Compute):
        yield compute
        return
    given = {key: value for key, value in (compute or {}).items() if value is not None}
    entry = parse_settings(ComputeEntry, dict(pipeline.config.compute) | given, "run")
    alone = Compute.within(entry.threads, entry.memory, progress=progress)
    with using_cluster(alone, entry.cluster if needed else None) as joined:
        yield joined


@contextmanager
def _open_cache(output: Path, compute: Compute, errors: Iterable[Exception]) -> Iterator[RunCache]:
    """Its files outlive only a run that was stopped or lost its cluster, for the next to resume."""
    cache, resumable = RunCache(output, compute.spare_memory // 2), True
    try:
        yield cache
        resumable = any(isinstance(error, ClusterError) for error in errors)
    finally:
        cache.close(keep_files=resumable)


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Make SIGTERM act as Ctrl-C for a while, unless the program has a handler of its own."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _explaining_file_errors(step: Step) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TokenloomError(
            f"{error.filename or step.folder}: {error.strerror or error}. "
            f"Check the path, its permissions and the free space, then build {step.label} again."
        ) from error
