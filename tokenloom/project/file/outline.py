"""The light reading of the project file: its names, and how they refer to each other.

This is all that reading a project's outputs needs. The configs inside the file are typed `Any` and
left unchecked, so that `sql` and `show` import nothing that builds. `config.py` adds them.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, Field, GetPydanticSchema, WrapValidator, model_validator

from tokenloom.config.settings import MAX_PROBLEMS_SHOWN, Integer, Settings, parse_settings
from tokenloom.config.values import Names, ProjectPath, Text, UnresolvedPath, locate
from tokenloom.config.yaml_files import read_yaml
from tokenloom.io.object_storage import SourcePath, is_url, source_path
from tokenloom.project.location import PROJECT_FILE, state_folder
from tokenloom.support.errors import TokenloomError, suggest

# Names become folders. Two of them and an "@" must fit in one file name.
NAME = re.compile(r"[A-Za-z0-9_-]{1,100}")
MAX_STEPS = 10_000
MAX_BASES = 20
MAX_NOTE_TOKENS = 1_000_000

_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)[1-9]", re.IGNORECASE)

Entry = TypeVar("Entry")
Section = Annotated[
    Mapping[str, Entry],
    GetPydanticSchema(
        lambda kind, schema: schema(Annotated[kind | None, AfterValidator(lambda v: v or {})])
    ),
]
"""Entries by name. A heading with nothing under it has none."""


def _or_url(local: Any) -> GetPydanticSchema:
    """Let a kind of path also be the URL of something in a bucket."""

    def read(typed: Any, as_local: Callable[[Any], Path]) -> SourcePath:
        if not (isinstance(typed, str) and is_url(typed)):
            return as_local(typed)
        try:
            return source_path(typed)
        except TokenloomError as error:
            raise ValueError(error.shareable) from None

    return GetPydanticSchema(lambda _, schema: schema(Annotated[local, WrapValidator(read)]))


SourceFolder = Annotated[SourcePath, _or_url(ProjectPath)]
# A file, folder or glob. A link's own name gives the format and the id, so it is not followed.
SourceDocuments = Annotated[SourcePath, _or_url(UnresolvedPath)]


class InProject(Settings):
    """A part of the project file that knows the project's folder."""

    _folder: Path

    def model_post_init(self, context: Any) -> None:
        self._folder = context["folder"]


class NotesEntry(Settings):
    corpora: Annotated[Names, Field(min_length=1)]
    max_tokens: Annotated[Integer, Field(ge=1, le=MAX_NOTE_TOKENS)] | None = None


class TokenizerEntry(Settings):
    declared_train_on: Names = Field(default=(), alias="train_on")
    apply_to: Names = ()
    config: Any = None
    frozen: ProjectPath | None = None
    extends: Text | None = None
    pinned: bool = False
    transfer: Any = None
    notes: NotesEntry | None = None

    @property
    def train_on(self) -> tuple[str, ...]:
        """The datasets to learn from, sorted so that their order in the file does not matter."""
        return tuple(sorted(set(self.declared_train_on)))

    @property
    def applies_to(self) -> tuple[str, ...]:
        """The datasets to tokenize, which include those to learn from."""
        return tuple(dict.fromkeys(self.declared_train_on + self.apply_to))

    @model_validator(mode="after")
    def _check_keys_fit(self) -> Self:
        if self.frozen and (self.train_on or self.extends):
            raise ValueError(
                f"frozen cannot go with {'extends' if self.extends else 'train_on'}, as a frozen "
                "tokenizer learns nothing. List datasets to tokenize under apply_to. To add words "
                "to it, declare a second tokenizer that extends this one"
            )
        if self.frozen and self.pinned:
            raise ValueError("pinned cannot go with frozen, which never learns. Remove pinned")
        if self.config is not None and (self.frozen or self.extends):
            kept = "a frozen tokenizer keeps its own" if self.frozen else "extends keeps the base's"
            raise ValueError(f"config cannot be used here: {kept} settings. Remove it")
        if not self.frozen and not self.train_on:
            other = "" if self.extends else ", or a saved tokenizer.yaml under frozen"
            raise ValueError(f"name at least one dataset to learn from under train_on{other}")
        return self


