"""Labelling and exporting a tokenized folder, for the commands winnow, label and export."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tokenloom.events.code_maps.applying import mapped
from tokenloom.events.code_maps.rules import CodeMap
from tokenloom.events.folder import keep_previous_tokenizer, read_folder_tokenizer
from tokenloom.events.provenance import changes_since, require_same_events
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE
from tokenloom.io.collated import EVENTS_FILE, SPLITS_FILE, Collated
from tokenloom.io.jobs import Job
from tokenloom.io.object_storage import is_inside
from tokenloom.io.publishing import Staging, finish_commit
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice
from tokenloom.text.stored import MANIFEST_FILE
from tokenloom.training import export_format as files
from tokenloom.training.export import ExportSummary, write_export
from tokenloom.training.labels.files import FLAGGED_FILE, LABELS_FILE, MEDS_FOLDER, label_files
from tokenloom.training.labels.jobs import write_labels
from tokenloom.training.labels.report import LabelSummary
from tokenloom.training.labels.settings import Winnowing
from tokenloom.training.tasks.aces import AcesTask
from tokenloom.training.tasks.jobs import write_task_labels
from tokenloom.training.tasks.label_files import LabelFiles
from tokenloom.training.tasks.report import TaskSummary

_TOKENIZED_FILES = (EVENTS_FILE, SPLITS_FILE, TIMELINES_FILE, TOKENIZER_FILE)
_LABELS_IN_A_PROJECT = (
    "Add a task under `tasks` in its tokenloom.yaml, and `tokenloom run` writes the labels into "
    "labels/ of its output folder."
)
_EXPORT_IN_A_PROJECT = (
    "`tokenloom run` exports its timelines already, into exports/<dataset>@<tokenizer>/ of its "
    "output folder, and each corpus that has `export: true`."
)


def winnow_folder(
    folder: Path,
    settings: Winnowing,
    compute: Compute,
    output: Path | None = None,
    code_map: CodeMap | None = None,
) -> LabelSummary:
    """Cut and label the timelines. Another `output` gets copies of the inputs, to stand alone."""
    learned, footer = read_folder_tokenizer(folder, _LABELS_IN_A_PROJECT)
    source, timelines = Collated.in_folder(folder), folder / TIMELINES_FILE
    output = output or folder
    job = Job(output, lambda: [folder / name for name in _TOKENIZED_FILES])
    # Some labels are read from the events, which must be those behind the timelines.
    changes = require_same_events(timelines, footer, source, code_map)
    uses_parents = learned.settings.fall_back_to_parents
    with (
        job.run(compute) as (staging, compute),
        mapped(source, code_map, output, compute, with_parents=uses_parents) as (dataset, _),
    ):
        labelled = write_labels(dataset, timelines, learned, settings, staging, compute)
        # The file of a split that is no longer listed would pass for one of these.
        staging.retire(*label_files(output))
        if not output.samefile(folder):
            for name in _TOKENIZED_FILES:
                shutil.copyfile(folder / name, staging.path(name))
            labelled.notices.extend(keep_previous_tokenizer(output, staging, learned.fingerprint))
    labelled.notices[:0] = changes
    return labelled


def label_folder(
    folder: Path,
    task: AcesTask | LabelFiles,
    name: str,
    output: Path,
    compute: Compute,
    code_map: CodeMap | None = None,
) -> TaskSummary:
    """Index a task's labels into the timelines, and write them to `output` under this `name`."""
    learned, footer = read_folder_tokenizer(folder, _LABELS_IN_A_PROJECT)
    source, timelines = Collated.in_folder(folder), folder / TIMELINES_FILE
    if isinstance(task, LabelFiles):
        _refuse_overlap(task, output)
    own_files = task.sources if isinstance(task, LabelFiles) else dict
    job = Job(
        output, lambda: [*(folder / each for each in _TOKENIZED_FILES), *own_files().values()]
    )
    changes = require_same_events(timelines, footer, source, code_map)
    with (
        job.run(compute) as (staging, compute),
        mapped(source, code_map, output, compute, with_parents=False) as (dataset, _),
    ):
        labelled = write_task_labels(dataset, timelines, learned, task, name, staging, compute)
        if (
            ids := labelled.first_ids.get("labels_of_unknown_subjects")
        ) and not labelled.total.labels:
            raise TokenloomError(
                f"No label is of a subject with a timeline and a split in {folder}, so nothing was "
                "written. Check that subject_id holds this dataset's ids.",
                private=f"The first unknown subjects: {', '.join(ids)}.",
            )
        # Those of an earlier task would pass for this one's.
        staging.retire(*label_files(output))
    labelled.notices[:0] = changes
    return labelled


def _refuse_overlap(task: LabelFiles, output: Path) -> None:
    """Refuse to replace the labels that are read, or to write where a second run would read."""
    written = [output / name for name in (LABELS_FILE, FLAGGED_FILE, MEDS_FOLDER)]
    if is_inside(output, task.path) or any(is_inside(task.path, path) for path in written):
        raise TokenloomError(
            f"{task.path} overlaps what would be written in {output}. Give another folder to -o."
        )


def export_folder(
    folder: Path, target: Path, compute: Compute
) -> tuple[ExportSummary, list[Notice]]:
    """Write a folder's timelines or bundle as tensors, and return what to tell the user."""
    if _holds_a_bundle(folder):
        return _export_bundle(folder, target, compute)
    try:
        learned, footer = read_folder_tokenizer(folder, _EXPORT_IN_A_PROJECT)
    except TokenloomError as error:
        if (folder / TIMELINES_FILE).exists():
            raise
        advice = f"For text, give the folder of a bundle, which holds {MANIFEST_FILE}."
        raise TokenloomError(f"{error.shareable} {advice}") from error
    dataset, timelines = Collated.in_folder(folder), folder / TIMELINES_FILE
    write = partial(write_export, timelines, dataset.splits, learned)
    exported = _export(write, [timelines, dataset.splits], target, compute)
    return exported, changes_since(footer, dataset) + exported.notices


def _holds_a_bundle(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    finish_commit(folder)
    return (folder / MANIFEST_FILE).exists() and not (folder / TIMELINES_FILE).exists()


def _export_bundle(
    folder: Path, target: Path, compute: Compute
) -> tuple[ExportSummary, list[Notice]]:
    from tokenloom.training.text_export import write_text_export

    write = partial(write_text_export, folder)
    exported = _export(write, [folder / MANIFEST_FILE], target, compute)
    notices = exported.notices
    if ((subwords := folder / "subwords") / MANIFEST_FILE).exists():  # as in a project's corpus
        message = f"These are the corpus's words. For its subwords, export {subwords}."
        notices.append(Notice("exported_words", 1, message))
    return exported, notices


def _export(
    write: Callable[[Staging, Compute], ExportSummary],
    inputs: list[Path],
    target: Path,
    compute: Compute,
) -> ExportSummary:
    """Put an export in place of the earlier one in `target`, and of no other file."""
    if target.exists() and not target.is_dir():
        raise TokenloomError(f"{target} is a file. Give a folder to export into.")
    earlier = _earlier_files(target)
    with Job(target, lambda: inputs).run(compute) as (staging, compute):
        exported = write(staging, compute)
        for name in staging.names:
            if name not in earlier and (target / name).exists():
                raise TokenloomError(
                    f"{target / name} is not part of an earlier export, and would be replaced. "
                    "Move it, or export into another folder."
                )
        staging.retire(*earlier)
    return exported


def _earlier_files(target: Path) -> list[str]:
    finish_commit(target)
    return files.read_index(target).files if (target / files.INDEX_FILE).exists() else []
