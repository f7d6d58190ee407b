"""Our own assets, downstream of Tokenloom's."""

from pathlib import Path

import dagster as dg
from tokenloom.assets.definitions import project_partitions
from tokenloom.resources.duckdb import DuckDBResource

from next_token import bigram
from tokenloom import TimelineDataset

# The project that study/defs.yaml names. A pair is a dataset under a tokenizer.
PAIRS = project_partitions(Path(__file__).parents[3] / "study").pairs


class TrainingConfig(dg.Config):
    steps: int = 500


@dg.asset(partitions_def=PAIRS, group_name="modelling", kinds={"numpy"})
def model(
    config: TrainingConfig, training_export: TimelineDataset
) -> dg.MaterializeResult[bigram.Bigram]:
    """A next-token model, trained on the training split."""
    trained = bigram.train(training_export, config.steps)
    return dg.MaterializeResult(
        value=trained, metadata={"training_loss": trained.loss(training_export)}
    )


@dg.asset(
    partitions_def=PAIRS,
    group_name="modelling",
    kinds={"numpy"},
    ins={"held_out": dg.AssetIn("training_export", metadata={"split": "held_out"})},
)
def evaluation(model: bigram.Bigram, held_out: TimelineDataset) -> dg.MaterializeResult[None]:
    """The model's loss on held-out subjects, beside that of guessing by frequency."""
    if model.tokenizer_fingerprint != held_out.fingerprint:
        raise dg.Failure("The tokenizer has changed since training. Materialise model again.")
    losses = {"held_out_loss": model.loss(held_out), "unigram_loss": model.unigram_loss(held_out)}
    return dg.MaterializeResult(metadata=losses)


@dg.asset(deps=["tokens_times"], group_name="modelling", kinds={"duckdb"})
def token_counts(tokenloom_duckdb: DuckDBResource) -> dg.MaterializeResult[None]:
    """How many tokens each pair has, by SQL on the project's views."""
    counts = tokenloom_duckdb.sql(
        "SELECT dataset || '@' || tokenizer, count(*) FROM tokens GROUP BY ALL ORDER BY ALL"
    )
    return dg.MaterializeResult(metadata=dict(counts.iter_rows()))
