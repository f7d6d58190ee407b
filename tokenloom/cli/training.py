"""The commands that prepare a folder of timelines for a model: winnow, label and export."""

from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.console import report, say
from tokenloom.cli.options import (
    ClusterOption,
    CodeMapOption,
    MemoryOption,
    OverridesArgument,
    ThreadsOption,
    TokenizedFolderOption,
    computing,
    folder_option,
    path_option,
    verbose_option,
)
from tokenloom.support.errors import TokenloomError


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
    code_map: CodeMapOption = None,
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


def label(
    folder: TokenizedFolderOption,
    output: Annotated[
        Path,
        path_option(
            "-o",
            "--output",
            metavar="DIR",
            help="The folder to write into. Earlier labels there are replaced.",
        ),
    ],
    aces: Annotated[
        Path | None, path_option("--aces", metavar="FILE", help="An ACES task file.")
    ] = None,
    predicates: Annotated[
        Path | None,
        path_option("--predicates", metavar="FILE", help="This dataset's predicates for --aces."),
    ] = None,
    labels: Annotated[
        str | None,  # since a Path would fold a URL's two slashes
        typer.Option(
            "--labels",
            metavar="PATH",
            help="A label file (Parquet, CSV or workbook), or a folder of them.",
        ),
    ] = None,
    code_map: CodeMapOption = None,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Label timelines by an ACES task or MEDS labels, any number of times each.

    Writes labels.parquet and meds_labels/, and shows the prevalence by split.
    """
    if bool(aces) == bool(labels):
        raise TokenloomError("Give exactly one of --aces and --labels.")
    if aces and (aces.is_dir() or aces.suffix.lower() == ".parquet"):
        raise TokenloomError(f"{aces} is not a YAML file. Give MEDS labels with --labels.")
    if predicates and not aces:
        raise TokenloomError("--predicates goes with --aces only. Remove it.")

    from tokenloom.events.code_maps.rules import read_code_map
    from tokenloom.io.object_storage import source_path
    from tokenloom.training.folder import label_folder
    from tokenloom.training.tasks.aces import read_task
    from tokenloom.training.tasks.label_files import LabelFiles

    path = aces or source_path(labels or "")
    task = read_task(aces, predicates) if aces else LabelFiles(path)
    named = path.resolve() if isinstance(path, Path) and path.name in ("", "..") else path
    name = named.name if named.is_dir() else named.name.removesuffix(named.suffix)
    rules = read_code_map(code_map) if code_map else None
    with computing(threads, memory, cluster) as compute:
        labelled = label_folder(folder, task, name, output, compute, rules)
    say(labelled.describe())
    report(labelled.notices_with_ids())
    say(f"Wrote labels.parquet and meds_labels/ in {output}")


def export(
    folder: Annotated[Path, folder_option("A folder that has been tokenized, or a text bundle.")],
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
    """Write timelines or a text bundle as tensors, with a tokenizer for transformers."""
    from tokenloom.training.folder import export_folder

    with computing(threads, memory, cluster) as compute:
        exported, notices = export_folder(folder, target, compute)
    say(exported.describe())
    report(notices)
    say(f"Wrote the export in {target}")
