"""A project's partitions, for its own assets and for those that users put downstream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import dagster as dg

from tokenloom.project.pipeline import Pipeline
from tokenloom.project.stage import PartitionKey, PartitionKind
from tokenloom.project.stages import STAGES
from tokenloom.support.errors import TokenloomError


@dataclass(frozen=True)
class ProjectPartitions:
    """The partitions of a project's assets. A set is empty if the project has none of its kind."""

    datasets: dg.StaticPartitionsDefinition
    tokenizers: dg.StaticPartitionsDefinition
    pairs: dg.StaticPartitionsDefinition  # dataset@tokenizer
    corpora: dg.StaticPartitionsDefinition
    tasks: dg.StaticPartitionsDefinition  # task/dataset@tokenizer
    _keys: Mapping[str, Sequence[PartitionKey]] = field(repr=False, compare=False)

    def mapping(
        self, upstream: PartitionKind, downstream: PartitionKind
    ) -> dg.StaticPartitionMapping:
        """Match partitions that name the same dataset or tokenizer, for an `AssetIn`.

        With `mapping("tokenizers", "pairs")`, the pair `south@north` reads the tokenizer `north`.

        Args:
            upstream: The set of the asset that is read, such as `"tokenizers"`.
            downstream: The set of your asset, such as `"pairs"`.
        """
        matches = {
            above.name: [own.name for own in self._keys.get(downstream, ()) if _agree(above, own)]
            for above in self._keys.get(upstream, ())
        }
        if not any(matches.values()):
            raise TokenloomError(
                f"No partition in {upstream!r} shares a dataset or tokenizer with one in "
                f"{downstream!r}. The sets are: {', '.join(self._keys)}."
            )
        return dg.StaticPartitionMapping(matches)


def project_partitions(folder: Path | str) -> ProjectPartitions:
    """Read a project's partitions, to give your own assets the same ones.

    Args:
        folder: The folder that holds `tokenloom.yaml`.
    """
    pipeline = Pipeline(folder)
    keys: dict[str, Sequence[PartitionKey]] = {
        STAGES[name].partitions: STAGES[name].keys(pipeline.config)
        for name in ("meds", "lookup", "tokens_times", "documents", "labels")
    }
    sets = {
        kind: dg.StaticPartitionsDefinition([key.name for key in own]) for kind, own in keys.items()
    }
    return ProjectPartitions(**sets, _keys=keys)


def partitions_of(pipeline: Pipeline, asset: str) -> dg.StaticPartitionsDefinition:
    """An asset has one partition for each step of its name."""
    return dg.StaticPartitionsDefinition(pipeline.partitions(asset))


def _agree(one: PartitionKey, other: PartitionKey) -> bool:
    """Whether both name an entry of some kind, and the same one wherever they both do."""
    named = [(getattr(one, kind), getattr(other, kind)) for kind in ("dataset", "tokenizer")]
    same = [ours == theirs for ours, theirs in named if ours and theirs]
    return bool(same) and all(same)
