"""Score the drafted rules between the eICU and CLIF demos, and time them on large vocabularies.

Example: python -m benchmarks.transfer_drafts --codes 10000 100000
"""

import argparse
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import harness
from tokenloom.events.code_maps.rules import read_code_map
from tokenloom.events.engine.jobs import read_binned, tokenize_to
from tokenloom.events.settings import load_settings
from tokenloom.events.transfer.jobs import build_report
from tokenloom.events.transfer.labs import LabTable, lab_table
from tokenloom.events.transfer.report import Thresholds, TransferReport
from tokenloom.io.collated import Collated
from tokenloom.support.compute import Compute

EXAMPLE = Path(__file__).parents[1] / "examples" / "eicu_to_clif.csv"
TABLES = {
    "whole": lab_table(),
    "no synonyms": replace(lab_table(), synonyms={}),
    "none": LabTable(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=harness.SHARED / "data")
    parser.add_argument("--codes", type=int, nargs="*", default=[1000, 10_000, 100_000])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        clif, eicu = Path(scratch, "clif"), Path(scratch, "eicu")
        for folder, raw in ((clif, "clif_demo/raw"), (eicu, "eicu_demo")):
            collate = ["collate", "-c", folder.name, "-r", str(args.data / raw), "-p", str(folder)]
            harness.measure([harness.program("tokenloom"), *collate])
        print(harness.markdown_table(score_both_ways(clif, eicu)), end="\n\n")
        if args.codes:
            print(harness.markdown_table([time_report(Path(scratch), n) for n in args.codes]))


def reports(
    source: Path, target: Path, tables: Mapping[str, LabTable]
) -> dict[str, tuple[TransferReport, float]]:
    """Report on `target` under the tokenizer of `source` with each table, with the CPU seconds."""
    out, compute = source / "timelines.parquet", Compute()
    learned, _ = tokenize_to(Collated.in_folder(source), load_settings(), out, compute)
    binned, found = read_binned(Collated.in_folder(target), learned, compute), {}
    for name, table in tables.items():
        start = time.process_time()
        report = build_report(binned, learned, compute, Thresholds(), labs=table)
        found[name] = report, time.process_time() - start
    return found


def score_both_ways(clif: Path, eicu: Path) -> list[dict[str, str]]:
    """Count the example map's labs by their fate. A firm rule that the map lacks is wrong."""
    right = {(r.code, r.new_code) for r in read_code_map(EXAMPLE).rules if r.code != r.new_code}
    rows = []
    for source, target, pairs in ((clif, eicu, right), (eicu, clif, {p[::-1] for p in right})):
        labs = {pair for pair in pairs if pair[0].startswith("LAB-RES")}
        for table, (report, _) in reports(source, target, TABLES).items():
            firm, doubtful = (
                {(r.code, r.new_code) for r in report.rules(firm=firm) if r.code != r.new_code}
                for firm in (True, False)
            )
            row = {
                "data": f"{target.name} under {source.name}",
                "table": table,
                "firm": len(firm & labs),
                "their orders": len(firm & (pairs - labs)),
                "doubtful": len(doubtful & labs),
                "no match": len(labs - firm - doubtful),
                "wrong": len(firm - pairs),
            }
            rows.append({name: str(cell) for name, cell in row.items()})
    return rows


def time_report(scratch: Path, codes: int) -> dict[str, str]:
    """Time two hospitals with no code in common, whose names share a few thousand words."""
    random = np.random.default_rng(0)
    words = ["".join(word) for word in random.choice(list("abcdeghilmnoprstu"), (3000, 7))]
    subjects = pl.DataFrame({"subject_id": range(10)})
    for side in ("source", "target"):
        (folder := scratch / side).mkdir(exist_ok=True)
        names = [f"LAB//{'_'.join(name)}" for name in random.choice(words, (codes, 3))]
        events = pl.DataFrame({"code": names}).join(subjects, how="cross")
        values = pl.Series(random.lognormal(size=len(events)), dtype=pl.Float32)
        events.with_columns(
            time=pl.datetime(2024, 1, 1),
            numeric_value=pl.when(pl.int_range(pl.len()) % 100 < 10).then(values),
        ).write_parquet(folder / "meds.parquet")
        subjects.with_columns(split=pl.lit("train")).write_parquet(
            folder / "subject_splits.parquet"
        )
    [(_, seconds)] = reports(scratch / "source", folder, {"whole": lab_table()}).values()
    return {"codes on each side": f"{codes:,}", "CPU time of the report": f"{seconds:.1f} s"}


if __name__ == "__main__":
    main()
