"""Which of a project's stored outputs the views may read."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tokenloom.project.event_steps import pair_name
from tokenloom.project.freshness import why_unreadable
from tokenloom.project.label_steps import labels_name
from tokenloom.project.step import Step
from tokenloom.project.text_steps import LEVEL_STEPS
from tokenloom.views.catalog import Outputs
from tokenloom.views.kept_lookups import has_kept_lookup

if TYPE_CHECKING:
    from tokenloom.project.project import Project


def viewable(project: "Project") -> Outputs:
    """An output that is merely old stays in. One that would mislead is named in `left_out`."""
    plan = project.plan
    unfit, superseded, left_out = set(), set(), []
    for step in project.steps:
        if step.manifest_path.exists() and (reasons := why_unreadable(step, project.hashes)):
            unfit.add(_viewed_as(project, step))
            views = "the views."
            if _still_decodes(project, step):
                superseded.add(step.partition)
                views = "the views, but for `tokens`, which shows it with its earlier lookup."
            left_out.append(
                f"{_viewed_as(project, step)} is left out of {views} {unreadable(step, reasons)}"
            )

    def fit(name: str, partition: str) -> bool:
        return _viewed_as(project, project.step(name, partition)) not in unfit

    return Outputs(
        root=project.output,
        datasets=[name for name in plan.datasets if fit("meds", name)],
        tokenizers=[name for name in plan.tokenizers if fit("lookup", name)],
        pairs=[pair for pair in plan.pairs if fit("tokens_times", pair_name(*pair))],
        superseded=[pair for pair in plan.pairs if pair_name(*pair) in superseded],
        reports=[pair for pair in plan.pairs if fit("transfer_report", pair_name(*pair))],
        corpora=[name for name in plan.corpora if fit("documents", name)],
        levels=[
            (step.partition, level)
            for step in project.steps
            for level, name in LEVEL_STEPS.items()
            if step.name == name and fit(name, step.partition)
        ],
        aligned=[name for name in plan.corpora if fit("alignments", name)],
        labelled=[of for of in plan.labelled if fit("labels", labels_name(*of))],
        left_out=left_out,
    )


def unreadable(step: Step, reasons: list[str]) -> str:
    return f"{step.label} cannot be read: {'; '.join(reasons)}. Use `tokenloom run` to build it."


def _still_decodes(project: "Project", step: Step) -> bool:
    return (
        step.name == "tokens_times"
        and not why_unreadable(replace(step, read_with=()), project.hashes)
        and has_kept_lookup(step.folder)
    )


def _viewed_as(project: "Project", step: Step) -> str:
    """What the views take or leave as one: a folder, a report, or a step of a corpus."""
    of_corpus = step.folder.is_relative_to(project.output / "corpora")
    return step.label if of_corpus or step.name == "transfer_report" else str(step.folder)
