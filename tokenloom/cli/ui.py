"""`tokenloom ui`: the project in Dagster's web interface."""

from typing import Annotated

import typer

from tokenloom.cli.console import say
from tokenloom.cli.options import ProjectOption


def ui(
    project: ProjectOption = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=1, max=65535, help="The port on 127.0.0.1.")
    ] = 3000,
) -> None:
    """Serve the Dagster UI and daemon, to this machine only."""
    from tokenloom.project.file.plan import read_plan
    from tokenloom.project.location import find_project
    from tokenloom.project.web_server import HOST, serve

    folder = find_project(project)
    # A mistake in the project file is easier to read here than in a browser.
    read_plan(folder)
    serve(folder, port, lambda: say(f"Serving {folder} at http://{HOST}:{port} (Ctrl-C stops it)"))
