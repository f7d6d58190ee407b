"""Costs that could grow faster than the data: with datasets, with codes, and with clock tokens.

Example: python -m benchmarks.growth --cases datasets --datasets 20 200
"""

import argparse
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks import harness

Results = Mapping[str, list[harness.Measurement]]

# Dagster's record of each step would take most of this benchmark's time.
BUILD = """
import sys
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.runner import run_pipeline
run_pipeline(Pipeline(sys.argv[1]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--datasets", type=int, nargs=2, default=[20, 200], help="few and many")
    parser.add_argument("--codes", type=int, default=250_000)
    parser.add_argument("--timelines", type=int, default=1000, help="of 30 years each")
    parser.add_argument("--memory", default="1GB", help="the budget for those timelines")
    parser.add_argument("--runs", type=int, default=3, help="runs of each command")
    args = parser.parse_args()

    print(harness.describe_machine("tokenloom", "pyarrow", "numpy"))
    for case in args.cases:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"\n{harness.markdown_table(CASES[case](Path(scratch), args))}", flush=True)


def many_datasets(scratch: Path, args: argparse.Namespace) -> list[dict[str, str]]:
    """Projects whose one tokenizer learns from all of their small datasets."""
    tokenloom = harness.program("tokenloom")
    harness.apart(write_events, scratch / "data", subjects=10, events=20, codes=5, days=2)
    results = []
    for count in args.datasets:
        (project := scratch / str(count)).mkdir()
        names = [f"hospital_{number}" for number in range(count)]
        (project / "tokenloom.yaml").write_text(
            "datasets:\n"
            + "".join(f"  {name}: {{collated: ../data}}\n" for name in names)
            + f"tokenizers:\n  pooled: {{train_on: [{', '.join(names)}]}}\n",
            "utf-8",
        )
        run, status = ([tokenloom, verb, "--project", str(project)] for verb in ("run", "status"))
        build = [sys.executable, "-c", BUILD, str(project)]
        first = harness.measure_in_turn({"first build, without Dagster": build}, 1)
        again = harness.measure_in_turn({"`status`": status, "idle `run`": run}, args.runs)
        results.append(first | again)
    few, many = results
    return [
        {
            "command": name,
            f"{args.datasets[0]} datasets": harness.describe_time(few[name]),
            f"{args.datasets[1]} datasets": harness.describe_time(many[name]),
            "growth": f"{harness.median_seconds(many[name]) / harness.median_seconds(runs):.1f}x",
        }
        for name, runs in few.items()
    ]


def many_codes(scratch: Path, args: argparse.Namespace) -> list[dict[str, str]]:
    """`export` loads the tokenizer that `tokenize` has written. Half of the codes have values."""
    tokenloom, subjects = harness.program("tokenloom"), args.codes // 50
    harness.apart(
        write_events, scratch / "data", subjects=subjects, events=400, codes=args.codes, days=10
    )
    commands: dict[str, harness.Command] = {
        "`tokenize`": [tokenloom, "tokenize", "-p", scratch / "data"],
        "`export`": [tokenloom, "export", "-p", scratch / "data", "-o", scratch / "export"],
    }
    title = f"{args.codes:,} codes in {subjects * 400:,} events"
    return time_and_memory(title, harness.measure_in_turn(commands, args.runs))


def many_clocks(scratch: Path, args: argparse.Namespace) -> list[dict[str, str]]:
    """Timelines that are nearly all clock tokens, within the budget and with memory to spare."""
    harness.apart(
        write_events, scratch / "data", subjects=args.timelines, events=100, codes=50, days=10_957
    )
    command = [harness.program("tokenloom"), "tokenize", "-p", str(scratch / "data")]
    command.append("insert_clocks=true")
    commands = {f"`--memory {args.memory}`": [*command, "--memory", args.memory]}
    # Spacers need the timelines in order before any is written, and those may wait on disk.
    commands |= {
        f"and spacers, `--memory {memory}`": [*command, "insert_spacers=true", "--memory", memory]
        for memory in (args.memory, "16GB")
    }
    title = f"{args.timelines:,} timelines of 30 years, with clocks"
    return time_and_memory(title, harness.measure_in_turn(commands, args.runs))


CASES = {"datasets": many_datasets, "codes": many_codes, "clocks": many_clocks}


def time_and_memory(title: str, results: Results) -> list[dict[str, str]]:
    return [
        {title: name, "time": harness.describe_time(runs), "memory": harness.describe_memory(runs)}
        for name, runs in results.items()
    ]


def write_events(folder: Path, subjects: int, events: int, codes: int, days: int) -> None:
    """Write a collated folder in which each subject has `events` events, spread over `days`."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    random, rows = np.random.default_rng(0), subjects * events
    ids = pa.array([str(number) for number in range(subjects)])
    code = random.permutation(rows) % codes
    seconds = np.tile(np.linspace(0, days * 86_400, events).astype(np.int64), subjects)
    columns = {
        "subject_id": ids.take(np.repeat(np.arange(subjects), events)),
        "time": (np.datetime64("1990-01-01", "s") + seconds).astype("datetime64[us]"),
        "code": pa.array([f"LAB//{number}" for number in range(codes)]).take(code),
        "numeric_value": pa.array(random.normal(size=rows).astype(np.float32), mask=code % 2 == 0),
        "text_value": pa.nulls(rows, pa.string()),
    }
    splits = ["held_out" if number % 10 == 9 else "train" for number in range(subjects)]
    folder.mkdir()
    pq.write_table(pa.table(columns), folder / "meds.parquet", row_group_size=262_144)
    pq.write_table(
        pa.table({"subject_id": ids, "split": splits}), folder / "subject_splits.parquet"
    )


if __name__ == "__main__":
    main()
