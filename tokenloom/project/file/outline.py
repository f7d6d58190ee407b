"""The project file's outline."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tokenloom.config.settings import MAX_PROBLEMS_SHOWN, Integer, Settings, parse_settings
from tokenloom.config.yaml_files import read_yaml
from tokenloom.project.location import PROJECT_FILE, check_location, locate, state_folder
from tokenloom.support.errors import TokenloomError, suggest


def pair_name(dataset: str, tokenizer: str) -> str:
    return f"{dataset}@{tokenizer}"


def labels_name(task: str, dataset: str, tokenizer: str) -> str:
    return f"{task}/{pair_name(dataset, tokenizer)}"


MAX_NOTE_TOKENS = 1_000_000


def _as_text(value: Any) -> Any:
    """YAML reads the name or folder 2024 as a number."""
    return str(value) if type(value) is int else value


def _listed(value: Any) -> Any:
    """No name holds a comma, so "a, b" is a list whose brackets were left out."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",")]
    return [] if value is None else [value] if isinstance(value, int) else value


Text = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Location = Annotated[Text, AfterValidator(check_location)]
Names = Annotated[tuple[Text, ...], BeforeValidator(_listed)]


class DatasetEntry(Settings):
    tables: Location | None = None
    collation: Any = None
    meds: Location | None = None
    text_value: Any = None
    code_modifiers: Names = ()
    collated: Location | None = None
    code_map: Location | None = None

    @property
    def locations(self) -> dict[str, str]:
        given = {"tables": self.tables, "meds": self.meds, "collated": self.collated}
        return {kind: location for kind, location in given.items() if location}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len(self.locations) != 1:
            raise ValueError("give exactly one of tables, meds and collated")
        if self.tables and self.collation is None:
            raise ValueError(
                "tables needs a collation: a mapping, the path of a YAML file, "
                "or a preset (clif, eicu)"
            )
        if self.collation is not None and not self.tables:
            raise ValueError("collation goes with tables only. Remove it")
        for key in ("text_value", "code_modifiers"):
            if getattr(self, key) and not self.meds:
                raise ValueError(f"{key} goes with meds only. Remove it")
        return self


class NotesEntry(Settings):
    corpora: Annotated[Names, Field(min_length=1)]
    max_tokens: Annotated[Integer, Field(ge=1, le=MAX_NOTE_TOKENS)] | None = None


class TokenizerEntry(Settings):
    train_on: Names = ()
    apply_to: Names = ()
    config: Any = None
    frozen: Location | None = None
    extends: Text | None = None
    pinned: bool = False
    transfer: Any = None
    notes: NotesEntry | None = None

    @property
    def applies_to(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.train_on + self.apply_to))

    @model_validator(mode="after")
    def _one_form(self) -> Self:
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


class CorpusEntry(Settings):
    source: Location
    text_column: Text | None = None
    id_column: Text | None = None
    split_column: Text | None = None
    dataset: Text | None = None
    subject_column: Text | None = None
    time_column: Text | None = None
    time_format: Text | None = None
    config: Any = None
    train_tokenizer: Any = None

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.dataset and not self.subject_column:
            raise ValueError("dataset needs subject_column, the column with its subjects' ids")
        if self.time_format and not self.time_column:
            raise ValueError("time_format goes with time_column. Name that column, or remove it")
        return self


class TaskEntry(Settings):
    config: Any = None
    timelines: Names | None = None


class ProjectFile(Settings):
    output: Location = "out"
    datasets: Mapping[str, DatasetEntry] | None = None
    tokenizers: Mapping[str, TokenizerEntry] | None = None
    corpora: Mapping[str, CorpusEntry] | None = None
    tasks: Mapping[str, TaskEntry] | None = None
    compute: Any = None
    schedule: Any = None


# Names become folders. Two of them and an "@" must fit in one file name.
NAME = re.compile(r"[A-Za-z0-9_-]{1,100}")
MAX_STEPS = 10_000
MAX_BASES = 20

