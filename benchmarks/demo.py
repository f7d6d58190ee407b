"""Time `tokenloom demo` in a new folder, from generating the data to showing the results."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import harness


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        runs = [
            harness.measure([harness.program("tokenloom"), "demo", Path(scratch, str(run))])
            for run in range(args.runs)
        ]
    print(f"{harness.describe_machine('tokenloom', 'dagster')}\nRuns: {args.runs}.\n")
    row = {
        "command": "`tokenloom demo`",
        "time": harness.describe_time(runs),
        "memory": harness.describe_memory(runs),
    }
    print(harness.markdown_table([row]))


if __name__ == "__main__":
    main()
