"""The limits of ACES task files, on a shard of events that all match every predicate."""

import json
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from benchmarks.limits.case import Case, Prepare, tokenize
from tokenloom.training.tasks.aces.reading import (
    MAX_CONSTRAINTS,
    MAX_NESTING,
    MAX_PREDICATES,
    MAX_YEARS,
)
from tokenloom.training.tasks.aces.syntax import MAX_REGEX_CHARACTERS, MAX_WINDOWS

Task = Mapping[str, object]

EVENTS, SUBJECTS = 500_000, 100
INCLUSIVE = {"start_inclusive": True, "end_inclusive": True}
EVERY_EVENT = {"p0": {"code": {"regex": "a"}}}
LABEL = ["label", "-p", ".", "-o", "labels", "--aces", "task.yaml"]


def reading(task: Task) -> Prepare:
    """Give the task alone, which is enough for one that is refused before any event is read."""

    def prepare(folder: Path) -> list[str]:
        (folder / "task.yaml").write_text(json.dumps(task), "utf-8")
        return LABEL

    return prepare


def running(task: Task, codes: int = 1) -> Prepare:
    def prepare(folder: Path) -> list[str]:
        row = pl.int_range(EVENTS)
        events = pl.select(
            subject_id=row % SUBJECTS,
            time=pl.from_epoch(row + 1_600_000_000),
            code=pl.format("a" * 200 + "!{}", row % codes),
        )
        tokenize(folder, events)
        return reading(task)(folder)

    return prepare


def constraints(predicates: int, windows: int, regex: str = "a") -> Task:
    """Spread a constraint on each predicate over the windows."""
    names = [f"p{number}" for number in range(predicates)]
    window = {"start": "trigger - 1h", "end": "start -> p0", **INCLUSIVE}
    return {
        "predicates": {name: {"code": {"regex": f"{regex}|{name}"}} for name in names},
        "trigger": "_ANY_EVENT",
        "windows": {
            f"w{number}": window | {"has": dict.fromkeys(names[number::windows], "(1,)")}
            for number in range(windows)
        },
    }


def derived(levels: int, width: int) -> Task:
    """Derive each predicate from all those of the level below, for width ** levels paths."""
    predicates: dict[str, object] = dict(EVERY_EVENT)
    below = ["p0"]
    for level in range(levels):
        names = [f"d{level}_{n}" for n in range(width if level < levels - 1 else 1)]
        predicates |= {name: {"expr": f"or(p0, {', '.join(below)})"} for name in names}
        below = names
    return {"predicates": predicates, "trigger": below[0]}


def chained(windows: int, step: str, last_starts: str = "w{}.end") -> Task:
    """Start each window where the one before it ends, and list them backwards."""
    starts = [
        "trigger",
        *(f"w{n}.end" for n in range(windows - 2)),
        last_starts.format(windows - 2),
    ]
    window = {"end": f"start {step}", "start_inclusive": False, "end_inclusive": False}
    chain = {f"w{n}": window | {"start": starts[n]} for n in reversed(range(windows))}
    return {"predicates": EVERY_EVENT, "trigger": "p0", "windows": chain}


def one_window(end: str) -> Task:
    window = {"start": "trigger", "end": end, "label": "p0", "index_timestamp": "end", **INCLUSIVE}
    return {"predicates": EVERY_EVENT, "trigger": "p0", "windows": {"w": window}}


def alternatives(characters: int) -> str:
    return "|".join(f"!{n:05}x" for n in range(characters // 8))


MOST = min(MAX_PREDICATES, MAX_CONSTRAINTS)
DAYS = int(MAX_YEARS * 365.25)

CASES = [
    Case(f"{MOST} predicates in {MAX_WINDOWS} windows", running(constraints(MOST, MAX_WINDOWS))),
    Case(f"{MOST + 1} constraints", reading(constraints(MOST + 1, MAX_WINDOWS)), "limit of 500"),
    Case(f"{MOST} regexes on 20,000 codes", running(constraints(MOST, 1), codes=20_000)),
    Case(
        f"predicates derived through {MAX_NESTING} levels of 10", running(derived(MAX_NESTING, 10))
    ),
    Case("589 derived predicates", reading(derived(MAX_NESTING, 12)), "500 predicates"),
    Case("predicates derived through 51 levels", reading(derived(51, 1)), "50 levels"),
    Case("predicates derived through 20,000 levels", reading(derived(20_000, 1)), "50 levels"),
    Case(f"a chain of {MAX_WINDOWS} windows", running(chained(MAX_WINDOWS, "-> p0"))),
    Case(f"a chain of {MAX_WINDOWS + 1} windows", reading(chained(51, "-> p0")), "50 windows"),
    Case("a window that starts at its own end", reading(chained(2, "+ 1h", "w1.end")), "refer"),
    Case(f"a window of {MAX_YEARS} years", running(one_window(f"start + {DAYS}d"))),
    Case("50 windows of 5 years each", reading(chained(50, "+ 1826d")), "200 years"),
    Case("a window of 10^400 weeks", reading(one_window(f"start + {10**400}w")), "200 years"),
    Case("a window's end of 500,000 characters", reading(one_window("1s" * 250_000)), "500 char"),
    Case("a regex that would backtrack for ever", running(constraints(1, 1, "^(a+)+$"))),
    Case(
        f"a regex of {MAX_REGEX_CHARACTERS:,} characters on 20,000 codes",
        running(constraints(1, 1, alternatives(MAX_REGEX_CHARACTERS - 8)), codes=20_000),
    ),
    Case("a longer regex", reading(constraints(1, 1, alternatives(100_008))), "100,000 characters"),
    Case(
        "a regex nested 10,000 deep",
        reading(constraints(1, 1, "(" * 10_000 + ")" * 10_000)),
        "nest",
    ),
    Case(
        "a regex for a billion characters",
        reading(constraints(1, 1, "((a{999}){999}){999}")),
        "limit",
    ),
]
