"""`training_export`, `text_export` and `labels`: tokens as tensors, and the outcomes to predict."""

from typing import TYPE_CHECKING

from tokenloom.io.publishing import Staging
from tokenloom.project.file.outline import pair_name
from tokenloom.project.manifest import Findings
from tokenloom.project.rare_codes import labels_for_dagster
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


def _text_export_step(pipeline: "Pipeline", key: PartitionKey) -> Step | None:
    """Each split's documents as tensors: their subwords if they have any, and else their words."""
    if not pipeline.config.corpora[key.name].export:
        return None
    bundle = pipeline.find("subword_bundle", key.name) or pipeline.step("word_bundle", key.name)

    def build(staging: Staging, compute: Compute) -> StepResult:
        from tokenloom.training.text_export import write_text_export

        exported = write_text_export(bundle.folder, staging, compute)
        return StepResult(exported.counts, exported.notices)

    upstream = [bundle.input("documents"), bundle]
    return Step(TEXT_EXPORT, key.name, pipeline.output, build, upstream=upstream)


def _labels_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """A task's labels, each with the number of tokens before its prediction time."""
    from tokenloom.training.labels.jobs import write_labels
    from tokenloom.training.labels.report import LabelSummary
    from tokenloom.training.labels.settings import Winnowing
    from tokenloom.training.tasks.aces import AcesTask
    from tokenloom.training.tasks.jobs import write_task_labels
    from tokenloom.training.tasks.label_files import LabelFiles
    from tokenloom.training.tasks.report import TaskSummary

    task = pipeline.config.tasks[key.task]
    settings = task.model_dump(mode="json") if isinstance(task, Winnowing) else {}
    if isinstance(task, AcesTask):  # by its meaning, so that a new comment builds nothing
        settings = {"aces": task.fingerprint}
    timelines = pipeline.step("tokens_times", pair_name(key.dataset, key.tokenizer))

    def build(staging: Staging, compute: Compute) -> StepResult:
        learned, path = pipeline.stored_tokenizer(key.tokenizer), timelines.file
        labelled: LabelSummary | TaskSummary
        with pipeline.stored_datasets([key.dataset]) as (data,):
            if isinstance(task, Winnowing):
                labelled = write_labels(data, path, learned, task, staging, compute)
                table = labels_for_dagster(step, labelled).markdown()
            else:
                labelled = write_task_labels(data, path, learned, task, key.task, staging, compute)
                table = labelled.markdown()
        findings = Findings(summary=table, flagged=[], checks=[], prevalence=labelled.describe())
        return StepResult(labelled.counts, labelled.notices, findings=findings)

    step = Step(
        LABELS,
        key.name,
        pipeline.output,
        build,
        sources=task.sources if isinstance(task, LabelFiles) else dict,
        settings=settings,
        upstream=[*pipeline.dataset_steps(key.dataset), timelines],
        read_with=[timelines],
    )
    return step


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

TEXT_EXPORT = Stage(
    name="text_export",
    version=1,
    partitions="corpora",
    folder="corpora/{}/export",
    main_file="subjects.parquet",
    make_step=_text_export_step,
    columns={
        "subject_id": "The document's id.",
        "split": "Only `train` is learned from.",
        "length": "The document's number of tokens, with the one that ends it.",
        "row": "The document's index in its split's tensors.",
    },
)

LABELS = Stage(
    name="labels",
    version=3,
    partitions="tasks",
    folder="labels/{}",
    main_file="labels.parquet",
    make_step=_labels_step,
    columns={
        "subject_id": "Whose timeline this belongs to.",
        "split": "Only `train` is learned from.",
        "outcome": "The task's name, or a word that its `outcome_tokens` match.",
        "prediction_time": "The cut between the subject's past and future.",
        "value": "The label, if it is true or false.",
        "censored": "Whether follow-up ends before the horizon does, without the outcome.",
        "seconds_to_outcome": "From the cut to the outcome, if it follows.",
        "in_past": "Whether the subject already had the outcome at the cut.",
        "past_tokens": "How many of the timeline's tokens a model may see.",
        "follow_up_seconds": "From the cut to the outcome, or else to the end of follow-up.",
        "integer_value": "The label, if it is a whole number.",
        "float_value": "The label, if it is any number.",
        "categorical_value": "The label, if it is a class.",
    },
    views="labelled",
)
