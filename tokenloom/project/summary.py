"""What a run did, and the error that carries it when part of the run failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice


@dataclass(frozen=True)
class RunSummary:
    """Steps go by their labels, such as `tokens_times[mimic@mimic]`."""

    built: Sequence[str]
    fresh: Sequence[str]
    failed: Sequence[str]
    skipped: Sequence[str]  # because something that they need failed
    counts: Mapping[str, Mapping[str, float]]  # of the steps that are built or fresh
    notices: Mapping[str, Sequence[Notice]]
    accounting: Mapping[str, str]  # where the rows of tables and of MEDS folders went


class RunFailedError(TokenloomError):
    """Some steps failed. All that did not depend on them have run."""

    def __init__(self, summary: RunSummary, errors: Mapping[str, TokenloomError]) -> None:
        skipped = [f"Not run as a result: {', '.join(summary.skipped)}."] if summary.skipped else []
        shareable = [f"{label} failed: {error.shareable}" for label, error in errors.items()]
        private = [f"{label}: {error.private}" for label, error in errors.items() if error.private]
        super().__init__("\n".join(shareable + skipped), "\n".join(private))
        self.summary = summary
