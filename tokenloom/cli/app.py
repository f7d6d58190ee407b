"""The list of commands. Each imports its heavy libraries only when it runs."""

from collections.abc import Callable
from typing import Annotated

import typer

from tokenloom.cli.console import say
from tokenloom.cli.demo import demo
from tokenloom.cli.init import init
from tokenloom.cli.run import run
from tokenloom.cli.sql import sql
from tokenloom.cli.tokenize import tokenize
from tokenloom.cli.ui import ui

COMMANDS: list[Callable[..., None]] = [
    demo,
    init,
    run,
    ui,
    sql,
    tokenize,
]

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    no_args_is_help=True,
    # Rich is slow to import, and would read brackets in users' text as markup.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"tokenloom {version('tokenloom')}")
        raise typer.Exit


@app.callback()
def _tokenloom(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Turn hospital event records into tokens for models.

    To see it work on generated data, run: tokenloom demo
    """


for command in COMMANDS:
    app.command()(command)
