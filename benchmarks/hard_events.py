"""Time and memory of `tokenloom tokenize` on events in the shapes that are hardest on them.

Example: python -m benchmarks.hard_events --copies 100 --memory 1GB
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.tokenize_events import add_data_options, grow

SHAPES = {
    "shuffled": "rows in random order",
    "many-codes": "about 100,000 codes",
    "one-big-code": "one code with a third of the events",
    "one-big-subject": "one subject with a third of the events",
}
UNFUSED = ["fused=false", "insert_clocks=true", "insert_spacers=true"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    parser.set_defaults(copies=[100])
    parser.add_argument("--memory", default="1GB", help="the budget")
    parser.add_argument("--runs", type=int, default=3, help="runs of each shape")
    args = parser.parse_args()

    print(harness.describe_machine("tokenloom", "pyarrow", "numpy"))
    print(harness.markdown_table([row for copies in args.copies for row in rows(copies, args)]))


def rows(copies: int, args: argparse.Namespace) -> list[dict[str, str]]:
    command = [harness.program("tokenloom"), "tokenize", "--memory", args.memory, "-p"]
    with tempfile.TemporaryDirectory() as scratch:
        usual = Path(scratch, "usual")
        grow(args, usual, copies)
        commands = {"the usual rows, unfused with clocks and spacers": [*command, usual, *UNFUSED]}
        for shape, meaning in SHAPES.items():
            harness.apart(reshape, shape, usual, Path(scratch, shape))
            commands[meaning] = [*command, Path(scratch, shape)]
        results = harness.measure_in_turn(commands, args.runs)
    return [
        {
            "copies": str(copies),
            "shape": name,
            "time": harness.describe_time(runs),
            "memory": harness.describe_memory(runs),
        }
        for name, runs in results.items()
    ]


def reshape(shape: str, source: Path, target: Path) -> None:
    import polars as pl

    events = pl.read_parquet(source / "meds.parquet")
    draw = pl.int_range(pl.len()).hash(1)
    in_a_third = pl.when(draw % 3 == 0)
    match shape:
        case "shuffled":
            events = events.sort(draw)
        case "many-codes":
            variants = 125_000 // events["code"].n_unique()  # rare codes do not reach all of theirs
            events = events.with_columns(code=pl.format("{}.{}", "code", draw % variants))
        case "one-big-code":
            events = events.with_columns(
                code=in_a_third.then(pl.lit("VTL//big")).otherwise("code"),
                numeric_value=in_a_third.then(draw / 2**64).otherwise("numeric_value"),
            )
        case "one-big-subject":
            subject = pl.col("subject_id")
            events = events.with_columns(
                subject_id=in_a_third.then(subject.min()).otherwise(subject)
            )
    target.mkdir()
    shutil.copy(source / "subject_splits.parquet", target)
    events.write_parquet(target / "meds.parquet", row_group_size=262_144)


if __name__ == "__main__":
    main()
