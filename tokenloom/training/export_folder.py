"""Exporting a folder of timelines, for the command."""

from pathlib import Path

from tokenloom.events.folder import read_folder_tokenizer
from tokenloom.events.provenance import changes_since
from tokenloom.events.stored import TIMELINES_FILE
from tokenloom.io.collated import Collated
from tokenloom.io.publishing import finish_commit, publish
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice
from tokenloom.training import export_format as files
from tokenloom.training.export import Exported, write_export

_IN_A_PROJECT = (
    "`tokenloom run` exports its timelines already, into exports/<dataset>@<tokenizer>/ of its "
    "output folder."
)


def export_folder(folder: Path, target: Path, compute: Compute) -> tuple[Exported, list[Notice]]:
    """The notices include any change of the dataset since it was tokenized."""
    learned, marks = read_folder_tokenizer(folder, _IN_A_PROJECT)
    dataset = Collated.in_folder(folder)
    if target.exists() and not target.is_dir():
        raise TokenloomError(f"{target} is a file. Give a folder to export into.")
    earlier = _earlier_files(target)
    with publish(target) as staging:
        exported = write_export(folder / TIMELINES_FILE, dataset.splits, learned, staging, compute)
        for name in staging.names:
            if name not in earlier and (target / name).exists():
                raise TokenloomError(
                    f"{target / name} is not part of an earlier export, and would be replaced. "
                    "Move it, or export into another folder."
                )
        staging.retire(*earlier)
    return exported, changes_since(marks, dataset) + exported.notices


def _earlier_files(target: Path) -> list[str]:
    finish_commit(target)
    if not (target / files.INDEX_FILE).exists():
        return []
    tensors = [entry.file for entry in files.read_index(target).splits]
    return [*tensors, files.SUBJECTS_FILE, files.VOCABULARY_FILE, files.INDEX_FILE]
