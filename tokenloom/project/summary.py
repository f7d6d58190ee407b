"""What is reported of a run, and of each step: counts, checks, pictures and notices.

All of it may reach Dagster, so it holds aggregates only. None of it depends on Dagster.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.project.manifest import Manifest
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.stage import Step
from tokenloom.project.status import Freshness, failed_checks
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, is_repeat


@dataclass(frozen=True)
class RunSummary:
    """What a run did. Steps go by their labels, such as `tokens_times[mimic@mimic]`."""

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


@dataclass(frozen=True)
class CheckResult:
    name: str
    passed: bool
    description: str  # what was found
    blocking: bool  # whether its failure fails the run


@dataclass(frozen=True)
class StepReport:
    """A built step, as Dagster's metadata shows it."""

    counts: Mapping[str, float]
    size: int  # of all its files, in bytes
    pages: Mapping[str, str]  # Markdown, by name
    page: Path | None  # an HTML file
    rows: int | None  # of the main file, if that is a table
    columns: Sequence[tuple[str, str, str | None]]  # each one's name, type and description
    checks: Sequence[CheckResult]


def summarise(
    built: Mapping[Step, Manifest],
    fresh: Mapping[Step, Manifest],
    unbuilt: Sequence[Step],
    failures: Mapping[Step, Exception],
) -> RunSummary:
    """The summary of a run.

    It raises if a step failed, or if a check that must pass does not, now or when last built.
    """
    errors: dict[str, TokenloomError] = {}
    for step, error in failures.items():
        if not isinstance(error, TokenloomError):
            raise error
        errors[step.label] = error
    stored = {**built, **fresh}
    errors |= {step.label: e for step, m in stored.items() if (e := failed_checks(step, m))}
    manifests = {step.label: manifest for step, manifest in stored.items()}
    notices = without_repeats(
        {s: m.notices if s in built else _standing_notices(s, m) for s, m in stored.items()}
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


def report_step(step: Step, manifest: Manifest) -> StepReport:
    """Run a built step's checks, draw its pictures, and describe its main file."""
    stage = step.stage
    pages = {name: draw(step) for name, draw in stage.pictures.items()}
    pages["row_accounting"] = manifest.accounting.entries if manifest.accounting else None
    pages["summary"] = manifest.findings.summary if manifest.findings else None
    is_table = stage.main_file in manifest.files and step.file.suffix == ".parquet"
    footer = pq.read_metadata(step.file) if is_table else None
    return StepReport(
        counts=manifest.counts,
        size=sum(record.size for record in manifest.files.values()),
        pages={name: page for name, page in pages.items() if page},
        page=step.folder / stage.page if stage.page else None,
        rows=footer.num_rows if footer else None,
        columns=[
            (field.name, _type_name(field.type), stage.columns.get(field.name))
            for field in (footer.schema.to_arrow_schema() if footer else ())
        ],
        checks=[
            CheckResult(check.name, *check.judge(step, manifest), step.must_pass)
            for check in stage.checks
        ],
    )


def new_notices(
    step: Step, manifest: Manifest, pipeline: Pipeline, known: Mapping[Step, str] | None = None
) -> list[Notice]:
    """One step's notices, less the warnings that an earlier, up-to-date step gave.

    `known` holds fingerprints that need not be worked out again.
    """
    if not manifest.notices:
        return []
    look = Freshness(pipeline.hashes, known)
    earlier = {
        other: _standing_notices(other, theirs)
        for other in pipeline.steps[: pipeline.steps.index(step)]
        if step.datasets
        and other.datasets == step.datasets
        and (theirs := look.manifest(other))
        and theirs.notices
        and not look.why_stale(other)
    }
    return _not_given_by(earlier, step, manifest.notices)


def standing_warnings(fresh: Iterable[Step], look: Freshness) -> dict[str, list[Notice]]:
    """The warnings that a run would give for these up-to-date steps, by label."""
    kept = without_repeats({s: _standing_notices(s, m) for s in fresh if (m := look.manifest(s))})
    return {step.label: [n for n in own if n.needs_action] for step, own in kept.items()}


def without_repeats(notices: Mapping[Step, Sequence[Notice]]) -> dict[Step, list[Notice]]:
    """Each step's notices, less the warnings that a step before it gives of the same datasets."""
    kept: dict[Step, list[Notice]] = {step: [] for step in notices}
    given: dict[frozenset[str], dict[Step, Sequence[Notice]]] = defaultdict(dict)
    # This puts a step after those that it reads, whichever of them a run had to build.
    for step in sorted(filter(notices.get, notices), key=lambda s: (s.depth, s.label)):
        kept[step] = _not_given_by(given[step.datasets], step, notices[step])
        if step.datasets:
            given[step.datasets][step] = notices[step]
    return kept


def _not_given_by(
    others: Mapping[Step, Sequence[Notice]], step: Step, own: Sequence[Notice]
) -> list[Notice]:
    """The step's notes, and those of its warnings that the other steps do not give.

    A warning is a repeat if it has the same words. So is one of a kind that was given for the
    events, documents or timelines that the step reads, since each reader words a fault its own way.
    """
    messages, kinds = set[str](), set[str]()
    for other, theirs in others.items():
        warnings = [notice for notice in theirs if notice.needs_action]
        messages.update(notice.message for notice in warnings)
        if other.stage.warns_for_readers and other in step.upstream:
            kinds.update(notice.kind for notice in warnings)
    return [
        notice
        for notice in dict.fromkeys(own)
        if not (notice.needs_action and (notice.message in messages or is_repeat(notice, kinds)))
    ]


def _standing_notices(step: Step, manifest: Manifest) -> list[Notice]:
    """Those that still describe the output. Ids that moved once must not seem to move again."""
    return [notice for notice in manifest.notices if notice.kind not in step.one_off_notices]


def _type_name(kind: pa.DataType) -> str:
    return str(kind).replace("element: ", "").replace("large_", "")
