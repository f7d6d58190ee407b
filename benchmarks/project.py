"""Time `tokenloom run` on a new project against cocoa, and compare the results.

From collated events the peer is `cocoa tokenize`, and from raw tables it is `cocoa pipeline`.
Example: python -m benchmarks.project --copies 10 --runs 1
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import yaml

from benchmarks import collate_tables, harness
from benchmarks.harness import Command, Measurement
from benchmarks.tokenize_events import add_data_options, check_agreement, grow

SECOND_TOKENIZER = {"n_bins": 20, "insert_spacers": True}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    parser.set_defaults(copies=[100])
    parser.add_argument("--runs", type=int, default=3, help="runs of each command")
    parser.add_argument("--start", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()

    print(harness.describe_machine("tokenloom", "cocoa-tokenizer", "polars", "pyarrow", "dagster"))
    for copies in args.copies:
        for start in args.start:
            with tempfile.TemporaryDirectory() as scratch:
                runs = CASES[start](args, Path(scratch), copies)
            print(f"\nFrom {copies} copies of the {start}. Runs of each: {args.runs}.\n")
            print(describe(runs), flush=True)


def from_events(
    args: argparse.Namespace, scratch: Path, copies: int
) -> dict[str, list[Measurement]]:
    """Each project builds bins, a lookup, timelines, the transfer report and the export."""
    grow(args, theirs := scratch / "cocoa", copies)
    shutil.copytree(theirs, folder := scratch / "folder")
    datasets = {"d": {"collated": str(folder)}}
    one = {"t": {"train_on": "d"}}
    two = one | {"second": {"train_on": "d", "config": SECOND_TOKENIZER}}
    commands = {
        "cocoa tokenize": [harness.program("cocoa"), "tokenize", "-p", theirs],
        "tokenloom tokenize": [harness.program("tokenloom"), "tokenize", "-p", folder],
        "tokenloom run": new_project(scratch / "one", datasets=datasets, tokenizers=one),
        "tokenloom run, two tokenizers": new_project(
            scratch / "two", datasets=datasets, tokenizers=two
        ),
    }
    runs = harness.measure_in_turn(commands, args.runs, before=lambda: clear_projects(scratch))
    harness.apart(check_agreement, folder, theirs)
    for project in ("one", "two"):
        harness.apart(check_agreement, scratch / project / "out/timelines/d@t", theirs)
    return runs


def from_tables(
    args: argparse.Namespace, scratch: Path, copies: int
) -> dict[str, list[Measurement]]:
    """Both use cocoa's default configs. A project also builds the report and the export."""
    source, configs = args.source.with_name("raw"), distribution("cocoa-tokenizer")
    collation, task = (
        str(configs.locate_file(f"cocoa/config/{name}.yaml")) for name in ("collation", "winnowing")
    )
    harness.apart(collate_tables.grow, source, raw := scratch / "raw", copies)
    harness.apart(collate_tables.write_csv, raw, csv := scratch / "raw_csv")
    theirs, forms = scratch / "cocoa", {"Parquet": raw, ".csv.gz": csv}
    commands: dict[str, Command] = {
        "cocoa pipeline": [harness.program("cocoa"), "pipeline", "-r", raw, "-p", theirs]
    }
    for form, tables in forms.items():
        commands[f"tokenloom run, from {form}"] = new_project(
            scratch / f"from{form}",
            datasets={"d": {"tables": str(tables), "collation": collation}},
            tokenizers={"t": {"train_on": "d"}},
            tasks={"task": {"config": task}},
        )
    runs = harness.measure_in_turn(commands, args.runs, before=lambda: clear_projects(scratch))
    for form in forms:
        harness.apart(check_agreement, scratch / f"from{form}/out/timelines/d@t", theirs)
        harness.apart(check_labels, scratch / f"from{form}/out/labels", theirs)
    return runs


CASES = {"events": from_events, "tables": from_tables}


def new_project(folder: Path, **sections: Any) -> Command:
    folder.mkdir()
    (folder / "tokenloom.yaml").write_text(yaml.safe_dump(sections), "utf-8")
    return [harness.program("tokenloom"), "run", "--project", folder]


def clear_projects(scratch: Path) -> None:
    """Remove outputs, remembered hashes and Dagster's history, so that every run is a first."""
    for folder in [*scratch.glob("*/out"), *scratch.glob("*/.tokenloom")]:
        shutil.rmtree(folder)


def check_labels(ours: Path, theirs: Path) -> None:
    """Stop unless each of our labelled stays has cocoa's past tokens and outcome columns.

    cocoa also labels a stay that ended before the cut, if a result came after it.
    """
    import polars as pl

    left, right = (
        pl.concat(pl.scan_parquet(path) for path in folder.rglob("*_for_inference.parquet"))
        for folder in (ours, theirs)
    )
    flags = [name for name, kind in right.collect_schema().items() if kind == pl.Boolean]
    columns = ["subject_id", pl.col("tokens_past").list.len(), *flags]
    found, expected = (frame.select(columns).collect() for frame in (left, right))
    if not flags or found.is_empty() or len(found.join(expected, found.columns, how="anti")):
        sys.exit("The tools' labels differ.")


def describe(runs: Mapping[str, Sequence[Measurement]]) -> str:
    """Tabulate the commands, each against the first."""
    peer = harness.median_seconds(next(iter(runs.values())))
    rows = [
        {
            "command": f"`{name}`",
            "time": harness.describe_time(own),
            "memory": harness.describe_memory(own),
            "times faster": f"{peer / harness.median_seconds(own):.1f}",
        }
        for name, own in runs.items()
    ]
    return harness.markdown_table(rows)


if __name__ == "__main__":
    main()
