"""Try each limit under a cap on memory and time: python -m benchmarks.limits [AREA ...]"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks.limits.case import Case

AREAS = ["ingest", "events", "text", "project", "tasks", "label_files"]
MEMORY_CAP = 2 * 2**30
SECONDS_CAP = 60
POLL_SECONDS = 0.02


def attempt(case: Case, folder: Path) -> tuple[float, int, str | None]:
    """The seconds and peak bytes of one case, and what went wrong, if anything did."""
    command = [sys.executable, "-m", "tokenloom", *case.prepare(folder)]
    with tempfile.TemporaryFile("w+", encoding="utf-8") as errors:
        process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        start, peak = time.perf_counter(), 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            if peak > MEMORY_CAP or time.perf_counter() - start > SECONDS_CAP:
                process.kill()
                process.wait()
                return time.perf_counter() - start, peak, "stopped at the cap"
            time.sleep(POLL_SECONDS)
        seconds = time.perf_counter() - start
        errors.seek(0)
        said = " ".join(errors.read().split())
    if case.refusal is None:
        right = process.returncode == 0
    else:
        right = process.returncode > 0 and case.refusal in said and "Traceback" not in said
    return seconds, peak, None if right else f"exit {process.returncode}: {said[-300:]}"


def main() -> None:
    faults = 0
    print("| input | result | seconds | GiB |\n| --- | --- | --- | --- |")
    for area in sys.argv[1:] or AREAS:
        for case in import_module(f"benchmarks.limits.{area}").CASES:
            with tempfile.TemporaryDirectory() as folder:
                seconds, peak, fault = attempt(case, Path(folder))
            result = fault or ("works" if case.refusal is None else "refused")
            print(f"| {case.name} | {result} | {seconds:.1f} | {peak / 2**30:.2f} |", flush=True)
            faults += fault is not None
    sys.exit(f"{faults} went wrong." if faults else 0)


if __name__ == "__main__":
    main()
