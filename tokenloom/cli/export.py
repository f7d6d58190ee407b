"""`tokenloom export`: tensors for training from one folder of timelines, with no project."""

from pathlib import Path
from typing import Annotated

from tokenloom.cli.computing import computing
from tokenloom.cli.console import report, say
from tokenloom.cli.folder_options import TokenizedFolderOption, path_option
from tokenloom.cli.options import ClusterOption, MemoryOption, ThreadsOption


def export(
    folder: TokenizedFolderOption,
    target: Annotated[
        Path,
        path_option(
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

    with computing(threads, memory, cluster) as compute:
        exported, notices = export_folder(folder, target, compute)
    say(exported.describe())
    report(notices)
    say(f"Wrote the export in {target}")
