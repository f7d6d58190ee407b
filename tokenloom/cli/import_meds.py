"""`tokenloom import-meds`: a standard MEDS folder as collated events, with no project."""

from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.console import progress_bars, say, warn
from tokenloom.ingest.meds.text_use import TextUse


def import_meds(
    meds: Annotated[
        Path, typer.Argument(metavar="MEDS_DIR", help="The folder with data/ and metadata/.")
    ],
    folder: Annotated[
        Path, typer.Option("-p", "--processed-data-home", metavar="DIR", help="Where to write.")
    ],
    text_value: Annotated[
        TextUse | None,
        typer.Option(
            help="When a row's text_value is used. "
            "Default: without_number, or always for a folder from export-meds."
        ),
    ] = None,
) -> None:
    """Turn a MEDS folder into collated events, keeping its splits."""
    from tokenloom.ingest.meds.importing import import_folder
    from tokenloom.support.compute import Compute

    folder = folder.expanduser()
    with progress_bars() as progress:
        report = import_folder(meds.expanduser(), folder, text_value, Compute(progress=progress))
    for notice in report.notices:
        warn(notice.message)
    say(report.describe())
    say(f"Wrote meds.parquet, subject_splits.parquet and collation_report.json in {folder}")
