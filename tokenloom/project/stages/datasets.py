"""The two steps of a dataset, `meds` and `subject_splits`."""

from pathlib import Path

from tokenloom.io.collated import SPLITS_FILE
from tokenloom.project.file.config import DatasetConfig, ProjectConfig
from tokenloom.project.outputs.layout import Output
from tokenloom.project.stages.code_maps import with_code_map
from tokenloom.project.stages.sources import Source, collated_source, meds_source, tables_source
from tokenloom.project.stages.step import Step


def dataset_steps(plan: ProjectConfig, name: str) -> list[Step]:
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


def _source(dataset: DatasetConfig, stored_splits: Path) -> Source:
    if dataset.collation:
        return tables_source(dataset.folder, dataset.collation, stored_splits)
    if dataset.kind == "meds":
        return meds_source(dataset.folder, dataset.text_use, dataset.code_modifiers)
    return collated_source(dataset.folder)
