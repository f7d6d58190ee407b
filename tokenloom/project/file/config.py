"""The full reading of the project file: its outline, with every config checked and loaded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    create_model,
    field_validator,
    model_validator,
)

from tokenloom.config.settings import Integer, Settings
from tokenloom.config.values import ProjectPath, parse_cron, parse_size
from tokenloom.events.settings import PRESETS, TokenizerSettings, load_settings
from tokenloom.events.transfer.report import Thresholds
from tokenloom.io.object_storage import SourcePath
from tokenloom.project.file.outline import (
    CorpusEntry,
    Outline,
    Section,
    SourceFolder,
    TaskEntry,
    TokenizerEntry,
)
from tokenloom.sources.collated import CollatedSource
from tokenloom.sources.config import zone_name
from tokenloom.sources.meds.importing import MedsSource
from tokenloom.sources.source import Source
from tokenloom.sources.tables import TablesSource
from tokenloom.support.cluster import parse_address
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.text.config import PreprocessConfiguration, apply_profile, load_text_config
from tokenloom.text.documents.subjects import SubjectColumns
from tokenloom.text.subword_options import SubwordOptions, with_paths_from
from tokenloom.text.training import TrainingSettings
from tokenloom.training.labels.settings import Winnowing, load_winnowing
from tokenloom.training.tasks.aces import AcesTask, read_task
from tokenloom.training.tasks.label_files import LabelFiles

SOURCES: tuple[type[Source], ...] = (TablesSource, MedsSource, CollatedSource)
"""Every kind of source that a dataset can have."""


def source_keys(kinds: Sequence[type[Source]] = SOURCES) -> str:
    """List the keys of sources in words: "tables, meds and collated"."""
    *others, last = (kind.key for kind in kinds)
    return f"{', '.join(others)} and {last}" if others else last


def _source_fields() -> Iterator[tuple[str, Any]]:
    for kind in SOURCES:
        description = f"{kind.description} It may be an s3://, gs:// or az:// URL."
        yield kind.key, (SourceFolder | None, Field(default=None, description=description))
        yield from ((name, (field.annotation, field)) for name, field in kind.options().items())


_SourceKeys = create_model("_SourceKeys", __base__=Settings, **dict(_source_fields()))


class DatasetConfig(_SourceKeys):  # type: ignore[misc, valid-type]
    """A dataset: the key of one source with its options, and perhaps a code map."""

    code_map: ProjectPath | None = None

    @cached_property
    def source(self) -> Source:
        """The source as it is, before any code map."""
        (kind,) = (kind for kind in SOURCES if getattr(self, kind.key))
        options = {name: getattr(self, name) for name in kind.options()}
        return kind.model_construct(folder=getattr(self, kind.key), **options)

    @model_validator(mode="after")
    def _check_keys_fit(self) -> Self:
        if sum(bool(getattr(self, kind.key)) for kind in SOURCES) != 1:
            raise ValueError(f"give exactly one of {source_keys()}")
        self.source.check_options()
        for name, field in _SourceKeys.model_fields.items():
            owners = [kind for kind in SOURCES if name in kind.options()]
            if owners and type(self.source) not in owners and getattr(self, name) != field.default:
                raise ValueError(f"{name} goes with {source_keys(owners)} only. Remove it")
        return self


@dataclass(frozen=True)
class Extends:
    base: str


class TokenizerConfig(TokenizerEntry):
    config: TokenizerSettings | ProjectPath | None = None
    transfer: Thresholds | None = None

    @field_validator("config", mode="before")
    @classmethod
    def _load_preset(cls, config: object) -> object:
        is_preset = isinstance(config, str) and config.lower() in PRESETS
        return load_settings(str(config)) if is_preset else config

    @cached_property
    def origin(self) -> TokenizerSettings | Extends | Path:
        """The settings to learn it with, the tokenizer that it extends, or its frozen file."""
        if self.frozen:
            return self.frozen
        if self.extends:
            return Extends(self.extends)
        if isinstance(self.config, Path):
            return load_settings(self.config)
        return self.config or TokenizerSettings()

    @property
    def thresholds(self) -> Thresholds:
        return self.transfer or Thresholds()


class _InlineTextConfig(PreprocessConfiguration):
    """A text config with the plain constructor, so that a mistake is reported at its line."""

    __init__ = Settings.__init__


class CorpusConfig(CorpusEntry):
    declared_config: _InlineTextConfig | ProjectPath | None = Field(default=None, alias="config")
    train_tokenizer: TrainingSettings | None = None

    @cached_property
    def config(self) -> PreprocessConfiguration:
        """The text config, with the corpus's columns and its cleaning profile applied."""
        columns = {"text_column", "id_column", "split_column"}
        changes = {name: value for name in columns if (value := getattr(self, name))}
        if self.dataset:
            changes["split_column"] = "split"  # of documents.parquet, which later steps learn from
        subword = self._loaded_config.subword or (self.train_tokenizer and SubwordOptions())
        changes["subword"] = subword and with_paths_from(subword, self._folder)
        return apply_profile(self._loaded_config.model_copy(update=changes))

    @property
    def has_subwords(self) -> bool:
        return self.config.subword is not None

    @property
    def subjects(self) -> SubjectColumns | None:
        if self.subject_column or self.time_column:
            return SubjectColumns(self.subject_column, self.time_column, self.time_format)
        return None

    def find_conflict(self) -> str | None:
        """Say where the corpus's own keys contradict its text config, if they do."""
        subword = self._loaded_config.subword
        if subword and subword.source is None and not self.train_tokenizer:
            return (
                "subword has no source. Name one, such as core_bpe_en or a file, "
                "or give the corpus a train_tokenizer."
            )
        for key in ("source", "format"):
            if subword and self.train_tokenizer and getattr(subword, key) is not None:
                return (
                    f"train_tokenizer makes the corpus's tokenizer, and subword.{key} in "
                    "its config is for an existing one. Remove one of the two."
                )
        if self.dataset and (self.split_column or self._loaded_config.split_column):
            return (
                "with a dataset, a document's split is its subject's, and split_column "
                "could say otherwise. Remove split_column."
            )
        return None

    @cached_property
    def _loaded_config(self) -> PreprocessConfiguration:
        if isinstance(config := self.declared_config, Path):
            return load_text_config(config)
        return load_text_config(config.model_dump(exclude_unset=True) if config else {})


