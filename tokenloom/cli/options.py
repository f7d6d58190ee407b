"""Options that several commands share, and what a command may use according to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tokenloom.cli.console import progress_bars, warn
from tokenloom.support.errors import require_file_system

if TYPE_CHECKING:
    from tokenloom.support.compute import Compute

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
    from tokenloom.config.values import parse_size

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


def path_option(*flags: str, metavar: str, help: str) -> Any:
    """A path in which `~` is the home folder, also where no shell has expanded it."""
    return typer.Option(*flags, metavar=metavar, help=help, callback=_expanded)


def _expanded(path: Path | None) -> Path | None:
    return path and require_file_system(path).expanduser()


def folder_option(help: str) -> Any:
    return path_option("-p", "--processed-data-home", metavar="DIR", help=help)


def verbose_option(help: str) -> Any:
    return typer.Option("-v", "--verbose", help=help)


RawFolderOption = Annotated[
    str,  # since a Path would fold a URL's two slashes
    typer.Option(
        "-r", "--raw-data-home", metavar="DIR", help="The folder of raw tables, or a bucket's URL."
    ),
]

TokenizedFolderOption = Annotated[Path, folder_option("A folder that has been tokenized.")]

CodeMapOption = Annotated[
    Path | None,
    path_option("--code-map", metavar="FILE", help="The code map that tokenize was given."),
]

OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(help="key=value changes a setting; ~key deletes one.", show_default=False),
]


@contextmanager
def computing(threads: int | None, memory: int | None, cluster: str | None) -> Iterator["Compute"]:
    """Give a folder command its threads, memory, cluster and progress bars."""
    from tokenloom.support.cluster import idle_warning, using_cluster
    from tokenloom.support.compute import Compute

    with (
        progress_bars() as progress,
        using_cluster(Compute.within(threads, memory, progress=progress), cluster) as compute,
    ):
        yield compute
    if message := idle_warning(compute):
        warn(message)
