"""Exporting a folder of timelines, for the command."""

from pathlib import Path

from tokenloom.collated.dataset import Collated
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE
from tokenloom.events.tokenizer_file import read_tokenizer
from tokenloom.support.commits import finish_commit
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.publishing import publish
from tokenloom.training import export_format as files
from tokenloom.training.export import Exported, write_export


def export_folder(folder: Path, target: Path, compute: Compute) -> Exported:
    if not folder.is_dir():
        raise TokenloomError(f"{folder} is not a folder. Give the one that holds {TIMELINES_FILE}.")
    splits = Collated.in_folder(folder).splits
    for name in (TIMELINES_FILE, TOKENIZER_FILE):
        if not (folder / name).exists():
            raise TokenloomError(f"{folder} has no {name}. Run `tokenloom tokenize` on it first.")
    learned = read_tokenizer(folder / TOKENIZER_FILE)
    if target.exists() and not target.is_dir():
        raise TokenloomError(f"{target} is a file. Give a folder to export into.")
    earlier = _earlier_files(target)
    with publish(target) as staging:
        exported = write_export(folder / TIMELINES_FILE, splits, learned, staging, compute)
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
    if not (target / files.INDEX_FILE).exists():
        return []
    tensors = [entry.file for entry in files.read_index(target).splits]
    return [*tensors, files.SUBJECTS_FILE, files.VOCABULARY_FILE, files.INDEX_FILE]
