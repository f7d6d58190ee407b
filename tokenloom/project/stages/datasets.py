"""The two steps of a dataset, `meds` and `subject_splits`."""

from pathlib import Path

from tokenloom.io.collated import SPLITS_FILE
from tokenloom.project.file.datasets import DatasetPlan
from tokenloom.project.file.plan import Plan
from tokenloom.project.outputs.layout import Output
from tokenloom.project.stages.code_maps import with_code_map
from tokenloom.project.stages.sources import Source, collated_source, meds_source, tables_source
from tokenloom.project.stages.step import Step


def dataset_steps(plan: Plan, name: str) -> list[Step]:
    stored_splits = Output("subject_splits", name, plan.output).folder / SPLITS_FILE
    source = _source(dataset := plan.datasets[name], stored_splits)
    if dataset.code_map:
        source = with_code_map(source, dataset.code_map)
    return [
        Step(
            step, name, plan.output, how.build, version=2, sources=how.files, settings=how.settings
        )
        for step, how in (("meds", source.events), ("subject_splits", source.splits))
    ]


def _source(dataset: DatasetPlan, stored_splits: Path) -> Source:
    if dataset.collation:
        return tables_source(dataset.folder, dataset.collation, stored_splits)
    if dataset.kind == "meds":
        return meds_source(dataset.folder, dataset.text_use, dataset.code_modifiers)
    return collated_source(dataset.folder)
