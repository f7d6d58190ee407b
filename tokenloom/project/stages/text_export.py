"""`text_export`: a corpus's tokens as tensors."""

from typing import TYPE_CHECKING

from tokenloom.io.publishing import Staging
from tokenloom.project.stage import PartitionKey, Stage, Step, StepResult
from tokenloom.support.compute import Compute

if TYPE_CHECKING:
    from tokenloom.project.pipeline import Pipeline


def _export_step(pipeline: "Pipeline", key: PartitionKey) -> Step | None:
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


TEXT_EXPORT = Stage(
    name="text_export",
    version=1,
    partitions="corpora",
    folder="corpora/{}/export",
    main_file="subjects.parquet",
    make_step=_export_step,
    columns={
        "subject_id": "The document's id.",
        "split": "Only `train` is learned from.",
        "length": "The document's number of tokens, with the one that ends it.",
        "row": "The document's index in its split's tensors.",
    },
)
