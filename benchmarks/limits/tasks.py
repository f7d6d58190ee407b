"""The limits of ACES task files, on a shard of events that all match every predicate."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import polars as pl

from benchmarks.limits.case import Case
from tokenloom.training.tasks.aces.reading import MAX_CONSTRAINTS, MAX_PREDICATES
from tokenloom.training.tasks.aces.syntax import MAX_WINDOWS

_EVENTS, _SUBJECTS = 500_000, 100


def _label(predicates: int, windows: int, regex: str = "a") -> Callable[[Path], list[str]]:
    names = [f"p{number}" for number in range(predicates)]
    window = {"start": "trigger - 1h", "end": "start -> p0"}
    window_keys = window | {"start_inclusive": True, "end_inclusive": True}
    task = {
        "predicates": {name: {"code": {"regex": f"{regex}|{name}"}} for name in names},
        "trigger": "_ANY_EVENT",
        "windows": {
            f"w{number}": window_keys | {"has": dict.fromkeys(names[number::windows], "(1,)")}
            for number in range(windows)
        },
    }

    def prepare(folder: Path) -> list[str]:
        row = pl.int_range(_EVENTS)
        pl.select(
            subject_id=row % _SUBJECTS,
            time=pl.from_epoch(row + 1_600_000_000),
            code=pl.lit("a" * 200 + "!"),
        ).write_parquet(folder / "meds.parquet")
        splits = pl.select(subject_id=pl.int_range(_SUBJECTS), split=pl.lit("train"))
        splits.write_parquet(folder / "subject_splits.parquet")
        tokenize = [sys.executable, "-m", "tokenloom", "tokenize", "-p", str(folder)]
        subprocess.run(tokenize, check=True, capture_output=True)
        (folder / "task.yaml").write_text(json.dumps(task), "utf-8")
        return ["label", "-p", ".", "-o", "labels", "--aces", "task.yaml"]

    return prepare


_MOST = min(MAX_PREDICATES, MAX_CONSTRAINTS)

CASES = [
    Case(f"{_MOST} predicates in {MAX_WINDOWS} windows", _label(_MOST, MAX_WINDOWS)),
    Case(f"{_MOST + 1} predicates", _label(_MOST + 1, MAX_WINDOWS), "limit"),
    Case(f"{MAX_WINDOWS + 1} windows", _label(1, MAX_WINDOWS + 1), "limit"),
    Case("a regex that would backtrack for ever", _label(1, 1, "^(a+)+$")),
    Case("a regex for a billion characters", _label(1, 1, "((a{999}){999}){999}"), "limit"),
]
