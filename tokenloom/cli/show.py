"""`tokenloom show`: one decoded timeline or document."""

from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.console import say
from tokenloom.cli.options import ProjectOption


def show(
    subject: Annotated[str, typer.Argument(help="A subject's id, or with --corpus a document's.")],
    project: ProjectOption = None,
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
) -> None:
    """Print a timeline with its times and bin ranges, or a document with its tokens."""
    if corpus and (dataset or tokenizer):
        raise typer.BadParameter("--corpus goes with neither --dataset nor --tokenizer.")
    if html and html.suffix.lower() not in {".html", ".htm"} and html.expanduser().exists():
        raise typer.BadParameter(f"{html} exists and is not a page. Name a file ending in .html.")
    from tokenloom.project.file.outline import read_outline
    from tokenloom.project.location import find_project
    from tokenloom.project.showing import find_document, find_timeline
    from tokenloom.support.publishing import publish
    from tokenloom.views.show.document_page import document_page
    from tokenloom.views.show.lines import document_lines, timeline_lines
    from tokenloom.views.show.timeline_page import timeline_page

    loaded = read_outline(find_project(project))
    if corpus:
        document = find_document(loaded, subject, corpus)
        shown = document_page(document) if html else "\n".join(document_lines(document))
    else:
        timeline = find_timeline(loaded, subject, dataset, tokenizer)
        shown = timeline_page(timeline) if html else "\n".join(timeline_lines(timeline))
    if html is None:
        say(shown)
        return
    html = html.expanduser()
    with publish(html.parent) as staging:
        staging.path(html.name).write_text(shown, "utf-8")
    say(f"Wrote {html}")
