"""All the steps of a project, from its sources to its labels."""

from tokenloom.project.file.config import ProjectConfig
from tokenloom.project.stages.corpora import corpus_steps
from tokenloom.project.stages.datasets import dataset_steps
from tokenloom.project.stages.export import export_step
from tokenloom.project.stages.labels import labels_step
from tokenloom.project.stages.notes import note_corpora
from tokenloom.project.stages.step import Step
from tokenloom.project.stages.timelines import timelines_step
from tokenloom.project.stages.tokenizers import tokenizer_steps
from tokenloom.project.stages.transfer import transfer_step


def plan_steps(plan: ProjectConfig) -> list[Step]:
    """Every step comes after those that it depends on."""
    datasets = {name: dataset_steps(plan, name) for name in plan.datasets}
    texts = corpus_steps(plan, datasets)
    steps = [step for both in datasets.values() for step in both] + texts
    lookups: dict[str, Step] = {}
    timelines: dict[tuple[str, str], Step] = {}
    for name, tokenizer in plan.tokenizers.items():
        training = [step for dataset in tokenizer.train_on for step in datasets[dataset]]
        corpora = note_corpora(plan, name, texts)
        bins, lookups[name] = tokenizer_steps(plan, name, training, lookups, corpora)
        steps += [bins, lookups[name]]
        for dataset in tokenizer.applies_to:
            notes = [corpus for corpus in corpora if corpus.dataset == dataset]
            made = timelines_step(plan, dataset, datasets[dataset], lookups[name], notes)
            timelines[dataset, name] = made
            steps += [made, transfer_step(plan, dataset, name, made)]
            steps.append(export_step(plan, dataset, name, made))
    return steps + [
        labels_step(plan, task, dataset, name, datasets[dataset], timelines[dataset, name])
        for task, dataset, name in plan.outline.labelled
    ]
