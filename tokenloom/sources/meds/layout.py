"""Where things are in a MEDS folder."""

import os
import re
from pathlib import Path

from tokenloom.io.object_storage import SourcePath, matching, relative
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import first_few, plural

DATA = "data"
CODES = "metadata/codes.parquet"
DATASET = "metadata/dataset.json"
SPLITS = "metadata/subject_splits.parquet"
EARLY_SPLITS = "metadata/patient_splits.parquet"
STANDARD_SPLITS = ("train", "tuning", "held_out")

# Written by our exports, for what the standard has no place for.
ORIGINAL_IDS = "metadata/original_subject_ids.parquet"
SUBJECT_DETAILS = "metadata/subject_details.parquet"

# Files that tools and people leave beside data.
_NOT_DATA = re.compile(
    r"[_~].*|(readme|licen[cs]e|changelog|sha\d*sums|md5sums)(\..*)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|html|pdf|log|crc|lock|done|ya?ml|md5|sha\d+)|.*_\$folder\$",
    re.IGNORECASE,
)


def require_shards(folder: SourcePath) -> list[SourcePath]:
    """List the shards. A folder is refused if reading them would leave any of its data out."""
    if not folder.exists():
        raise TokenloomError(f"{folder} does not exist. Name the folder of a MEDS dataset.")
    if not (paths := _find_data(folder)):
        raise TokenloomError(
            f"{folder} has no Parquet files under {DATA}/. "
            "Name the MEDS folder that holds data/ and metadata/."
        )
    if log := next((path for path in paths if path.parent.name == "_delta_log"), None):
        raise TokenloomError(
            f"{log.parent.parent} is a Delta table, whose files include deleted rows. "
            "Export it as plain Parquet."
        )
    if closed := next((path for path in paths if path.is_dir()), None):
        raise TokenloomError(f"{closed} cannot be read. Check its permissions.")
    if unread := [str(relative(path, folder)) for path in paths if not _is_shard(path)]:
        raise TokenloomError(
            f"{folder} has {plural(len(unread), 'file')} that would be left out: "
            f"{first_few(unread)}. MEDS shards are Parquet files whose names end in .parquet. "
            f"Convert or rename them, or move them out of {DATA}/."
        )
    return paths


def shard_group(folder: SourcePath, shard: SourcePath) -> str:
    """Name the folder under `data/` that a shard is in, if any. By custom it is the split."""
    parts = relative(shard, folder / DATA).parts
    return parts[0] if len(parts) > 1 else ""


def find_splits(folder: SourcePath) -> SourcePath | None:
    """Find the file of splits, even in another format, so that it is refused and not ignored."""
    others = sorted(matching(folder, "metadata/subject_splits.*"))
    return next(iter(_existing(folder, SPLITS, EARLY_SPLITS) + others), None)


def event_files(folder: SourcePath) -> list[SourcePath]:
    """List the files that importing the events reads."""
    return _find_data(folder) + _existing(folder, CODES, DATASET, ORIGINAL_IDS)


def split_files(folder: SourcePath) -> list[SourcePath]:
    """List the files that importing the splits reads."""
    supplied = find_splits(folder)
    records = _existing(folder, DATASET, ORIGINAL_IDS, SUBJECT_DETAILS)
    return ([supplied] if supplied else _find_data(folder)) + records


def _find_data(folder: SourcePath) -> list[SourcePath]:
    """List whatever under `data/` may hold events: shards, other data files, unreadable folders.

    Hidden files, and Spark's `_temporary` folders, are not data.
    """
    return [
        path
        for path in sorted(matching(folder / DATA, "**/*"))
        if "_temporary" not in relative(path, folder).parts and _may_hold_events(path)
    ]


def _may_hold_events(path: SourcePath) -> bool:
    if path.is_dir():
        return isinstance(path, Path) and not os.access(path, os.R_OK | os.X_OK)
    return _is_shard(path) or not _NOT_DATA.fullmatch(path.name)


def _is_shard(path: SourcePath) -> bool:
    return path.suffix.lower() == ".parquet" and not path.is_dir()


def _existing(folder: SourcePath, *names: str) -> list[SourcePath]:
    return [folder / name for name in names if (folder / name).exists()]
