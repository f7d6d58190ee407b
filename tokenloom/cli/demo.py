"""`tokenloom demo`: write a project with generated data, run it, and show what came out."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenloom.cli.console import say
from tokenloom.cli.project import run_project
from tokenloom.cli.queries import print_query
from tokenloom.support.errors import TokenloomError, require_file_system

if TYPE_CHECKING:
    from tokenloom.views.catalog import Outputs


def demo(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A new or empty folder, or an earlier demo.")
    ] = Path("tokenloom-demo"),
) -> None:
    """Tokenize the events and notes of two generated hospitals."""
    from tokenloom.demo.project import write_demo
    from tokenloom.project.outputs import viewed
    from tokenloom.project.pipeline import Pipeline

    folder = require_file_system(folder).expanduser()
    write_demo(folder)
    say(f"The demo is in {folder}. Its two hospitals are generated: no patient is real.")
    pipeline = Pipeline(folder)
    run_project(pipeline)
    _show_accounting(pipeline.config.output)
    _show_results(viewed(pipeline.config))
    _show_tensors(folder)
    _suggest_commands(folder)


def _show_accounting(output: Path) -> None:
    from tokenloom.sources.accounting import REPORT_FILE

    say("\nEvery row of the raw tables is accounted for. The counts of each entry are in")
    for report in sorted((output / "datasets").glob(f"*/{REPORT_FILE}")):
        say(f"  {report}")


def _show_results(outputs: "Outputs") -> None:
    from tokenloom.demo import project as tour
    from tokenloom.events.transfer.report import HTML_FILE

    # The user may have edited the project since the demo was written.
    if ("lakeside", "lakeside") in outputs.pairs:
        say("\nThe start of stay L0001 at Lakeside. _Q and a number name the bin of a value.\n")
        print_query(outputs, tour.START_OF_A_TIMELINE)
    if ("lakeside_patients", "whole_patient") in outputs.pairs:
        say("\nA whole patient, across stays, has ages and long gaps. Labs are left out here.\n")
        print_query(outputs, tour.A_WHOLE_PATIENT)
    say("\nA tokenizer taken to another hospital meets words it does not know.\n")
    print_query(outputs, tour.UNKNOWN_RATES)
    if ("hillcrest", "lakeside") in outputs.reports:
        say("\nThe transfer report finds the codes behind that, and any change of unit.\n")
        print_query(outputs, tour.FLAGGED_CODES)
        say("\nFor its plots and what to do, open in a browser")
        say(f"  {outputs.root / 'timelines' / 'hillcrest@lakeside' / HTML_FILE}")
    if ("lakeside_notes", "word") in outputs.levels:
        say("\nThe first note of stay L0001. Each word and subword points back to the raw text.\n")
        print_query(outputs, tour.START_OF_A_NOTE)
        say("\nThe clinical cleaning profile keeps the note's numbers, signs and units.\n")
        print_query(outputs, tour.CLINICAL_WORDS)
    if ("lakeside", "with_notes") in outputs.pairs:
        say("\nUnder the tokenizer with_notes, that note is part of the stay's timeline.\n")
        print_query(outputs, tour.NOTE_IN_A_TIMELINE)
    if ("high_lactate", "lakeside", "lakeside") in outputs.labelled:
        say("\nThe ACES task high_lactate.yaml makes a prediction at every high lactate.\n")
        print_query(outputs, tour.PREDICTIONS_BY_ACES)


def _show_tensors(folder: Path) -> None:
    from tokenloom.api import Project

    project = Project.load(folder)
    say("\nTimelines and notes are ready as tensors for PyTorch. In Python:\n")
    say(f"  project = tokenloom.Project.load({str(folder)!r})")
    with suppress(TokenloomError):  # the user may have taken either out of the project
        pasts = len(project.training_export("lakeside", task="high_lactate"))
        say(f'  project.training_export("lakeside", task="high_lactate")  # {pasts:,} labels')
    with suppress(TokenloomError):
        windows = len(project.text_export("lakeside_notes", window=256))
        say(f'  project.text_export("lakeside_notes", window=256)  # {windows:,} windows')


def _suggest_commands(folder: Path) -> None:
    from tokenloom.demo import project as tour

    program, project = _program(), f"--project {_shell_word(str(folder))}"
    commands = {
        "Read a stay whole; --html FILE draws it": f"show L0001 {project}",
        "Read it with its notes": f"show L0001 --tokenizer with_notes {project}",
        "Read a whole patient": f"show {tour.PATIENT} --dataset lakeside_patients {project}",
        "List the SQL views": f"sql {project}",
        **{purpose: f'sql {project} "{query}"' for purpose, query in tour.SUGGESTIONS.items()},
        f"Change n_bins in {folder / 'tokenloom.yaml'}, then update": f"run {project}",
        "Open the asset graph and its runs in Dagster": f"ui {project}",
    }
    say("\nTry next")
    for purpose, command in commands.items():
        say(f"\n  # {purpose}\n  {program} {command}")


def _program() -> str:
    """How to start Tokenloom from the user's shell, where its environment may not be active."""
    if "UV_RUN_RECURSION_DEPTH" in os.environ:
        return "uv run tokenloom"
    return "tokenloom" if shutil.which("tokenloom") else _shell_word(sys.argv[0])


def _shell_word(text: str) -> str:
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)
