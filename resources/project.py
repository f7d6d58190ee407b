"""The project as a Dagster resource: it builds steps, and keeps patients' rows out of Dagster."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field

import dagster as dg

from tokenloom.project.pipeline import Pipeline
from tokenloom.project.runner import Outcome, build_step
from tokenloom.project.stage import Step
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

PROJECT_KEY = "tokenloom"


@dataclass(frozen=True)
class ProjectResource:
    """A project for the length of one run."""

    pipeline: Pipeline
    built: list[Step] = field(default_factory=list)  # or found up to date, in this run

    def build(self, step: Step, compute: Compute, first: Sequence[Step] = ()) -> Outcome:
        """Bring a step up to date, after the steps in `first`."""
        try:
            for needed in (*first, step):
                outcome = build_step(needed, self.pipeline.hashes, compute)
                self.built.append(needed)
            return outcome
        except Exception as error:
            description = shareable(error)
        # Raised outside the handler, because Dagster records an exception's whole chain.
        raise dg.Failure(description, allow_retries=False)


def shareable(error: Exception) -> str:
    """Describe an error without the id or value behind it, for Dagster to record."""
    if isinstance(error, TokenloomError):
        more = " `tokenloom run` shows the id or value." if error.private else ""
        return error.shareable + more
    # A library's own message may quote a value.
    return (
        f"An unexpected {type(error).__name__} was raised. `tokenloom run` shows its message.\n"
        + "".join(traceback.format_tb(error.__traceback__))
    )
