"""Where things are in a MEDS folder."""

import glob
from pathlib import Path

from tokenloom.support.errors import TokenloomError

DATA = "data"
CODES = "metadata/codes.parquet"
DATASET = "metadata/dataset.json"
SPLITS = "metadata/subject_splits.parquet"
EARLY_SPLITS = "metadata/patient_splits.parquet"
STANDARD_SPLITS = ("train", "tuning", "held_out")

# Written by our exports, for what the standard has no place for.
ORIGINAL_IDS = "metadata/original_subject_ids.parquet"
SUBJECT_DETAILS = "metadata/subject_details.parquet"


def find_shards(folder: Path) -> list[Path]:
    """Hidden files, and Spark's `_temporary` folders, are not data."""
    # Unlike Path.glob, this follows linked folders and skips hidden names.
    names = sorted(map(Path, glob.glob("**/*", root_dir=folder / DATA, recursive=True)))  # noqa: PTH207
    return [
        folder / DATA / name
        for name in names
        if name.suffix.lower() == ".parquet"
        and "_temporary" not in name.parts
        and not (folder / DATA / name).is_dir()
    ]


def require_shards(folder: Path) -> list[Path]:
    if not folder.exists():
        raise TokenloomError(f"{folder} does not exist. Name the folder of a MEDS dataset.")
    if shards := find_shards(folder):
        return shards
    raise TokenloomError(
        f"{folder} has no Parquet files under {DATA}/. "
        "Name the MEDS folder that holds data/ and metadata/."
    )


def shard_group(folder: Path, shard: Path) -> str:
    """The folder under `data/` that a shard is in, by custom its split. Empty if there is none."""
    parts = shard.relative_to(folder / DATA).parts
    return parts[0] if len(parts) > 1 else ""


def find_splits(folder: Path) -> Path | None:
    return next(iter(_existing(folder, SPLITS, EARLY_SPLITS)), None)


def event_files(folder: Path) -> list[Path]:
    """The files that importing the events reads."""
    return find_shards(folder) + _existing(folder, CODES, DATASET, ORIGINAL_IDS)


def split_files(folder: Path) -> list[Path]:
    supplied = find_splits(folder)
    records = _existing(folder, DATASET, ORIGINAL_IDS, SUBJECT_DETAILS)
    return ([supplied] if supplied else find_shards(folder)) + records


def _existing(folder: Path, *names: str) -> list[Path]:
    return [folder / name for name in names if (folder / name).exists()]
