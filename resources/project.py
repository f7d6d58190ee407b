"""The project as a Dagster resource: it builds steps, and keeps patients' rows out of Dagster."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field

import dagster as dg

from tokenloom.project.pipeline import Pipeline
from tokenloom.project.stages.building import Outcome, build_step
from tokenloom.project.stages.step import Step
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError


@dataclass(frozen=True)
class ProjectResource:
    pipeline: Pipeline
    force: bool = False
    # The whole errors by step, for a caller in this process to show on the user's own terminal.
    errors: dict[str, Exception] = field(default_factory=dict)

    def build(self, step: Step, compute: Compute, first: Sequence[Step] = ()) -> Outcome:
        """The steps in `first` are brought up to date before it, and never forced."""
        try:
            for needed in first:
                build_step(needed, self.pipeline.hashes, compute)
            return build_step(step, self.pipeline.hashes, compute, self.force)
        except Exception as error:
            self.errors[step.label] = error
            description = shareable(error)
        # Raised outside the handler, because Dagster records an exception's whole chain.
        raise dg.Failure(description, allow_retries=False)


def shareable(error: Exception) -> str:
    """The error as Dagster may record it."""
    if isinstance(error, TokenloomError):
        more = " `tokenloom run` shows the id or value." if error.private else ""
        return error.shareable + more
    # A library's own message may quote a value.
    return (
        f"An unexpected {type(error).__name__} was raised. `tokenloom run` shows its message.\n"
        + "".join(traceback.format_tb(error.__traceback__))
    )
