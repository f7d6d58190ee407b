"""The project file with its configs."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from tokenloom.config.settings import ANY_CASE, Integer, Settings
from tokenloom.config.sizes import parse_size
from tokenloom.events.settings import TokenizerSettings, load_settings
from tokenloom.events.transfer.report import Thresholds
from tokenloom.io.free_text import TextUse
from tokenloom.project.file import outline as entries
from tokenloom.project.file.outline import (
    Location,
    NotesEntry,
    Outline,
    outline_of,
    read_project_file,
    refuse,
)
from tokenloom.project.location import PROJECT_FILE, locate, spelled
from tokenloom.sources.config import PRESETS, CollationConfig, load_collation, zone_name
from tokenloom.support.cluster import parse_address
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.text.config import PreprocessConfiguration, apply_profile, load_text_config
from tokenloom.text.documents.subjects import SubjectColumns
from tokenloom.text.subword_options import SubwordOptions, with_paths_from
from tokenloom.text.training import TrainingSettings
from tokenloom.training.labels.settings import Winnowing, load_winnowing


def _budget(typed: object) -> int:
    try:
        return Compute.within(memory=parse_size(typed)).memory
    except TokenloomError as error:
        raise ValueError(str(error)) from error


class ComputeEntry(Settings):
    threads: Annotated[Integer, Field(ge=1)] | None = None
    memory: Annotated[int, BeforeValidator(_budget, json_schema_input_type=int | str)] | None = None
    cluster: Annotated[str, AfterValidator(parse_address)] | None = None


_EXAMPLE = 'such as "0 2 * * *" for 02:00 every day'
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_TERM = re.compile(r"(?:\*|(\w{1,3})(?:-(\w{1,3}))?)(?:/([1-9]\d?))?", re.ASCII)
_LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


class _Field(NamedTuple):
    name: str
    lowest: int
    highest: int
    words: str = ""


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("day of the week", 0, 7, "sun mon tue wed thu fri sat"),
)


def _cron(value: Any) -> str:
    typed = str(value).strip().lower()
    parts = _SHORTHANDS.get(typed, typed).split()
    if len(parts) != len(_FIELDS):
        names = ", ".join(field.name for field in _FIELDS)
        raise ValueError(f'"{value}" is not five fields ({names}). Write one {_EXAMPLE}')
    _, _, days, months, _ = (
        [number for term in part.split(",") for number in _numbers(term, field)]
        for part, field in zip(parts, _FIELDS, strict=True)
    )
    if min(days) > max(_LONGEST_MONTHS[month - 1] for month in months):
        raise ValueError(f'"{value}" never comes: that month has no day {min(days)}. Change it')
    return " ".join(parts)


def _numbers(term: str, field: _Field) -> range:
    known = {f"{n:0{width}}": n for n in range(field.lowest, field.highest + 1) for width in (1, 2)}
    known |= {word: n for n, word in enumerate(field.words.split(), field.lowest)}
    if match := _TERM.fullmatch(term):
        first, last, step = match.groups()
        start = known.get(first) if first else field.lowest
        end = known.get(last) if last else start if first and not step else field.highest
        if start is not None and end is not None and start <= end:
            numbers = range(start, end + 1, int(step or 1))
            if len(numbers) > 1 or not (last or step):
                return numbers
            # Dagster would run "*/90" hourly, and reads "1-1" as every day.
            raise ValueError(
                f'"{term}" gives one {field.name} only, since a step or range stays within '
                f"{field.lowest} to {field.highest}. Write {start} if that is meant; "
                "for a longer interval, put the step in the next field"
            )
    raise ValueError(
        f'"{term}" cannot be the {field.name}. Use *, a number from {field.lowest} to '
        f"{field.highest}, a rising range such as 1-5, a list such as 1,3 or a step such as */2"
    )


class Schedule(Settings):
    cron: Annotated[str, BeforeValidator(_cron)]
    timezone: Annotated[str, AfterValidator(zone_name)] = "UTC"


class InlineTextConfig(PreprocessConfiguration):
    """With the plain constructor, so that a mistake is reported at its line of the project file."""

    __init__ = Settings.__init__


class Dataset(entries.DatasetEntry):
    collation: CollationConfig | Location | None = None
    text_value: Annotated[TextUse, ANY_CASE] | None = None


class Tokenizer(entries.TokenizerEntry):
    config: TokenizerSettings | Location | None = None
    transfer: Thresholds | None = None


class Corpus(entries.CorpusEntry):
    config: InlineTextConfig | Location | None = None
    train_tokenizer: TrainingSettings | None = None


class Task(entries.TaskEntry):
    config: Winnowing | Location | None = None


class ConfiguredFile(entries.ProjectFile):
    datasets: Mapping[str, Dataset] | None = None
    tokenizers: Mapping[str, Tokenizer] | None = None
    corpora: Mapping[str, Corpus] | None = None
    tasks: Mapping[str, Task] | None = None
    compute: ComputeEntry | None = None
    schedule: Schedule | None = None


@dataclass(frozen=True)
class DatasetConfig:
    kind: str  # its key in the project file: tables, meds or collated
    folder: Path
    collation: CollationConfig | None
    text_use: TextUse | None
    code_modifiers: tuple[str, ...]
    code_map: Path | None


def plan_dataset(entry: Dataset, folder: Path) -> DatasetConfig:
    ((kind, location),) = entry.locations.items()
    collation = entry.collation
    if isinstance(collation, str):
        is_preset = collation.lower() in PRESETS
        collation = load_collation(collation if is_preset else locate(folder, collation))
    code_map = locate(folder, entry.code_map) if entry.code_map else None
    return DatasetConfig(
        kind, locate(folder, location), collation, entry.text_value, entry.code_modifiers, code_map
    )


@dataclass(frozen=True)
class Extends:
    base: str


@dataclass(frozen=True)
class TokenizerConfig:
    origin: TokenizerSettings | Extends | Path  # learned anew, added to another, or frozen
    train_on: tuple[str, ...]
    applies_to: tuple[str, ...]  # includes train_on
    thresholds: Thresholds
    pinned: bool
    notes: NotesEntry | None


def plan_tokenizer(entry: Tokenizer, folder: Path) -> TokenizerConfig:
    return TokenizerConfig(
        origin=_origin(entry, folder),
        train_on=tuple(sorted(set(entry.train_on))),
        applies_to=entry.applies_to,
        thresholds=entry.transfer or Thresholds(),
        pinned=entry.pinned,
        notes=entry.notes,
    )


def _origin(entry: Tokenizer, folder: Path) -> TokenizerSettings | Extends | Path:
    if entry.frozen:
        return locate(folder, entry.frozen)
    if entry.extends:
        return Extends(entry.extends)
    if isinstance(entry.config, str):
        return load_settings(locate(folder, entry.config))
    return entry.config or TokenizerSettings()


@dataclass(frozen=True)
class CorpusConfig:
    source: Path  # a file, folder or glob
    config: PreprocessConfiguration
    training: TrainingSettings | None  # for a subword tokenizer of its own
    dataset: str | None = None  # whose subjects give the documents their splits
    subjects: SubjectColumns | None = None


def plan_corpus(name: str, entry: Corpus, folder: Path) -> CorpusConfig:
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
    return CorpusConfig(source, config, entry.train_tokenizer, entry.dataset, subjects)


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


def note_problems(
    datasets: list[str],
    tokenizers: Mapping[str, TokenizerConfig],
    corpora: Mapping[str, CorpusConfig],
) -> Iterable[str]:
    for name, corpus in corpora.items():
        if corpus.dataset and corpus.dataset not in datasets:
            yield (
                f'corpora.{name}.dataset: there is no dataset "{corpus.dataset}". '
                + suggest(corpus.dataset, datasets)
            )
    for name, tokenizer in tokenizers.items():
        for listed in tokenizer.notes.corpora if tokenizer.notes else ():
            if problem := _unfit(listed, corpora, tokenizer):
                yield f"tokenizers.{name}.notes.corpora: {problem}"


def _unfit(
    name: str, corpora: Mapping[str, CorpusConfig], tokenizer: TokenizerConfig
) -> str | None:
    if name not in corpora:
        return f'there is no corpus "{name}". {suggest(name, corpora)}'
    corpus = corpora[name]
    if not (corpus.dataset and corpus.subjects and corpus.subjects.time_column):
        return (
            f'"{name}" does not say whose timeline each note belongs in, and when. '
            "Give the corpus a dataset, a subject_column and a time_column."
        )
    if not corpus.config.subword:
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


@dataclass(frozen=True)
class ProjectConfig:
    outline: Outline
    datasets: Mapping[str, DatasetConfig]
    tokenizers: Mapping[str, TokenizerConfig]
    corpora: Mapping[str, CorpusConfig]
    tasks: Mapping[str, Winnowing]
    compute: ComputeEntry
    schedule: Schedule | None

    @property
    def output(self) -> Path:
        return self.outline.output


def load_project_config(folder: Path) -> ProjectConfig:
    file = read_project_file(folder, ConfiguredFile)
    outline, given = outline_of(file, folder), file.tokenizers or {}
    plan = ProjectConfig(
        outline=outline,
        datasets={name: plan_dataset(e, folder) for name, e in (file.datasets or {}).items()},
        tokenizers={
            name: plan_tokenizer(given.get(name) or Tokenizer(train_on=(name,)), folder)
            for name in outline.tokenizers
        },
        corpora={name: plan_corpus(name, e, folder) for name, e in (file.corpora or {}).items()},
        tasks={name: _winnowing(e, folder) for name, e in (file.tasks or {}).items()},
        compute=file.compute or ComputeEntry(),
        schedule=file.schedule,
    )
    refuse(folder, note_problems(list(plan.datasets), plan.tokenizers, plan.corpora))
    return plan


def _winnowing(task: Task, folder: Path) -> Winnowing:
    if isinstance(task.config, Winnowing):
        return task.config
    return load_winnowing(locate(folder, task.config) if task.config else None)
