"""The asset that a language model trains on: a corpus's tokens as tensors."""

import dagster as dg
from tokenloom.assets.graph import Job, ProjectGraph, Result
from tokenloom.assets.history import ObservedInputs

_EXPORT = Job("export_corpus", "Write one corpus's tokens as tensors.")
_INPUTS = ObservedInputs(
    "text_export_inputs", "training", "The settings and data behind a corpus's export."
)


def text_export_assets(project: ProjectGraph) -> list[dg.AssetsDefinition]:
    @dg.asset(**project.options("text_export", _EXPORT, _INPUTS), kinds={"safetensors"})
    def text_export(context: dg.AssetExecutionContext) -> Result:
        """Each split's documents as tensors, with end-of-text tokens and a `tokenizer.json`."""
        return project.materialize(context)

    return [text_export]
