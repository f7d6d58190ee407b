"""A project as Python sees it: load it, run it, and read what it made."""

from pathlib import Path
from typing import Any, Self

import polars as pl
import pyarrow.parquet as pq

from tokenloom.assets.launch import launch
from tokenloom.events.code_maps.rules import read_code_map
from tokenloom.events.encoding import DatasetRules
from tokenloom.events.parents import read_parents
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE
from tokenloom.events.tokenizer import Tokenizer, for_dataset
from tokenloom.events.transfer.report import read_transfer_report
from tokenloom.io.collated import EVENTS_FILE, SPLITS_FILE, Collated, EventsFile
from tokenloom.io.versions import refuse_newer
from tokenloom.project.file.outline import labels_name, pair_name
from tokenloom.project.location import PROJECT_FILE
from tokenloom.project.outputs import readable_folder, viewed
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.stages import STAGES
from tokenloom.project.summary import RunSummary
from tokenloom.sources.accounting import REPORT_FILE, read_report
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.text import PreprocessBundle, load_bundle
from tokenloom.text.stored import DOCUMENTS_FILE
from tokenloom.training.dataset import Format, TimelineDataset
from tokenloom.training.labels.files import INFERENCE_SUFFIX, LABELS_FILE
from tokenloom.training.labels.settings import Winnowing
from tokenloom.training.notes.tracing import Trace, trace
from tokenloom.views.query import run_query

__all__ = ["Project"]

_LEVEL_STEPS = {stage.level: name for name, stage in STAGES.items() if stage.level}


