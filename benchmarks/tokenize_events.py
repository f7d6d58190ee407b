"""Time `tokenloom tokenize` against `cocoa tokenize` on the same events, and compare the results.

Example: python -m benchmarks.tokenize_events --copies 10 100 --set insert_clocks=true

With --whole-patient it times that preset against the defaults, on the MIMIC-IV demo.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import harness

TOOLS = ("tokenloom", "cocoa")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    parser.add_argument("--runs", type=int, default=3, help="runs of each tool at each size")
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for both tools"
    )
    parser.add_argument(
        "--whole-patient",
        nargs="?",
        type=Path,
        const=harness.SHARED / "data" / "mimic_iv_demo",
        metavar="TABLES",
        help="compare the preset whole_patient with the defaults, on these MIMIC-IV tables",
    )
    args = parser.parse_args()
    if args.whole_patient:
        print(harness.describe_machine("tokenloom", "numpy", "pyarrow"))
        print(harness.markdown_table([row for n in args.copies for row in compare_preset(n, args)]))
        return

    print(harness.describe_machine("tokenloom", "cocoa-tokenizer", "polars", "pyarrow"))
    print(f"Settings: {' '.join(args.set) or 'the defaults'}. Runs of each: {args.runs}.\n")
    print(harness.markdown_table([compare(copies, args) for copies in args.copies]))


def add_data_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source",
        type=Path,
        default=harness.SHARED / "data" / "clif_demo" / "collated",
        help="a folder with meds.parquet and subject_splits.parquet",
    )
    parser.add_argument(
        "--scaler",
        type=Path,
        default=harness.SHARED / "tools" / "scale_events.py",
        help="a script that grows the data, run as: SCALER SOURCE TARGET COPIES",
    )
    parser.add_argument("--copies", type=int, nargs="+", default=[10, 100], help="sizes to time")


def grow(args: argparse.Namespace, folder: Path, copies: int) -> None:
    harness.measure([sys.executable, args.scaler, args.source, folder, str(copies)])


def compare(copies: int, args: argparse.Namespace) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = (Path(scratch, tool) for tool in TOOLS)
        grow(args, ours, copies)
        shutil.copytree(ours, theirs)
        commands = {
            tool: [harness.program(tool), "tokenize", "-p", str(Path(scratch, tool)), *args.set]
            for tool in TOOLS
        }
        runs = harness.measure_in_turn(commands, args.runs)
        events, subjects = harness.apart(check_agreement, ours, theirs)
    speedup = harness.median_seconds(runs["cocoa"]) / harness.median_seconds(runs["tokenloom"])
    return {
        "copies": str(copies),
        "events": f"{events:,}",
        **{f"{tool} time": harness.describe_time(runs[tool]) for tool in TOOLS},
        "times faster": f"{speedup:.1f}",
        **{f"{tool} memory": harness.describe_memory(runs[tool]) for tool in TOOLS},
        "equal timelines": f"{subjects:,} of {subjects:,}",
    }


def compare_preset(copies: int, args: argparse.Namespace) -> list[dict[str, str]]:
    """Time the defaults and `whole_patient`. The preset may take 30% longer for each token."""
    options = {"defaults": [], "whole_patient": ["-c", "whole_patient"]}
    tokenloom = harness.program("tokenloom")
    with tempfile.TemporaryDirectory() as scratch:
        args.source, folders = Path(scratch, "demo"), [Path(scratch, name) for name in options]
        collate = [tokenloom, "collate", "-c", "mimic_iv", "-r", args.whole_patient]
        harness.measure([*collate, "-p", args.source])
        grow(args, folders[0], copies)
        shutil.copy(args.source / "code_descriptions.parquet", folders[0])
        shutil.copytree(*folders)
        commands = {
            f.name: [tokenloom, "tokenize", "-p", str(f), *options[f.name]] for f in folders
        }
        runs = harness.measure_in_turn(commands, args.runs)
        tokens = {folder.name: harness.apart(count_tokens, folder) for folder in folders}
    each = {name: harness.median_seconds(runs[name]) / tokens[name] for name in options}
    return [
        {
            "copies": str(copies),
            "settings": name,
            "tokens": f"{tokens[name]:,}",
            "time": harness.describe_time(runs[name]),
            "for each token": f"{each[name] * 1e9:.0f} ns",
            "against the defaults": f"{each[name] / each['defaults'] - 1:+.0%}",
            "memory": harness.describe_memory(runs[name]),
        }
        for name in options
    ]


def count_tokens(folder: Path) -> int:
    import polars as pl

    timelines = pl.scan_parquet(folder / "tokens_times.parquet")
    return int(timelines.select(pl.col("tokens").list.len().sum()).collect().item())


def check_agreement(ours: Path, theirs: Path) -> tuple[int, int]:
    """The numbers of events and subjects, if every subject has the same tokens and times."""
    import polars as pl

    left, right = (
        pl.read_parquet(folder / "tokens_times.parquet", columns=["subject_id", "tokens", "times"])
        for folder in (ours, theirs)
    )
    both = left.join(right, on="subject_id", how="full", validate="1:1")
    differs = pl.any_horizontal(
        pl.col(c).ne_missing(pl.col(f"{c}_right")) for c in ("tokens", "times")
    )
    if different := both.select(differs.sum()).item():
        sys.exit(f"The tools disagree on {different:,} of {both.height:,} subjects.")
    return pl.scan_parquet(theirs / "meds.parquet").select(pl.len()).collect().item(), both.height


if __name__ == "__main__":
    main()
