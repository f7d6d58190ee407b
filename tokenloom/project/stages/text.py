"""A corpus: its documents, its bundles of words and subwords, its tokenizer and alignments."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.parquet as pq

from tokenloom.io.object_storage import SourcePath, is_inside
from tokenloom.io.publishing import Staging
from tokenloom.project.inspection import of_all, owners, same_lengths, spread_rows
from tokenloom.project.manifest import Manifest, fingerprint
from tokenloom.project.stage import PartitionKey, Stage, StageCheck, Step, StepResult, Verdict
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, ignoring_bad_input
from tokenloom.support.notices import plural

if TYPE_CHECKING:
    from tokenloom.project.file.config import CorpusConfig
    from tokenloom.project.pipeline import Pipeline
    from tokenloom.text.documents.subjects import SubjectReader
    from tokenloom.text.subword_options import SubwordOptions

_READING_KEYS = ("text_column", "id_column", "split_column", "encoding")
_MOST_UNKNOWN = 0.01
_TOKEN_COLUMNS = {
    "document_id": "The document's id.",
    "split": "Only `train` is learned from.",
    "tokens": "The tokens in order.",
    "starts": "Where each token starts in the cleaned text.",
    "ends": "Where each token ends in the cleaned text.",
    "raw_starts": "Where each token starts in the raw text.",
    "raw_ends": "Where each token ends in the raw text.",
    "is_added": "1 for a token that stands for no text, such as `[CLS]`.",
}


def _documents_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """A corpus's raw and cleaned texts, and the map between them."""
    from tokenloom.text import jobs
    from tokenloom.text.config import CLEANING_KEYS, config_as_json
    from tokenloom.text.documents import source_files
    from tokenloom.text.documents.losses import watched_losses

    corpus = pipeline.config.corpora[key.name]
    folder = pipeline.stored("documents", key.name).folder

    def build(staging: Staging, compute: Compute) -> StepResult:
        if any(is_inside(path, folder) for path in source_files(corpus.source)):
            raise TokenloomError(
                f"The source {corpus.source} takes in the outputs in {folder}. "
                "Narrow it, or choose another output."
            )
        path, config = staging.path(DOCUMENTS.main_file), corpus.config
        if corpus.dataset:  # the splits are then not in the source
            config = config.model_copy(update={"split_column": None})
        subjects = _subject_reader(pipeline, corpus)
        result = jobs.write_documents(corpus.source, config, path, compute, subjects)
        copies = jobs.stage_copies(
            corpus.config, staging, compute, listed_in="the SQL view `copies`"
        )
        return StepResult(result.counts | copies.counts, result.notices + copies.notices)

    every = config_as_json(corpus.config)
    settings = {name: every[name] for name in (*_READING_KEYS, *CLEANING_KEYS)}
    if watched_losses(corpus.config):
        # The warning is stored with the output, so choosing the default must count as a change.
        settings["warns_of"] = watched_losses(corpus.config)
    return Step(
        DOCUMENTS,
        key.name,
        pipeline.output,
        build,
        sources=partial(_named_files, corpus.source),
        settings=settings | (asdict(corpus.subjects) if corpus.subjects else {}),
        upstream=pipeline.dataset_steps(corpus.dataset) if corpus.dataset else (),
    )


def _named_files(source: SourcePath) -> dict[str, SourcePath]:
    """The source's files, under names that hold when the project moves."""
    from tokenloom.text.documents.finding import find_files

    files = []
    with ignoring_bad_input():  # what is wrong with the source is for the run to say
        files = find_files([source])
    # These names reach Dagster, and the name of a text file is its document's id.
    return {
        f"source {fingerprint(f.name)[:16] if f.kind == 'text' else f.name}": f.path for f in files
    }


def _subject_reader(pipeline: "Pipeline", corpus: "CorpusConfig") -> "SubjectReader | None":
    from tokenloom.text.documents.subjects import SubjectReader

    if corpus.subjects is None:
        return None
    with pipeline.stored_datasets([corpus.dataset] if corpus.dataset else []) as datasets:
        return SubjectReader(corpus.source, corpus.subjects, next(iter(datasets), None))


