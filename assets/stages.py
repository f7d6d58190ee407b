"""The assets by name, in the stages that share a set of partitions and a job."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    group: str
    job: str
    purpose: str
    assets: Mapping[str, str]  # the name of a library step, and its description


# Assets that are shown apart from the rest of their stage.
GROUPS = {"training_export": "training"}
# Assets whose main file is not Parquet.
KINDS = {"subword_tokenizer": "json", "transfer_report": "json", "training_export": "safetensors"}

# In the order in which they can run.
STAGES = (
    Stage(
        group="datasets",
        job="ingest_dataset",
        purpose="Collate or import one dataset's events and splits.",
        assets={
            "meds": "A dataset's events, from raw tables, a MEDS folder or collated files.",
            "subject_splits": "Each subject's split. Only `train` subjects are learned from.",
        },
    ),
    Stage(
        group="corpora",
        job="bundle_corpus",
        purpose="Clean one corpus and split it into words.",
        assets={
            "documents": "A corpus's raw and cleaned texts, and the map between them.",
            "word_bundle": "Each document's words with their raw spans, and the vocabulary.",
        },
    ),
    # Only some corpora have these two, and the assets of a job must have the same partitions.
    Stage(
        group="corpora",
        job="train_subwords",
        purpose="Train one corpus's own subword tokenizer.",
        assets={"subword_tokenizer": "A `tokenizer.json`, learned from training documents only."},
    ),
    Stage(
        group="corpora",
        job="bundle_subwords",
        purpose="Encode one corpus's cleaned text with its subword tokenizer.",
        assets={"subword_bundle": "Each document's subwords with their raw spans and masks."},
    ),
    Stage(
        group="corpora",
        job="align_corpus",
        purpose="Align the levels of one corpus.",
        assets={"alignments": "For each subword, word and sentence, the unit that holds it."},
    ),
    Stage(
        group="tokenizers",
        job="learn_tokenizer",
        purpose="Learn one tokenizer's bins and words from its training subjects.",
        assets={
            "bins": "Quantile cut points for each numeric code, from training subjects only.",
            "lookup": "The training subjects' words with their tokens, and `tokenizer.yaml`.",
        },
    ),
    Stage(
        group="timelines",
        job="tokenize_dataset",
        purpose="Apply one tokenizer to one dataset, report how well it fits, and export it.",
        assets={
            "tokens_times": "One timeline of tokens and their times for each subject.",
            "transfer_report": "How well the tokenizer fits: unknown codes, units and bins.",
            "training_export": "Each split's timelines as tensors, with a `tokenizer.json`.",
        },
    ),
    Stage(
        group="training",
        job="label_timelines",
        purpose="Cut one pair's timelines at a task's prediction time, and label what follows.",
        assets={"labels": "Each subject's past tokens at the cut, and the outcomes after it."},
    ),
)
