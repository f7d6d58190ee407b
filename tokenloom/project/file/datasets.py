"""A dataset of the project file: raw tables, a MEDS folder or collated files."""

from dataclasses import dataclass
from pathlib import Path

from tokenloom.io.free_text import TextUse
from tokenloom.project.file.configs import Dataset
from tokenloom.project.location import locate
from tokenloom.sources.config import PRESETS, CollationConfig, load_collation


@dataclass(frozen=True)
class DatasetPlan:
    kind: str  # its key in the project file: tables, meds or collated
    folder: Path
    collation: CollationConfig | None
    text_use: TextUse | None
    code_modifiers: tuple[str, ...]
    code_map: Path | None


def plan_dataset(entry: Dataset, folder: Path) -> DatasetPlan:
    ((kind, location),) = entry.locations.items()
    collation = entry.collation
    if isinstance(collation, str):
        is_preset = collation.lower() in PRESETS
        collation = load_collation(collation if is_preset else locate(folder, collation))
    code_map = locate(folder, entry.code_map) if entry.code_map else None
    return DatasetPlan(
        kind, locate(folder, location), collation, entry.text_value, entry.code_modifiers, code_map
    )
