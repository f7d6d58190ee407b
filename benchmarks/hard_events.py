"""Events in the shapes that are hardest on time and memory, made from a folder of usual ones.

Example: python -m benchmarks.hard_events shuffled data/grown data/shuffled
"""

import argparse
import shutil
from pathlib import Path

import polars as pl

_DRAW = pl.int_range(pl.len()).hash(1)
SHAPES = {
    "shuffled": lambda events: events.sort(_DRAW),
    "by-subject": lambda events: events.sort("subject_id", "time"),
    "many-codes": lambda events: events.with_columns(
        code=pl.format("{}.{}", "code", _DRAW % (100_000 // events["code"].n_unique() * 5 // 4))
    ),
    "one-big-code": lambda events: events.with_columns(
        code=pl.when(_DRAW % 3 == 0).then(pl.lit("VTL//big")).otherwise("code"),
        numeric_value=pl.when(_DRAW % 3 == 0).then(_DRAW / 2**64).otherwise("numeric_value"),
    ),
    "one-big-subject": lambda events: events.with_columns(
        subject_id=pl.when(_DRAW % 3 == 0).then(pl.col("subject_id").min()).otherwise("subject_id")
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    args = parser.parse_args()
    args.target.mkdir(parents=True, exist_ok=True)
    shutil.copy(args.source / "subject_splits.parquet", args.target)
    events = SHAPES[args.shape](pl.read_parquet(args.source / "meds.parquet"))
    events.write_parquet(args.target / "meds.parquet", row_group_size=262_144)


if __name__ == "__main__":
    main()
