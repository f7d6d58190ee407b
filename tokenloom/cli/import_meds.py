"""`tokenloom import-meds`: a standard MEDS folder as collated events, with no project."""

from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.computing import computing
from tokenloom.cli.console import say, warn
from tokenloom.cli.folder_options import folder_option
from tokenloom.cli.options import ClusterOption, MemoryOption, ThreadsOption
from tokenloom.ingest.meds.text_use import TextUse


def import_meds(
    meds: Annotated[
        Path, typer.Argument(metavar="MEDS_DIR", help="The folder with data/ and metadata/.")
    ],
    folder: Annotated[Path, folder_option("Where to write.")],
    text_value: Annotated[
        TextUse | None,
        typer.Option(
            help="When a row's text_value is used. "
            "Default: without_number, or always for a folder from export-meds."
        ),
    ] = None,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Turn a MEDS folder into collated events, keeping its splits."""
    from tokenloom.ingest.meds.importing import import_folder

    with computing(threads, memory, cluster) as compute:
        report = import_folder(meds.expanduser(), folder, text_value, compute)
    for notice in report.notices:
        warn(notice.message)
    say(report.describe())
    say(f"Wrote meds.parquet, subject_splits.parquet and collation_report.json in {folder}")
