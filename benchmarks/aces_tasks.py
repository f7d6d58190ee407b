"""Time `tokenloom label` against ACES on a lab task with four windows, and compare the rows.

The events are copies of the MIMIC-IV demo. ACES gets them as one file, and as eight shards in
turn. Tokenizing, which `label` needs first, is timed apart. Then a task with a prediction at every
distinct time shows the memory that many labels take.

Example: python -m benchmarks.aces_tasks --aces-python ACES_ENVIRONMENT/bin/python
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import harness

LAB_TASK = """
predicates:
  stay_begins: {code: {regex: "^HOSPITAL_ADMISSION//"}}
  stay_ends: {code: {regex: "^HOSPITAL_DISCHARGE//"}}
  born: {code: MEDS_BIRTH}
  died: {code: MEDS_DEATH}
  gone: {expr: "or(stay_ends, died)"}
  potassium: {code: {any: [LAB//50971//mEq/L, LAB//227442//mEq/L]}}
  high_potassium:
    code: {any: [LAB//50971//mEq/L, LAB//227442//mEq/L]}
    value_min: 5.0
    value_min_inclusive: false
trigger: stay_begins
windows:
  seen:
    {start: null, end: trigger + 12h, start_inclusive: true, end_inclusive: true,
     index_timestamp: end, has: {_ANY_EVENT: "(3, None)"}}
  adult:
    {start: end - 6575d, end: trigger, start_inclusive: true, end_inclusive: true,
     has: {born: "(None, 0)"}}
  stays:
    {start: trigger, end: start + 36h, start_inclusive: false, end_inclusive: true,
     has: {gone: "(None, 0)"}}
  outcome:
    {start: seen.end, end: start + 72h, start_inclusive: false, end_inclusive: true,
     has: {potassium: "(1, None)"}, label: high_potassium}
"""
DENSE_TASK = """
predicates:
  died: {code: MEDS_DEATH}
trigger: _ANY_EVENT
windows:
  outcome:
    {start: trigger, end: start + 24h, start_inclusive: false, end_inclusive: true,
     index_timestamp: start, label: died}
"""
SHARDS = 8
ID_STEP = 10**8  # above every id of the demo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--aces-python",
        type=Path,
        default=os.environ.get("TOKENLOOM_ACES_PYTHON"),
        help="a Python that has es-aces (default: TOKENLOOM_ACES_PYTHON)",
    )
    parser.add_argument("--source", type=Path, default=harness.SHARED / "data" / "meds_demo")
    parser.add_argument("--copies", type=int, default=96, help="96 make a million labels")
    parser.add_argument("--memory", default="1GB", help="the budget")
    parser.add_argument("--runs", type=int, default=3, help="runs of each command")
    args = parser.parse_args()
    if not args.aces_python:
        parser.error("install es-aces in an environment of its own, and give --aces-python")

    print(harness.describe_machine("tokenloom", "numpy", "pyarrow"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        events = harness.apart(grow, args.source, folder, args.copies)
        print(f"{events:,} events. Runs of each: {args.runs}.\n")
        print(harness.markdown_table(compare(folder, args)))


def grow(source: Path, folder: Path, copies: int) -> int:
    """Write copies of a MEDS dataset under new ids, as shards and as one file. Count the events."""
    import polars as pl

    columns = ["subject_id", "time", "code", "numeric_value"]
    events = pl.read_parquet(sorted((source / "data").rglob("*.parquet")), columns=columns)
    splits = pl.read_parquet(source / "metadata" / "subject_splits.parquet")
    new_ids = [pl.col("subject_id") + ID_STEP * copy for copy in range(copies)]
    for name in ("shards", "data"):
        (folder / name).mkdir()
    for shard in range(min(SHARDS, copies)):
        part = pl.concat(events.with_columns(ids) for ids in new_ids[shard::SHARDS])
        part.write_parquet(folder / "shards" / f"{shard}.parquet")
    for table, name in ((events, "meds"), (splits, "subject_splits")):
        grown = pl.concat(table.with_columns(ids) for ids in new_ids)
        grown.write_parquet(folder / "data" / f"{name}.parquet")
    return copies * len(events)


def compare(folder: Path, args: argparse.Namespace) -> list[dict[str, str]]:
    for name, text in {"lab": LAB_TASK, "sharded": LAB_TASK, "dense": DENSE_TASK}.items():
        (folder / f"{name}.yaml").write_text(text, "utf-8")
    tokenloom, data = harness.program("tokenloom"), folder / "data"
    label = [tokenloom, "label", "-p", data, "--memory", args.memory, "--aces"]
    aces = [args.aces_python.with_name("aces-cli"), f"cohort_dir={folder}", "data.standard=meds"]
    shards = ",".join(map(str, range(min(SHARDS, args.copies))))
    sharded = ["data=sharded", f"data.root={folder / 'shards'}", f"data.shard={shards}", "-m"]
    commands: dict[str, harness.Command] = {
        "tokenloom tokenize": [tokenloom, "tokenize", "-p", data, "--memory", args.memory],
        "tokenloom label": [*label, folder / "lab.yaml", "-o", folder / "ours"],
        "ACES, one file": [*aces, "cohort_name=lab", f"data.path={data / 'meds.parquet'}"],
        "ACES, shard by shard": [*aces, "cohort_name=sharded", *sharded],
        "tokenloom label, at every time": [*label, folder / "dense.yaml", "-o", folder / "many"],
    }
    results = harness.measure_in_turn(commands, args.runs)

    outputs = [None, "ours/meds_labels/*/*", "lab", "sharded/*", "many/meds_labels/*/*"]
    rows = [read_labels(folder / f"{pattern}.parquet") if pattern else [] for pattern in outputs]
    if not rows[1] or not rows[1] == rows[2] == rows[3]:
        sys.exit("The labels differ from ACES's.")
    ours = harness.median_seconds(results["tokenloom label"])
    return [
        {
            "command": name,
            "labels": f"{len(labels):,}" if labels else "",
            "time": harness.describe_time(measured),
            "over label": f"{harness.median_seconds(measured) / ours:.1f}",
            "memory": harness.describe_memory(measured),
        }
        for (name, measured), labels in zip(results.items(), rows, strict=True)
    ]


def read_labels(pattern: Path) -> list[tuple[object, ...]]:
    import polars as pl

    columns = ["subject_id", "prediction_time", "boolean_value"]
    return pl.scan_parquet(pattern).select(columns).sort(columns).collect().rows()


if __name__ == "__main__":
    main()
