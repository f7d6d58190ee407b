"""The `tasks` section of the project file: which outcomes to label, in which timelines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenloom.project.location import locate
from tokenloom.project.tokenizers import Names, Text
from tokenloom.support.errors import suggest
from tokenloom.support.settings import Settings
from tokenloom.training.labels.settings import Winnowing, load_winnowing

Pair = tuple[str, str]  # a dataset and a tokenizer


class TaskEntry(Settings):
    config: Winnowing | Text | None = None
    timelines: Names | None = None


@dataclass(frozen=True)
class TaskPlan:
    settings: Winnowing
    pairs: tuple[Pair, ...]


def task_problems(entries: Mapping[str, TaskEntry], pairs: Sequence[Pair]) -> Iterable[str]:
    known = _by_name(pairs)
    for name, entry in entries.items():
        if not known:
            yield (
                f"tasks.{name}: there are no timelines to label. "
                "Add a dataset and a tokenizer for it, or remove the task."
            )
        elif entry.timelines == ():
            yield f"tasks.{name}.timelines: it is empty. List some, or leave it out to label all."
        else:
            for pair in entry.timelines or ():
                if pair not in known:
                    yield (
                        f'tasks.{name}.timelines: there are no timelines "{pair}". Name a dataset '
                        f"and a tokenizer that is applied to it, as dataset@tokenizer. "
                        + suggest(pair, known)
                    )


def plan_task(entry: TaskEntry, pairs: Sequence[Pair], folder: Path) -> TaskPlan:
    config, known = entry.config, _by_name(pairs)
    if not isinstance(config, Winnowing):
        config = load_winnowing(locate(folder, config) if config else None)
    return TaskPlan(config, tuple(known[name] for name in dict.fromkeys(entry.timelines or known)))


def _by_name(pairs: Sequence[Pair]) -> dict[str, Pair]:
    return {"@".join(pair): pair for pair in pairs}
