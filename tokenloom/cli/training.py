"""The commands that prepare a folder of timelines for a model: winnow and export."""

from pathlib import Path
from typing import Annotated

from tokenloom.cli.console import report, say
from tokenloom.cli.options import (
    ClusterOption,
    MemoryOption,
    OverridesArgument,
    ThreadsOption,
    TokenizedFolderOption,
    computing,
    path_option,
    verbose_option,
)


def winnow(
    folder: TokenizedFolderOption,
    overrides: OverridesArgument = None,
    config: Annotated[
        Path | None,
        path_option("-c", "--winnowing-config", metavar="FILE", help="A YAML file of settings."),
    ] = None,
    output: Annotated[
        Path | None,
        path_option(
            "-o", "--output-home", metavar="DIR", help="Write here, with copies of the inputs."
        ),
    ] = None,
    code_map: Annotated[
        Path | None,
        path_option("--code-map", metavar="FILE", help="The code map that tokenize was given."),
    ] = None,
    verbose: Annotated[bool, verbose_option("Also show the settings in force.")] = False,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Cut timelines into a past and a future, and label outcomes.

    Writes <split>_for_inference.parquet, labels.parquet and meds_labels/, and shows each outcome's
    prevalence by split.
    """
    from tokenloom.training.labels.settings import load_winnowing

    settings = load_winnowing(config, overrides or [])

    from tokenloom.events.code_maps.rules import read_code_map
    from tokenloom.training.folder import winnow_folder

    output = output or folder
    rules = read_code_map(code_map) if code_map else None
    if verbose:
        say(settings.model_dump_json(exclude_none=True))
    with computing(threads, memory, cluster) as compute:
        labelled = winnow_folder(folder, settings, compute, output, rules)
    say(labelled.describe())
    report(labelled.notices)
    say(f"Wrote <split>_for_inference.parquet, labels.parquet and meds_labels/ in {output}")


def export(
    folder: TokenizedFolderOption,
    target: Annotated[
        Path,
        path_option(
            "-o",
            "--output",
            metavar="DIR",
            help="The folder to write into. An earlier export there is replaced.",
        ),
    ],
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Write timelines as tensors for training, with a tokenizer for transformers."""
    from tokenloom.training.folder import export_folder

    with computing(threads, memory, cluster) as compute:
        exported, notices = export_folder(folder, target, compute)
    say(exported.describe())
    report(notices)
    say(f"Wrote the export in {target}")
