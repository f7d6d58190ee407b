"""What a run did, and the error that carries it when part of the run failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tokenloom.events.code_maps.drafts import DRAFT_KEPT
from tokenloom.events.transfer.report import HTML_FILE
from tokenloom.project.outputs.manifest import Manifest, read_manifest
from tokenloom.project.repeats import without_repeats
from tokenloom.project.stages.pinning import NEWS
from tokenloom.project.stages.step import Step
from tokenloom.sources.collating.splits import SPLITS_MOVED
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice

_TOLD_ONCE = (*NEWS, DRAFT_KEPT, SPLITS_MOVED)


@dataclass(frozen=True)
class RunSummary:
    """Steps go by their labels, such as `tokens_times[mimic@mimic]`."""

    built: Sequence[str]
    fresh: Sequence[str]
    failed: Sequence[str]
    skipped: Sequence[str]  # because something that they need failed
    counts: Mapping[str, Mapping[str, float]]  # of the steps whose files are up to date
    notices: Mapping[str, Sequence[Notice]]
    accounting: Mapping[str, str]  # where the rows of tables and of MEDS folders went
    flagged: Mapping[str, Sequence[str]]  # each transfer report's worst codes, with the reasons
    prevalence: Mapping[str, str]  # of each task's outcomes by split, and who has no label


class RunFailedError(TokenloomError):
    """Some steps failed. All that did not depend on them have run."""

    def __init__(self, summary: RunSummary, errors: Mapping[str, TokenloomError]) -> None:
        skipped = [f"Not run as a result: {', '.join(summary.skipped)}."] if summary.skipped else []
        shareable = [f"{label} failed: {error.shareable}" for label, error in errors.items()]
        private = [f"{label}: {error.private}" for label, error in errors.items() if error.private]
        super().__init__("\n".join(shareable + skipped), "\n".join(private))
        self.summary = summary
        self._errors = errors

    def __reduce__(self) -> tuple[object, ...]:
        """So that it survives the way back from a process pool."""
        return type(self), (self.summary, self._errors)


def conclude(
    built: Sequence[Step],
    fresh: Sequence[Step],
    unbuilt: Sequence[Step],
    errors: Mapping[str, TokenloomError],
) -> RunSummary:
    """Raises if a step failed, or if a check that must pass does not, now or when last built."""
    stored = {step: m for step in (*built, *fresh) if (m := read_manifest(step.manifest_path))}
    errors = {**errors, **{s.label: e for s, m in stored.items() if (e := failed_checks(s, m))}}
    manifests = {step.label: manifest for step, manifest in stored.items()}
    notices = without_repeats(
        {step: m.notices if step in built else standing_notices(m) for step, m in stored.items()}
    )
    findings = {label: m.findings for label, m in manifests.items() if m.findings}
    summary = RunSummary(
        built=[step.label for step in built if step.label not in errors],
        fresh=[step.label for step in fresh if step.label not in errors],
        failed=list(errors),
        skipped=[step.label for step in unbuilt if step.label not in errors],
        counts={label: manifest.counts for label, manifest in manifests.items()},
        notices={step.label: told for step, told in notices.items() if told},
        accounting={k: m.accounting.totals for k, m in manifests.items() if m.accounting},
        flagged={label: found.flagged for label, found in findings.items() if found.checks},
        prevalence={k: found.prevalence for k, found in findings.items() if found.prevalence},
    )
    if errors:
        raise RunFailedError(summary, errors)
    return summary


def standing_notices(manifest: Manifest) -> list[Notice]:
    """Those that still describe the output. Ids that moved once must not seem to move again."""
    return [notice for notice in manifest.notices if notice.kind not in _TOLD_ONCE]


def failed_checks(step: Step, manifest: Manifest) -> TokenloomError | None:
    checks = manifest.findings.checks if step.must_pass and manifest.findings else []
    failed = [check.description for check in checks if not check.passed]
    if not failed:
        return None
    return TokenloomError(
        f"{' '.join(failed)} Read {step.folder / HTML_FILE}, then give the dataset a code_map, "
        "or change the tokenizer's transfer thresholds, which have fail: true."
    )
