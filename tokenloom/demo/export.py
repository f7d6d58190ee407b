"""The simulated tables and notes as the files that each hospital would hand over."""

from importlib.resources import as_file, files
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from tokenloom.collated.dataset import SPLITS_FILE
from tokenloom.demo.hospitals import Hospital
from tokenloom.demo.notes import write_notes
from tokenloom.demo.simulate import simulate
from tokenloom.ingest.collating.jobs import collate_splits
from tokenloom.ingest.config import load_collation
from tokenloom.support.compute import Compute
from tokenloom.support.publishing import publish

WALL_CLOCK = "%d/%m/%Y %H:%M"


def write_tables(hospital: Hospital, folder: Path) -> None:
    """Write whichever tables are missing. One that is there may be the user's."""
    with publish(folder) as staging:
        for name, table in vars(simulate(hospital)).items():
            file_name = f"{name}.{hospital.file_format}"
            if not (folder / file_name).exists():
                _write(table, staging.path(file_name))


def write_notes_file(hospital: Hospital, path: Path) -> None:
    """Write the notes, each with the split of its stay, unless the file is there."""
    if path.exists():
        return
    tables = simulate(hospital)
    notes = write_notes(tables, hospital.seed).join(
        _splits(hospital, tables.stays), on="stay_id", maintain_order="left"
    )
    with publish(path.parent) as staging:
        _write(notes.select(pl.exclude("text"), "text"), staging.path(path.name))


def _splits(hospital: Hospital, stays: pl.DataFrame) -> pl.DataFrame:
    """As the original config collates the original stays: the user's copies may be changed."""
    with as_file(files("tokenloom.demo") / f"{hospital.name}.yaml") as path:
        config = load_collation(path)
    with TemporaryDirectory() as scratch:
        raw, splits = Path(scratch), Path(scratch, SPLITS_FILE)
        _write(stays, raw / f"stays.{hospital.file_format}")
        collate_splits(config, raw, splits, Compute())
        return pl.read_parquet(splits.read_bytes()).select("split", stay_id="subject_id")


def _write(table: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        if path.suffix == ".csv":
            table.write_csv(file, datetime_format=WALL_CLOCK)
        else:
            table.write_parquet(file)
