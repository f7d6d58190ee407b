"""The simulated tables as the files that each hospital would hand over."""

from pathlib import Path

from tokenloom.demo.hospitals import Hospital
from tokenloom.demo.simulate import simulate
from tokenloom.support.publishing import publish

WALL_CLOCK = "%d/%m/%Y %H:%M"


def write_tables(hospital: Hospital, folder: Path) -> None:
    """Write whichever tables are missing. One that is there may be the user's."""
    with publish(folder) as staging:
        for name, table in vars(simulate(hospital)).items():
            file_name = f"{name}.{hospital.file_format}"
            if (folder / file_name).exists():
                continue
            with staging.path(file_name).open("wb") as file:
                if hospital.file_format == "csv":
                    table.write_csv(file, datetime_format=WALL_CLOCK)
                else:
                    table.write_parquet(file)