class TaskConfig(TaskEntry):
    config: Winnowing | ProjectPath | None = None

    def load(self) -> Winnowing | AcesTask | LabelFiles:
        if self.aces:
            return read_task(self.aces, self.predicates)
        if self.labels:
            return LabelFiles(self.labels)
        return self.config if isinstance(self.config, Winnowing) else load_winnowing(self.config)


def _budget(typed: object) -> int:
    try:
        return Compute.within(memory=parse_size(typed)).memory
    except TokenloomError as error:
        raise ValueError(str(error)) from error


class ComputeEntry(Settings):
    threads: Annotated[Integer, Field(ge=1)] | None = None
    memory: Annotated[int, BeforeValidator(_budget, json_schema_input_type=int | str)] | None = None
    cluster: Annotated[str, AfterValidator(parse_address)] | None = None


class Schedule(Settings):
    cron: Annotated[str, BeforeValidator(parse_cron)]
    timezone: Annotated[str, AfterValidator(zone_name)] = "UTC"


class ProjectConfig(Outline):
    """All that the project file asks for, with defaults filled in and paths absolute."""

    datasets: Section[DatasetConfig] = Field(default_factory=dict)
    declared_tokenizers: Mapping[str, TokenizerConfig] | None = Field(None, alias="tokenizers")
    corpora: Section[CorpusConfig] = Field(default_factory=dict)
    declared_tasks: Section[TaskConfig] = Field(default_factory=dict, alias="tasks")
    declared_compute: ComputeEntry | None = Field(default=None, alias="compute")
    schedule: Schedule | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        project = super().read(folder)
        # Load the config files now, so that a mistake in one is refused before anything is built.
        _ = [dataset.source.event_settings() for dataset in project.datasets.values()]
        _ = [tokenizer.origin for tokenizer in project.tokenizers.values()]
        _ = project.tasks
        project._refuse(_corpus_problems(project))
        _ = [corpus.config for corpus in project.corpora.values()]
        return project

    @cached_property
    def tokenizers(self) -> Mapping[str, TokenizerConfig]:
        return self._complete(self.declared_tokenizers, TokenizerConfig)

    @cached_property
    def tasks(self) -> Mapping[str, Winnowing | AcesTask | LabelFiles]:
        return {name: task.load() for name, task in self.declared_tasks.items()}

    @property
    def compute(self) -> ComputeEntry:
        return self.declared_compute or ComputeEntry()

    def input_paths(self) -> dict[str, SourcePath | None]:
        paths: dict[str, SourcePath | None] = {}
        for name, dataset in self.datasets.items():
            paths[f"datasets.{name}.{dataset.source.key}"] = dataset.source.folder
            paths[f"datasets.{name}.code_map"] = dataset.code_map
        return paths | super().input_paths()


def load_project_config(folder: Path) -> ProjectConfig:
    """Read and check a project file, and the config files that it names."""
    return ProjectConfig.read(folder)


def _corpus_problems(project: ProjectConfig) -> Iterator[str]:
    """Find the mistakes that show only once the corpora's configs are loaded."""
    for name, corpus in project.corpora.items():
        if conflict := corpus.find_conflict():
            yield f"corpora.{name}: {conflict}"
        if corpus.dataset and corpus.dataset not in project.datasets:
            yield (
                f'corpora.{name}.dataset: there is no dataset "{corpus.dataset}". '
                + suggest(corpus.dataset, project.datasets)
            )
    for name, tokenizer in project.tokenizers.items():
        for listed in tokenizer.notes.corpora if tokenizer.notes else ():
            if problem := _notes_problem(listed, project.corpora, tokenizer):
                yield f"tokenizers.{name}.notes.corpora: {problem}"


def _notes_problem(
    name: str, corpora: Mapping[str, CorpusConfig], tokenizer: TokenizerConfig
) -> str | None:
    """Say why a corpus cannot go into a tokenizer's timelines as notes, if it cannot."""
    if name not in corpora:
        return f'there is no corpus "{name}". {suggest(name, corpora)}'
    corpus = corpora[name]
    if not (corpus.dataset and corpus.time_column):
        return (
            f'"{name}" does not say whose timeline each note belongs in, and when. '
            "Give the corpus a dataset, a subject_column and a time_column."
        )
    if not corpus.has_subwords:
        return (
            f'"{name}" has no subwords. Add subword to its config, such as '
            "{source: core_bpe_en}, or give it a train_tokenizer."
        )
    if corpus.dataset not in tokenizer.applies_to:
        return (
            f'"{name}" is about the dataset "{corpus.dataset}", which this tokenizer is not '
            "applied to. List that dataset under apply_to, or remove the corpus here."
        )
    return None
