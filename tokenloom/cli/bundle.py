"""`tokenloom bundle`: a saved text bundle from files of documents, with no project."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.console import report, say
from tokenloom.cli.options import ClusterOption, MemoryOption, ThreadsOption, computing, path_option
from tokenloom.support.notices import plural


def bundle(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Files, folders, globs or URLs. key=value changes a setting; ~key deletes one.",
            show_default=False,
        ),
    ],
    folder: Annotated[Path, path_option("-o", "--output", metavar="DIR", help="Where to write.")],
    config: Annotated[
        Path | None,
        typer.Option("-c", "--config", metavar="CONFIG", help="A YAML file of text settings."),
    ] = None,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Turn documents into a saved text bundle.

    A text file is one document. JSON Lines, CSV, Parquet and workbooks give one for each row. The
    bundle holds words, or subwords if CONFIG sets subword. Open it with tokenloom.text.load_bundle.
    With split_column, it warns of the documents outside train that repeat a training document.
    """
    from tokenloom.config.overrides import apply_overrides
    from tokenloom.io.object_storage import source_path
    from tokenloom.text.config import load_text_config
    from tokenloom.text.jobs import bundle_to_folder

    overrides = [argument for argument in sources if _is_override(argument)]
    inputs = [source_path(argument) for argument in sources if argument not in overrides]
    if not inputs:
        raise typer.BadParameter("name a file, folder or glob of documents.", param_hint="INPUT")
    settings = load_text_config(config and config.expanduser())
    if overrides:  # after loading, so that a path in one starts from here and not from CONFIG
        given = settings.model_dump(exclude_unset=True)
        settings = load_text_config(apply_overrides(given, overrides))
    with computing(threads, memory, cluster) as compute:
        result = bundle_to_folder(inputs, settings, folder, compute)
    say(describe_bundle(result.counts))
    report(result.notices)
    say(f"Wrote the bundle in {folder}")


def _is_override(argument: str) -> bool:
    """Tell a key=value setting from a path, which may hold "=" too, as year=2020/*.csv does."""
    from tokenloom.text.config import PreprocessConfiguration

    key = re.match(r"\+*(\w+)(?:\.[^=/]+)?=|~(\w+)(?:\.[^/]+)?$", argument)
    if not key or os.path.lexists(argument):
        return False
    # What cannot be a glob may be a misspelt setting, which is then refused as one.
    is_plain = key[1] is not None and not re.search(r"[/\\*?\[]", argument)
    return is_plain or (key[1] or key[2]) in PreprocessConfiguration.model_fields


def describe_bundle(counts: Mapping[str, float]) -> str:
    from tokenloom.project.stages.text import subword_rates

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
    return plural(int(number), noun)
