"""The assets of a pair, which is one tokenizer applied to one dataset."""

import dagster as dg
from tokenloom.assets.graph import Job, ProjectGraph, Result
from tokenloom.assets.history import ObservedInputs

TOKENIZE = Job(
    "tokenize_dataset",
    "Apply one tokenizer to one dataset, report how well it fits, and export it.",
)
_INPUTS = ObservedInputs(
    "timeline_inputs", "timelines", "The settings and data behind a pair's timelines and report."
)


def timeline_assets(project: ProjectGraph) -> list[dg.AssetsDefinition]:
    @dg.asset(**project.options("tokens_times", TOKENIZE, _INPUTS), kinds={"parquet"})
    def tokens_times(context: dg.AssetExecutionContext) -> Result:
        """One timeline of tokens and their times for each subject."""
        return project.materialize(context)

    @dg.asset(**project.options("transfer_report", TOKENIZE, _INPUTS), kinds={"json"})
    def transfer_report(context: dg.AssetExecutionContext) -> Result:
        """How well the tokenizer fits: unknown codes, units and bins."""
        return project.materialize(context)

    return [tokens_times, transfer_report]
