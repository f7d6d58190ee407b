"""A project as Python sees it: load it, run it, and read what it made."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tokenloom.collated.dataset import EVENTS_FILE, SPLITS_FILE
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE
from tokenloom.project.building import clear_leftovers
from tokenloom.project.compute_entry import ComputeEntry
from tokenloom.project.event_steps import event_steps, pair_name
from tokenloom.project.fingerprints import FileHashes
from tokenloom.project.freshness import why_stale, why_unreadable
from tokenloom.project.label_steps import label_steps, labels_name
from tokenloom.project.location import PROJECT_FILE, find_project, state_folder
from tokenloom.project.pinning import without_old_news
from tokenloom.project.project_file import Plan, read_plan
from tokenloom.project.step import Step, with_upstream
from tokenloom.project.summary import RunFailedError, RunSummary, conclude
from tokenloom.project.text_steps import LEVEL_STEPS
from tokenloom.project.viewable import unreadable, viewable
from tokenloom.support.cluster import idle_warning, using_cluster
from tokenloom.support.compute import Compute, Progress
from tokenloom.support.errors import TokenloomError, TokenloomWarning, suggest
from tokenloom.support.settings import parse_settings
from tokenloom.training.notes.tracing import Trace, trace
from tokenloom.views.catalog import Outputs

if TYPE_CHECKING:
    import polars as pl

    from tokenloom.events.tokenizer import Tokenizer
    from tokenloom.text import PreprocessBundle


class Project:
    """A folder with a `tokenloom.yaml`, as that file stood when it was loaded."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder = folder
        self.output = plan.output
        self.plan = plan
        self.steps = event_steps(plan)
        self.steps += label_steps(plan, self.steps)
        self.hashes = FileHashes(state_folder(folder) / "hashes", folder)

    @classmethod
    def load(cls, folder: Path | str | None = None) -> Self:
        """The project in `folder`, else in TOKENLOOM_PROJECT, else in the current folder."""
        found = find_project(folder)
        return cls(found, read_plan(found))

    def run(
        self,
        dataset: str | None = None,
        force: bool = False,
        *,
        threads: int | None = None,
        memory: int | str | None = None,
        cluster: str | None = None,
        progress: Progress | None = None,
    ) -> RunSummary:
        """Build what is out of date. A failure is raised once all independent steps have run."""
        from tokenloom.project.warehouse import write_warehouse

        given = {"threads": threads, "memory": memory, "cluster": cluster}
        chosen = dict(self.plan.compute) | {k: v for k, v in given.items() if v is not None}
        entry = parse_settings(ComputeEntry, chosen, "run")
        steps = self.steps if dataset is None else self._steps_for(dataset)
        due = [s for s in steps if (force and not s.is_held) or why_stale(s, self.hashes)]
        built: list[Step] = []
        errors: dict[str, TokenloomError] = {}
        if due:
            # Here only, so that reading a project never pays for importing Dagster.
            from tokenloom.assets.running import materialise

            alone = Compute.within(entry.threads, entry.memory, progress=progress)
            with using_cluster(alone, entry.cluster) as compute:
                built, errors = materialise(self, due, compute, force)
            if cluster and not errors and (message := idle_warning(compute)):
                warnings.warn(message, TokenloomWarning, stacklevel=2)
        fresh = [step for step in steps if step not in due]
        for step in fresh:
            clear_leftovers(step)
        try:
            summary = conclude(built, fresh, [step for step in due if step not in built], errors)
        except RunFailedError as error:
            with suppress(TokenloomError):  # the steps' own errors say more
                write_warehouse(self)
            error.summary = without_old_news(error.summary)
            raise
        write_warehouse(self)
        return without_old_news(summary)

    def sql(self, query: str) -> "pl.DataFrame":
        """The result of a DuckDB query on the project's views."""
        import polars as pl

        from tokenloom.views.query import run_query

        return pl.DataFrame(run_query(self.outputs(), query))

    def events(self, dataset: str) -> "pl.LazyFrame":
        return self._scan(self.step("meds", dataset), EVENTS_FILE)

    def subject_splits(self, dataset: str) -> "pl.LazyFrame":
        return self._scan(self.step("subject_splits", dataset), SPLITS_FILE)

    def timelines(self, dataset: str, tokenizer: str | None = None) -> "pl.LazyFrame":
        """`tokenizer` may be left out if only one is applied to the dataset."""
        return self._scan(self._timelines_step(dataset, tokenizer), TIMELINES_FILE)

    def trace(
        self, subject: str | int, position: int, dataset: str, tokenizer: str | None = None
    ) -> Trace | None:
        """The document and raw span behind a position of a timeline. None for an event's token."""
        return trace(self._checked(self._timelines_step(dataset, tokenizer)), subject, position)

    def tokenizer(self, name: str) -> "Tokenizer":
        from tokenloom.events.tokenizer import Tokenizer

        return Tokenizer().load(self._checked(self.step("lookup", name)) / TOKENIZER_FILE)

    def bundle(self, corpus: str, level: str = "word") -> "PreprocessBundle":
        """The corpus's whole bundle of words or of subwords, in memory."""
        from tokenloom.text import load_bundle

        self._check_name("corpus", corpus, self.plan.corpora)
        if level not in LEVEL_STEPS:
            raise TokenloomError(
                f'No bundle has the level "{level}". {suggest(level, LEVEL_STEPS)}'
            )
        if level == "subword" and not self.plan.corpora[corpus].config.subword:
            raise TokenloomError(
                f'{self.folder / PROJECT_FILE}: the corpus "{corpus}" has no subwords. '
                "Add subword to its config, or give it a train_tokenizer."
            )
        return load_bundle(self._checked(self.step(LEVEL_STEPS[level], corpus)))

    def outputs(self) -> Outputs:
        """What the views may read. An output that would mislead is left out, with a warning."""
        outputs = viewable(self)
        for reason in outputs.left_out:
            warnings.warn(reason, TokenloomWarning, stacklevel=2)
        return outputs

    def compute(self) -> Compute:
        """This machine's part of the project file's `compute`."""
        return Compute.within(self.plan.compute.threads, self.plan.compute.memory)

    def step(self, name: str, partition: str) -> Step:
        partitions = {step.partition: step for step in self.steps if step.name == name}
        self._check_name(f"{name} for", partition, partitions)
        return partitions[partition]

    def _timelines_step(self, dataset: str, tokenizer: str | None) -> Step:
        self._check_name("dataset", dataset, self.plan.datasets)
        applied = [t for d, t in self.plan.pairs if d == dataset]
        if tokenizer is None:
            if len(applied) != 1:
                raise TokenloomError(f'Name a tokenizer for "{dataset}". {suggest("", applied)}')
            tokenizer = applied[0]
        return self.step("tokens_times", pair_name(dataset, tokenizer))

    def _steps_for(self, dataset: str) -> list[Step]:
        self._check_name("dataset", dataset, self.plan.datasets)
        own = {self.step("meds", dataset), self.step("subject_splits", dataset)}
        own |= {
            self.step("labels", labels_name(*of)) for of in self.plan.labelled if of[1] == dataset
        }
        pairs = [pair_name(d, t) for d, t in self.plan.pairs if d == dataset]
        own |= {self.step("training_export", pair) for pair in pairs}
        needed = with_upstream(own | {self.step("transfer_report", pair) for pair in pairs})
        return [step for step in self.steps if step in needed]

    def _check_name(self, kind: str, name: str, known: Iterable[str]) -> None:
        if name not in known:
            raise TokenloomError(
                f'{self.folder / PROJECT_FILE} has no {kind} "{name}". {suggest(name, known)}'
            )

    def _checked(self, step: Step) -> Path:
        if reasons := why_unreadable(step, self.hashes):
            raise TokenloomError(unreadable(step, reasons))
        return step.folder

    def _scan(self, step: Step, name: str) -> "pl.LazyFrame":
        import polars as pl

        return pl.scan_parquet(self._checked(step) / name, glob=False, hive_partitioning=False)
