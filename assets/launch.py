"""A run as `tokenloom run` and `Project.run` start it."""

from collections.abc import Mapping, Sequence

from tokenloom.project.pipeline import Pipeline
from tokenloom.project.runs import Built, run_pipeline
from tokenloom.project.stages.step import Step
from tokenloom.project.summary import RunSummary
from tokenloom.support.compute import Compute, Progress


def launch(
    pipeline: Pipeline,
    dataset: str | None,
    force: bool,
    compute: Mapping[str, object],
    progress: Progress | None = None,
) -> RunSummary:
    return run_pipeline(pipeline, _materialise, dataset, force, compute, progress)


def _materialise(pipeline: Pipeline, due: Sequence[Step], compute: Compute, force: bool) -> Built:
    # Here only, so that neither a reader nor a run with nothing to build waits for Dagster.
    from tokenloom.assets.running import materialise_at_home

    built: Built = materialise_at_home(pipeline, due, compute, force)
    return built
