"""A project's plan and its steps, as the assets and the commands use them."""

from collections.abc import Sequence
from pathlib import Path

from tokenloom.project.file.config import load_project_config
from tokenloom.project.file.outline import labels_name, pair_name
from tokenloom.project.location import find_project
from tokenloom.project.outputs.fingerprints import FileHashes
from tokenloom.project.stages.graph import plan_steps
from tokenloom.project.stages.step import Step, with_upstream


class Pipeline:
    """As the project file stood when it was read."""

    def __init__(self, folder: Path | str | None = None) -> None:
        self.folder = find_project(folder)
        self.plan = load_project_config(self.folder)
        self.outline = self.plan.outline
        self.hashes = FileHashes(self.folder)
        self.steps = plan_steps(self.plan)

    def step(self, name: str, partition: str) -> Step:
        partitions = {step.partition: step for step in self.steps if step.name == name}
        self.outline.require(f"{name} for", partition, partitions)
        return partitions[partition]

    def steps_for(self, dataset: str | None) -> Sequence[Step]:
        """The dataset's outputs and what they need, in order."""
        if dataset is None:
            return self.steps
        self.outline.require("dataset", dataset, self.outline.datasets)
        pairs = [pair_name(*pair) for pair in self.outline.pairs if pair[0] == dataset]
        labelled = [labels_name(*of) for of in self.outline.labelled if of[1] == dataset]
        own = [self.step("meds", dataset), self.step("subject_splits", dataset)]
        own += [step for step in self.steps if step.partition in (*pairs, *labelled)]
        needed = with_upstream(own)
        return [step for step in self.steps if step in needed]
