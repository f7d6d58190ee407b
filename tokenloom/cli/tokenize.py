"""`tokenloom tokenize`: timelines for one folder of collated events, with no project."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tokenloom.cli.computing import computing
from tokenloom.cli.console import report, say, warn
from tokenloom.cli.folder_options import (
    OverridesArgument,
    folder_option,
    path_option,
    verbose_option,
)
from tokenloom.cli.options import ClusterOption, MemoryOption, ThreadsOption

if TYPE_CHECKING:
    from tokenloom.events.learned import Learned


def tokenize(
    folder: Annotated[
        Path, folder_option("The folder with meds.parquet and subject_splits.parquet.")
    ],
    overrides: OverridesArgument = None,
    config: Annotated[
        Path | None,
        path_option("-c", "--tokenization-config", metavar="FILE", help="A YAML file of settings."),
    ] = None,
    saved: Annotated[
        Path | None,
        path_option(
            "-t",
            "--tokenizer-home",
            metavar="FILE",
            help="Apply this tokenizer.yaml, with its own settings, instead of learning one.",
        ),
    ] = None,
    code_map: Annotated[
        Path | None,
        path_option(
            "--code-map",
            metavar="FILE",
            help="Rename codes and convert values by this table first. meds.parquet is unchanged.",
        ),
    ] = None,
    verbose: Annotated[bool, verbose_option("Also show the totals of each split.")] = False,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Turn a folder of collated events into token timelines.

    Learns bins and words from the training subjects, then writes tokens_times.parquet and
    tokenizer.yaml into the same folder. With -t it also writes a transfer report.
    """
    from tokenloom.events.settings import load_settings

    overrides = overrides or []
    tokenizer = _frozen(saved, config, overrides) if saved else load_settings(config, overrides)

    from tokenloom.events.code_maps.rules import read_code_map
    from tokenloom.events.folder import tokenize_folder
    from tokenloom.events.transfer.files import HTML_FILE
    from tokenloom.support.notices import plural
    from tokenloom.training.labels.files import stale_labels

    rules = read_code_map(code_map) if code_map else None
    with computing(threads, memory, cluster) as compute:
        _, summary = tokenize_folder(folder, tokenizer, compute, rules)

    say(
        f"{plural(summary.timelines, 'timeline')}, {summary.tokens:,} tokens "
        f"({summary.unknown_tokens:,} unknown), {summary.words:,} words"
    )
    if verbose:
        say(summary.describe_splits())
    report(summary.notices + stale_labels(folder))
    say(f"Wrote tokens_times.parquet and tokenizer.yaml in {folder}")
    if saved:
        say(f"See how well the tokenizer fits in {folder / HTML_FILE}")


def _frozen(saved: Path, config: Path | None, overrides: list[str]) -> "Learned":
    from tokenloom.events.settings import ignored_settings
    from tokenloom.events.tokenizer_file import read_tokenizer

    learned = read_tokenizer(saved)
    if ignored := ignored_settings(learned.settings, config, overrides):
        warn(f"{saved} is frozen and keeps its own settings. Ignored: {', '.join(ignored)}.")
    return learned
