"""`tokenloom collate`: events and splits from one folder of raw tables, with no project."""

from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.computing import computing
from tokenloom.cli.console import report, say
from tokenloom.cli.folder_options import (
    OverridesArgument,
    RawFolderOption,
    folder_option,
    verbose_option,
)
from tokenloom.cli.options import ClusterOption, MemoryOption, ThreadsOption


def collate(
    config: Annotated[
        str,
        typer.Option(
            "-c", "--collation-config", metavar="CONFIG", help="A YAML file, or clif or eicu."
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
    from tokenloom.ingest.collating.jobs import collate_folder
    from tokenloom.ingest.config import load_collation

    collation = load_collation(config, overrides or [])
    with computing(threads, memory, cluster) as compute:
        collated = collate_folder(collation, raw, folder, compute)
    if verbose:
        say(collated.describe_entries())
    say(collated.describe())
    report(collated.notices)
    say(f"Wrote meds.parquet, subject_splits.parquet and collation_report.json in {folder}")
