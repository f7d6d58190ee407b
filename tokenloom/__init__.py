"""Hospital event records and text, turned into tokens for models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokenloom.api import Project
    from tokenloom.events.tokenizer import Tokenizer
    from tokenloom.support.errors import TokenloomError, TokenloomWarning
    from tokenloom.training.dataset import TimelineDataset

__all__ = ["Project", "TimelineDataset", "Tokenizer", "TokenloomError", "TokenloomWarning"]

# Imported on first use, so that a command pays only for what it needs.
_HOMES = {
    "Project": "tokenloom.api",
    "TimelineDataset": "tokenloom.training.dataset",
    "Tokenizer": "tokenloom.events.tokenizer",
    "TokenloomError": "tokenloom.support.errors",
    "TokenloomWarning": "tokenloom.support.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tokenloom' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
