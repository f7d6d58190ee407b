"""Options that the commands on a folder share, with cocoa's flags."""

from pathlib import Path
from typing import Annotated, Any

import typer


def path_option(*flags: str, metavar: str, help: str) -> Any:
    """A path in which `~` is the home folder, also where no shell has expanded it."""
    return typer.Option(*flags, metavar=metavar, help=help, callback=_expanded)


def _expanded(path: Path | None) -> Path | None:
    return path and path.expanduser()


def folder_option(help: str) -> Any:
    return path_option("-p", "--processed-data-home", metavar="DIR", help=help)


def verbose_option(help: str) -> Any:
    return typer.Option("-v", "--verbose", help=help)


RawFolderOption = Annotated[
    Path, path_option("-r", "--raw-data-home", metavar="DIR", help="The folder of raw tables.")
]

TokenizedFolderOption = Annotated[Path, folder_option("A folder that has been tokenized.")]

OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(help="key=value changes a setting; ~key deletes one.", show_default=False),
]
