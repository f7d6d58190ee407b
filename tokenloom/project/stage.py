"""The types that declare an asset: a `Stage`, and the `Step` that builds one of its partitions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from tokenloom.io.object_storage import SourcePath
from tokenloom.io.publishing import Staging
from tokenloom.project.file.outline import Outline, labels_name, pair_name
from tokenloom.project.manifest import Accounting, Findings, Manifest
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice

if TYPE_CHECKING:
    from tokenloom.project.pipeline import Pipeline

PartitionKind = Literal["datasets", "corpora", "tokenizers", "pairs", "tasks"]
PARTITION_KINDS: Sequence[PartitionKind] = get_args(PartitionKind)  # in the order of a run

Verdict = tuple[bool, str]  # whether a check passed, and what it found


@dataclass(frozen=True)
class PartitionKey:
    """A partition's name, such as `mimic@pooled`, and the project file's entries behind it."""

    name: str
    task: str = ""
    dataset: str = ""
    tokenizer: str = ""
    corpus: str = ""


@dataclass(frozen=True)
class StageCheck:
    """A test of a stored output. Its verdict reaches Dagster, so it holds aggregates only."""

    name: str
    description: str
    judge: Callable[["Step", Manifest], Verdict]


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    """How one asset is built, stored and checked. Each is declared in `stages/`."""

    name: str
    version: int  # raise it when the same inputs would give other files
    partitions: PartitionKind
    folder: str  # within the project's output folder, with {} for the partition's name
    main_file: str
    # Describes the work for one partition, or gives None if that partition has none.
    make_step: Callable[["Pipeline", PartitionKey], "Step | None"]
    # What the main file's columns mean. Names and types come from the stored file.
    columns: Mapping[str, str] = field(default_factory=dict)
    checks: Sequence[StageCheck] = ()
    # Each draws a stored output as Markdown, or gives None. They show aggregates only.
    pictures: Mapping[str, Callable[["Step"], str | None]] = field(default_factory=dict)
    page: str | None = None  # an HTML file among its outputs
    views: str | None = None  # the field of `views.catalog.Outputs` that lists its partitions
    level: str | None = None  # of a corpus's tokens, if it writes a bundle
    # A step that reads this one does not warn again of a kind of fault that this one warned of.
    warns_for_readers: bool = False

    @property
    def manifest_file(self) -> str:
        return f"{self.name}.manifest.json"

    @property
    def lock_file(self) -> str:
        return f".{self.name}.lock"

    def keys(self, outline: Outline) -> list[PartitionKey]:
        """Every partition of this stage's kind that the project file declares."""
        match self.partitions:
            case "datasets":
                return [PartitionKey(name, dataset=name) for name in outline.datasets]
            case "corpora":
                names = outline.with_subwords if self.level == "subword" else outline.corpora
                return [PartitionKey(name, corpus=name) for name in names]
            case "tokenizers":
                return [PartitionKey(name, tokenizer=name) for name in outline.tokenizers]
            case "pairs":
                return [PartitionKey(pair_name(*pair), "", *pair) for pair in outline.pairs]
            case "tasks":
                return [PartitionKey(labels_name(*names), *names) for names in outline.labelled]


@dataclass(frozen=True)
class Output:
    """Where one stage's files for one partition are stored. Finding them needs no config."""

    stage: Stage
    partition: str
    root: Path  # the project's output folder

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def label(self) -> str:
        return f"{self.name}[{self.partition}]"

    @property
    def folder(self) -> Path:
        return self.root / self.stage.folder.format(self.partition)

    @property
    def file(self) -> Path:
        return self.folder / self.stage.main_file

    @property
    def manifest_path(self) -> Path:
        return self.folder / self.stage.manifest_file

    @property
    def lock_path(self) -> Path:
        """The file that is locked while the output is built or deleted."""
        return self.folder / self.stage.lock_file


@dataclass(frozen=True)
class StepResult:
    """What a build reports. It reaches Dagster, so it holds aggregates only."""

    counts: Mapping[str, float]
    notices: Sequence[Notice] = ()
    accounting: Accounting | None = None
    findings: Findings | None = None


@dataclass(frozen=True, eq=False)
class Step(Output):
    """One stage's work for one partition: how to build the output, and from which inputs.

    The inputs are the stage's version, `sources`, `settings` and `upstream`. The step is stale
    once any of them differs from what its manifest records.
    """

    build: Callable[[Staging, Compute], StepResult]
    # The user's files by name. Listed anew each time, since tables and parts come and go.
    sources: Callable[[], Mapping[str, SourcePath]] = dict
    settings: Mapping[str, Any] = field(default_factory=dict)
    upstream: Sequence["Step"] = ()
    # Upstream steps whose files give these their meaning, as a lookup does to tokens.
    read_with: Sequence["Step"] = ()
    # With this advice, a failed check fails the run, though the files are published.
    blocking_advice: str | None = None
    # Kinds of notice that tell of one build, and that later runs do not repeat.
    one_off_notices: Sequence[str] = ()
    # While this gives inputs, they stand for the present ones, and the step cannot be forced.
    pinned_inputs: Callable[[], dict[str, str] | None] = lambda: None
    refusal: Callable[[], str | None] = lambda: None  # why a build is bound to fail
    # Called after a build, and whenever a run finds the step fresh, in case it was stopped here.
    after_publishing: Callable[[], None] = lambda: None

    @property
    def must_pass(self) -> bool:
        """Whether a failed check fails the run."""
        return self.blocking_advice is not None

    @property
    def is_pinned(self) -> bool:
        return self.pinned_inputs() is not None

    @property
    def needs(self) -> Sequence["Step"]:
        """What must be up to date to build it. A pinned step no longer reads its data."""
        return self.read_with if self.is_pinned else self.upstream

    @cached_property
    def depth(self) -> int:
        """The length of the longest chain of steps above it."""
        return max((above.depth + 1 for above in self.upstream), default=0)

    @cached_property
    def datasets(self) -> frozenset[str]:
        """The datasets that it makes or reads. One seen only through a tokenizer is not."""
        near = (self, *self.upstream)
        return frozenset(each.partition for each in near if each.stage.partitions == "datasets")

    def input(self, name: str) -> "Step":
        """The first upstream step of the stage with this name."""
        return next(above for above in self.upstream if above.name == name)


def with_upstream(steps: Iterable[Step]) -> set[Step]:
    """The steps and all that they depend on."""
    found, new = set[Step](), set(steps)
    while new:
        found |= new
        new = {above for step in new for above in step.needs} - found
    return found