_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)[1-9]", re.IGNORECASE)

Pair = tuple[str, str]  # a dataset and a tokenizer
Tokenizers = Mapping[str, TokenizerEntry]


def refuse(folder: Path, problems: Iterable[str]) -> None:
    if shown := list(islice(problems, MAX_PROBLEMS_SHOWN)):
        raise TokenloomError("\n".join(f"{folder / PROJECT_FILE}: {line}" for line in shown))


def find_problems(file: ProjectFile, tokenizers: Tokenizers, folder: Path) -> Iterator[str]:
    if not file.datasets and not file.corpora:
        yield (
            "there is no dataset and no corpus. Add one, such as "
            "datasets: {my_hospital: {tables: data/raw, collation: clif}} "
            "or corpora: {notes: {source: data/notes.jsonl}}."
        )
        return
    pairs = [(d, name) for name, entry in tokenizers.items() for d in entry.applies_to]
    if (steps := _count_steps(file, len(tokenizers), len(pairs))) > MAX_STEPS:
        yield f"it has {steps:,} steps, and the limit is {MAX_STEPS:,}. Split it into projects."
        return
    for section in ("datasets", "tokenizers", "corpora", "tasks"):
        yield from _name_problems(section, getattr(file, section) or {})
    yield from _tokenizer_problems(tokenizers, file.datasets or {})
    yield from _task_problems(file.tasks or {}, pairs)
    yield from _overlap_problems(file, folder)


def bases(name: str, tokenizers: Tokenizers) -> list[str]:
    """What it extends, nearest first. The list ends at a circle, or just past the limit."""
    found: list[str] = []
    while name in tokenizers and len(found) <= MAX_BASES and (base := tokenizers[name].extends):
        if base in found:
            break
        found.append(name := base)
    return found


def task_pairs(task: TaskEntry, pairs: Sequence[Pair]) -> list[Pair]:
    known = {pair_name(*pair): pair for pair in pairs}
    return [known[name] for name in dict.fromkeys(task.timelines or known)]


def _count_steps(file: ProjectFile, tokenizers: int, pairs: int) -> int:
    """A corpus counts as the five that it can have."""
    labels = sum(len(task.timelines or ()) or pairs for task in (file.tasks or {}).values())
    sources = 2 * len(file.datasets or {}) + 5 * len(file.corpora or {})
    return sources + 2 * tokenizers + 3 * pairs + labels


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


def _tokenizer_problems(tokenizers: Tokenizers, datasets: Mapping[str, object]) -> Iterator[str]:
    in_circles: set[str] = set()
    for name, entry in tokenizers.items():
        for key, listed in (("train_on", entry.train_on), ("apply_to", entry.apply_to)):
            for dataset in listed:
                if dataset not in datasets:
                    yield (
                        f'tokenizers.{name}.{key}: there is no dataset "{dataset}". '
                        + suggest(dataset, datasets)
                    )
        place, above = f"tokenizers.{name}.extends", bases(name, tokenizers)
        if entry.extends and entry.extends not in tokenizers:
            yield (
                f'{place}: there is no tokenizer "{entry.extends}". '
                "To extend a file, first declare it as a frozen tokenizer. "
                + suggest(entry.extends, sorted(tokenizers.keys() - {name}))
            )
        elif name in above and name not in in_circles:
            in_circles.update(above)
            yield (
                f"{place}: {' extends '.join([name, *above])}, which is a circle. "
                "Start from a tokenizer that is frozen or has only train_on."
            )
        elif len(above) > MAX_BASES:
            yield (
                f"{place}: it rests on more than the limit of {MAX_BASES} tokenizers. "
                "Give a copy of its base's tokenizer.yaml as a frozen one, and extend that."
            )


def _task_problems(tasks: Mapping[str, TaskEntry], pairs: Sequence[Pair]) -> Iterator[str]:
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


