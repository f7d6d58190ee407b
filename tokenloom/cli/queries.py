"""The commands that read the outputs of a project or a folder: sql and show."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenloom.cli.console import say, warn
from tokenloom.cli.options import CodeMapOption, ProjectOption, folder_option

if TYPE_CHECKING:
    from tokenloom.views.catalog import Outputs

_LIST_OF_VIEWS = """
    SELECT view_name AS view, views.comment AS row_is,
        string_agg(column_name, ', ' ORDER BY column_index) AS columns
    FROM duckdb_views() AS views JOIN duckdb_columns() ON table_oid = view_oid
    WHERE NOT views.internal
    GROUP BY view_oid, view_name, views.comment ORDER BY view_oid"""


FolderOption = Annotated[Path | None, folder_option("A folder to read, in place of a project.")]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def sql(
    query: Annotated[
        str | None, typer.Argument(help="DuckDB SQL. Leave it out to list the views.")
    ] = None,
    project: ProjectOption = None,
    folder: FolderOption = None,
    output_format: Annotated[
        Format,
        typer.Option(
            "--format", case_sensitive=False, help="A table is cut short; csv and json are not."
        ),
    ] = Format.TABLE,
) -> None:
    """Query the events, timelines, vocabularies and documents of a project or a folder."""
    if folder and project:
        raise typer.BadParameter("Give either -p or --project.")
    if folder:
        from tokenloom.views.folder import viewed_folder

        with viewed_folder(folder) as (outputs, _):
            _answer(outputs, query, output_format)
        return
    from tokenloom.project.file.outline import read_outline
    from tokenloom.project.location import find_project
    from tokenloom.project.outputs import viewed

    _answer(viewed(read_outline(find_project(project))), query, output_format)


def _answer(outputs: "Outputs", query: str | None, output_format: Format) -> None:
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


def show(
    subject: Annotated[str, typer.Argument(help="A subject's id, or with --corpus a document's.")],
    project: ProjectOption = None,
    folder: FolderOption = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed if several have the subject.")
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the one named after the dataset.")
    ] = None,
    corpus: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show a document of this corpus.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a self-contained page instead.")
    ] = None,
    code_map: CodeMapOption = None,
) -> None:
    """Print a timeline with its times and bin ranges, or a document with its tokens."""
    if corpus and (dataset or tokenizer):
        raise typer.BadParameter("--corpus goes with neither --dataset nor --tokenizer.")
    if folder and (project or dataset or tokenizer or corpus):
        raise typer.BadParameter(
            "--project, --dataset, --tokenizer and --corpus are for a project, and -p for a folder."
        )
    if code_map and not folder:
        raise typer.BadParameter("--code-map goes with -p. A project knows its own maps.")
    if html and html.suffix.lower() not in {".html", ".htm"} and html.expanduser().exists():
        raise typer.BadParameter(f"{html} exists and is not a page. Name a file ending in .html.")
    from tokenloom.events.code_maps.rules import read_code_map
    from tokenloom.io.publishing import publish
    from tokenloom.project.file.outline import read_outline
    from tokenloom.project.location import find_project
    from tokenloom.project.showing import find_document, find_folder_timeline, find_timeline
    from tokenloom.views.show.document_page import document_page
    from tokenloom.views.show.lines import document_lines, timeline_lines
    from tokenloom.views.show.timeline_page import timeline_page

    if corpus:
        document = find_document(read_outline(find_project(project)), subject, corpus)
        shown = document_page(document) if html else "\n".join(document_lines(document))
    else:
        timeline = (
            find_folder_timeline(folder, subject, read_code_map(code_map) if code_map else None)
            if folder
            else find_timeline(read_outline(find_project(project)), subject, dataset, tokenizer)
        )
        shown = timeline_page(timeline) if html else "\n".join(timeline_lines(timeline))
    if html is None:
        say(shown)
        return
    html = html.expanduser()
    with publish(html.parent) as staging:
        staging.path(html.name).write_text(shown, "utf-8")
    say(f"Wrote {html}")
