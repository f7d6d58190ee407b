"""A step: one asset's work for one partition, described as a value."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenloom.io.publishing import Staging
from tokenloom.project.outputs.layout import Output
from tokenloom.project.outputs.manifest import Accounting, Findings
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice


@dataclass(frozen=True)
class StepResult:
    """What a build reports. It reaches Dagster, so it holds aggregates only."""

    counts: Mapping[str, float]
    notices: Sequence[Notice] = ()
    accounting: Accounting | None = None
    findings: Findings | None = None


@dataclass(frozen=True, eq=False)
class Step(Output):
    build: Callable[[Staging, Compute], StepResult]
    version: int  # raise it when the same inputs would give other files
    # Listed anew at each look, since tables and parts come and go.
    sources: Callable[[], Mapping[str, Path]] = dict
    settings: Mapping[str, Any] = field(default_factory=dict)
    upstream: Sequence["Step"] = ()
    # Upstream steps whose files give these their meaning, as a lookup does to tokens.
    read_with: Sequence["Step"] = ()
    checks: Mapping[str, str] = field(default_factory=dict)  # name -> what it asks of the findings
    must_pass: bool = False  # a failed check fails the run, though the files are published
    # While this gives inputs, they stand for the present ones, and the step cannot be forced.
    held_inputs: Callable[[], dict[str, str] | None] = lambda: None
    refusal: Callable[[], str | None] = lambda: None  # why a build is bound to fail
    after_publishing: Callable[[], None] = lambda: None

    @property
    def is_held(self) -> bool:
        return self.held_inputs() is not None

    @property
    def needs(self) -> Sequence["Step"]:
        """What must be up to date to build it. A held step no longer reads its data."""
        return self.read_with if self.is_held else self.upstream


def with_upstream(steps: Iterable[Step]) -> set[Step]:
    """The steps and all that they depend on."""
    found, new = set[Step](), set(steps)
    while new:
        found |= new
        new = {above for step in new for above in step.needs} - found
    return found
