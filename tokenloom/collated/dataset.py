"""Where a collated dataset's two files are."""

from dataclasses import dataclass
from pathlib import Path

from tokenloom.support.commits import finish_commit

EVENTS_FILE = "meds.parquet"
SPLITS_FILE = "subject_splits.parquet"
TRAINING_SPLIT = "train"


@dataclass(frozen=True)
class Collated:
    events: Path
    splits: Path

    @classmethod
    def in_folder(cls, folder: Path) -> "Collated":
        finish_commit(folder)
        return cls(folder / EVENTS_FILE, folder / SPLITS_FILE)
