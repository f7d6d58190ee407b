"""Collate a grown MIMIC-IV with the preset, joining a huge dictionary, within a memory budget.

The demo's patients are copied under new ids, as `.csv.gz`, and `d_labitems` is padded with items
that no row uses. It fails if the process outgrows the budget, or if the result is wrong.

Example: python -m benchmarks.collate_joins --rows 3000000 --dictionary 1000000
"""

import argparse
import math
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import harness

IDS = ("subject_id", "hadm_id", "stay_id")
ID_STEP = 100_000_000  # between copies; MIMIC's ids have eight digits
DICTIONARY = Path("hosp", "d_labitems.csv.gz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=harness.SHARED / "data" / "mimic_iv_demo")
    parser.add_argument("--rows", type=int, default=30_000_000, help="in the patients' tables")
    parser.add_argument("--dictionary", type=int, default=10_000_000, help="rows of d_labitems")
    parser.add_argument("--gigabytes", type=float, default=2, help="the memory budget")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the grown tables here")
    args = parser.parse_args()
    if not (args.source / DICTIONARY).is_file():
        parser.error(f"{args.source} has no {DICTIONARY}")
    if args.keep and args.keep.resolve() == args.source.resolve():
        parser.error("--keep would overwrite the source tables")

    print(harness.describe_machine("tokenloom", "polars", "pyarrow") + "\n")
    with tempfile.TemporaryDirectory() as scratch:
        raw, small, large = (
            args.keep or Path(scratch, "raw"),
            Path(scratch, "a"),
            Path(scratch, "b"),
        )
        copies, rows = harness.apart(grow, args.source, raw, args.rows, args.dictionary)
        collate = [harness.program("tokenloom"), "collate", "-c", "mimic_iv"]
        budget = f"{args.gigabytes:g}GB"
        harness.measure([*collate, "-r", args.source, "-p", small])
        command: harness.Command = [*collate, "-r", raw, "-p", large, "--memory", budget]
        runs = harness.measure_in_turn({"tokenloom": command}, args.runs)["tokenloom"]
        events, described = harness.apart(check, args.source, small, large, copies)
    result = {
        "table rows": f"{rows:,}",
        "dictionary rows": f"{args.dictionary:,}",
        "budget": budget,
        "time": harness.describe_time(runs),
        "memory": harness.describe_memory(runs),
        "events checked": f"{events:,}",
        "codes described": f"{described:,}",
    }
    print(harness.markdown_table([result]))
    if max(run.peak_bytes for run in runs) > args.gigabytes * 1e9:
        sys.exit(f"Collation outgrew its budget of {budget}.")


def grow(source: Path, target: Path, rows: int, items: int) -> tuple[int, int]:
    """Write the grown tables that the preset reads. Give the numbers of copies and of rows."""
    import polars as pl

    from tokenloom.sources.collating.jobs import event_files
    from tokenloom.sources.config import load_collation

    def write(table: pl.LazyFrame, name: Path) -> None:
        table.sink_csv(target / name, compression="gzip", compression_level=1)

    tables = {}
    for file in event_files(load_collation("mimic_iv"), source):
        name = Path(str(file)).relative_to(source)
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if name.name.startswith("d_"):
            shutil.copyfile(source / name, target / name)
        else:
            tables[name] = pl.read_csv(source / name, infer_schema=False)
    each_copy = sum(map(len, tables.values()))
    copies = math.ceil(rows / each_copy)
    for name, table in tables.items():
        ids = pl.col([column for column in IDS if column in table.columns]).cast(pl.Int64)
        write(pl.concat(table.lazy().with_columns(ids + n * ID_STEP) for n in range(copies)), name)

    real = pl.read_csv(source / DICTIONARY, infer_schema=False)
    item = pl.int_range(ID_STEP, ID_STEP + max(items - len(real), 0)).cast(pl.String)
    unused = pl.LazyFrame().select(itemid=item, label="Analyte, in serum or plasma, " + item)
    write(pl.concat([unused, real.lazy()], how="diagonal"), DICTIONARY)
    return copies, copies * each_copy


def check(source: Path, small: Path, large: Path, copies: int) -> tuple[int, int]:
    """Check the grown result against the demo's, and its joins against SQL on the raw tables.

    Gives the numbers of events and of described codes.
    """
    import duckdb

    with duckdb.connect(config={"temp_directory": str(large / "spill")}) as database:
        for name, path in {
            "small": small / "meds.parquet",
            "large": large / "meds.parquet",
            "small_codes": small / "code_descriptions.parquet",
            "codes": large / "code_descriptions.parquet",
        }.items():
            database.read_parquet(str(path)).create_view(name)
        for name in ("admissions", "diagnoses_icd", "d_labitems"):
            path = source / "hosp" / f"{name}.csv.gz"
            database.read_csv(str(path), all_varchar=True).create_view(name)
        database.execute("SET TimeZone = 'UTC'")
        event = f"subject_id::BIGINT % {ID_STEP}, time, code, numeric_value, text_value"
        equal = {
            "The events are not the demo's, once for each copy": (
                f"SELECT {event}, count(*) FROM large GROUP BY ALL",
                f"SELECT {event}, count(*) * {copies} FROM small GROUP BY ALL",
            ),
            "Diagnoses do not stand at their discharge": (
                "SELECT subject_id, time::TIMESTAMP, code FROM small WHERE code ^@ 'DIAGNOSIS//'",
                "SELECT d.subject_id, "
                "replace(greatest(dischtime, deathtime), '00:00:00', '23:59:59')::TIMESTAMP, "
                "concat_ws('//', 'DIAGNOSIS//ICD', icd_version, icd_code) "
                "FROM diagnoses_icd d JOIN admissions USING (hadm_id)",
            ),
            "The descriptions are not the demo's": ("FROM codes", "FROM small_codes"),
            "Labs lack their labels": (
                "SELECT code, description ^@ trim(label) FROM codes JOIN d_labitems "
                "ON code ^@ ('LAB//' || itemid || '//') WHERE trim(label) <> ''",
                "SELECT DISTINCT code, true FROM small JOIN d_labitems "
                "ON code ^@ ('LAB//' || itemid || '//') WHERE trim(label) <> ''",
            ),
        }
        for failure, queries in equal.items():
            ours, expected = (database.sql(query).pl() for query in queries)
            expected.columns = ours.columns
            if ours.is_empty() or not ours.sort(ours.columns).equals(expected.sort(ours.columns)):
                sys.exit(f"{failure}.")
        return len(database.view("large")), len(database.view("codes"))


if __name__ == "__main__":
    main()
