"""The steps of a project: every stage, for every partition that the project file declares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from tokenloom.events.learned import Learned
from tokenloom.events.stored import TOKENIZER_FILE
from tokenloom.events.tokenizer_file import read_tokenizer
from tokenloom.io.collated import Collated
from tokenloom.io.permissions import create_like_sources
from tokenloom.project.file.config import load_project_config
from tokenloom.project.location import find_project
from tokenloom.project.manifest import FileHashes
from tokenloom.project.stage import PARTITION_KINDS, Output, PartitionKey, Step, with_upstream
from tokenloom.project.stages import STAGES
from tokenloom.support.errors import TokenloomError

_TOKENIZERS_HELD = 4  # steps come tokenizer by tokenizer, and a large one takes much memory


class Pipeline:
    """A project's steps, as its file stood when it was read.

    Attributes:
        config: The project file, with every config in it loaded.
        steps: Each step, after those that it depends on.
    """

    def __init__(self, folder: Path | str | None = None) -> None:
        self.folder = find_project(folder)
        self.config = load_project_config(self.folder)
        self.output = self.config.output
        self.hashes = FileHashes(self.folder)
        self.steps: list[Step] = []
        self._read_tokenizer = lru_cache(_TOKENIZERS_HELD)(lambda path, _hash: read_tokenizer(path))
        self._keys = {
            name: {key.name: key for key in stage.keys(self.config)}
            for name, stage in STAGES.items()
        }
        self._made: dict[tuple[str, str], Step | None] = {}
        for kind in PARTITION_KINDS:
            names = [name for name, stage in STAGES.items() if stage.partitions == kind]
            for partition in dict.fromkeys(key for name in names for key in self._keys[name]):
                for name in names:
                    self.find(name, partition)

    def find(self, name: str, partition: str) -> Step | None:
        """The stage's step for the partition, if it has one.

        A stage calls this, or `step`, for its upstream steps, which are thus listed before it.
        """
        if (name, partition) not in self._made:
            key = self._keys[name].get(partition)
            step = self._made[name, partition] = STAGES[name].make_step(self, key) if key else None
            if step:
                self.steps.append(step)
        return self._made[name, partition]

    def step(self, name: str, partition: str) -> Step:
        """As `find`, but an error names the partitions that the stage does have."""
        if (step := self.find(name, partition)) is None:
            self.config.require(f"{name} for", partition, self.partitions(name))
        assert step
        return step

    def partitions(self, name: str) -> list[str]:
        """The partitions for which the stage has a step."""
        return [partition for partition in self._keys[name] if self.find(name, partition)]

    def key(self, step: Step) -> PartitionKey:
        return self._keys[step.name][step.partition]

    def steps_for(self, dataset: str | None) -> Sequence[Step]:
        """The dataset's steps and those that they need, in order. All steps for None."""
        if dataset is None:
            return self.steps
        self.config.require("dataset", dataset, self.config.datasets)
        needed = with_upstream(step for step in self.steps if self.key(step).dataset == dataset)
        return [step for step in self.steps if step in needed]

    def dataset_steps(self, dataset: str) -> list[Step]:
        """The steps that store a dataset's events and its splits."""
        return [self.step("meds", dataset), self.step("subject_splits", dataset)]

    def create_folder(self, folder: Path) -> None:
        """Create a folder if it is absent, no more open than the project's sources."""
        create_like_sources(folder, lambda: (p for s in self.steps for p in s.sources().values()))

    def stored(self, name: str, partition: str) -> Output:
        """Where a stage stores a partition. Unlike `step`, a stage may ask this of itself."""
        return Output(STAGES[name], partition, self.output)

    def stored_tokenizer(self, name: str) -> Learned:
        """The tokenizer as it is stored now. Its file is parsed again only if it has changed."""
        path = self.stored("lookup", name).folder / TOKENIZER_FILE
        return self._read_tokenizer(path, self.hashes.of(path))

    @contextmanager
    def stored_datasets(self, names: Sequence[str]) -> Iterator[list[Collated]]:
        """The stored events and splits. An error about them names the source, which is to mend."""
        stored = [Collated.in_folder(self.stored("meds", name).folder) for name in names]
        try:
            yield stored
        except TokenloomError as error:
            message = error.shareable
            for name, copy in zip(names, stored, strict=True):
                if self.config.datasets[name].source.key == "collated":
                    folder = self.config.datasets[name].source.folder
                    for path in (copy.events, copy.splits):
                        message = message.replace(str(path), str(folder / path.name))
            raise TokenloomError(message, error.private) from error
