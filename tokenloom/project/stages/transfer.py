"""`transfer_report`: how well a tokenizer fits a dataset."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from tokenloom.io.publishing import Staging
from tokenloom.project.inspection import prefix_chart
from tokenloom.project.manifest import CheckRecord, Findings, Manifest, read_manifest
from tokenloom.project.stage import PartitionKey, Stage, StageCheck, Step, StepResult, Verdict
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice

if TYPE_CHECKING:
    from tokenloom.project.pipeline import Pipeline

_PAGE = "transfer_report.html"
_FLAGS_NAMED = 5


def _report_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    from tokenloom.events.code_maps.drafts import DRAFT_KEPT
    from tokenloom.events.code_maps.rules import read_code_map
    from tokenloom.events.engine.jobs import read_binned
    from tokenloom.events.transfer.jobs import write_report

    thresholds = pipeline.plan.tokenizers[key.tokenizer].thresholds
    map_path = pipeline.plan.datasets[key.dataset].code_map
    timelines = pipeline.step("tokens_times", key.name)

    def build(staging: Staging, compute: Compute) -> StepResult:
        learned = pipeline.stored_tokenizer(key.tokenizer)
        applied = read_code_map(map_path) if map_path else None
        with pipeline.stored_datasets([key.dataset]) as (data,):
            binned = read_binned(data, learned, compute)
            report = write_report(
                binned, learned, staging, compute, thresholds, title=key.name, applied=applied
            )
        findings = Findings(
            summary=report.markdown(),
            flagged=[f"{flag.code}: {flag.reason}" for flag in report.flagged[:_FLAGS_NAMED]],
            checks=[CheckRecord(**asdict(check)) for check in report.checks(thresholds)],
        )
        notices = [*report.notices(), *_keep_draft(step, staging)]
        return StepResult(report.counts(), notices, findings=findings)

    advice = (
        f"Read {timelines.folder / _PAGE}, then give the dataset a code_map, "
        "or change the tokenizer's transfer thresholds, which have fail: true."
    )
    step = Step(
        TRANSFER_REPORT,
        key.name,
        pipeline.output,
        build,
        settings=thresholds.model_dump(mode="json"),
        upstream=[*timelines.upstream, timelines],
        read_with=timelines.read_with,
        blocking_advice=advice if thresholds.fail else None,
        one_off_notices=[DRAFT_KEPT],
    )
    return step


def _keep_draft(step: Step, staging: Staging) -> list[Notice]:
    """Save a draft code map that the user has edited, before a new draft replaces it."""
    from tokenloom.events.code_maps.drafts import keep_edited_draft
    from tokenloom.events.transfer.report import DRAFT_FILE

    manifest = read_manifest(step.manifest_path)
    record = manifest.files.get(DRAFT_FILE) if manifest else None
    advice = (
        f"To apply it, move it out of {step.folder.relative_to(step.root).as_posix()}/ in the "
        "output folder, and name it as the dataset's code_map."
    )
    return keep_edited_draft(step.folder, staging, record.sha256 if record else None, advice)


def _recorded_check(name: str, description: str) -> StageCheck:
    """A check that the report made as it was built, and whose verdict is in the manifest."""

    def judge(_: Step, manifest: Manifest) -> Verdict:
        assert manifest.findings
        return next((c.passed, c.description) for c in manifest.findings.checks if c.name == name)

    return StageCheck(name, description, judge)


def _events_by_prefix(step: Step) -> str:
    codes = pq.read_table(step.file, columns=["code", "events"]).to_pydict()
    return prefix_chart("Events by prefix", zip(codes["code"], codes["events"], strict=True))


TRANSFER_REPORT = Stage(
    name="transfer_report",
    version=2,
    description="How well the tokenizer fits: unknown codes, units and bins.",
    partitions="pairs",
    folder="timelines/{}",
    main_file="transfer_codes.parquet",
    make_step=_report_step,
    columns={
        "code": "What happened. Its prefix is the part before the first `//`.",
        "events": "The dataset's events with this code.",
        "tokens": "The number of the code's tokens.",
        "unknown_rate": "The share of the code's tokens that are unknown.",
        "flag": "The kind of trouble, if the code is flagged.",
        "reason": "Why it is flagged.",
    },
    checks=[
        _recorded_check(
            "unknown_rate",
            "The share of unknown tokens is within the tokenizer's `transfer.max_unknown_rate`.",
        ),
        _recorded_check(
            "flagged_codes",
            "The number of flagged codes is within the tokenizer's `transfer.max_flagged`.",
        ),
    ],
    pictures={"events_by_prefix": _events_by_prefix},
    page=_PAGE,
    views="reports",
)
