"""The assets that a model trains on: tensors and labels."""

import dagster as dg
from tokenloom.assets.graph import Job, ProjectGraph, Result
from tokenloom.assets.history import ObservedInputs
from tokenloom.assets.timelines import TOKENIZE

_LABEL = Job(
    "label_timelines",
    "Find a task's prediction times in one pair's timelines, and label each.",
)
_INPUTS = ObservedInputs(
    "training_inputs", "training", "The settings and data behind an export or a task's labels."
)
_EXPORT_CORPUS = Job("export_corpus", "Write one corpus's tokens as tensors.")
_TEXT_INPUTS = ObservedInputs(
    "text_export_inputs", "training", "The settings and data behind a corpus's export."
)


def training_assets(project: ProjectGraph) -> list[dg.AssetsDefinition]:
    @dg.asset(**project.options("training_export", TOKENIZE, _INPUTS), kinds={"safetensors"})
    def training_export(context: dg.AssetExecutionContext) -> Result:
        """Each split's timelines as tensors, with a `tokenizer.json`."""
        return project.materialize(context)

    @dg.asset(**project.options("labels", _LABEL, _INPUTS), kinds={"parquet"})
    def labels(context: dg.AssetExecutionContext) -> Result:
        """A task's labels, each with the number of tokens before its prediction time."""
        return project.materialize(context)

    @dg.asset(**project.options("text_export", _EXPORT_CORPUS, _TEXT_INPUTS), kinds={"safetensors"})
    def text_export(context: dg.AssetExecutionContext) -> Result:
        """Each split's documents as tensors, with end-of-text tokens and a `tokenizer.json`."""
        return project.materialize(context)

    return [training_export, labels, text_export]
