"""Where a collated dataset's two files are, and their format version."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tokenloom.support.commits import finish_commit
from tokenloom.support.versions import VERSION_KEY, check_version, parquet_version

EVENTS_FILE = "meds.parquet"
SPLITS_FILE = "subject_splits.parquet"
TRAINING_SPLIT = "train"
HELD_OUT, HELD_OUT_SPELLINGS = "held_out", r"^held[ -]?out$"

FORMAT_VERSION = 1
MARKS = {VERSION_KEY: str(FORMAT_VERSION)}


@dataclass(frozen=True)
class Collated:
    events: Path
    splits: Path

    @classmethod
    def in_folder(cls, folder: Path) -> "Collated":
        finish_commit(folder)
        return cls(folder / EVENTS_FILE, folder / SPLITS_FILE)


def refuse_newer(path: Path, footer_metadata: Mapping[bytes, bytes] | None) -> None:
    """A file with no version is cocoa's or the user's own, and is read as it stands."""
    if version := parquet_version(footer_metadata):
        check_version(path, version, FORMAT_VERSION, "collate again")
