"""Tokenizing a folder of collated events in place, for the command and the class."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tokenloom.collated.dataset import EVENTS_FILE, Collated
from tokenloom.events.learned import Learned
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE
from tokenloom.events.summary import Summary
from tokenloom.events.tokenizer_file import write_tokenizer
from tokenloom.events.transfer import files
from tokenloom.events.tuned.jobs import read_binned, tokenize_to, write_binned
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice
from tokenloom.support.publishing import Staging, publish, temporary_folder

if TYPE_CHECKING:  # reading a map needs Polars, which is slow to import
    from tokenloom.events.code_map import CodeMap


def tokenize_folder(
    folder: Path,
    tokenizer: TokenizerSettings | Learned,
    compute: Compute,
    code_map: CodeMap | None = None,
) -> tuple[Learned, Summary]:
    """With a learned tokenizer, a transfer report is written too."""
    if not folder.is_dir():
        raise TokenloomError(f"{folder} is not a folder. Give the one that holds {EVENTS_FILE}.")
    if code_map and code_map.path.resolve() == (folder / files.DRAFT_FILE).resolve():
        raise TokenloomError(
            f"{code_map.path} is the draft, which each transfer report replaces. Review it, save "
            "it under another name, and give that file."
        )
    with (
        compute.working_in(folder, _job_key(folder, tokenizer, code_map)) as compute,
        publish(folder) as staging,
        _mapped(folder, code_map, compute) as (dataset, notices),
    ):
        path = staging.path(TIMELINES_FILE)
        if isinstance(tokenizer, Learned):
            learned = tokenizer
            summary = _transfer(dataset, learned, staging, compute, folder.resolve().name, code_map)
        else:
            learned, summary = tokenize_to(dataset, tokenizer, path, compute)
        write_tokenizer(learned, staging.path(TOKENIZER_FILE), is_training=learned is not tokenizer)
        if learned is not tokenizer:
            # An older report would pass for these timelines. The draft may hold the user's edits.
            staging.retire(files.JSON_FILE, files.HTML_FILE, files.CODES_FILE)
    summary.notices[:0] = notices
    return learned, summary


def _job_key(folder: Path, tokenizer: TokenizerSettings | Learned, code_map: CodeMap | None) -> str:
    """Any write to a file moves its times, and hashing it would take as long as reading it."""
    source = Collated.in_folder(folder)
    found = [path.stat() for path in (source.events, source.splits) if path.exists()]
    stamps = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in found]
    recipe = tokenizer.fingerprint if isinstance(tokenizer, Learned) else tokenizer.identity()
    return hashlib.sha256(repr((stamps, recipe, code_map and code_map.rules)).encode()).hexdigest()


@contextmanager
def _mapped(
    folder: Path, code_map: CodeMap | None, compute: Compute
) -> Iterator[tuple[Collated, list[Notice]]]:
    dataset = Collated.in_folder(folder)
    if code_map is None:
        yield dataset, []
        return
    from tokenloom.events.code_map import apply_code_map

    # Beside the data, so that patient rows stay where the user keeps them.
    with temporary_folder(folder) as scratch:
        events = scratch / EVENTS_FILE
        _, notices = apply_code_map(code_map, dataset.events, events, compute)
        try:
            yield Collated(events, dataset.splits), notices
        except TokenloomError as error:
            message = error.shareable.replace(str(events), str(dataset.events))
            raise TokenloomError(message, error.private) from error


def _transfer(
    dataset: Collated,
    learned: Learned,
    staging: Staging,
    compute: Compute,
    title: str,
    applied: CodeMap | None,
) -> Summary:
    from tokenloom.events.transfer.jobs import report_on  # slow to import, and seldom needed
    from tokenloom.events.transfer.thresholds import Thresholds

    binned = read_binned(dataset, learned, compute)
    summary = write_binned(binned, learned, staging.path(TIMELINES_FILE), compute)
    report = report_on(
        binned,
        learned,
        staging,
        compute,
        Thresholds(),
        title=title,
        applied=applied,
        written=summary.splits,
    )
    summary.notices.extend(report.notices())
    return summary
