"""A project's partitions, for its own assets and for those that users put downstream."""

from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from tokenloom.project.pipeline import Pipeline


@dataclass(frozen=True)
class ProjectPartitions:
    """The partitions of a project's assets. A set is empty if the project has none of its kind."""

    datasets: dg.StaticPartitionsDefinition
    tokenizers: dg.StaticPartitionsDefinition
    pairs: dg.StaticPartitionsDefinition  # dataset@tokenizer
    corpora: dg.StaticPartitionsDefinition
    tasks: dg.StaticPartitionsDefinition  # task/dataset@tokenizer


def project_partitions(folder: Path | str) -> ProjectPartitions:
    """Read a project's partitions, to give your own assets the same ones.

    Args:
        folder: The folder that holds `tokenloom.yaml`.
    """
    pipeline = Pipeline(folder)
    return ProjectPartitions(
        datasets=partitions_of(pipeline, "meds"),
        tokenizers=partitions_of(pipeline, "lookup"),
        pairs=partitions_of(pipeline, "tokens_times"),
        corpora=partitions_of(pipeline, "documents"),
        tasks=partitions_of(pipeline, "labels"),
    )


def partitions_of(pipeline: Pipeline, asset: str) -> dg.StaticPartitionsDefinition:
    """An asset has one partition for each step of its name."""
    return dg.StaticPartitionsDefinition(pipeline.partitions(asset))
