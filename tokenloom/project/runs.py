"""A run: building the steps that are out of date, and bringing the views up to date."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from tokenloom.config.settings import parse_settings
from tokenloom.project.file.config import ComputeEntry
from tokenloom.project.outputs.warehouse import write_warehouse
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.stages.building import clear_leftovers
from tokenloom.project.stages.freshness import why_stale
from tokenloom.project.stages.step import Step
from tokenloom.project.summary import RunFailedError, RunSummary, conclude
from tokenloom.support.cluster import idle_warning, using_cluster
from tokenloom.support.compute import Compute, Progress
from tokenloom.support.errors import TokenloomError, TokenloomWarning

Built = tuple[list[Step], dict[str, TokenloomError]]  # the steps that were, and errors by label
Materialise = Callable[[Pipeline, Sequence[Step], Compute, bool], Built]


def run_pipeline(
    pipeline: Pipeline,
    materialise: Materialise,
    dataset: str | None = None,
    force: bool = False,
    compute: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> RunSummary:
    """`compute` overrides the project file's. A failure is raised once all else has run."""
    given = {key: value for key, value in (compute or {}).items() if value is not None}
    entry = parse_settings(ComputeEntry, dict(pipeline.plan.compute) | given, "run")
    steps = pipeline.steps_for(dataset)
    due = [s for s in steps if (force and not s.is_held) or why_stale(s, pipeline.hashes)]
    built: list[Step] = []
    errors: dict[str, TokenloomError] = {}
    if due:
        alone = Compute.within(entry.threads, entry.memory, progress=progress)
        with using_cluster(alone, entry.cluster) as joined:
            built, errors = materialise(pipeline, due, joined, force)
        if "cluster" in given and not errors and (message := idle_warning(joined)):
            warnings.warn(message, TokenloomWarning, stacklevel=4)
    fresh, unbuilt = _without(steps, due), _without(due, built)
    for step in fresh:
        clear_leftovers(step)
    try:
        summary = conclude(built, fresh, unbuilt, errors)
    except RunFailedError:
        with suppress(TokenloomError):  # the steps' own errors say more
            write_warehouse(pipeline.outline)
        raise
    write_warehouse(pipeline.outline)
    return summary


def _without(steps: Sequence[Step], others: Sequence[Step]) -> list[Step]:
    excluded = set(others)
    return [step for step in steps if step not in excluded]
