"""Time `tokenloom demo` in a new folder, and then a `tokenloom run` that finds nothing to do."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import harness


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    tokenloom = harness.program("tokenloom")
    demos, reruns = [], []
    for _ in range(args.runs):
        with tempfile.TemporaryDirectory() as scratch:
            demos.append(harness.measure([tokenloom, "demo", scratch]))
            before = written_times(Path(scratch, "out"))
            reruns.append(harness.measure([tokenloom, "run", "--project", scratch]))
            if written_times(Path(scratch, "out")) != before:
                sys.exit("The second run rewrote an output.")
    print(f"{harness.describe_machine('tokenloom', 'dagster')}\nRuns: {args.runs}.\n")
    commands = {"`tokenloom demo`": demos, "`tokenloom run`, nothing changed": reruns}
    rows = [
        {
            "command": name,
            "time": harness.describe_time(runs),
            "memory": harness.describe_memory(runs),
        }
        for name, runs in commands.items()
    ]
    print(harness.markdown_table(rows))


def written_times(folder: Path) -> dict[Path, int]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.stat().st_mtime_ns for path in files}


if __name__ == "__main__":
    main()
