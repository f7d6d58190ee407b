"""What the project file asks for, with every config read, defaults filled in and paths absolute."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tokenloom.project.file.compute import ComputeEntry
from tokenloom.project.file.configs import ConfiguredFile, Task, Tokenizer
from tokenloom.project.file.corpora import CorpusPlan, plan_corpus
from tokenloom.project.file.datasets import DatasetPlan, plan_dataset
from tokenloom.project.file.note_problems import note_problems
from tokenloom.project.file.outline import Outline, outline_of, read_project_file
from tokenloom.project.file.problems import refuse
from tokenloom.project.file.schedule import Schedule
from tokenloom.project.file.tokenizers import TokenizerPlan, plan_tokenizer
from tokenloom.project.location import locate
from tokenloom.training.labels.settings import Winnowing, load_winnowing


@dataclass(frozen=True)
class Plan:
    outline: Outline
    datasets: Mapping[str, DatasetPlan]
    tokenizers: Mapping[str, TokenizerPlan]
    corpora: Mapping[str, CorpusPlan]
    tasks: Mapping[str, Winnowing]
    compute: ComputeEntry
    schedule: Schedule | None

    @property
    def output(self) -> Path:
        return self.outline.output


def read_plan(folder: Path) -> Plan:
    file = read_project_file(folder, ConfiguredFile)
    outline, given = outline_of(file, folder), file.tokenizers or {}
    plan = Plan(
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
