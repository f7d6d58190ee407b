"""The steps from a corpus's files to its bundle. All of them write to the corpus's one folder."""

from pathlib import Path

from tokenloom.project.corpora import CorpusPlan
from tokenloom.project.project_file import Plan
from tokenloom.project.step import Made, Step
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.publishing import Staging
from tokenloom.text import jobs
from tokenloom.text.config import CLEANING_KEYS
from tokenloom.text.documents import source_files

DOCUMENTS_FILE = "documents.parquet"
ALIGNMENTS_FILE = "alignments.parquet"

# Each level of tokens, and the step that writes it.
LEVEL_STEPS = {"word": "word_bundle"}

_READING_KEYS = ("text_column", "id_column", "split_column", "encoding")


def text_steps(plan: Plan) -> list[Step]:
    """Every step comes after those that it depends on."""
    steps = []
    for name, corpus in plan.corpora.items():
        documents = _documents(name, corpus, plan.output / "corpora" / name)
        bundles = [_word_bundle(corpus, documents)]
        steps += [documents, *bundles, _alignments(bundles)]
    return steps


def _documents(name: str, corpus: CorpusPlan, folder: Path) -> Step:
    def build(staging: Staging, compute: Compute) -> Made:
        if any(path.resolve().is_relative_to(folder) for path in source_files(corpus.source)):
            raise TokenloomError(
                f"The source {corpus.source} takes in the outputs in {folder}. "
                "Narrow it, or choose another output."
            )
        path = staging.path(DOCUMENTS_FILE)
        return _made(jobs.write_documents(corpus.source, corpus.config, path, compute))

    every = corpus.config.as_json()
    settings = {key: every[key] for key in (*_READING_KEYS, *CLEANING_KEYS)}
    return Step(
        "documents", name, folder, build, version=1, sources=corpus.named_files, settings=settings
    )


def _word_bundle(corpus: CorpusPlan, documents: Step) -> Step:
    def build(staging: Staging, compute: Compute) -> Made:
        path = documents.folder / DOCUMENTS_FILE
        return _made(jobs.write_word_bundle(path, corpus.config, staging, compute))

    return Step(
        "word_bundle",
        documents.partition,
        documents.folder,
        build,
        version=1,
        settings=corpus.config.as_json(),
        upstream=[documents],
        read_with=[documents],
    )


def _alignments(bundles: list[Step]) -> Step:
    name, folder = bundles[0].partition, bundles[0].folder

    def build(staging: Staging, compute: Compute) -> Made:
        return _made(jobs.write_alignments(folder, staging.path(ALIGNMENTS_FILE), compute))

    return Step("alignments", name, folder, build, version=1, upstream=bundles, read_with=bundles)


def _made(result: jobs.Result) -> Made:
    return Made(result.counts, result.notices)
