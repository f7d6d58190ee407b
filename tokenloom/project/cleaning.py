"""Deleting what a project no longer needs, which is how a withdrawn patient leaves its files.

`run` rebuilds the outputs from the sources as they are now. What it leaves is here: outputs that
the project file no longer has, replaced tokenizers, the files of killed runs, and the run history.
A file counts as ours only by a manifest's hash, or by a name that nothing else uses.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tokenloom.events.stored import TOKENIZER_FILE
from tokenloom.io.publishing import STAGING_PREFIX, finish_commit
from tokenloom.project.location import state_folder
from tokenloom.project.manifest import Manifest, read_manifest
from tokenloom.project.outputs import WAREHOUSE_FILE, write_warehouse
from tokenloom.project.pinning import KEPT_FOLDER, TokenizerStore
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.stage import Output, Stage
from tokenloom.project.stages import STAGES
from tokenloom.project.state import instance_folder, instance_to_ourselves
from tokenloom.project.status import Freshness
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import first_few
from tokenloom.support.scratch import SCRATCH_PREFIX, locked
from tokenloom.views.event_views import KEPT_FILE

# Dagster's records in its folder. Its settings stay, and so does a schedule's being switched off.
_HISTORY = ("history", "storage", "logs", "ui.log")
_WORK_FOLDER = re.compile(
    # The last is where the first release spilled a query.
    rf"{re.escape(STAGING_PREFIX)}.*|{re.escape(SCRATCH_PREFIX)}.*|\.spill-[0-9a-f]{{32}}"
)
_TOPS = {stage.folder.partition("/")[0] for stage in STAGES.values()} | {KEPT_FOLDER}
_FINGERPRINT = re.compile(r"[0-9a-f]{16,}")


@dataclass(frozen=True)
class Unneeded:
    """Files and folders that go together."""

    place: Path
    what: str  # also says what patient data they hold
    paths: Sequence[Path]
    owner: Output | None = None  # the step whose lock guards them


def removed_outputs(pipeline: Pipeline) -> dict[Output, Manifest]:
    """The stored outputs that the project file no longer has."""
    wanted = {step.manifest_path for step in pipeline.steps}
    found = {}
    for stage in STAGES.values():
        for folder in _folders(pipeline, stage):
            path = folder / stage.manifest_file
            # Where letter case is ignored, a renamed output is still in the folder of its old name.
            if path in wanted or any(_is_same(path, other) for other in wanted):
                continue
            if manifest := read_manifest(path):
                output = Output(stage, manifest.partition, pipeline.output)
                if output.manifest_path == path:  # else it is the user's copy of a folder
                    found[output] = manifest
    return found


def find_unneeded(pipeline: Pipeline) -> list[Unneeded]:
    """List what `delete` would remove. Nothing that a step reads is among it."""
    sources = _local_sources(pipeline)
    pinned = _pinned_folders(pipeline)
    found = [*_removed(pipeline), *_kept_tokenizers(pipeline), *_work_folders(pipeline)]
    found = [each for each in found if each.place not in pinned]
    home = instance_folder(pipeline.folder)
    history = [*(home / name for name in _HISTORY), state_folder(pipeline.folder) / "failures"]
    if history := [path for path in history if path.exists()]:
        found.append(Unneeded(home, "the run history, which names codes and files", history))
    return [each for each in found if sources.isdisjoint(map(_real, each.paths))]


def delete(pipeline: Pipeline) -> Iterator[Unneeded]:
    """Delete what is unneeded, and yield each once it is gone. A second call finishes the work."""
    try:
        with instance_to_ourselves(pipeline.folder):
            for each in find_unneeded(pipeline):
                with _guarding(each):
                    for path in each.paths:
                        _delete(path)
                yield each
            _prune(pipeline)
    except Timeout as error:
        raise TokenloomError(
            f"{pipeline.folder} is in use by a run, a query or `tokenloom ui`. "
            "Let it finish or stop it, then use `tokenloom clean` again."
        ) from error
    except OSError as error:
        raise TokenloomError(
            f"{error.filename} cannot be deleted ({error.strerror}). Check its permissions, "
            "close any program that holds it, then use `tokenloom clean` again."
        ) from error
    if (pipeline.output / WAREHOUSE_FILE).exists():
        write_warehouse(pipeline.config)


def what_remains(pipeline: Pipeline, unneeded: Sequence[Unneeded]) -> Iterator[str]:
    """Say what may hold a patient who has left the sources, even once `unneeded` is gone."""
    look = Freshness(pipeline.hashes)
    if stale := [s.label for s in pipeline.steps if look.manifest(s) and look.why_stale(s)]:
        yield (
            f"Out of date, and so still made from earlier data: {first_few(stale)}. "
            "Use `tokenloom run`, then `tokenloom clean` again."
        )
    spread = "So may the outputs made with it, and tokenizers that extend it."
    for name, config in pipeline.config.tokenizers.items():
        step = pipeline.step("lookup", name)
        then = step.pinned_inputs()
        if then and any(then.get(s.label) != look.fingerprint(s) for s in step.upstream):
            yield (
                f'The pinned tokenizer "{name}" was learned from data that has since changed, so '
                f"it may hold words and values of patients who have left. {spread} It is kept, "
                "since a model may need it. To learn it anew, which can move ids, remove "
                "`pinned: true`, then run and clean again."
            )
        if config.frozen:
            yield (
                f'The tokenizer "{name}" is frozen from {config.frozen}, which may hold words '
                f"and values of patients who have left. {spread} It is kept."
            )
    for store in _removed_pins(pipeline):
        name = store.lookup.partition
        yield (
            f'The tokenizer "{name}" is no longer in the project file, and may hold words and '
            "values of patients who have left. It is kept, since it was pinned. If no model "
            f"needs it, delete {store.pin_mark} and clean again."
        )
    going = {path for each in unneeded for path in each.paths}
    if others := sorted(str(path) for path in _other_files(pipeline) - going):
        yield (
            f"Kept, since the project reads them or did not write them as they are: "
            f"{first_few(others)}. Check them for patient data yourself."
        )


def _stores(pipeline: Pipeline) -> Iterator[tuple[TokenizerStore, bool]]:
    """Each tokenizer that has kept copies, and whether the project file still has it."""
    declared = [TokenizerStore(pipeline.stored("lookup", n)) for n in pipeline.config.tokenizers]
    for folder in sorted(pipeline.output.glob(f"{KEPT_FOLDER}/*/")):
        store = next((each for each in declared if _is_same(each.kept, folder)), None)
        yield store or TokenizerStore(pipeline.stored("lookup", folder.name)), store is not None


def _removed_pins(pipeline: Pipeline) -> list[TokenizerStore]:
    """The tokenizers that were pinned when they left the project file."""
    removed = (store for store, is_declared in _stores(pipeline) if not is_declared)
    return [store for store in removed if store.pin_mark.exists()]


def _pinned_folders(pipeline: Pipeline) -> set[Path]:
    return {folder for store in _removed_pins(pipeline) for folder in (store.folder, store.spare)}


def _removed(pipeline: Pipeline) -> Iterator[Unneeded]:
    # Last stages first, so that a `clean` that is stopped leaves no timelines without their lookup.
    for output, manifest in reversed(removed_outputs(pipeline).items()):
        folder = _real(output.folder)
        paths = [
            path
            for name, record in manifest.files.items()
            # A folder may come from anywhere, and its manifest must not reach outside it.
            if _real(path := output.folder / name).is_relative_to(folder)
            and pipeline.hashes.of(path) == record.sha256
        ]
        if output.name == "tokens_times":
            paths.append(output.folder / KEPT_FILE)
        held = "words and values" if output.stage.partitions == "tokenizers" else "data"
        what = f"{output.label}, no longer in the project file, with patients' {held}"
        yield Unneeded(output.folder, what, [*paths, output.manifest_path], output)


def _kept_tokenizers(pipeline: Pipeline) -> Iterator[Unneeded]:
    for store, is_declared in _stores(pipeline):
        # Any copy may be the only whole one of a tokenizer that is lost or damaged.
        if is_declared and not (
            (record := store.record()) and store.intact_file(record) == store.file
        ):
            continue
        for copy in sorted(store.kept.glob("*/")):
            is_spare = copy == store.spare and not is_declared
            paths = [copy / TOKENIZER_FILE, *([copy / store.lookup.manifest_path.name] * is_spare)]
            if (is_spare or _FINGERPRINT.fullmatch(copy.name)) and any(map(Path.exists, paths)):
                what = "an earlier tokenizer, with patients' words and values"
                yield Unneeded(copy, what, paths, store.lookup)


def _work_folders(pipeline: Pipeline) -> Iterator[Unneeded]:
    kept = pipeline.output.glob(f"{KEPT_FOLDER}/*/*/")
    for folder in sorted({pipeline.output, *_all_folders(pipeline), *kept}):
        finish_commit(folder)  # what it has staged is still needed until then
        for path in sorted(folder.glob(".*/")):
            if _WORK_FOLDER.fullmatch(path.name):
                yield Unneeded(path, "unfinished work, with patients' rows", [path])


def _other_files(pipeline: Pipeline) -> set[Path]:
    """The files among the outputs that are no step's, and earlier tokenizers among the sources."""
    ours = {step.manifest_path for step in pipeline.steps}
    for step in pipeline.steps:
        if manifest := read_manifest(step.manifest_path):
            ours.update(step.folder / name for name in manifest.files)
    for name in pipeline.config.tokenizers:
        ours.update(TokenizerStore(pipeline.stored("lookup", name)).spare.glob("*"))
    ours.update(path for folder in _pinned_folders(pipeline) for path in folder.glob("*"))
    found = {path for top in _TOPS for path in (pipeline.output / top).rglob("[!.]*")}
    found = {p for p in found if not any(map(_WORK_FOLDER.fullmatch, p.parts)) and p.is_file()}
    for dataset in pipeline.config.datasets.values():
        if isinstance(folder := dataset.source.folder, Path):
            found.update(folder.glob("tokenizer.previous.yaml"))
    return found - ours


