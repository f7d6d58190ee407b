"""Time `tokenloom collate` against `cocoa collate` on grown CLIF tables, and compare the results.

Both use cocoa's default collation config. With --csv, Tokenloom also collates the same rows from
`.csv.gz` files, beside the time that it takes only to decompress them.

Example: python -m benchmarks.collate_tables --copies 10
"""

import argparse
import gzip
import sys
import tempfile
import time
from importlib.metadata import distribution
from pathlib import Path

from benchmarks import harness

TOOLS = ("tokenloom", "cocoa")
IDS = ("patient_id", "hospitalization_id")
EVENT_COLUMNS = ("subject_id", "time", "code", "numeric_value", "text_value")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--source",
        type=Path,
        default=harness.SHARED / "data" / "clif_demo" / "raw",
        help="a folder of CLIF tables in Parquet, the derived ones included",
    )
    parser.add_argument("--copies", type=int, default=100, help="how many times to grow them")
    parser.add_argument("--runs", type=int, default=3, help="runs of each tool")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="leave the grown tables here, and CSV in DIR_csv"
    )
    parser.add_argument("--csv", action="store_true", help="also measure .csv.gz tables")
    parser.add_argument("--memory", metavar="SIZE", help="Tokenloom's budget, such as 1GB")
    parser.add_argument("--no-cocoa", action="store_true", help="measure Tokenloom alone")
    args = parser.parse_args()
    if not any(args.source.glob("*.parquet")):
        parser.error(f"{args.source} holds no Parquet tables")
    if args.keep and args.keep.resolve() == args.source.resolve():
        parser.error("--keep would overwrite the source tables")

    print(harness.describe_machine("tokenloom", "cocoa-tokenizer", "polars", "pyarrow"))
    print(f"Config: cocoa's default. Runs of each: {args.runs}.\n")
    with tempfile.TemporaryDirectory() as scratch:
        raw = args.keep or Path(scratch, "raw")
        rows = harness.apart(grow, args.source, raw, args.copies)
        print(harness.markdown_table([compare(args, raw, rows, Path(scratch))]))
        if args.csv:
            print("\n" + harness.markdown_table([measure_csv(args, raw, Path(scratch))]))


def cocoa_config() -> str:
    return str(distribution("cocoa-tokenizer").locate_file("cocoa/config/collation.yaml"))


def command(tool: str, raw: Path, out: Path, memory: str | None) -> list[str | Path]:
    budget = ["--memory", memory] if memory and tool == "tokenloom" else []
    return [harness.program(tool), "collate", "-c", cocoa_config(), "-r", raw, "-p", out, *budget]


def compare(args: argparse.Namespace, raw: Path, rows: int, scratch: Path) -> dict[str, str]:
    out = {tool: scratch / tool for tool in (TOOLS[:1] if args.no_cocoa else TOOLS)}
    commands = {tool: command(tool, raw, out[tool], args.memory) for tool in out}
    runs = harness.measure_in_turn(commands, args.runs)
    if args.no_cocoa:
        return {
            "copies": str(args.copies),
            "table rows": f"{rows:,}",
            "budget": args.memory or "default",
            "time": harness.describe_time(runs["tokenloom"]),
            "memory": harness.describe_memory(runs["tokenloom"]),
        }
    events = harness.apart(check_events, *out.values())
    equal, subjects = harness.apart(check_splits, raw, *out.values())
    speedup = harness.median_seconds(runs["cocoa"]) / harness.median_seconds(runs["tokenloom"])
    return {
        "copies": str(args.copies),
        "table rows": f"{rows:,}",
        **{f"{tool} time": harness.describe_time(runs[tool]) for tool in TOOLS},
        "times faster": f"{speedup:.1f}",
        **{f"{tool} memory": harness.describe_memory(runs[tool]) for tool in TOOLS},
        "equal events": f"{events:,} of {events:,}",
        "equal splits": f"{equal:,} of {subjects:,}",
    }


