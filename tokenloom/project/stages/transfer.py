"""The step that reports how well a tokenizer fits a dataset."""

from dataclasses import asdict

from tokenloom.events.code_maps.drafts import keep_edited_draft
from tokenloom.events.code_maps.rules import read_code_map
from tokenloom.events.transfer.jobs import write_report
from tokenloom.events.transfer.report import CHECKS, DRAFT_FILE
from tokenloom.io.publishing import Staging
from tokenloom.project.file.config import ProjectConfig
from tokenloom.project.outputs.manifest import Check, Findings, read_manifest
from tokenloom.project.stages.step import Step, StepResult
from tokenloom.project.stages.stored_datasets import stored_datasets
from tokenloom.project.stages.tokenizers import stored_tokenizer
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice

_FLAGS_NAMED = 5
_ASKED = (
    "The share of unknown tokens is within the tokenizer's `transfer.max_unknown_rate`.",
    "The number of flagged codes is within the tokenizer's `transfer.max_flagged`.",
)


def transfer_step(plan: ProjectConfig, dataset: str, tokenizer: str, timelines: Step) -> Step:
    thresholds, map_path = plan.tokenizers[tokenizer].thresholds, plan.datasets[dataset].code_map

    def build(staging: Staging, compute: Compute) -> StepResult:
        learned = stored_tokenizer(plan, tokenizer)
        applied = read_code_map(map_path) if map_path else None
        with stored_datasets(plan, [dataset]) as (data,):
            title = timelines.partition
            report = write_report(
                data, learned, staging, compute, thresholds, title=title, applied=applied
            )
        findings = Findings(
            summary=report.markdown(),
            flagged=[f"{flag.code}: {flag.reason}" for flag in report.flagged[:_FLAGS_NAMED]],
            checks=[Check(**asdict(check)) for check in report.checks(thresholds)],
        )
        notices = [*report.notices(), *_keep_draft(step, staging)]
        return StepResult(report.counts(), notices, findings=findings)

    step = Step(
        "transfer_report",
        timelines.partition,
        plan.output,
        build,
        version=2,
        settings=thresholds.model_dump(mode="json"),
        upstream=[*timelines.upstream, timelines],
        read_with=timelines.read_with,
        checks=dict(zip(CHECKS, _ASKED, strict=True)),
        must_pass=thresholds.fail,
    )
    return step


def _keep_draft(step: Step, staging: Staging) -> list[Notice]:
    manifest = read_manifest(step.manifest_path)
    record = manifest.files.get(DRAFT_FILE) if manifest else None
    advice = (
        f"To apply it, move it out of {step.folder.relative_to(step.root).as_posix()}/ in the "
        "output folder, and name it as the dataset's code_map."
    )
    return keep_edited_draft(step.folder, staging, record.sha256 if record else None, advice)
