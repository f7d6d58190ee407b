"""Timing whole processes, and printing the results as Markdown. Needs Linux or macOS."""

import os
import platform
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import psutil

from tokenloom.support.compute import available_cores

Command = Sequence[str | Path]
Result = TypeVar("Result")

SHARED = Path(__file__).resolve().parents[2] / "shared"
GIB = 1 << 30


@dataclass(frozen=True)
class Measurement:
    seconds: float  # wall time, start-up included
    peak_bytes: int  # resident memory of the largest process


def program(name: str) -> str:
    """A command installed beside this Python."""
    return shutil.which(name, path=sysconfig.get_path("scripts")) or sys.exit(
        f'{name} is not installed. Run: pip install ".[benchmarks]"'
    )


def measure(command: Command) -> Measurement:
    """Run a command to its end, and stop the benchmark if it fails.

    On Linux a child's peak starts at its parent's, so measure before loading any data.
    """
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{log.read()}\n{command[0]} ended with status {process.returncode}.")
    return Measurement(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def measure_in_turn(
    commands: Mapping[str, Command], runs: int, before: Callable[[], None] = lambda: None
) -> dict[str, list[Measurement]]:
    """Alternate between the commands, so that a slow spell of the machine hits all of them.

    `before` is called before each round, and is not timed.
    """
    results: dict[str, list[Measurement]] = {name: [] for name in commands}
    for run in range(1, runs + 1):
        before()
        for name, command in commands.items():
            results[name].append(result := measure(command))
            print(f"{name}, run {run} of {runs}: {result.seconds:.2f} s", file=sys.stderr)
    return results


def apart(function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Call in a process of its own, because this one's memory would count towards later peaks."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def median_seconds(runs: Sequence[Measurement]) -> float:
    return statistics.median(run.seconds for run in runs)


def describe_time(runs: Sequence[Measurement]) -> str:
    """The median, with the range if there are several runs."""
    seconds = [run.seconds for run in runs]
    spread = f" ({min(seconds):.2f} to {max(seconds):.2f})" if len(runs) > 1 else ""
    return f"{median_seconds(runs):.2f} s{spread}"


def describe_memory(runs: Sequence[Measurement]) -> str:
    return f"{max(run.peak_bytes for run in runs) / GIB:.2f} GiB"


def describe_machine(*packages: str) -> str:
    parts = [
        f"{available_cores()} cores of {_processor()}",
        f"{psutil.virtual_memory().total / GIB:.0f} GiB",
        platform.system(),
        f"Python {platform.python_version()}",
        *(f"{package} {version(package)}" for package in packages),
    ]
    return ", ".join(parts)


def markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text("utf-8").splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
