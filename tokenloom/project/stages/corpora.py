"""The steps from a corpus's files to its bundles. All of them share one cleaned text."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tokenloom.io.publishing import Staging
from tokenloom.project.file.config import CorpusConfig, ProjectConfig
from tokenloom.project.outputs.fingerprints import fingerprint
from tokenloom.project.outputs.layout import Output
from tokenloom.project.stages.rates import subword_rates
from tokenloom.project.stages.step import Step, StepResult
from tokenloom.project.stages.stored_datasets import stored_datasets
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text import jobs
from tokenloom.text.config import CLEANING_KEYS, config_as_json
from tokenloom.text.documents import source_files
from tokenloom.text.documents.finding import find_files
from tokenloom.text.documents.subjects import SubjectReader
from tokenloom.text.stored import DOCUMENTS_FILE
from tokenloom.text.subword_options import FilesSpec, SubwordOptions, options_as_json, paths_of
from tokenloom.text.subwords.files import local_files
from tokenloom.text.training import TrainingSettings

ALIGNMENTS_FILE = "alignments.parquet"
TOKENIZER_FILE = "tokenizer.json"

_READING_KEYS = ("text_column", "id_column", "split_column", "encoding")


def corpus_steps(plan: ProjectConfig, datasets: Mapping[str, Sequence[Step]]) -> list[Step]:
    """Every step comes after those that it depends on."""
    steps: list[Step] = []
    for name, corpus in plan.corpora.items():
        documents = _documents(plan, name, datasets[corpus.dataset] if corpus.dataset else ())
        words = _word_bundle(corpus, documents)
        training, options = corpus.training, corpus.config.subword
        trained = _subword_tokenizer(corpus, training, documents) if training else None
        subwords = _subword_bundle(corpus, options, documents, trained) if options else None
        steps += filter(None, [documents, words, trained, subwords, _alignments(words, subwords)])
    return steps


def _documents(plan: ProjectConfig, name: str, data: Sequence[Step]) -> Step:
    corpus, folder = plan.corpora[name], Output("documents", name, plan.output).folder

    def build(staging: Staging, compute: Compute) -> StepResult:
        if any(path.resolve().is_relative_to(folder) for path in source_files(corpus.source)):
            raise TokenloomError(
                f"The source {corpus.source} takes in the outputs in {folder}. "
                "Narrow it, or choose another output."
            )
        path, config = staging.path(DOCUMENTS_FILE), corpus.config
        if corpus.dataset:  # the splits are then not in the source
            config = config.model_copy(update={"split_column": None})
        subjects = _subject_reader(plan, corpus)
        return _made(jobs.write_documents(corpus.source, config, path, compute, subjects))

    every = config_as_json(corpus.config)
    settings = {key: every[key] for key in (*_READING_KEYS, *CLEANING_KEYS)}
    return Step(
        "documents",
        name,
        plan.output,
        build,
        version=2,
        sources=partial(_named_files, corpus.source),
        settings=settings | (asdict(corpus.subjects) if corpus.subjects else {}),
        upstream=data,
    )


def _named_files(source: Path) -> dict[str, Path]:
    """The source's files, under names that hold when the project moves."""
    try:
        files = find_files([source])
    except (TokenloomError, OSError):
        return {}  # what is wrong with the source is for the run to say
    # These names reach Dagster, and the name of a text file is its document's id.
    return {
        f"source {fingerprint(f.name)[:16] if f.kind == 'text' else f.name}": f.path for f in files
    }


def _subject_reader(plan: ProjectConfig, corpus: CorpusConfig) -> SubjectReader | None:
    if corpus.subjects is None:
        return None
    with stored_datasets(plan, [corpus.dataset] if corpus.dataset else []) as datasets:
        return SubjectReader(corpus.source, corpus.subjects, next(iter(datasets), None))


def _word_bundle(corpus: CorpusConfig, documents: Step) -> Step:
    def build(staging: Staging, compute: Compute) -> StepResult:
        path = documents.folder / DOCUMENTS_FILE
        return _made(jobs.write_word_bundle(path, corpus.config, staging, compute))

    return Step(
        "word_bundle",
        documents.partition,
        documents.root,
        build,
        version=1,
        settings={
            key: value for key, value in config_as_json(corpus.config).items() if key != "subword"
        },
        upstream=[documents],
        read_with=[documents],
    )


def _subword_tokenizer(corpus: CorpusConfig, training: TrainingSettings, documents: Step) -> Step:
    def build(staging: Staging, compute: Compute) -> StepResult:
        texts, path = documents.folder / DOCUMENTS_FILE, staging.path(TOKENIZER_FILE)
        return _made(jobs.write_trained_tokenizer(texts, corpus.config, training, path, compute))

    return Step(
        "subword_tokenizer",
        documents.partition,
        documents.root,
        build,
        version=1,
        settings=training.model_dump(mode="json"),
        upstream=[documents],
    )


def _subword_bundle(
    corpus: CorpusConfig, options: SubwordOptions, documents: Step, trained: Step | None
) -> Step:
    if trained:
        options = options.model_copy(update={"source": trained.folder / TOKENIZER_FILE})
    config = corpus.config.model_copy(update={"subword": options})

    def build(staging: Staging, compute: Compute) -> StepResult:
        path = documents.folder / DOCUMENTS_FILE
        result = jobs.write_subword_bundle(path, config, staging, compute)
        return StepResult({**result.counts, **subword_rates(result.counts)}, result.notices)

    def sources() -> dict[str, Path]:
        # Training Unigram again gives another file, so what was trained counts, not only how.
        files = [*local_files(options.source), *([trained.manifest_path] if trained else [])]
        return {f"tokenizer file {n} ({path.name})": path for n, path in enumerate(files, 1)}

    settings = config_as_json(config) | {"subword": _without_paths(options)}
    if jobs.loses_punctuation_unasked(config):
        # The warning is stored with the output, so choosing the default must count as a change.
        settings["cleaning_profile"] = None
    upstream = [documents, trained] if trained else [documents]
    return Step(
        "subword_bundle",
        documents.partition,
        documents.root,
        build,
        version=1,
        sources=sources,
        settings=settings,
        upstream=upstream,
        read_with=upstream,
    )


def _without_paths(options: SubwordOptions) -> dict[str, Any]:
    """The files' contents stand for them, so that a project can move."""
    settings = options_as_json(options)
    if isinstance(options.source, FilesSpec):
        settings["source"] |= dict.fromkeys(paths_of(options.source))
    elif isinstance(options.source, Path):
        settings["source"] = None
    return settings


def _alignments(words: Step, subwords: Step | None) -> Step:
    name, folder = words.partition, words.folder
    bundles = [words, subwords] if subwords else [words]

    def build(staging: Staging, compute: Compute) -> StepResult:
        path, pieces = staging.path(ALIGNMENTS_FILE), subwords.folder if subwords else None
        return _made(jobs.write_alignments(folder, path, compute, pieces))

    return Step(
        "alignments", name, words.root, build, version=1, upstream=bundles, read_with=bundles
    )


def _made(result: jobs.Result) -> StepResult:
    return StepResult(result.counts, result.notices)
