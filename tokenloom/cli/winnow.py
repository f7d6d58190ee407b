"""`tokenloom winnow`: labels for one folder of timelines, with no project."""

from pathlib import Path
from typing import Annotated

from tokenloom.cli.computing import computing
from tokenloom.cli.console import report, say
from tokenloom.cli.folder_options import (
    OverridesArgument,
    TokenizedFolderOption,
    path_option,
    verbose_option,
)
from tokenloom.cli.options import ClusterOption, MemoryOption, ThreadsOption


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
    from tokenloom.training.labels.folder import winnow_folder

    output = output or folder
    rules = read_code_map(code_map) if code_map else None
    if verbose:
        say(settings.model_dump_json(exclude_none=True))
    with computing(threads, memory, cluster) as compute:
        labelled = winnow_folder(folder, settings, compute, output, rules)
    say(labelled.describe())
    report(labelled.notices)
    say(f"Wrote <split>_for_inference.parquet, labels.parquet and meds_labels/ in {output}")
