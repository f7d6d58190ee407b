"""Where a collated dataset's two files are, and their format version."""

from dataclasses import dataclass
from pathlib import Path

from tokenloom.support.commits import finish_commit
from tokenloom.support.versions import PARQUET_VERSION, VERSION_KEY

EVENTS_FILE = "meds.parquet"
SPLITS_FILE = "subject_splits.parquet"
TRAINING_SPLIT = "train"
HELD_OUT, HELD_OUT_SPELLINGS = "held_out", r"^held[ -]?out$"

MARKS = {VERSION_KEY: str(PARQUET_VERSION)}
# In the footer of imported events: their dataset's name and licence.
SOURCE_KEY = "tokenloom.source"


@dataclass(frozen=True)
class Collated:
    events: Path
    splits: Path

    @classmethod
    def in_folder(cls, folder: Path) -> "Collated":
        finish_commit(folder)
        return cls(folder / EVENTS_FILE, folder / SPLITS_FILE)
