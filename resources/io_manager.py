"""An IO manager that hands a user's asset the project's outputs that it names as arguments."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

import dagster as dg
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.events.stored import TOKENIZER_FILE
from tokenloom.events.tokenizer import Tokenizer
from tokenloom.io.versions import refuse_newer
from tokenloom.project.outputs import readable_folder
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.stage import Stage
from tokenloom.project.stages import STAGES
from tokenloom.support.errors import TokenloomError
from tokenloom.text import PreprocessBundle, load_bundle
from tokenloom.training.dataset import TimelineDataset

_DATASET_OPTIONS = (
    *("split", "window", "stride", "pad_token", "pack", "repeat_static", "format"),
    *("task", "outcome"),
)


class ProjectIOManager(dg.ConfigurableIOManager):
    """Loads an upstream partition as the type that the argument is annotated with.

    With `dict[str, ...]`, it loads each upstream partition under its name. An output that is
    damaged, or that no longer fits its tokenizer, is refused, as `Project` refuses it.
    """

    folder: str

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        """Nothing is left to store: a step commits its own files."""

    def load_input(self, context: dg.InputContext) -> Any:
        try:
            return self._load(context)
        except TokenloomError as error:
            description = error.shareable
        # Raised outside the handler, because Dagster records an exception's whole chain.
        raise dg.Failure(description, allow_retries=False)

    def _load(self, context: dg.InputContext) -> Any:
        name, wanted = context.asset_key.path[-1], context.dagster_type.typing_type
        is_dict = get_origin(wanted) is dict
        loaded_as = get_args(wanted)[1] if is_dict else wanted
        metadata = context.definition_metadata
        options = {key: metadata[key] for key in _DATASET_OPTIONS if key in metadata}
        # Ignoring `split` would hand held-out subjects to a model that asked for training ones.
        if options and loaded_as is not TimelineDataset:
            raise TokenloomError(
                f"The argument for {name} has the metadata {', '.join(options)}, which only a "
                "TimelineDataset of an export applies. Read that, or remove the metadata "
                "and filter by subject_splits."
            )
        project = Pipeline(self.folder)
        loaders = _loaders(STAGES[name], options, project)
        load = loaders.get(loaded_as)
        if load is None:
            raise TokenloomError(
                f"Annotate the argument for {name} with one of: "
                f"{', '.join(kind.__name__ for kind in loaders)}. "
                "For several partitions, use dict[str, ...] of one."
            )
        partitions = context.asset_partition_keys
        if not is_dict and len(partitions) != 1:
            raise TokenloomError(
                f"This asset reads {len(partitions)} partitions of {name}. Annotate the argument "
                f"with dict[str, {wanted.__name__}], or give the asset the same partitions."
            )
        loaded = {
            partition: load(readable_folder(project.step(name, partition), project.hashes))
            for partition in partitions
        }
        return loaded if is_dict else loaded[partitions[0]]


def _loaders(
    stage: Stage, options: Mapping[str, Any], project: Pipeline
) -> dict[type, Callable[[Path], object]]:
    """The types that an asset can be loaded as, each with the call that reads its folder."""
    loaders: dict[type, Callable[[Path], object]] = {}
    if (table := stage.main_file).endswith(".parquet"):
        loaders[pl.LazyFrame] = lambda folder: _scan(folder / table)
        loaders[pl.DataFrame] = lambda folder: _scan(folder / table).collect()
        loaders[pa.Table] = lambda folder: _read_arrow(folder / table)
    if stage.name == "lookup":
        loaders[Tokenizer] = lambda folder: Tokenizer().load(folder / TOKENIZER_FILE)
    if stage.name in ("training_export", "text_export"):
        loaders[TimelineDataset] = lambda folder: _open_export(folder, project, **options)
    if stage.name in ("word_bundle", "subword_bundle"):
        loaders[PreprocessBundle] = load_bundle
    return loaders | {Path: lambda folder: folder}


def _open_export(
    folder: Path, project: Pipeline, task: str | None = None, **options: Any
) -> TimelineDataset:
    """Open a pair's export, which is in a folder of the pair's name, with any task's labels."""
    if task is not None:
        step = project.step("labels", f"{task}/{folder.name}")
        options["labels"] = readable_folder(step, project.hashes)
    return TimelineDataset(folder, **options)


def _scan(path: Path) -> pl.LazyFrame:
    refuse_newer(path, pq.read_metadata(path).metadata)
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _read_arrow(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        refuse_newer(path, file.metadata.metadata)
        return file.read()
