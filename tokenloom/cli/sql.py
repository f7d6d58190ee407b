"""`tokenloom sql`: query the outputs of a project."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from tokenloom.cli.console import say, warn
from tokenloom.cli.options import ProjectOption

if TYPE_CHECKING:
    from tokenloom.views.catalog import Outputs

_LIST_OF_VIEWS = """
    SELECT view_name AS view, views.comment AS row_is,
        string_agg(column_name, ', ' ORDER BY column_index) AS columns
    FROM duckdb_views() AS views JOIN duckdb_columns() ON table_oid = view_oid
    WHERE NOT views.internal
    GROUP BY view_oid, view_name, views.comment ORDER BY view_oid"""


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def sql(
    query: Annotated[
        str | None, typer.Argument(help="DuckDB SQL. Leave it out to list the views.")
    ] = None,
    project: ProjectOption = None,
    output_format: Annotated[
        Format,
        typer.Option(
            "--format", case_sensitive=False, help="A table is cut short; csv and json are not."
        ),
    ] = Format.TABLE,
) -> None:
    """Query the events, timelines, vocabularies and documents of a project."""
    from tokenloom.project.file.outline import read_outline
    from tokenloom.project.location import find_project
    from tokenloom.project.outputs.viewable import viewed

    outputs = viewed(read_outline(find_project(project)))
    if query and query.strip():
        if not any((outputs.root / kind).is_dir() for kind in ("datasets", "corpora")):
            warn("The project has no outputs yet, so its views are empty. Run: tokenloom run")
        print_query(outputs, query, output_format)
    elif output_format is Format.TABLE:
        _describe_views()
    else:
        print_query(outputs, _LIST_OF_VIEWS, output_format)


def print_query(outputs: "Outputs", query: str, output_format: Format = Format.TABLE) -> None:
    from tokenloom.views import formats
    from tokenloom.views.query import open_query

    writers = {
        Format.TABLE: formats.as_table,
        Format.CSV: formats.as_csv,
        Format.JSON: formats.as_json,
    }
    with open_query(outputs, query) as rows:
        if rows is None:
            typer.echo("[]\n" if output_format is Format.JSON else "", nl=False)
            return
        for text in writers[output_format](rows):
            # Files and pipes get the exact text, in UTF-8 whatever the locale.
            typer.echo(
                formats.for_terminal(text) if sys.stdout.isatty() else text.encode(), nl=False
            )


def _describe_views() -> None:
    from tokenloom.views.query import VIEWS

    for view in VIEWS:
        say(f"{view.name}: {view.comment}\n    {', '.join(view.names)}")