def _overlap_problems(file: ProjectFile, folder: Path) -> Iterator[str]:
    output = locate(folder, file.output)
    if output.is_relative_to(state_folder(folder)):
        yield "output: .tokenloom holds only what may be deleted. Choose another folder."
    for name, corpus in (file.corpora or {}).items():
        source = locate(folder, corpus.source)
        if source.is_relative_to(output / "corpora") or output.is_relative_to(source):
            yield (
                f"corpora.{name}.source: {source} overlaps the outputs, which a run would read "
                "as documents. Move the data, or choose another output."
            )
    inputs: dict[str, str | None] = {}
    for name, dataset in (file.datasets or {}).items():
        inputs |= {f"datasets.{name}.{kind}": at for kind, at in dataset.locations.items()}
        inputs[f"datasets.{name}.code_map"] = dataset.code_map
    inputs |= {f"tokenizers.{name}.frozen": t.frozen for name, t in (file.tokenizers or {}).items()}
    written = [output / part for part in ("datasets", "tokenizers", "timelines")]
    for key, location in inputs.items():
        if location and any(map((source := locate(folder, location)).is_relative_to, written)):
            yield (
                f"{key}: {source} is among the outputs, where a run would overwrite it. "
                "Copy it elsewhere, or choose another output."
            )


File = TypeVar("File", bound=ProjectFile)


@dataclass(frozen=True)
class Outline:
    folder: Path
    output: Path
    datasets: Sequence[str]
    tokenizers: Sequence[str]  # a base comes before those that extend it
    corpora: Sequence[str]
    with_subwords: Sequence[str]  # corpora
    pairs: Sequence[tuple[str, str]]  # each dataset with each tokenizer that is applied to it
    labelled: Sequence[tuple[str, str, str]]  # each task with each pair that it labels

    def require(self, kind: str, name: str, known: Collection[str]) -> None:
        if name not in known:
            raise TokenloomError(
                f'{self.folder / PROJECT_FILE} has no {kind} "{name}". {suggest(str(name), known)}'
            )


def read_outline(folder: Path) -> Outline:
    """The configs inside the file are not checked."""
    return outline_of(read_project_file(folder, ProjectFile), folder)


def read_project_file(folder: Path, model: type[File]) -> File:
    path = folder / PROJECT_FILE
    if not path.is_file():
        misnamed = [folder / f"tokenloom.{end}" for end in ("yml", "yaml.txt")]
        remedy = next(
            (f"Rename {other.name} to that." for other in misnamed if other.is_file()),
            "Name the project's folder with --project, "
            "or start one with `tokenloom init` or `tokenloom demo`.",
        )
        raise TokenloomError(f"{folder} has no {PROJECT_FILE}. {remedy}")
    return parse_settings(model, read_yaml(path) or {}, str(path), source=path)


def outline_of(file: ProjectFile, folder: Path) -> Outline:
    """Refuses entries that do not fit together."""
    datasets, corpora, tokenizers = file.datasets or {}, file.corpora or {}, file.tokenizers
    if tokenizers is None:
        tokenizers = {name: TokenizerEntry(train_on=(name,)) for name in datasets}
    refuse(folder, find_problems(file, tokenizers, folder))
    ordered = sorted(tokenizers, key=lambda name: len(bases(name, tokenizers)))
    pairs = [(dataset, name) for name in ordered for dataset in tokenizers[name].applies_to]
    tasks = (file.tasks or {}).items()
    return Outline(
        folder=folder,
        output=locate(folder, file.output),
        datasets=list(datasets),
        tokenizers=ordered,
        corpora=list(corpora),
        with_subwords=[name for name, entry in corpora.items() if _has_subwords(entry, folder)],
        pairs=pairs,
        labelled=[(name, *pair) for name, task in tasks for pair in task_pairs(task, pairs)],
    )


def _has_subwords(entry: CorpusEntry, folder: Path) -> bool:
    config = entry.config
    if isinstance(config, str):
        config = read_yaml(locate(folder, config))
    if isinstance(config, Mapping):
        subword = config.get("subword")
    else:
        subword = getattr(config, "subword", None)
    return subword is not None or entry.train_tokenizer is not None
