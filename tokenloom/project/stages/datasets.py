"""The two steps of a dataset, `meds` and `subject_splits`."""

from functools import partial

from tokenloom.io.collated import SPLITS_FILE, read_splits
from tokenloom.io.publishing import Staging
from tokenloom.project.file.config import ProjectConfig
from tokenloom.project.outputs.layout import Output
from tokenloom.project.outputs.manifest import Accounting
from tokenloom.project.stages.code_maps import with_code_map
from tokenloom.project.stages.step import Step, StepResult
from tokenloom.sources.meds.layout import STANDARD_SPLITS
from tokenloom.support.compute import Compute


def dataset_steps(plan: ProjectConfig, name: str) -> list[Step]:
    source = with_code_map(plan.datasets[name].source, plan.datasets[name].code_map)
    stored_splits = Output("subject_splits", name, plan.output).folder / SPLITS_FILE

    def build_events(staging: Staging, compute: Compute) -> StepResult:
        written = source.write_events(staging, compute)
        accounting = None
        if report := written.report:
            accounting = Accounting(totals=report.describe(), entries=report.describe_entries())
        return StepResult(written.counts, written.notices, accounting)

    def build_splits(staging: Staging, compute: Compute) -> StepResult:
        notices = source.write_splits(staging.path(SPLITS_FILE), stored_splits, compute)
        splits = read_splits(staging.path(SPLITS_FILE))["split"]
        sizes = {size["values"]: size["counts"] for size in splits.value_counts().to_pylist()}
        by_split = {f"{split}_subjects": sizes.get(split, 0) for split in STANDARD_SPLITS}
        return StepResult({"subjects": len(splits), **by_split}, notices)

    step = partial(Step, partition=name, root=plan.output, version=2)
    return [
        step(
            "meds", build=build_events, sources=source.event_files, settings=source.event_settings()
        ),
        step(
            "subject_splits",
            build=build_splits,
            sources=source.split_files,
            settings=source.split_settings(),
        ),
    ]
