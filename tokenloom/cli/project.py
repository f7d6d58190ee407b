"""The commands that work on a project: init, run, status, clean and ui."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

import typer

from tokenloom.cli.bundle import describe_bundle, describe_vocabulary
from tokenloom.cli.console import progress_bars, report, say
from tokenloom.cli.options import ClusterOption, MemoryOption, ProjectOption, ThreadsOption
from tokenloom.project.location import PROJECT_FILE, find_project
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, first_few, plural

if TYPE_CHECKING:
    from tokenloom.project.pipeline import Pipeline
    from tokenloom.project.summary import RunSummary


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


def run(
    project: ProjectOption = None,
    dataset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only this dataset's outputs, and what they need."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Rebuild what is up to date too.")] = False,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Build the project's outputs that are out of date."""
    from tokenloom.project.pipeline import Pipeline

    run_project(Pipeline(project), dataset, force, threads, memory, cluster)


def run_project(
    pipeline: "Pipeline",
    dataset: str | None = None,
    force: bool = False,
    threads: int | None = None,
    memory: int | None = None,
    cluster: str | None = None,
) -> None:
    from tokenloom.assets.launch import launch
    from tokenloom.project.summary import RunFailedError

    compute = {"threads": threads, "memory": memory and f"{memory}B", "cluster": cluster}
    try:
        with progress_bars() as progress:
            summary = launch(pipeline, dataset, force, compute, progress)
    except RunFailedError as error:
        _report(pipeline, error.summary)
        raise
    _report(pipeline, summary)


def report_steps(notices: Mapping[str, Sequence[Notice]]) -> None:
    """Print each notice after the labels of the steps that gave it."""
    steps: dict[str, list[str]] = {}
    first: dict[str, Notice] = {}
    for label, own in notices.items():
        for notice in own:
            steps.setdefault(notice.message, []).append(label)
            first.setdefault(notice.message, notice)
    report(replace(n, message=f"{first_few(steps[text])}: {text}") for text, n in first.items())


def _report(pipeline: "Pipeline", summary: "RunSummary") -> None:
    from tokenloom.events.transfer.report import HTML_FILE

    for step in pipeline.steps:
        if rows := summary.accounting.get(step.label):
            say(f"{step.partition}: " + rows.replace("\n", "\n  "))
        if prevalence := summary.prevalence.get(step.label):
            say(f"{step.partition}: " + prevalence.replace("\n", "\n  "))
        if not (counts := summary.counts.get(step.label)):
            continue
        if step.name == "tokens_times":
            timelines, tokens, words = (
                plural(int(counts[f"{noun}s"]), noun) for noun in ("timeline", "token", "word")
            )
            unknown = f"{counts['unknown_tokens']:,} unknown"
            say(f"{step.partition}: {timelines}, {tokens} ({unknown}), {words}")
        if flagged := summary.flagged.get(step.label):
            codes = plural(int(counts["flagged_codes"]), "code")
            say(f"{step.partition}: the transfer report flags {codes}")
            for line in flagged:
                say(f"  {line}")
            say(f"  See {step.folder / HTML_FILE}")
        if step.name == "subword_tokenizer":
            say(f"{step.partition}: a subword tokenizer with {describe_vocabulary(counts)}")
        if step.name in ("word_bundle", "subword_bundle"):
            say(f"{step.partition}: {describe_bundle(counts)}")
    report_steps(summary.notices)
    tallies = {
        "built": summary.built,
        "up to date": summary.fresh,
        "failed": summary.failed,
        "not run": summary.skipped,
    }
    tally = ", ".join(f"{len(steps)} {state}" for state, steps in tallies.items() if steps)
    say(f"Steps: {tally}. Outputs are in {pipeline.config.output}")


def status(project: ProjectOption = None) -> None:
    """Show which outputs are fresh, stale or missing, and why."""
    from tokenloom.project.cleaning import removed_outputs
    from tokenloom.project.pipeline import Pipeline
    from tokenloom.project.status import Freshness
    from tokenloom.project.summary import standing_warnings

    loaded = Pipeline(project)
    look = Freshness(loaded.hashes)
    found = [look.status(step) for step in loaded.steps]
    width = max(len(step.label) for step in found)
    for step in found:
        say(f"{step.state:7}  {step.label:{width}}  {'; '.join(step.reasons)}".rstrip())
        if step.trouble:
            say(indent(step.trouble, " " * 9))
    fresh = [step for step, its in zip(loaded.steps, found, strict=True) if its.state == "fresh"]
    report_steps(standing_warnings(fresh, look))
    states = Counter(step.state for step in found)
    tally = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    advice = "" if states["fresh"] == len(found) else " `tokenloom run` brings them up to date."
    if troubled := [step.label for step in found if step.trouble]:
        advice = f" Mend {first_few(troubled)}, then use `tokenloom run`."
    say(f"Steps: {tally}.{advice}")
    if removed := [output.label for output in removed_outputs(loaded)]:
        say(
            f"Still stored, but no longer in {PROJECT_FILE}: {first_few(removed)}. "
            "`tokenloom clean` deletes those that the project does not read."
        )
    if schedule := loaded.config.schedule:
        say(f'Schedule: "{schedule.cron}" in {schedule.timezone}, while `tokenloom ui` is running.')


def clean(
    project: ProjectOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would be deleted.")
    ] = False,
) -> None:
    """Delete removed outputs, earlier tokenizers and the run history."""
    from tokenloom.project.cleaning import delete, find_unneeded, what_remains
    from tokenloom.project.pipeline import Pipeline

    loaded, found = Pipeline(project), []
    for each in find_unneeded(loaded) if dry_run else delete(loaded):
        found.append(each)
        is_inside = each.place.is_relative_to(loaded.folder)
        place = each.place.relative_to(loaded.folder) if is_inside else each.place
        say(f"{'Would delete' if dry_run else 'Deleted'} from {place}: {each.what}.")
    if not found:
        say("There is nothing to delete.")
    report(Notice("still_stored", 1, message) for message in what_remains(loaded, found))


def ui(
    project: ProjectOption = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=1, max=65535, help="The port on 127.0.0.1.")
    ] = 3000,
) -> None:
    """Serve the Dagster UI and daemon, to this machine only."""
    from tokenloom.project.pipeline import Pipeline
    from tokenloom.project.state import instance_folder, using_instance
    from tokenloom.project.web_server import HOST, serve

    folder = find_project(project)
    # A mistake in the project file is easier to read here than in a browser.
    Pipeline(folder).create_folder(instance_folder(folder))
    ready = f"Serving {folder} at http://{HOST}:{port} (Ctrl-C stops it)"
    with using_instance(folder):
        serve(folder, port, lambda: say(ready))