class CorpusEntry(InProject):
    source: SourceDocuments
    text_column: Text | None = None
    id_column: Text | None = None
    split_column: Text | None = None
    dataset: Text | None = None  # whose subjects give the documents their splits
    subject_column: Text | None = None
    time_column: Text | None = None
    time_format: Text | None = None
    declared_config: Any = Field(default=None, alias="config")
    train_tokenizer: Any = None
    export: bool = False

    @property
    def has_subwords(self) -> bool:
        config = self.declared_config
        if isinstance(config, str):
            config = read_yaml(locate(self._folder, config))
        subword = config.get("subword") if isinstance(config, Mapping) else None
        return subword is not None or self.train_tokenizer is not None

    @model_validator(mode="after")
    def _check_keys_fit(self) -> Self:
        if self.dataset and not self.subject_column:
            raise ValueError("dataset needs subject_column, the column with its subjects' ids")
        if self.time_format and not self.time_column:
            raise ValueError("time_format goes with time_column. Name that column, or remove it")
        return self


class TaskEntry(Settings):
    config: Any = None
    aces: ProjectPath | None = None
    predicates: ProjectPath | None = None
    labels: SourceFolder | None = None
    timelines: Names | None = None

    @model_validator(mode="after")
    def _check_keys_fit(self) -> Self:
        given = [key for key in ("config", "aces", "labels") if getattr(self, key) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each define a whole task. Keep one")
        if self.predicates and not self.aces:
            raise ValueError("predicates goes with aces, the task's file. Name that, or remove it")
        # Otherwise a key whose path was forgotten would give the default task.
        if not given and (blank := self.model_fields_set & {"aces", "labels"}):
            raise ValueError(f"{min(blank)} is empty. Give it a path, or remove it")
        return self


Tokenizer = TypeVar("Tokenizer", bound=TokenizerEntry)


class Outline(InProject):
    """The project file, with its configs unchecked.

    Here and in the entries, a field `declared_x` holds the key `x` as it was written, and the
    property `x` completes it.
    """

    output: ProjectPath = Field(default="out", validate_default=True)
    datasets: Section[Any] = Field(default_factory=dict)
    declared_tokenizers: Mapping[str, TokenizerEntry] | None = Field(None, alias="tokenizers")
    corpora: Section[CorpusEntry] = Field(default_factory=dict)
    declared_tasks: Section[TaskEntry] = Field(default_factory=dict, alias="tasks")
    declared_compute: Any = Field(default=None, alias="compute")
    schedule: Any = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the project file in `folder`, and refuse entries that do not fit together."""
        path = folder / PROJECT_FILE
        if not path.is_file():
            misnamed = [folder / f"tokenloom.{end}" for end in ("yml", "yaml.txt")]
            remedy = next(
                (f"Rename {other.name} to that." for other in misnamed if other.is_file()),
                "Name the project's folder with --project, "
                "or start one with `tokenloom init` or `tokenloom demo`.",
            )
            raise TokenloomError(f"{folder} has no {PROJECT_FILE}. {remedy}")
        project = parse_settings(cls, read_yaml(path) or {}, str(path), source=path)
        project._refuse(_find_problems(project))
        return project

    @property
    def folder(self) -> Path:
        return self._folder

    @cached_property
    def tokenizers(self) -> Mapping[str, TokenizerEntry]:
        return self._complete(self.declared_tokenizers, TokenizerEntry)

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        """Each dataset with each tokenizer that is applied to it."""
        return [(data, name) for name, t in self.tokenizers.items() for data in t.applies_to]

    @cached_property
    def labelled(self) -> list[tuple[str, str, str]]:
        """Each task with each dataset and tokenizer whose timelines it labels."""
        pairs = {pair_name(*pair): pair for pair in self.pairs}
        return [
            (name, *pairs[timelines])
            for name, task in self.declared_tasks.items()
            for timelines in dict.fromkeys(task.timelines or pairs)
        ]

    @cached_property
    def with_subwords(self) -> list[str]:
        """The corpora that have a subword tokenizer."""
        return [name for name, corpus in self.corpora.items() if corpus.has_subwords]

    def input_paths(self) -> dict[str, SourcePath | None]:
        """Return the inputs that no output may overwrite, by their keys in the file."""
        return {f"tokenizers.{name}.frozen": t.frozen for name, t in self.tokenizers.items()}

    def require(self, kind: str, name: str, known: Collection[str]) -> None:
        """Refuse a name that the user asked for, unless it is among `known`."""
        if name not in known:
            raise TokenloomError(
                f'{self.folder / PROJECT_FILE} has no {kind} "{name}". {suggest(str(name), known)}'
            )

    def _complete(
        self, declared: Mapping[str, Tokenizer] | None, kind: type[Tokenizer]
    ) -> dict[str, Tokenizer]:
        """Order tokenizers with bases first. With no such section, each dataset gets its own."""
        if declared is None:
            return {name: kind.model_construct(train_on=(name,)) for name in self.datasets}
        return dict(sorted(declared.items(), key=lambda item: len(_bases(item[0], declared))))

    def _refuse(self, problems: Iterable[str]) -> None:
        if shown := list(islice(problems, MAX_PROBLEMS_SHOWN)):
            path = self.folder / PROJECT_FILE
            raise TokenloomError("\n".join(f"{path}: {line}" for line in shown))


def read_outline(folder: Path) -> Outline:
    """Read the names in a project file, without checking its configs."""
    return Outline.read(folder)


def pair_name(dataset: str, tokenizer: str) -> str:
    """Name the partition of one dataset's timelines under one tokenizer."""
    return f"{dataset}@{tokenizer}"


def labels_name(task: str, dataset: str, tokenizer: str) -> str:
    """Name the partition of one task's labels for those timelines."""
    return f"{task}/{pair_name(dataset, tokenizer)}"


def _find_problems(project: Outline) -> Iterator[str]:
    """Find the mistakes that no single entry shows."""
    if not project.datasets and not project.corpora:
        yield (
            "there is no dataset and no corpus. Add one, such as "
            "datasets: {my_hospital: {tables: data/raw, collation: clif}} "
            "or corpora: {notes: {source: data/notes.jsonl}}."
        )
        return
    if (steps := _count_steps(project)) > MAX_STEPS:
        yield f"it has {steps:,} steps, and the limit is {MAX_STEPS:,}. Split it into projects."
        return
    yield from _name_problems("datasets", project.datasets)
    yield from _name_problems("tokenizers", project.declared_tokenizers or {})
    yield from _name_problems("corpora", project.corpora)
    yield from _name_problems("tasks", project.declared_tasks)
    yield from _tokenizer_problems(project.declared_tokenizers or {}, project.datasets)
    yield from _task_problems(project.declared_tasks, project.pairs)
    yield from _overlap_problems(project)


def _count_steps(project: Outline) -> int:
    """Count the project's steps, with a corpus as the five that it can have, and its export."""
    pairs = len(project.pairs)
    labels = sum(len(task.timelines or ()) or pairs for task in project.declared_tasks.values())
    corpora = sum(5 + corpus.export for corpus in project.corpora.values())
    return 2 * len(project.datasets) + corpora + 2 * len(project.tokenizers) + 3 * pairs + labels


def _bases(name: str, tokenizers: Mapping[str, TokenizerEntry]) -> list[str]:
    """List what a tokenizer extends, nearest first, up to a circle or just past the limit."""
    found: list[str] = []
    while name in tokenizers and len(found) <= MAX_BASES and (base := tokenizers[name].extends):
        if base in found:
            break
        found.append(name := base)
    return found


def _name_problems(section: str, names: Iterable[str]) -> Iterator[str]:
    seen: dict[str, str] = {}
    for name in names:
        if not NAME.fullmatch(name):
            yield (
                f'{section}: "{name}" cannot be a name. '
                'Use up to 100 of the letters A to Z, digits, "_" and "-".'
            )
        elif _WINDOWS_DEVICE.fullmatch(name):
            yield f'{section}: "{name}" cannot name a folder on Windows. Choose another name.'
        elif (twin := seen.setdefault(name.lower(), name)) != name:
            yield (
                f'{section}: "{twin}" and "{name}" differ only in letter case, so they would '
                "share a folder on some systems. Rename one."
            )


def _tokenizer_problems(
    tokenizers: Mapping[str, TokenizerEntry], datasets: Collection[str]
) -> Iterator[str]:
    in_circles: set[str] = set()
    for name, entry in tokenizers.items():
        for key, listed in (("train_on", entry.declared_train_on), ("apply_to", entry.apply_to)):
            for dataset in listed:
                if dataset not in datasets:
                    yield (
                        f'tokenizers.{name}.{key}: there is no dataset "{dataset}". '
                        + suggest(dataset, datasets)
                    )
        where, above = f"tokenizers.{name}.extends", _bases(name, tokenizers)
        if entry.extends and entry.extends not in tokenizers:
            yield (
                f'{where}: there is no tokenizer "{entry.extends}". '
                "To extend a file, first declare it as a frozen tokenizer. "
                + suggest(entry.extends, sorted(tokenizers.keys() - {name}))
            )
        elif name in above and name not in in_circles:
            in_circles.update(above)
            yield (
                f"{where}: {' extends '.join([name, *above])}, which is a circle. "
                "Start from a tokenizer that is frozen or has only train_on."
            )
        elif len(above) > MAX_BASES:
            yield (
                f"{where}: it rests on more than the limit of {MAX_BASES} tokenizers. "
                "Give a copy of its base's tokenizer.yaml as a frozen one, and extend that."
            )


def _task_problems(tasks: Mapping[str, TaskEntry], pairs: list[tuple[str, str]]) -> Iterator[str]:
    known = dict.fromkeys(pair_name(*pair) for pair in pairs)
    for name, task in tasks.items():
        if not known:
            yield (
                f"tasks.{name}: there are no timelines to label. "
                "Add a dataset and a tokenizer for it, or remove the task."
            )
        elif task.timelines == ():
            yield f"tasks.{name}.timelines: it is empty. List some, or leave it out to label all."
        else:
            for pair in task.timelines or ():
                if pair not in known:
                    yield (
                        f'tasks.{name}.timelines: there are no timelines "{pair}". Name a dataset '
                        f"and a tokenizer that is applied to it, as dataset@tokenizer. "
                        + suggest(pair, known)
                    )


def _overlap_problems(project: Outline) -> Iterator[str]:
    output = project.output
    if output.is_relative_to(state_folder(project.folder)):
        yield "output: .tokenloom holds only what may be deleted. Choose another folder."
    for name, corpus in project.corpora.items():
        if not isinstance(corpus.source, Path):
            continue
        source = Path(os.path.realpath(corpus.source))
        if source.is_relative_to(output / "corpora") or output.is_relative_to(source):
            yield (
                f"corpora.{name}.source: {source} overlaps the outputs, which a run would read "
                "as documents. Move the data, or choose another output."
            )
    for name, task in project.declared_tasks.items():
        if isinstance(task.labels, Path) and (
            output.is_relative_to(task.labels)
            or any(
                task.labels.is_relative_to(output / "labels" / t) for t in project.declared_tasks
            )
            or task.labels == output / "labels"
        ):
            yield (
                f"tasks.{name}.labels: {task.labels} overlaps the labels that a run writes. "
                "Copy it elsewhere, or choose another output."
            )
    written = [output / part for part in ("datasets", "tokenizers", "timelines")]
    for key, path in project.input_paths().items():
        if isinstance(path, Path) and any(map(path.is_relative_to, written)):
            yield (
                f"{key}: {path} is among the outputs, where a run would overwrite it. "
                "Copy it elsewhere, or choose another output."
            )