def measure_csv(args: argparse.Namespace, raw: Path, scratch: Path) -> dict[str, str]:
    """Collate the tables as `.csv.gz`, and compare the events with those from Parquet."""
    folder, out = raw.with_name(f"{raw.name}_csv"), scratch / "from_csv"
    harness.apart(write_csv, raw, folder)
    commands = {"tokenloom": command("tokenloom", folder, out, args.memory)}
    runs = harness.measure_in_turn(commands, args.runs)["tokenloom"]
    events = harness.apart(check_events, out, scratch / "tokenloom")
    files = harness.apart(files_read, folder)
    size, seconds = decompress(files)
    return {
        ".csv.gz read": f"{sum(path.stat().st_size for path in files) / 1e6:,.0f} MB",
        "as text": f"{size / 1e6:,.0f} MB",
        "tokenloom time": harness.describe_time(runs),
        "tokenloom memory": harness.describe_memory(runs),
        "decompressing alone, zlib on one core": f"{seconds:.2f} s",
        "events equal to Parquet's": f"{events:,} of {events:,}",
    }


def write_csv(raw: Path, target: Path) -> None:
    """Write each table as `.csv.gz`, with times such as 2020-01-02 08:00:00+00:00."""
    import polars as pl

    target.mkdir(parents=True, exist_ok=True)
    for path in sorted(raw.glob("*.parquet")):
        table = pl.scan_parquet(path, glob=False)
        zoned = pl.selectors.datetime(time_zone="*").dt.strftime("%Y-%m-%d %H:%M:%S%.f%:z")
        table.with_columns(zoned).sink_csv(target / f"{path.stem}.csv.gz", compression="gzip")


def files_read(raw: Path) -> list[Path]:
    from tokenloom.sources.collating.jobs import event_files
    from tokenloom.sources.config import load_collation

    return event_files(load_collation(cocoa_config()), raw)


def decompress(files: list[Path]) -> tuple[int, float]:
    """The bytes in gzipped files, and the seconds that it takes to get them."""
    size, start = 0, time.perf_counter()
    for path in files:
        with gzip.open(path) as file:
            while block := file.read(1 << 22):
                size += len(block)
    return size, time.perf_counter() - start


def grow(source: Path, target: Path, copies: int) -> int:
    """Write each table `copies` times over, each copy a day later and under new ids."""
    import polars as pl

    target.mkdir(parents=True, exist_ok=True)
    rows = 0
    for path in sorted(source.glob("*.parquet")):
        table = pl.read_parquet(path, glob=False)
        ids = pl.col([name for name in IDS if name in table.columns])
        pl.concat(
            table.lazy().with_columns(
                ids + f"-{copy}", pl.selectors.datetime() + pl.duration(days=copy)
            )
            for copy in range(copies)
        ).sink_parquet(target / path.name)
        rows += table.height * copies
    return rows


def check_events(ours: Path, theirs: Path) -> int:
    """The number of events, if each occurs equally often in both results."""
    import duckdb

    with duckdb.connect(config={"temp_directory": str(ours / "spill")}) as database:
        left, right = (
            database.read_parquet(str(folder / "meds.parquet")).select(*EVENT_COLUMNS)
            for folder in (ours, theirs)
        )
        both = left.select("*, 1 AS side").union(right.select("*, -1 AS side"))
        surplus = both.aggregate("abs(sum(side)) AS n", ", ".join(EVENT_COLUMNS))
        [(different,)] = surplus.sum("n").fetchall()
        if different:
            sys.exit(f"{different:,} events are in only one of the two results.")
        return len(left)


def check_splits(raw: Path, ours: Path, theirs: Path) -> tuple[int, int]:
    """The numbers of subjects in the same split and in all.

    In floating point 0.7 + 0.1 is just under 0.8, so cocoa may hold out the last tuning patient.
    Any other difference stops the benchmark.
    """
    import polars as pl

    left, right = (
        pl.read_parquet(folder / "subject_splits.parquet", columns=["subject_id", "split"])
        for folder in (ours, theirs)
    )
    both = left.join(right, on="subject_id", how="full", validate="1:1")
    different = both.filter(pl.col("split").ne_missing(pl.col("split_right")))
    stays = pl.read_parquet(raw / "clif_hospitalization.parquet", columns=list(IDS))
    patients = stays.join(different, left_on="hospitalization_id", right_on="subject_id")
    moves = set(different.select("split", "split_right").rows())
    if patients["patient_id"].n_unique() > 1 or moves - {("tuning", "held_out")}:
        sys.exit(f"The tools split {different.height:,} of {both.height:,} subjects differently.")
    return both.height - different.height, both.height


if __name__ == "__main__":
    main()
