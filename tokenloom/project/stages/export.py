"""The step that writes a pair's timelines as tensors for training."""

from tokenloom.events.stored import TIMELINES_FILE
from tokenloom.io.publishing import Staging
from tokenloom.project.file.config import ProjectConfig
from tokenloom.project.stages.step import Step, StepResult
from tokenloom.project.stages.stored_datasets import stored_datasets
from tokenloom.project.stages.tokenizers import stored_tokenizer
from tokenloom.support.compute import Compute
from tokenloom.training.export import write_export


def export_step(plan: ProjectConfig, dataset: str, tokenizer: str, timelines: Step) -> Step:
    def build(staging: Staging, compute: Compute) -> StepResult:
        learned, path = stored_tokenizer(plan, tokenizer), timelines.folder / TIMELINES_FILE
        with stored_datasets(plan, [dataset]) as (data,):
            exported = write_export(path, data.splits, learned, staging, compute)
        return StepResult(exported.counts, exported.notices)

    read = [step for step in timelines.upstream if step.name in ("subject_splits", "lookup")]
    return Step(
        "training_export",
        timelines.partition,
        plan.output,
        build,
        version=1,
        upstream=[*read, timelines],
    )
