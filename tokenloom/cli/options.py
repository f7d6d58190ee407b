"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ProjectOption = Annotated[
    Path | None,
    typer.Option(
        "--project",
        metavar="DIR",
        help="The folder with tokenloom.yaml. Default: TOKENLOOM_PROJECT, else the current folder.",
    ),
]

ThreadsOption = Annotated[
    int | None,
    typer.Option("--threads", metavar="N", min=1, help="Threads to use. Default: one per core."),
]


def _size(typed: str) -> int:
    from tokenloom.support.sizes import parse_size

    try:
        return parse_size(typed)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


MemoryOption = Annotated[
    int | None,
    typer.Option(
        "--memory",
        metavar="SIZE",
        parser=_size,
        help="The memory budget, such as 4GB. Default: half of what is available.",
    ),
]

ClusterOption = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="ADDRESS",
        help="Run tasks on this Dask scheduler. `local` starts one on this machine.",
    ),
]
