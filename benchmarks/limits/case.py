"""One input at or past a limit, and the tokenized folder that many of them start from."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

Prepare = Callable[[Path], list[str]]
"""Writes an input into an empty folder, and gives the arguments of `tokenloom` to run there."""


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Prepare
    # Words that the refusal must hold. None for an input below the limit, which must succeed.
    refusal: str | None = None


def tokenize(folder: Path, events: pl.DataFrame | None = None) -> None:
    """Tokenize a folder. Any `events` are written there first, all in the training split."""
    if events is not None:
        events.write_parquet(folder / "meds.parquet")
        splits = events.select(pl.col("subject_id").unique(), split=pl.lit("train"))
        splits.write_parquet(folder / "subject_splits.parquet")
    command = [sys.executable, "-m", "tokenloom", "tokenize", "-p", "."]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
