"""Reading and checking `tokenloom.yaml`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from tokenloom.ingest.config import PRESETS, CollationConfig, load_collation
from tokenloom.ingest.meds.text_use import TextUse
from tokenloom.project.compute_entry import ComputeEntry
from tokenloom.project.corpora import CorpusEntry, CorpusPlan, plan_corpus
from tokenloom.project.location import PROJECT_FILE, locate
from tokenloom.project.mapped_source import with_code_map
from tokenloom.project.note_problems import note_problems
from tokenloom.project.schedule import Schedule
from tokenloom.project.sources import Source, collated_source, meds_source, tables_source
from tokenloom.project.tasks import TaskEntry, TaskPlan, plan_task, task_problems
from tokenloom.project.tokenizers import (
    TokenizerEntry,
    TokenizerPlan,
    plan_tokenizers,
    tokenizer_problems,
)
from tokenloom.support.errors import TokenloomError
from tokenloom.support.settings import Settings, parse_settings
from tokenloom.support.yaml_files import read_yaml

# Names become folders. Two of them and an "@" must fit in one file name.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,100}")

Location = Annotated[str, Field(min_length=1)]


class DatasetEntry(Settings):
    tables: Location | None = None
    collation: CollationConfig | Location | None = None
    meds: Location | None = None
    text_value: TextUse | None = None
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
                f"or a preset ({', '.join(PRESETS)})"
            )
        if self.collation is not None and not self.tables:
            raise ValueError("collation goes with tables only. Remove it")
        if self.text_value and not self.meds:
            raise ValueError("text_value goes with meds only. Remove it")
        return self


class ProjectFile(Settings):
    output: Location = "out"
    datasets: dict[str, DatasetEntry] | None = None
    tokenizers: dict[str, TokenizerEntry] | None = None
    corpora: dict[str, CorpusEntry] | None = None
    tasks: dict[str, TaskEntry] | None = None
    compute: ComputeEntry | None = None
    schedule: Schedule | None = None


@dataclass(frozen=True)
class Plan:
    """What the project file asks for, with defaults filled in and paths made absolute."""

    output: Path
    datasets: Mapping[str, Source]
    tokenizers: Mapping[str, TokenizerPlan]
    corpora: Mapping[str, CorpusPlan]
    tasks: Mapping[str, TaskPlan]
    compute: ComputeEntry
    schedule: Schedule | None = None

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each dataset with each tokenizer that is applied to it."""
        return [(d, name) for name, plan in self.tokenizers.items() for d in plan.applies_to]

    @property
    def labelled(self) -> list[tuple[str, str, str]]:
        """Each task with each dataset and tokenizer whose timelines it labels."""
        return [(name, *pair) for name, task in self.tasks.items() for pair in task.pairs]


def read_plan(folder: Path) -> Plan:
    path = folder / PROJECT_FILE
    if not path.is_file():
        raise TokenloomError(
            f"{folder} has no {PROJECT_FILE}. Name the project's folder with --project, "
            "or start one with `tokenloom init` or `tokenloom demo`."
        )
    file = parse_settings(ProjectFile, read_yaml(path) or {}, str(path), source=path)
    datasets, corpora = file.datasets or {}, file.corpora or {}
    if not datasets and not corpora:
        raise TokenloomError(
            f"{path}: there is no dataset and no corpus. Add one, such as "
            "datasets: {my_hospital: {tables: data/raw, collation: clif}} "
            "or corpora: {notes: {source: data/notes.jsonl}}."
        )
    entries = file.tokenizers
    if entries is None:
        entries = {name: TokenizerEntry(train_on=(name,)) for name in datasets}
    output = locate(folder, file.output)
    tasks = file.tasks or {}
    pairs = [(d, name) for name, entry in entries.items() for d in entry.train_on + entry.apply_to]
    problems = [
        *_name_problems("datasets", datasets),
        *_name_problems("tokenizers", file.tokenizers or {}),
        *_name_problems("corpora", corpora),
        *_name_problems("tasks", tasks),
        *tokenizer_problems(entries, list(datasets)),
        *task_problems(tasks, pairs),
        *_overlap_problems(corpora, folder, output),
        *_overwrite_problems(file, folder, output),
    ]
    if problems:
        raise TokenloomError("\n".join(f"{path}: {problem}" for problem in problems))
    plan = Plan(
        output=output,
        datasets={name: _plan_dataset(entry, folder) for name, entry in datasets.items()},
        tokenizers=plan_tokenizers(entries, folder),
        corpora={name: plan_corpus(name, entry, folder) for name, entry in corpora.items()},
        tasks={name: plan_task(entry, pairs, folder) for name, entry in tasks.items()},
        compute=file.compute or ComputeEntry(),
        schedule=file.schedule,
    )
    if problems := list(note_problems(list(datasets), plan.tokenizers, plan.corpora)):
        raise TokenloomError("\n".join(f"{path}: {problem}" for problem in problems))
    return plan


def _name_problems(section: str, names: Iterable[str]) -> Iterable[str]:
    seen: dict[str, str] = {}
    for name in names:
        if not _NAME.fullmatch(name):
            yield (
                f'{section}: "{name}" cannot be a name. '
                'Use up to 100 of the letters A to Z, digits, "_" and "-".'
            )
        elif (twin := seen.setdefault(name.lower(), name)) != name:
            yield (
                f'{section}: "{twin}" and "{name}" differ only in letter case, so they would '
                "share a folder on some systems. Rename one."
            )


def _overwrite_problems(file: ProjectFile, folder: Path, output: Path) -> Iterable[str]:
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


def _overlap_problems(
    corpora: Mapping[str, CorpusEntry], folder: Path, output: Path
) -> Iterable[str]:
    for name, entry in corpora.items():
        source = locate(folder, entry.source)
        if source.is_relative_to(output / "corpora") or output.is_relative_to(source):
            yield (
                f"corpora.{name}.source: {source} overlaps the outputs, which a run would read "
                "as documents. Move the data, or choose another output."
            )


def _plan_dataset(entry: DatasetEntry, folder: Path) -> Source:
    source = _plan_source(entry, folder)
    return with_code_map(source, locate(folder, entry.code_map)) if entry.code_map else source


def _plan_source(entry: DatasetEntry, folder: Path) -> Source:
    (location,) = entry.locations.values()
    data, collation = locate(folder, location), entry.collation
    if isinstance(collation, str):
        is_preset = collation.lower() in PRESETS
        collation = load_collation(collation if is_preset else locate(folder, collation))
    if collation is not None:
        return tables_source(data, collation)
    return meds_source(data, entry.text_value) if entry.meds else collated_source(data)
