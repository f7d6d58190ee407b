"""The commands that bring events in and out of a folder: collate, import-meds and export-meds."""

from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.console import report, say
from tokenloom.cli.options import (
    ClusterOption,
    MemoryOption,
    OverridesArgument,
    RawFolderOption,
    ThreadsOption,
    computing,
    folder_option,
    path_option,
    verbose_option,
)
from tokenloom.io.free_text import TextUse


def collate(
    config: Annotated[
        str,
        typer.Option(
            "-c",
            "--collation-config",
            metavar="CONFIG",
            help="A YAML file, or clif, eicu, mimic_iv or omop.",
        ),
    ],
    raw: RawFolderOption,
    folder: Annotated[Path, folder_option("Where to write.")],
    overrides: OverridesArgument = None,
    verbose: Annotated[bool, verbose_option("Also account for the rows of each entry.")] = False,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Turn raw Parquet or CSV tables into events and splits.

    Writes meds.parquet, subject_splits.parquet and collation_report.json, which accounts for
    every row.
    """
    from tokenloom.io.object_storage import source_path
    from tokenloom.sources.collating.jobs import collate_folder
    from tokenloom.sources.config import load_collation

    collation = load_collation(config, overrides or [])
    with computing(threads, memory, cluster) as compute:
        collated = collate_folder(collation, source_path(raw), folder, compute)
    if verbose:
        say(collated.describe_entries())
    say(collated.describe())
    report(collated.notices)
    codes = ", code_descriptions.parquet" if collation.describes_codes else ""
    say(f"Wrote meds.parquet, subject_splits.parquet{codes} and collation_report.json in {folder}")


def import_meds(
    meds: Annotated[
        str, typer.Argument(metavar="MEDS_DIR", help="The folder or URL with data/ and metadata/.")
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
    from tokenloom.io.object_storage import source_path
    from tokenloom.sources.meds.importing import import_folder

    columns = [name for names in code_modifiers or () for name in names.split(",") if name.strip()]
    with computing(threads, memory, cluster) as compute:
        result = import_folder(source_path(meds), folder, text_value, compute, columns)
    say(result.describe())
    report(result.notices)
    say(f"Wrote meds.parquet, subject_splits.parquet and collation_report.json in {folder}")


def export_meds(
    folder: Annotated[
        str,
        typer.Option(
            "-p",
            "--processed-data-home",
            metavar="DIR",
            help="The folder or URL with meds.parquet and subject_splits.parquet.",
        ),
    ],
    target: Annotated[
        Path,
        path_option(
            "-o",
            "--output",
            metavar="MEDS_DIR",
            help="A new or empty folder, or an earlier export to replace.",
        ),
    ],
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Write collated events as a standard MEDS folder."""
    from tokenloom.io.object_storage import source_path
    from tokenloom.sources.meds.exporting import export_folder

    with computing(threads, memory, cluster) as compute:
        result = export_folder(source_path(folder), target, compute)
    say(result.describe())
    report(result.notices)
    say(f"Wrote a MEDS folder in {target}")
