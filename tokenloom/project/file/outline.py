"""The names that a project file declares, which is all that reading its outputs needs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tokenloom.config.settings import parse_settings
from tokenloom.config.yaml_files import read_yaml
from tokenloom.project.file.entries import CorpusEntry, ProjectFile, TokenizerEntry
from tokenloom.project.file.problems import bases, find_problems, refuse, task_pairs
from tokenloom.project.location import PROJECT_FILE, locate
from tokenloom.support.errors import TokenloomError, suggest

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
