"""`tokenloom import-meds`: a standard MEDS folder as collated events, with no project."""

from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.computing import computing
from tokenloom.cli.console import report, say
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
    code_modifiers: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMNS",
            help="Columns, such as unit, whose values join the code. Separate them by commas.",
        ),
    ] = None,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Turn a MEDS folder into collated events, keeping its splits."""
    from tokenloom.ingest.meds.importing import import_folder

    columns = [name for names in code_modifiers or () for name in names.split(",") if name.strip()]
    with computing(threads, memory, cluster) as compute:
        result = import_folder(meds.expanduser(), folder, text_value, compute, columns)
    say(result.describe())
    report(result.notices)
    say(f"Wrote meds.parquet, subject_splits.parquet and collation_report.json in {folder}")