class Project:
    """A folder with a `tokenloom.yaml`, as that file stood when it was loaded.

    Wherever a reader takes a `tokenizer`, it may be left out if only one fits.
    """

    def __init__(self, folder: Path | str | None = None) -> None:
        self._pipeline = Pipeline(folder)
        self._config = self._pipeline.config

    @classmethod
    def load(cls, folder: Path | str | None = None) -> Self:
        """The project in `folder`, else in TOKENLOOM_PROJECT, else in the current folder."""
        return cls(folder)

    @property
    def folder(self) -> Path:
        return self._config.folder

    @property
    def output(self) -> Path:
        return self._config.output

    def run(
        self,
        dataset: str | None = None,
        force: bool = False,
        *,
        threads: int | None = None,
        memory: int | str | None = None,
        cluster: str | None = None,
    ) -> RunSummary:
        """Build what is out of date. A failure is raised once all independent steps have run."""
        compute = {"threads": threads, "memory": memory, "cluster": cluster}
        return launch(self._pipeline, dataset, force, compute)

    def sql(self, query: str) -> pl.DataFrame:
        """The result of a DuckDB query on the project's views."""
        return pl.DataFrame(run_query(viewed(self._config), query))

    def events(self, dataset: str) -> pl.LazyFrame:
        return _scan(self._stored("meds", dataset) / EVENTS_FILE)

    def subject_splits(self, dataset: str) -> pl.LazyFrame:
        return _scan(self._stored("subject_splits", dataset) / SPLITS_FILE)

    def collation_report(self, dataset: str) -> dict[str, Any]:
        """What became of every row of the dataset's tables or MEDS folder."""
        path = self._stored("meds", dataset) / REPORT_FILE
        if not path.is_file():
            raise TokenloomError(f'"{dataset}" was collated already, so it has no {REPORT_FILE}.')
        return read_report(path)

    def tokenizer(self, name: str, dataset: str | None = None) -> Tokenizer:
        """A frozen tokenizer. Its `encode` uses the dataset's code map, parent codes and zone."""
        tokenizer = Tokenizer().load(self._stored("lookup", name) / TOKENIZER_FILE)
        if dataset is None:
            return tokenizer
        self._config.require("dataset", dataset, self._config.datasets)
        settings, code_map = tokenizer.cfg, self._config.datasets[dataset].code_map
        parents, zone = None, None
        # A server may have the tokenizer and no patient data, so events are asked for only in need.
        if settings.fall_back_to_parents or settings.insert_clocks or settings.insert_age:
            stored = Collated.in_folder(self._stored("meds", dataset))
            parents, zone = read_parents(stored, settings), EventsFile(stored.events).time_type.tz
        rules = DatasetRules(read_code_map(code_map) if code_map else None, parents, zone)
        return for_dataset(tokenizer, rules)

    def timelines(self, dataset: str, tokenizer: str | None = None) -> pl.LazyFrame:
        return _scan(self._of_pair("tokens_times", dataset, tokenizer) / TIMELINES_FILE)

    def trace(
        self, subject: str | int, position: int, dataset: str, tokenizer: str | None = None
    ) -> Trace | None:
        """The document and raw span behind a position of a timeline. None for an event's token."""
        return trace(self._of_pair("tokens_times", dataset, tokenizer), subject, position)

    def transfer_report(self, dataset: str, tokenizer: str | None = None) -> dict[str, Any]:
        return read_transfer_report(self._of_pair("transfer_report", dataset, tokenizer))

    def training_export(
        self,
        dataset: str,
        tokenizer: str | None = None,
        *,
        split: str | None = "train",
        window: int | None = None,
        stride: int | None = None,
        pad_token: int = 0,
        pack: bool = False,
        repeat_static: bool = False,
        format: Format = "tokenloom",
        task: str | None = None,
        outcome: str | None = None,
    ) -> TimelineDataset:
        """One split of the pair's export. The options are those of `TimelineDataset`.

        With `task`, there is an item for each of that task's labels.
        """
        labels = None
        if task is not None:
            tokenizer = self._tokenizer_of_task(task, dataset, tokenizer)
            labels = self._of_task(task, dataset, tokenizer)
        return TimelineDataset(
            self._of_pair("training_export", dataset, tokenizer),
            split,
            window=window,
            stride=stride,
            pad_token=pad_token,
            pack=pack,
            repeat_static=repeat_static,
            format=format,
            labels=labels,
            outcome=outcome,
        )

    def labels(self, task: str, dataset: str, tokenizer: str | None = None) -> pl.LazyFrame:
        """A row for each of the task's predictions, and with a `config`, for each outcome."""
        return _scan(self._of_task(task, dataset, tokenizer) / LABELS_FILE)

    def for_inference(
        self, task: str, dataset: str, tokenizer: str | None = None, *, split: str = "held_out"
    ) -> pl.LazyFrame:
        """A row for each labelled subject of the split, with the timeline cut in two."""
        folder = self._of_task(task, dataset, tokenizer)
        if not isinstance(settings := self._config.tasks[task], Winnowing):
            raise TokenloomError(
                f'The task "{task}" may label a subject many times, so it stores no copies of the '
                "timelines. Use labels(), with its past_tokens, or training_export(task=...)."
            )
        path = folder / f"{split}{INFERENCE_SUFFIX}"
        if not path.is_file():
            stored = [s for s in settings.splits if (folder / f"{s}{INFERENCE_SUFFIX}").is_file()]
            raise TokenloomError(f'{folder} has no split "{split}". {suggest(split, stored)}')
        return _scan(path)

    def documents(self, corpus: str) -> pl.LazyFrame:
        stored = _scan(self._stored("documents", corpus) / DOCUMENTS_FILE)
        about = pl.selectors.by_name("subject_id", "time", require_all=False)
        return stored.select(
            "document_id", "text", "split", pl.col("cleaned").alias("cleaned_text"), about
        )

    def bundle(self, corpus: str, level: str = "word") -> PreprocessBundle:
        """The corpus's whole bundle of words or of subwords, in memory."""
        self._config.require("corpus", corpus, self._config.corpora)
        if level not in _LEVEL_STEPS:
            raise TokenloomError(
                f'No bundle has the level "{level}". {suggest(level, _LEVEL_STEPS)}'
            )
        if level == "subword" and corpus not in self._config.with_subwords:
            raise TokenloomError(
                f'{self.folder / PROJECT_FILE}: the corpus "{corpus}" has no subwords. '
                "Add subword to its config, or give it a train_tokenizer."
            )
        return load_bundle(self._stored(_LEVEL_STEPS[level], corpus))

    def text_export(
        self,
        corpus: str,
        *,
        split: str | None = "train",
        window: int | None = None,
        stride: int | None = None,
        pad_token: int = 0,
        pack: bool = False,
        format: Format = "tokenloom",
    ) -> TimelineDataset:
        """One split of the corpus's export. The options are those of `TimelineDataset`."""
        self._config.require("corpus", corpus, self._config.corpora)
        if not self._config.corpora[corpus].export:
            raise TokenloomError(
                f'{self.folder / PROJECT_FILE}: the corpus "{corpus}" is not exported. '
                "Give it export: true, and run the project."
            )
        return TimelineDataset(
            self._stored("text_export", corpus),
            split,
            window=window,
            stride=stride,
            pad_token=pad_token,
            pack=pack,
            format=format,
        )

    def _stored(self, name: str, partition: str) -> Path:
        return readable_folder(self._pipeline.step(name, partition), self._pipeline.hashes)

    def _of_pair(self, name: str, dataset: str, tokenizer: str | None) -> Path:
        self._config.require("dataset", dataset, self._config.datasets)
        applied = [t for d, t in self._config.pairs if d == dataset]
        return self._stored(name, pair_name(dataset, tokenizer or _only(applied, dataset)))

    def _of_task(self, task: str, dataset: str, tokenizer: str | None) -> Path:
        chosen = self._tokenizer_of_task(task, dataset, tokenizer)
        return self._stored("labels", labels_name(task, dataset, chosen))

    def _tokenizer_of_task(self, task: str, dataset: str, tokenizer: str | None) -> str:
        self._config.require("task", task, self._config.tasks)
        pairs = [(d, t) for name, d, t in self._config.labelled if name == task]
        self._config.require(f"labels of {task} for", dataset, dict(pairs))
        return tokenizer or _only([t for d, t in pairs if d == dataset], dataset)


def _only(tokenizers: list[str], dataset: str) -> str:
    if len(tokenizers) != 1:
        raise TokenloomError(f'Name a tokenizer for "{dataset}". {suggest("", tokenizers)}')
    return tokenizers[0]


def _scan(path: Path) -> pl.LazyFrame:
    refuse_newer(path, pq.read_metadata(path).metadata)
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)
