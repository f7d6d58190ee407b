"""`training_export` and `labels`: timelines as tensors, and the outcomes to predict from them."""

from typing import TYPE_CHECKING

from tokenloom.io.publishing import Staging
from tokenloom.project.file.outline import pair_name
from tokenloom.project.manifest import Findings
from tokenloom.project.stage import PartitionKey, Stage, Step, StepResult
from tokenloom.support.compute import Compute

if TYPE_CHECKING:
    from tokenloom.project.pipeline import Pipeline


def _export_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """Each split's timelines as tensors, with a tokenizer for `transformers`."""
    from tokenloom.training.export import write_export

    timelines = pipeline.step("tokens_times", key.name)

    def build(staging: Staging, compute: Compute) -> StepResult:
        learned, path = pipeline.stored_tokenizer(key.tokenizer), timelines.file
        with pipeline.stored_datasets([key.dataset]) as (data,):
            exported = write_export(path, data.splits, learned, staging, compute)
        return StepResult(exported.counts, exported.notices)

    upstream = [timelines.input("subject_splits"), timelines.input("lookup"), timelines]
    return Step(TRAINING_EXPORT, key.name, pipeline.output, build, upstream=upstream)


def _labels_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """Each subject's past tokens at the cut, and the outcomes after it."""
    from tokenloom.training.labels.jobs import write_labels

    settings = pipeline.config.tasks[key.task]
    timelines = pipeline.step("tokens_times", pair_name(key.dataset, key.tokenizer))

    def build(staging: Staging, compute: Compute) -> StepResult:
        learned, path = pipeline.stored_tokenizer(key.tokenizer), timelines.file
        with pipeline.stored_datasets([key.dataset]) as (stored,):
            labelled = write_labels(stored, path, learned, settings, staging, compute)
        findings = Findings(
            summary=labelled.markdown(), flagged=[], checks=[], prevalence=labelled.describe()
        )
        return StepResult(labelled.counts, labelled.notices, findings=findings)

    return Step(
        LABELS,
        key.name,
        pipeline.output,
        build,
        settings=settings.model_dump(mode="json"),
        upstream=[*pipeline.dataset_steps(key.dataset), timelines],
        read_with=[timelines],
    )


TRAINING_EXPORT = Stage(
    name="training_export",
    version=2,
    partitions="pairs",
    folder="exports/{}",
    main_file="subjects.parquet",
    make_step=_export_step,
    columns={
        "subject_id": "Whose timeline this belongs to.",
        "split": "Only `train` is learned from.",
        "length": "The timeline's number of tokens.",
        "row": "The timeline's index in its split's tensors.",
    },
)

LABELS = Stage(
    name="labels",
    version=2,
    partitions="tasks",
    folder="labels/{}",
    main_file="labels.parquet",
    make_step=_labels_step,
    columns={
        "subject_id": "Whose timeline this belongs to.",
        "split": "Only `train` is learned from.",
        "outcome": "A word that the task's `outcome_tokens` match.",
        "prediction_time": "The cut between the subject's past and future.",
        "value": "Whether the outcome follows the cut, within the horizon.",
        "censored": "Whether follow-up ends before the horizon does, without the outcome.",
        "seconds_to_outcome": "From the cut to the outcome, if it follows.",
        "in_past": "Whether the subject already had the outcome at the cut.",
    },
    views="labelled",
)
