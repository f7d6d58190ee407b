"""Reading and checking `tokenloom.yaml`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from tokenloom.collated.dataset import Collated
from tokenloom.events.settings import TokenizerSettings, load_settings
from tokenloom.project.location import PROJECT_FILE
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.support.settings import Integer, Settings, parse_settings
from tokenloom.support.yaml_files import read_yaml

# Names become folders. Two of them and an "@" must fit in one file name.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,100}")

Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names or []),
]
Location = Annotated[str, Field(min_length=1)]


class DatasetEntry(Settings):
    collated: Location


class TokenizerEntry(Settings):
    train_on: Names
    apply_to: Names = ()
    config: TokenizerSettings | Location | None = None


class ComputeEntry(Settings):
    threads: Annotated[Integer, Field(ge=1)] | None = None


class ProjectFile(Settings):
    output: Location = "out"
    datasets: dict[str, DatasetEntry] | None = None
    tokenizers: dict[str, TokenizerEntry] | None = None
    compute: ComputeEntry | None = None


@dataclass(frozen=True)
class TokenizerPlan:
    train_on: tuple[str, ...]
    applies_to: tuple[str, ...]  # includes train_on
    settings: TokenizerSettings


@dataclass(frozen=True)
class Plan:
    """What the project file asks for, with defaults filled in and paths made absolute."""

    output: Path
    datasets: Mapping[str, Collated]
    tokenizers: Mapping[str, TokenizerPlan]
    threads: int | None

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each dataset with each tokenizer that is applied to it."""
        return [(d, name) for name, plan in self.tokenizers.items() for d in plan.applies_to]


def read_plan(folder: Path) -> Plan:
    path = folder / PROJECT_FILE
    if not path.is_file():
        raise TokenloomError(
            f"{folder} has no {PROJECT_FILE}. Name the project's folder with --project, "
            "or start one with `tokenloom init` or `tokenloom demo`."
        )
    file = parse_settings(ProjectFile, read_yaml(path) or {}, str(path), source=path)
    if not file.datasets:
        raise TokenloomError(
            f"{path}: there is no dataset. Add one, such as "
            "datasets: {my_hospital: {collated: data/collated}}."
        )
    entries = file.tokenizers
    if entries is None:
        entries = {name: TokenizerEntry(train_on=(name,)) for name in file.datasets}
    output = _locate(folder, file.output)
    sources = {name: _locate(folder, entry.collated) for name, entry in file.datasets.items()}
    problems = [
        *_name_problems("datasets", file.datasets),
        *_name_problems("tokenizers", file.tokenizers or {}),
        *_reference_problems(entries, list(file.datasets)),
        *(
            f"datasets.{name}.collated: {source} is among the outputs, where a run would "
            "overwrite it. Move the data, or choose another output."
            for name, source in sources.items()
            if source.is_relative_to(output / "datasets")
        ),
    ]
    if problems:
        raise TokenloomError("\n".join(f"{path}: {problem}" for problem in problems))
    return Plan(
        output=output,
        datasets={name: Collated.in_folder(source) for name, source in sources.items()},
        tokenizers={name: _plan_tokenizer(entry, folder) for name, entry in entries.items()},
        threads=file.compute.threads if file.compute else None,
    )


def _locate(folder: Path, location: str) -> Path:
    return (folder / Path(location).expanduser()).resolve()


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


def _reference_problems(
    entries: Mapping[str, TokenizerEntry], datasets: list[str]
) -> Iterable[str]:
    for name, entry in entries.items():
        if not entry.train_on:
            yield f"tokenizers.{name}.train_on: name at least one dataset to learn from."
        for key, listed in (("train_on", entry.train_on), ("apply_to", entry.apply_to)):
            for dataset in listed:
                if dataset not in datasets:
                    yield (
                        f'tokenizers.{name}.{key}: there is no dataset "{dataset}". '
                        + suggest(dataset, datasets)
                    )


def _plan_tokenizer(entry: TokenizerEntry, folder: Path) -> TokenizerPlan:
    if isinstance(entry.config, str):
        settings = load_settings(_locate(folder, entry.config))
    else:
        settings = entry.config or TokenizerSettings()
    return TokenizerPlan(
        train_on=tuple(sorted(set(entry.train_on))),
        applies_to=tuple(dict.fromkeys(entry.train_on + entry.apply_to)),
        settings=settings,
    )
