"""The view over the labels of tasks."""

from collections.abc import Iterator

from tokenloom.views.catalog import Column, Outputs, Partition, View
from tokenloom.views.columns import DATASET, SUBJECT, TOKENIZER
from tokenloom.views.stored import Stored


def _labelled(outputs: Outputs) -> Iterator[Partition]:
    for task, dataset, tokenizer in outputs.labelled:
        keys = {"task": task, "dataset": dataset, "tokenizer": tokenizer}
        folder = outputs.root / "labels" / task / f"{dataset}@{tokenizer}"
        yield Partition(keys, folder, outputs.root)


def _labels(file: Stored, _: Partition) -> str:
    clock = file.clock("prediction_time")
    return f"""
        SELECT subject_id, split, outcome, value, censored, seconds_to_outcome, in_past,
            {clock.wall("stored.prediction_time")} AS prediction_time,
            {clock.utc("stored.prediction_time")} AS prediction_time_utc
        FROM {file.rows} AS stored"""


LABEL_VIEWS = (
    View(
        name="labels",
        comment="An outcome of a subject who reaches a task's prediction time.",
        columns=(
            Column("task", "VARCHAR", "The task's name in the project file."),
            DATASET,
            TOKENIZER,
            SUBJECT,
            Column("split", "VARCHAR", "The subject's split."),
            Column("outcome", "VARCHAR", "A word that the task's outcome_tokens match."),
            Column("prediction_time", "TIMESTAMP", "The cut, on the dataset's own wall clock."),
            Column("value", "BOOLEAN", "Whether the outcome follows the cut, within the horizon."),
            Column(
                "censored",
                "BOOLEAN",
                "Whether follow-up ends before the horizon does, without the outcome.",
            ),
            Column(
                "seconds_to_outcome",
                "DOUBLE",
                "From the cut to the outcome. NULL where value is false.",
            ),
            Column("prediction_time_utc", "TIMESTAMP", "The cut in UTC. NULL without a time zone."),
            Column("in_past", "BOOLEAN", "Whether the subject already had the outcome at the cut."),
        ),
        partitions=_labelled,
        file="labels.parquet",
        select=_labels,
    ),
)
