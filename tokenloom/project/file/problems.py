"""Mistakes that no single entry of the project file shows."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from tokenloom.config.settings import MAX_PROBLEMS_SHOWN
from tokenloom.project.file.entries import ProjectFile, TaskEntry, TokenizerEntry
from tokenloom.project.file.partitions import pair_name
from tokenloom.project.location import PROJECT_FILE, locate, state_folder
from tokenloom.support.errors import TokenloomError, suggest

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