def _no_copies(_: Step, manifest: Manifest) -> Verdict:
    if "copies" not in manifest.counts:
        return True, "The corpus has no splits, so nothing was compared."
    names = ("copies", "exact_copies", "compared_with_train", "too_short_to_compare")
    copies, exact, compared, too_short = (int(manifest.counts[name]) for name in names)
    found = (
        f"Copies of a training document: {copies:,} of {plural(compared, 'document')} outside train"
    )
    found += f", {exact:,} of them word for word. The view `copies` lists them." if copies else "."
    return not copies, found + (f" Too short to compare: {too_short:,} more." if too_short else "")


DOCUMENTS = Stage(
    name="documents",
    version=2,
    partitions="corpora",
    folder="corpora/{}",
    main_file="documents.parquet",
    make_step=_documents_step,
    columns={
        "document_id": "The document's id.",
        "text": "The raw text.",
        "split": "Only `train` is learned from.",
        "cleaned": "The text after cleaning.",
        "raw_length": "The raw text's length in characters.",
        "subject_id": "Whom the document is about.",
        "time": "When the document was written, if it has a time.",
    },
    checks=[
        StageCheck(
            "no_copies_of_train",
            "No document outside `train` repeats a training document, exactly or nearly.",
            _no_copies,
        )
    ],
    views="corpora",
    warns_for_readers=True,
)


def _word_bundle_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """Each document's words with their raw spans, and the vocabulary."""
    from tokenloom.text import jobs
    from tokenloom.text.config import config_as_json

    config = pipeline.config.corpora[key.name].config
    documents = pipeline.step("documents", key.name)

    def build(staging: Staging, compute: Compute) -> StepResult:
        result = jobs.write_word_bundle(documents.file, config, staging, compute)
        return StepResult(result.counts, result.notices)

    return Step(
        WORD_BUNDLE,
        key.name,
        pipeline.output,
        build,
        settings={name: v for name, v in config_as_json(config).items() if name != "subword"},
        upstream=[documents],
        read_with=[documents],
    )


def _subword_tokenizer_step(pipeline: "Pipeline", key: PartitionKey) -> Step | None:
    """A `tokenizer.json`, learned from training documents only."""
    from tokenloom.text import jobs

    corpus, documents = pipeline.config.corpora[key.name], pipeline.step("documents", key.name)
    if (training := corpus.train_tokenizer) is None:
        return None

    def build(staging: Staging, compute: Compute) -> StepResult:
        path = staging.path(SUBWORD_TOKENIZER.main_file)
        result = jobs.write_trained_tokenizer(
            documents.file, corpus.config, training, path, compute
        )
        return StepResult(result.counts, result.notices)

    settings = training.model_dump(mode="json")
    return Step(
        SUBWORD_TOKENIZER, key.name, pipeline.output, build, settings=settings, upstream=[documents]
    )


def _subword_bundle_step(pipeline: "Pipeline", key: PartitionKey) -> Step | None:
    """Each document's subwords with their raw spans and masks."""
    from tokenloom.text import jobs
    from tokenloom.text.config import config_as_json
    from tokenloom.text.subwords.loading import tokenizer_files

    corpus, documents = pipeline.config.corpora[key.name], pipeline.step("documents", key.name)
    if (options := corpus.config.subword) is None:
        return None
    if trained := pipeline.find("subword_tokenizer", key.name):
        options = options.model_copy(update={"source": trained.file})
    config = corpus.config.model_copy(update={"subword": options})

    def build(staging: Staging, compute: Compute) -> StepResult:
        result = jobs.write_subword_bundle(documents.file, config, staging, compute)
        return StepResult({**result.counts, **subword_rates(result.counts)}, result.notices)

    def sources() -> dict[str, Path]:
        # Training Unigram again gives another file, so what was trained counts, not only how.
        files = tokenizer_files(options.source, options.format)
        files += [trained.manifest_path] if trained else []
        return {f"tokenizer file {n} ({path.name})": path for n, path in enumerate(files, 1)}

    settings = config_as_json(config) | {"subword": _without_paths(options)}
    if jobs.loses_punctuation_unasked(config):
        # The warning is stored with the output, so choosing the default must count as a change.
        settings["cleaning_profile"] = None
    upstream = [documents, trained] if trained else [documents]
    return Step(
        SUBWORD_BUNDLE, key.name, pipeline.output, build, sources, settings, upstream, upstream
    )


