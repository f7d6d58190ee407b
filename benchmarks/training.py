"""Time and memory of labelling and exporting, beside tokenizing, under one memory budget.

Example: python -m benchmarks.training --copies 100 --memory 1GB
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.scale import count_events
from benchmarks.tokenize_events import add_data_options, grow

WINNOWING = {
    "outcome_tokens": ["DSCG//*", "XFR-IN//icu"],
    "threshold": {"duration_s": 86_400},
    "horizon_after_threshold_s": 604_800,
    "splits": ["train", "tuning", "held_out"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    parser.add_argument("--memory", default="1GB", help="the budget")
    parser.add_argument("--runs", type=int, default=3, help="runs at each size")
    parser.add_argument("--data", type=Path, help="keep the grown data here, and reuse it")
    parser.add_argument("--winnowing", type=Path, help="a config, if the source is not CLIF")
    args = parser.parse_args()

    print(harness.describe_machine("tokenloom", "pyarrow", "numpy"))
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        default = Path(scratch, "winnowing.yaml")
        default.write_text(json.dumps(WINNOWING), "utf-8")
        for copies in args.copies:
            folder = (args.data or Path(scratch)) / f"x{copies}"
            if not folder.exists():
                grow(args, folder, copies)
            rows += compare(folder, args.winnowing or default, args.memory, args.runs)
    print(harness.markdown_table(rows))


def compare(folder: Path, winnowing: Path, memory: str, runs: int) -> list[dict[str, str]]:
    # Beside the data, so that all three commands write to the same disk.
    with tempfile.TemporaryDirectory(dir=folder) as output:
        options: dict[str, harness.Command] = {
            "tokenize": [],
            "winnow": ["-c", winnowing, "-o", Path(output, "labels")],
            "export": ["-o", Path(output, "export")],
        }
        commands = {
            name: [harness.program("tokenloom"), name, "-p", folder, "--memory", memory, *own]
            for name, own in options.items()
        }
        results = harness.measure_in_turn(commands, runs)
    tokenizing = harness.median_seconds(results["tokenize"])
    return [
        {
            "events": f"{count_events(folder):,}",
            "command": name,
            "time": harness.describe_time(measured),
            "over tokenize": f"{harness.median_seconds(measured) / tokenizing:.2f}",
            "memory": harness.describe_memory(measured),
        }
        for name, measured in results.items()
    ]


if __name__ == "__main__":
    main()
