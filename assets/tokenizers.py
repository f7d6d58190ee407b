"""The assets of an event tokenizer: its bins and its words."""

import dagster as dg
from tokenloom.assets.graph import Job, ProjectGraph, Result
from tokenloom.assets.history import ObservedInputs

_LEARN = Job("learn_tokenizer", "Learn one tokenizer's bins and words from its training subjects.")
_INPUTS = ObservedInputs(
    "tokenizer_inputs", "tokenizers", "The settings and data that a tokenizer is learned from."
)


def tokenizer_assets(project: ProjectGraph) -> list[dg.AssetsDefinition]:
    @dg.asset(**project.options("bins", _LEARN, _INPUTS), kinds={"parquet"})
    def bins(context: dg.AssetExecutionContext) -> Result:
        """Quantile cut points for each numeric code, from training subjects only."""
        return project.materialize(context)

    @dg.asset(**project.options("lookup", _LEARN, _INPUTS), kinds={"parquet"})
    def lookup(context: dg.AssetExecutionContext) -> Result:
        """The training subjects' words with their tokens, and `tokenizer.yaml`."""
        return project.materialize(context)

    return [bins, lookup]
