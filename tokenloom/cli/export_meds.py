"""`tokenloom export-meds`: collated events as a standard MEDS folder, with no project."""

from pathlib import Path
from typing import Annotated

from tokenloom.cli.computing import computing
from tokenloom.cli.console import report, say
from tokenloom.cli.folder_options import folder_option, path_option
from tokenloom.cli.options import ClusterOption, MemoryOption, ThreadsOption


def export_meds(
    folder: Annotated[
        Path, folder_option("The folder with meds.parquet and subject_splits.parquet.")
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
    from tokenloom.ingest.meds.exporting import export_folder

    with computing(threads, memory, cluster) as compute:
        result = export_folder(folder, target, compute)
    say(result.describe())
    report(result.notices)
    say(f"Wrote a MEDS folder in {target}")
