"""The steps that cut timelines at a prediction time and label what follows."""

from collections.abc import Mapping, Sequence

from tokenloom.events.stored import TIMELINES_FILE
from tokenloom.project.event_steps import pair_name
from tokenloom.project.manifest import Findings
from tokenloom.project.project_file import Plan
from tokenloom.project.step import Made, Step
from tokenloom.project.stored_datasets import stored_datasets
from tokenloom.project.tokenizer_steps import stored_tokenizer
from tokenloom.support.compute import Compute
from tokenloom.support.publishing import Staging


def labels_name(task: str, dataset: str, tokenizer: str) -> str:
    return f"{task}/{pair_name(dataset, tokenizer)}"


def label_steps(plan: Plan, earlier: Sequence[Step]) -> list[Step]:
    steps = {(step.name, step.partition): step for step in earlier}
    return [_labels(plan, *names, steps) for names in plan.labelled]


def _labels(
    plan: Plan, task: str, dataset: str, tokenizer: str, steps: Mapping[tuple[str, str], Step]
) -> Step:
    settings = plan.tasks[task].settings
    timelines = steps["tokens_times", pair_name(dataset, tokenizer)]

    def build(staging: Staging, compute: Compute) -> Made:
        from tokenloom.training.labels.jobs import write_labels  # brings Polars

        learned, path = stored_tokenizer(plan, tokenizer), timelines.folder / TIMELINES_FILE
        with stored_datasets(plan, [dataset]) as (data,):
            labelled = write_labels(data, path, learned, settings, staging, compute)
        findings = Findings(
            summary=labelled.markdown(), flagged=[], checks=[], prevalence=labelled.describe()
        )
        return Made(labelled.counts, labelled.notices, findings=findings)

    partition = labels_name(task, dataset, tokenizer)
    return Step(
        "labels",
        partition,
        plan.output / "labels" / partition,
        build,
        version=1,
        settings=settings.model_dump(mode="json"),
        upstream=[steps["meds", dataset], steps["subject_splits", dataset], timelines],
        read_with=[timelines],
    )
