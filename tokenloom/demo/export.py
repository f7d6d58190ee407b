"""The simulated tables and notes as the files that each hospital would hand over."""

from pathlib import Path

import polars as pl

from tokenloom.demo.hospitals import Hospital
from tokenloom.demo.notes import write_notes
from tokenloom.demo.simulate import simulate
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
    """Write the notes, unless the file is there."""
    if not path.exists():
        with publish(path.parent) as staging:
            _write(write_notes(simulate(hospital), hospital.seed), staging.path(path.name))


def _write(table: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        if path.suffix == ".csv":
            table.write_csv(file, datetime_format=WALL_CLOCK)
        else:
            table.write_parquet(file)
