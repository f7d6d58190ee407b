"""`tokenloom init`: start a project."""

from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.console import say
from tokenloom.project.location import PROJECT_FILE, find_project
from tokenloom.support.errors import TokenloomError


def init(
    folder: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DIR]", help="Default: TOKENLOOM_PROJECT, else the current folder."
        ),
    ] = None,
) -> None:
    """Write a commented tokenloom.yaml."""
    from importlib.resources import files

    from tokenloom.project.state import prepare_state

    template = files("tokenloom.project").joinpath("template.yaml").read_bytes()
    path = find_project(folder) / PROJECT_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(template)
    except FileExistsError as error:
        raise TokenloomError(f"{path} already exists. Edit it, or name another folder.") from error
    prepare_state(path.parent)
    say(f"Wrote {path}\nPoint it at your data, then use `tokenloom run` in that folder.")