def _local_sources(pipeline: Pipeline) -> set[Path]:
    """The files that steps read, and the folders that hold them."""
    files = (path for step in pipeline.steps for path in step.sources().values())
    real = {_real(path) for path in files if isinstance(path, Path)}
    return real | {folder for path in real for folder in path.parents}


def _folders(pipeline: Pipeline, stage: Stage) -> list[Path]:
    """The stage's folders on disk. A task's partitions are named `task/pair`."""
    pattern = stage.folder.format("*/*" if stage.partitions == "tasks" else "*")
    return sorted(filter(Path.is_dir, pipeline.output.glob(pattern)))


def _all_folders(pipeline: Pipeline) -> set[Path]:
    return {folder for stage in STAGES.values() for folder in _folders(pipeline, stage)}


@contextmanager
def _guarding(each: Unneeded) -> Iterator[None]:
    """Hold the lock of whoever writes these files. Raises Timeout if it is taken."""
    with ExitStack() as held:
        if each.owner and each.owner.folder.is_dir():
            held.enter_context(FileLock(each.owner.lock_path, timeout=0))
        if _WORK_FOLDER.fullmatch(each.place.name):
            held.enter_context(locked(each.place, wait=False))
            finish_commit(each.place.parent)
        yield


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _prune(pipeline: Pipeline) -> None:
    """Remove the locks and empty folders of outputs that are gone, now or in a stopped `clean`."""
    wanted = {step.lock_path for step in pipeline.steps}
    for stage in STAGES.values():
        for folder in _folders(pipeline, stage):
            lock = folder / stage.lock_file
            if lock not in wanted and not (folder / stage.manifest_file).exists():
                lock.unlink(missing_ok=True)
    needed = {folder for lock in wanted for folder in lock.parents}
    folders = {folder for top in _TOPS for folder in (pipeline.output / top).glob("**/")}
    for folder in sorted(folders - needed, reverse=True):
        if not any(map(_WORK_FOLDER.fullmatch, folder.parts)):
            with suppress(OSError):  # it is not empty
                folder.rmdir()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False
