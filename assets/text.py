"""The assets of a corpus: its documents, words and subwords."""

import dagster as dg
from tokenloom.assets.graph import Job, ProjectGraph, Result
from tokenloom.assets.history import ObservedInputs

# The assets of a job must have the same partitions, and only some corpora have subwords.
_BUNDLE = Job("bundle_corpus", "Clean one corpus and split it into words.")
_TRAIN = Job("train_subwords", "Train one corpus's own subword tokenizer.")
_ENCODE = Job("bundle_subwords", "Encode one corpus's cleaned text with its subword tokenizer.")
_ALIGN = Job("align_corpus", "Align the levels of one corpus.")
_FILES = ObservedInputs(
    "document_files",
    "corpora",
    "The files and settings that a corpus's documents come from.",
    shared=False,
)
_INPUTS = ObservedInputs(
    "corpus_inputs", "corpora", "The settings and data behind a corpus's words and subwords."
)


def text_assets(project: ProjectGraph) -> list[dg.AssetsDefinition]:
    @dg.asset(**project.options("documents", _BUNDLE, _FILES), kinds={"parquet"})
    def documents(context: dg.AssetExecutionContext) -> Result:
        """A corpus's raw and cleaned texts, and the map between them."""
        return project.materialize(context)

    @dg.asset(**project.options("word_bundle", _BUNDLE, _INPUTS), kinds={"parquet"})
    def word_bundle(context: dg.AssetExecutionContext) -> Result:
        """Each document's words with their raw spans, and the vocabulary."""
        return project.materialize(context)

    @dg.asset(**project.options("subword_tokenizer", _TRAIN, _INPUTS), kinds={"json"})
    def subword_tokenizer(context: dg.AssetExecutionContext) -> Result:
        """A `tokenizer.json`, learned from training documents only."""
        return project.materialize(context)

    @dg.asset(**project.options("subword_bundle", _ENCODE, _INPUTS), kinds={"parquet"})
    def subword_bundle(context: dg.AssetExecutionContext) -> Result:
        """Each document's subwords with their raw spans and masks."""
        return project.materialize(context)

    @dg.asset(**project.options("alignments", _ALIGN, _INPUTS), kinds={"parquet"})
    def alignments(context: dg.AssetExecutionContext) -> Result:
        """For each subword, word and sentence, the unit that holds it."""
        return project.materialize(context)

    return [documents, word_bundle, subword_tokenizer, subword_bundle, alignments]
