"""`tokenloom bundle`: a saved text bundle from files of documents, with no project."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.computing import computing
from tokenloom.cli.console import say, warn
from tokenloom.cli.options import ClusterOption, MemoryOption, ThreadsOption


def bundle(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Files, folders or globs.", show_default=False),
    ],
    folder: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where to write.")],
    config: Annotated[
        Path | None,
        typer.Option("-c", "--config", metavar="CONFIG", help="A YAML file of text settings."),
    ] = None,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Turn documents into a saved text bundle.

    A text file is one document. JSON Lines, CSV and Parquet files give one for each row. The bundle
    holds words, or subwords if CONFIG sets subword. Open it with tokenloom.text.load_bundle.
    """
    from tokenloom.text.config import load_text_config
    from tokenloom.text.jobs import bundle_to_folder

    settings, folder = load_text_config(config and config.expanduser()), folder.expanduser()
    with computing(threads, memory, cluster) as compute:
        result = bundle_to_folder([s.expanduser() for s in sources], settings, folder, compute)
    for notice in result.notices:
        warn(notice.message)
    say(describe_bundle(result.counts))
    say(f"Wrote the bundle in {folder}")


def describe_bundle(counts: Mapping[str, float]) -> str:
    from tokenloom.project.steps.rates import subword_rates

    if "subwords" not in counts:
        return (
            f"{_count(counts['documents'], 'document')}, {_count(counts['words'], 'word')} "
            f"({counts['unknown_words']:,} unknown), {describe_vocabulary(counts)}"
        )
    rates = subword_rates(counts)
    return (
        f"{_count(counts['documents'], 'document')}, {_count(counts['subwords'], 'subword')} "
        f"({counts['unknown_subwords']:,} unknown, {rates['unknown_rate']:.2%}), "
        f"{rates['pieces_per_word']:.2f} pieces per word, "
        f"a vocabulary of {counts['vocabulary_size']:,}"
    )


def describe_vocabulary(counts: Mapping[str, float]) -> str:
    return (
        f"a vocabulary of {counts['vocabulary_size']:,} "
        f"learned from {_count(counts['training_documents'], 'document')}"
    )


def _count(number: float, noun: str) -> str:
    from tokenloom.support.notices import plural

    return plural(int(number), noun)
