"""A tokenizer of the project file: learned, frozen or extended."""

from dataclasses import dataclass
from pathlib import Path

from tokenloom.events.settings import TokenizerSettings, load_settings
from tokenloom.events.transfer.report import Thresholds
from tokenloom.project.file.configs import Tokenizer
from tokenloom.project.file.entries import NotesEntry
from tokenloom.project.location import locate


@dataclass(frozen=True)
class Extends:
    base: str


@dataclass(frozen=True)
class TokenizerPlan:
    origin: TokenizerSettings | Extends | Path  # learned anew, added to another, or frozen
    train_on: tuple[str, ...]
    applies_to: tuple[str, ...]  # includes train_on
    thresholds: Thresholds
    pinned: bool
    notes: NotesEntry | None


def plan_tokenizer(entry: Tokenizer, folder: Path) -> TokenizerPlan:
    return TokenizerPlan(
        origin=_origin(entry, folder),
        train_on=tuple(sorted(set(entry.train_on))),
        applies_to=entry.applies_to,
        thresholds=entry.transfer or Thresholds(),
        pinned=entry.pinned,
        notes=entry.notes,
    )


def _origin(entry: Tokenizer, folder: Path) -> TokenizerSettings | Extends | Path:
    if entry.frozen:
        return locate(folder, entry.frozen)
    if entry.extends:
        return Extends(entry.extends)
    if isinstance(entry.config, str):
        return load_settings(locate(folder, entry.config))
    return entry.config or TokenizerSettings()
