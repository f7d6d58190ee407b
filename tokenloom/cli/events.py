"""The commands on a tokenizer, with no project: tokenize and share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenloom.cli.console import report, say, warn
from tokenloom.cli.options import (
    ClusterOption,
    MemoryOption,
    OverridesArgument,
    ThreadsOption,
    computing,
    folder_option,
    path_option,
    verbose_option,
)
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import plural

if TYPE_CHECKING:
    from tokenloom.events.learned import Learned


def tokenize(
    folder: Annotated[
        Path, folder_option("The folder with meds.parquet and subject_splits.parquet.")
    ],
    overrides: OverridesArgument = None,
    config: Annotated[
        Path | None,
        path_option(
            "-c",
            "--tokenization-config",
            metavar="FILE",
            help="A YAML file of settings, or the preset whole_patient.",
        ),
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
    tokenizer = (
        _read_frozen(saved, config, overrides) if saved else load_settings(config, overrides)
    )

    from tokenloom.events.code_maps.rules import read_code_map
    from tokenloom.events.folder import tokenize_folder
    from tokenloom.events.transfer.report import HTML_FILE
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


def _read_frozen(saved: Path, config: Path | None, overrides: list[str]) -> "Learned":
    """Read a saved tokenizer, and warn of any given settings that it overrules."""
    from tokenloom.events.settings import ignored_settings
    from tokenloom.events.tokenizer_file import read_tokenizer

    learned = read_tokenizer(saved)
    if ignored := ignored_settings(learned.settings, config, overrides):
        warn(f"{saved} is frozen and keeps its own settings. Ignored: {', '.join(ignored)}.")
    return learned


def share(
    saved: Annotated[Path, typer.Argument(metavar="TOKENIZER", help="A tokenizer.yaml.")],
    least: Annotated[
        int,
        typer.Option(
            "--min-subjects", metavar="K", min=1, help="The fewest subjects behind anything kept."
        ),
    ],
    output: Annotated[Path, path_option("-o", "--output", metavar="FILE", help="The copy.")],
) -> None:
    """Save a tokenizer with no word, break or count that rests on few subjects.

    The words that stay keep their tokens.
    """
    from tokenloom.events import sharing
    from tokenloom.events.tokenizer_file import read_tokenizer, write_tokenizer
    from tokenloom.io.publishing import publish

    saved = saved.expanduser()
    learned = read_tokenizer(saved)
    if output.exists() and output.samefile(saved):
        raise TokenloomError(f"{output} is the original, which would be lost. Choose another file.")
    if output.exists():
        try:
            read_tokenizer(output)
        except TokenloomError:
            raise TokenloomError(
                f"{output} exists and is no tokenizer. Choose another file."
            ) from None
    shared = sharing.share(learned, least, str(saved))
    with publish(output.parent) as staging:
        write_tokenizer(shared.tokenizer, staging.path(output.name), is_training=False)
    say(
        f"Withheld {shared.withheld_words:,} of {plural(len(learned.lookup), 'word')}, "
        f"{shared.withheld_events:.1%} of the training tokens. Of "
        f"{plural(len(learned.bins), 'numeric code')}, {shared.dropped_codes:,} lost their breaks "
        f"and {shared.merged_codes:,} had small bins merged."
    )
    say(f"Wrote {output}")
