"""The list of commands. Each imports its heavy libraries only when it runs."""

from collections.abc import Callable
from typing import Annotated

import typer

from tokenloom.cli.bundle import bundle
from tokenloom.cli.console import say
from tokenloom.cli.demo import demo
from tokenloom.cli.events import share, tokenize
from tokenloom.cli.pipeline import pipeline
from tokenloom.cli.project import clean, init, run, status, ui
from tokenloom.cli.queries import show, sql
from tokenloom.cli.sources import collate, export_meds, import_meds
from tokenloom.cli.training import export, label, winnow
from tokenloom.cli.tuning import tune

# Each command, with the examples that end its help.
COMMANDS: dict[Callable[..., None], list[str]] = {
    demo: ["my-demo"],
    init: ["my-project"],
    run: ["--project my-demo", "--dataset mimic --force"],
    status: ["--project my-demo"],
    clean: ["--dry-run", "--project my-demo"],
    ui: ["--project my-demo --port 3001"],
    sql: ['"SELECT word, count FROM lookup ORDER BY count DESC LIMIT 10" --format csv'],
    show: ["L0001 --project my-demo", "28258130 -p data/processed --html stay.html"],
    collate: [
        "-c collation.yaml -r data/raw -p data/processed",
        "-c clif -r data/clif -p data/processed default_timezone=America/Chicago",
    ],
    tokenize: [
        "-p data/processed n_bins=20 insert_spacers=true",
        "-p other/processed -t data/processed/tokenizer.yaml",
    ],
    export: ["-p data/processed -o data/tensors"],
    winnow: ["-p data/processed -c winnowing.yaml horizon_after_threshold_s=172800"],
    label: [
        "-p data/processed -o data/icu_death --aces icu_death.yaml --predicates mimic.yaml",
        "-p data/processed -o data/outside --labels data/meds_labels",
    ],
    pipeline: ["--collation-config clif -r data/clif -p data/processed tokenization.n_bins=5"],
    share: ["data/processed/tokenizer.yaml --min-subjects 11 -o shared-tokenizer.yaml"],
    import_meds: ["data/meds -p data/processed"],
    export_meds: ["-p data/processed -o data/meds"],
    bundle: ["notes.jsonl -o notes-bundle", '"letters/*.txt" -o letters-bundle -c text.yaml'],
}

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
    """Turn hospital event records and text into tokens for models.

    To see it work on generated data, run: tokenloom demo
    """
    tune()  # here, so that --help does not wait for it


for command, examples in COMMANDS.items():
    name = command.__name__.replace("_", "-")
    lines = "".join(f"\n  tokenloom {name} {example}" for example in examples)
    # A paragraph that opens with \b is not wrapped.
    app.command(name, epilog=f"\b\nExample{'s' if len(examples) > 1 else ''}:{lines}")(command)
