"""`tokenloom pipeline`: collate, tokenize and winnow in turn."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tokenloom.cli.console import warning_once
from tokenloom.cli.events import tokenize
from tokenloom.cli.options import (
    ClusterOption,
    MemoryOption,
    RawFolderOption,
    ThreadsOption,
    folder_option,
    verbose_option,
)
from tokenloom.cli.sources import collate
from tokenloom.cli.training import winnow
from tokenloom.support.errors import TokenloomError, suggest

_STAGES = ("collation", "tokenization", "winnowing")


def pipeline(
    collation: Annotated[
        str,
        typer.Option(
            "--collation-config",
            metavar="CONFIG",
            help="A YAML file, or clif, eicu, mimic_iv or omop.",
        ),
    ],
    raw: RawFolderOption,
    folder: Annotated[Path, folder_option("Where to write.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            help="stage.key=value or ~stage.key, for collation, tokenization or winnowing.",
            show_default=False,
        ),
    ] = None,
    tokenization: Annotated[
        Path | None,
        typer.Option("--tokenization-config", metavar="FILE", help="Settings for tokenize."),
    ] = None,
    winnowing: Annotated[
        Path | None, typer.Option("--winnowing-config", metavar="FILE", help="Settings for winnow.")
    ] = None,
    verbose: Annotated[bool, verbose_option("Show each stage's details.")] = False,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Collate, tokenize and winnow in turn.

    Goes from raw tables to labelled timelines in one folder.
    """
    from tokenloom.events.settings import load_settings
    from tokenloom.training.labels.settings import load_winnowing

    first, second, third = _by_stage(overrides or [])
    # A mistake in a later stage's settings should not cost the earlier stages' time.
    load_settings(tokenization, second)
    load_winnowing(winnowing, third)
    common: dict[str, Any] = {
        "verbose": verbose,
        "threads": threads,
        "memory": memory,
        "cluster": cluster,
    }
    with warning_once(mended=["stale_labels"]):
        collate(collation, raw, folder, first, **common)
        tokenize(folder, second, tokenization, **common)
        winnow(folder, third, winnowing, **common)


def _by_stage(overrides: list[str]) -> list[list[str]]:
    staged: dict[str, list[str]] = {stage: [] for stage in _STAGES}
    for override in overrides:
        unsigned = override.lstrip("~+")
        stage, _, rest = unsigned.partition(".")
        if stage not in staged:
            raise TokenloomError(
                f'override "{override}": start with its stage, as in tokenization.n_bins=5. '
                + suggest(stage, _STAGES)
            )
        staged[stage].append(override.removesuffix(unsigned) + rest)
    return list(staged.values())
