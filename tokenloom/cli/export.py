"""`tokenloom export`: tensors for training from one folder of timelines, with no project."""

from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.computing import computing
from tokenloom.cli.console import say, warn
from tokenloom.cli.options import ClusterOption, MemoryOption, ThreadsOption


def export(
    folder: Annotated[
        Path,
        typer.Option(
            "-p",
            "--processed-data-home",
            metavar="DIR",
            help="The folder with tokens_times.parquet, tokenizer.yaml and subject_splits.parquet.",
        ),
    ],
    target: Annotated[
        Path,
        typer.Option(
            "-o",
            "--output",
            metavar="DIR",
            help="The folder to write into. An earlier export there is replaced.",
        ),
    ],
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Write timelines as tensors for training, with a tokenizer.json."""
    from tokenloom.training.export_folder import export_folder

    target = target.expanduser()
    with computing(threads, memory, cluster) as compute:
        exported = export_folder(folder.expanduser(), target, compute)
    for notice in exported.notices:
        warn(notice.message)
    say(exported.describe())
    say(f"Wrote the export in {target}")