def _alignments_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """For each subword, word and sentence, the unit that holds it."""
    from tokenloom.text import jobs

    words = pipeline.step("word_bundle", key.name)
    subwords = pipeline.find("subword_bundle", key.name)

    def build(staging: Staging, compute: Compute) -> StepResult:
        path, pieces = staging.path(ALIGNMENTS.main_file), subwords.folder if subwords else None
        result = jobs.write_alignments(words.folder, path, compute, pieces)
        return StepResult(result.counts, result.notices)

    bundles = [words, subwords] if subwords else [words]
    return Step(ALIGNMENTS, key.name, pipeline.output, build, upstream=bundles, read_with=bundles)


def subword_rates(counts: Mapping[str, float]) -> dict[str, float]:
    """How well a tokenizer fits a corpus. Added tokens, such as [CLS], are left out."""
    pieces = counts["subwords"] - counts["added_tokens"]
    return {
        "unknown_rate": counts["unknown_subwords"] / max(pieces, 1),
        "pieces_per_word": pieces / max(counts["whitespace_words"], 1),
    }


def _without_paths(options: "SubwordOptions") -> dict[str, Any]:
    """The options as settings. Files count by their contents, so that a project can move."""
    from tokenloom.text.subword_options import FilesSpec, options_as_json, paths_of

    settings = options_as_json(options)
    if isinstance(options.source, FilesSpec):
        settings["source"] |= dict.fromkeys(paths_of(options.source))
    elif isinstance(options.source, Path):
        settings["source"] = None
    return settings


def _bundle_offsets(step: Step, _: Manifest) -> Verdict:
    path, seen = step.file, 0
    for first, batch in spread_rows(path, ["tokens", "raw_starts", "raw_ends"]):
        seen += len(batch)
        if not same_lengths(batch):
            return False, "A document has other numbers of tokens and of spans."
        lengths = _raw_lengths(step.input("documents").file, first, len(batch))
        starts, ends = (batch[name].flatten().to_numpy() for name in ("raw_starts", "raw_ends"))
        if ((starts < 0) | (starts > ends) | (ends > lengths[owners(batch["tokens"])])).any():
            return False, "A span is reversed, or lies outside its document's raw text."
    checked = of_all(seen, pq.read_metadata(path).num_rows, "documents")
    return True, f"Every span lies within the raw text in {checked}."


def _unknown_subwords(_: Step, manifest: Manifest) -> Verdict:
    rate = manifest.counts["unknown_rate"]
    return rate <= _MOST_UNKNOWN, f"{rate:.2%} of the subwords are unknown."


def _raw_lengths(documents: Path, first: int, count: int) -> np.ndarray:
    """The lengths of `count` raw texts. A bundle has its documents' rows, in their order."""
    lengths = pq.read_table(documents, columns=["raw_length"])["raw_length"]
    return np.asarray(lengths.slice(first, count))


_OFFSETS = StageCheck(
    "bundle_offsets",
    "Each token has a span that lies within its document's raw text.",
    _bundle_offsets,
)

WORD_BUNDLE = Stage(
    name="word_bundle",
    version=1,
    partitions="corpora",
    folder="corpora/{}",
    main_file="word.parquet",
    make_step=_word_bundle_step,
    columns=_TOKEN_COLUMNS,
    checks=[_OFFSETS],
    views="levels",
    level="word",
)

SUBWORD_TOKENIZER = Stage(
    name="subword_tokenizer",
    version=1,
    partitions="corpora",
    folder="corpora/{}/tokenizer",
    main_file="tokenizer.json",
    make_step=_subword_tokenizer_step,
)

SUBWORD_BUNDLE = Stage(
    name="subword_bundle",
    version=2,
    partitions="corpora",
    folder="corpora/{}/subwords",
    main_file="subword.parquet",
    make_step=_subword_bundle_step,
    columns=_TOKEN_COLUMNS,
    checks=[
        _OFFSETS,
        StageCheck(
            "unknown_rate",
            f"At most {_MOST_UNKNOWN:.0%} of the subwords are unknown.",
            _unknown_subwords,
        ),
    ],
    views="levels",
    level="subword",
)

ALIGNMENTS = Stage(
    name="alignments",
    version=1,
    partitions="corpora",
    folder="corpora/{}",
    main_file="alignments.parquet",
    make_step=_alignments_step,
    columns={
        "document_id": "The document's id.",
        "source_level": "The level whose units are aligned.",
        "target_level": "The level that they are aligned to.",
        "targets": "For each source unit, the target unit that holds it.",
    },
    views="aligned",
)
