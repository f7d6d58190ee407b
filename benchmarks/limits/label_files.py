"""The limits of label files: their number, their width, and the labels of one subject."""

from collections.abc import Callable
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.limits.case import Case, Prepare, tokenize

START, SUBJECTS = 1_600_000_000, 100_000


def labels(rows: int, subjects: int = SUBJECTS) -> pl.DataFrame:
    """Make labels a second apart, each of another subject than the one before it."""
    row = pl.int_range(rows)
    return pl.select(
        subject_id=row * 7919 % subjects,
        prediction_time=pl.from_epoch(row + START),
        boolean_value=row % 3 == 0,
    )


def labelling(write: Callable[[Path], object]) -> Prepare:
    """Tokenize an event for each subject, and label them by what `write` puts in a folder."""

    def prepare(folder: Path) -> list[str]:
        time = pl.from_epoch(pl.lit(START))
        tokenize(folder, pl.select(subject_id=pl.int_range(SUBJECTS), time=time, code=pl.lit("a")))
        (folder / "task").mkdir()
        write(folder / "task")
        return ["label", "-p", ".", "-o", "labels", "--labels", "task"]

    return prepare


def many_files(count: int, suffix: str) -> Prepare:
    def write(folder: Path) -> None:
        for number, part in enumerate(labels(100 * count).iter_slices(100)):
            getattr(part, f"write_{suffix}")(folder / f"{number}.{suffix}")

    return labelling(write)


def one_subject(rows: int) -> Prepare:
    return labelling(lambda folder: labels(rows, 1).write_parquet(folder / "all.parquet"))


def wide(columns: int) -> Prepare:
    def write(folder: Path) -> None:
        table = labels(100).to_arrow()
        others = {f"float_{n}": table["boolean_value"] for n in range(columns - table.num_columns)}
        pq.write_table(pa.table(table.to_pydict() | others), folder / "all.parquet")

    return labelling(write)


def long_category(characters: int) -> Prepare:
    """Give a million labels one long value, which Parquet stores once."""

    def write(folder: Path) -> None:
        value = pl.lit("x" * characters, pl.Categorical)
        rows = labels(10**6).drop("boolean_value").with_columns(categorical_value=value)
        pq.write_table(rows.to_arrow(), folder / "all.parquet", store_schema=False)

    return labelling(write)


CASES = [
    Case("5,000 Parquet label files", many_files(5_000, "parquet")),
    Case("1,000 CSV label files", many_files(1_000, "csv")),
    Case(
        "a CSV file of 5 million labels",
        labelling(lambda folder: labels(5 * 10**6).write_csv(folder / "all.csv")),
    ),
    Case("5 million labels of one subject", one_subject(5 * 10**6)),
    Case("20 million labels of one subject", one_subject(20 * 10**6), "limit of 5,000,000"),
    Case("a label file of 20,000 columns", wide(20_000)),
    Case("a label file of 20,001 columns", wide(20_001), "limit of 20,000"),
    Case("a million categories of 1,000 characters", long_category(1_000)),
    Case("a million categories of 100,000 characters", long_category(100_000), "limit of 1,000"),
]
