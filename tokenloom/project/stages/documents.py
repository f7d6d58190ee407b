"""`documents`: a corpus's raw and cleaned texts, which all of its bundles share."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tokenloom.io.publishing import Staging
from tokenloom.project.manifest import fingerprint
from tokenloom.project.stage import PartitionKey, Stage, Step, StepResult
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

if TYPE_CHECKING:
    from tokenloom.project.file.config import CorpusConfig
    from tokenloom.project.pipeline import Pipeline
    from tokenloom.text.documents.subjects import SubjectReader

_READING_KEYS = ("text_column", "id_column", "split_column", "encoding")


def _documents_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    from tokenloom.text import jobs
    from tokenloom.text.config import CLEANING_KEYS, config_as_json
    from tokenloom.text.documents import source_files

    corpus, folder = pipeline.plan.corpora[key.name], pipeline.stored("documents", key.name).folder

    def build(staging: Staging, compute: Compute) -> StepResult:
        if any(path.resolve().is_relative_to(folder) for path in source_files(corpus.source)):
            raise TokenloomError(
                f"The source {corpus.source} takes in the outputs in {folder}. "
                "Narrow it, or choose another output."
            )
        path, config = staging.path(DOCUMENTS.main_file), corpus.config
        if corpus.dataset:  # the splits are then not in the source
            config = config.model_copy(update={"split_column": None})
        subjects = _subject_reader(pipeline, corpus)
        result = jobs.write_documents(corpus.source, config, path, compute, subjects)
        return StepResult(result.counts, result.notices)

    every = config_as_json(corpus.config)
    settings = {name: every[name] for name in (*_READING_KEYS, *CLEANING_KEYS)}
    return Step(
        DOCUMENTS,
        key.name,
        pipeline.output,
        build,
        sources=partial(_named_files, corpus.source),
        settings=settings | (asdict(corpus.subjects) if corpus.subjects else {}),
        upstream=pipeline.dataset_steps(corpus.dataset) if corpus.dataset else (),
    )


def _named_files(source: Path) -> dict[str, Path]:
    """The source's files, under names that hold when the project moves."""
    from tokenloom.text.documents.finding import find_files

    try:
        files = find_files([source])
    except (TokenloomError, OSError):
        return {}  # what is wrong with the source is for the run to say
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


DOCUMENTS = Stage(
    name="documents",
    version=2,
    description="A corpus's raw and cleaned texts, and the map between them.",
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
    views="corpora",
    warns_for_readers=True,
)
