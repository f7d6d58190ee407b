"""The step that cuts timelines at a prediction time and labels what follows."""

from collections.abc import Sequence

from tokenloom.events.stored import TIMELINES_FILE
from tokenloom.io.publishing import Staging
from tokenloom.project.file.config import ProjectConfig
from tokenloom.project.file.outline import labels_name
from tokenloom.project.outputs.manifest import Findings
from tokenloom.project.stages.step import Step, StepResult
from tokenloom.project.stages.stored_datasets import stored_datasets
from tokenloom.project.stages.tokenizers import stored_tokenizer
from tokenloom.support.compute import Compute
from tokenloom.training.labels.jobs import write_labels


def labels_step(
    plan: ProjectConfig,
    task: str,
    dataset: str,
    tokenizer: str,
    data: Sequence[Step],
    timelines: Step,
) -> Step:
    settings = plan.tasks[task]

    def build(staging: Staging, compute: Compute) -> StepResult:
        learned, path = stored_tokenizer(plan, tokenizer), timelines.folder / TIMELINES_FILE
        with stored_datasets(plan, [dataset]) as (stored,):
            labelled = write_labels(stored, path, learned, settings, staging, compute)
        findings = Findings(
            summary=labelled.markdown(), flagged=[], checks=[], prevalence=labelled.describe()
        )
        return StepResult(labelled.counts, labelled.notices, findings=findings)

    return Step(
        "labels",
        labels_name(task, dataset, tokenizer),
        plan.output,
        build,
        version=2,
        settings=settings.model_dump(mode="json"),
        upstream=[*data, timelines],
        read_with=[timelines],
    )
