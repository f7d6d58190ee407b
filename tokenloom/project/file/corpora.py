"""A corpus of the project file: where its documents are, and how they are read."""

from dataclasses import dataclass
from pathlib import Path

from tokenloom.project.file.configs import Corpus
from tokenloom.project.location import PROJECT_FILE, locate, spelled
from tokenloom.support.errors import TokenloomError
from tokenloom.text.config import PreprocessConfiguration, apply_profile, load_text_config
from tokenloom.text.documents.subjects import SubjectColumns
from tokenloom.text.subword_options import SubwordOptions, with_paths_from
from tokenloom.text.training import TrainingSettings


@dataclass(frozen=True)
class CorpusPlan:
    source: Path  # a file, folder or glob
    config: PreprocessConfiguration
    training: TrainingSettings | None  # for a subword tokenizer of its own
    dataset: str | None = None  # whose subjects give the documents their splits
    subjects: SubjectColumns | None = None


def plan_corpus(name: str, entry: Corpus, folder: Path) -> CorpusPlan:
    if isinstance(entry.config, str):
        config = load_text_config(locate(folder, entry.config))
    else:
        inline = entry.config.model_dump(exclude_unset=True) if entry.config else {}
        config = load_text_config(inline)
    place = f"{folder / PROJECT_FILE}: corpora.{name}"
    subword = _subword_options(entry, config.subword, place)
    columns = {"text_column", "id_column", "split_column"}
    changes = entry.model_dump(include=columns, exclude_none=True)
    if entry.dataset:
        if entry.split_column or config.split_column:
            raise TokenloomError(
                f"{place}: with a dataset, a document's split is its subject's, and split_column "
                "could say otherwise. Remove split_column."
            )
        changes["split_column"] = "split"  # of documents.parquet, which later steps learn from
    changes["subword"] = subword and with_paths_from(subword, folder)
    # Not resolved, since a file's own name gives its format and its document's id.
    source = spelled(folder, entry.source)
    subjects = None
    if entry.subject_column or entry.time_column:
        subjects = SubjectColumns(entry.subject_column, entry.time_column, entry.time_format)
    config = apply_profile(config.model_copy(update=changes))
    return CorpusPlan(source, config, entry.train_tokenizer, entry.dataset, subjects)


def _subword_options(
    entry: Corpus, given: SubwordOptions | None, place: str
) -> SubwordOptions | None:
    if entry.train_tokenizer is None:
        if given and given.source is None:
            raise TokenloomError(
                f"{place}: subword has no source. Name one, such as core_bpe_en or a file, "
                "or give the corpus a train_tokenizer."
            )
        return given
    for key in ("source", "format"):
        if given and getattr(given, key) is not None:
            raise TokenloomError(
                f"{place}: train_tokenizer makes the corpus's tokenizer, and subword.{key} in "
                "its config is for an existing one. Remove one of the two."
            )
    return given or SubwordOptions()
