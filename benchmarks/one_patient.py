"""Time `Tokenizer.encode` on one patient, against writing a folder and tokenizing that.

The tokenizers are learned on the MIMIC-IV demo. The patient is the start of its longest record.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import harness
from tokenloom import Tokenizer, TokenloomWarning

CONFIGS = {"default": None, "whole_patient": "whole_patient"}
CALLS_PER_ROUND = {"folder": 3}  # of the slow way; the others get 30


def through_a_folder(tokenizer: Tokenizer, patient: pl.DataFrame, home: Path) -> list[int]:
    """Tokenize one patient with a whole run, as is needed without `encode`."""
    patient.write_parquet(home / "meds.parquet")
    splits = patient.select(pl.col("subject_id").first(), split=pl.lit("held_out"))
    splits.write_parquet(home / "subject_splits.parquet")
    tokenizer.processed_data_home = home
    return list(tokenizer.get_all().collect()["tokens"][0])


def median_milliseconds(ways: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Take turns between the ways, so that a slow spell of the machine hits all of them."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, way in ways.items():
            for _ in range(CALLS_PER_ROUND.get(name, 30)):
                started = time.perf_counter()
                way()
                times[name].append(time.perf_counter() - started)
    return {name: 1000 * statistics.median(own) for name, own in times.items()}


def compare(config: str | None, folder: Path, patient: pl.DataFrame, rounds: int) -> dict[str, str]:
    Tokenizer(config, folder).save_all()
    tokenizer, on_files = (Tokenizer.load(folder / "tokenizer.yaml") for _ in range(2))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        home, descriptions = Path(scratch), "code_descriptions.parquet"
        (home / descriptions).hardlink_to(folder / descriptions)
        tokens = tokenizer.encode(patient, end=True).tokens
        if tokens.tolist() != through_a_folder(on_files, patient, home):
            raise SystemExit("encode and the run on a folder gave different tokens.")
        ways: dict[str, Callable[[], object]] = {
            "folder": partial(through_a_folder, on_files, patient, home),
            "encode": partial(tokenizer.encode, patient),
            "encode of dicts": partial(tokenizer.encode, patient.to_dicts()),
            "to_events": partial(tokenizer.to_events, tokens),
        }
        medians = median_milliseconds(ways, rounds)
    return {
        "words": f"{len(tokenizer):,}",
        **{name: f"{median:.2f} ms" for name, median in medians.items()},
        "folder over encode": f"{medians['folder'] / medians['encode']:.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--tables", type=Path, default=harness.SHARED / "data/mimic_iv_demo")
    options = parser.parse_args()
    warnings.simplefilter("ignore", TokenloomWarning)
    with tempfile.TemporaryDirectory() as scratch:
        folder, command = Path(scratch), harness.program("tokenloom")
        harness.measure([command, "collate", "-c", "mimic_iv", "-r", options.tables, "-p", folder])
        events = pl.read_parquet(folder / "meds.parquet")
        longest = events.filter(pl.col("subject_id") == pl.col("subject_id").mode().min())
        patient = longest.sort("time", "code").head(options.events)
        rows = [
            {"config": name} | compare(config, folder, patient, options.rounds)
            for name, config in CONFIGS.items()
        ]
    print(f"{patient.height:,} events of {patient['code'].n_unique()} codes, median of each call")
    print(harness.describe_machine("numpy", "pyarrow", "polars"), end="\n\n")
    print(harness.markdown_table(rows))


if __name__ == "__main__":
    main()
