"""One input at or past a limit."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    name: str
    # Writes the input into an empty folder, and gives the arguments of `tokenloom` to run there.
    prepare: Callable[[Path], list[str]]
    # Words that the refusal must hold. None for an input below the limit, which must succeed.
    refusal: str | None = None
