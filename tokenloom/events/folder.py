"""Tokenizing a folder of collated events in place, for `tokenloom tokenize` and `Tokenizer`."""

import os
import re
import shutil
import warnings
from contextlib import suppress
from pathlib import Path

from tokenloom.events.code_maps.applying import mapped
from tokenloom.events.code_maps.drafts import keep_folder_draft
from tokenloom.events.code_maps.rules import CodeMap
from tokenloom.events.engine.jobs import read_binned, tokenize_to, write_binned
from tokenloom.events.learned import Learned
from tokenloom.events.provenance import recording_sources
from tokenloom.events.settings import TokenizerSettings, in_use
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE, Footer, Summary, require_made_by
from tokenloom.events.tokenizer_file import from_yaml, read_tokenizer, write_tokenizer
from tokenloom.events.transfer import report as files
from tokenloom.events.transfer.report import Thresholds
from tokenloom.io.collated import EVENTS_FILE, Collated
from tokenloom.io.jobs import Job
from tokenloom.io.publishing import Staging, finish_commit
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.support.notices import Notice

# What shows a folder to be a project, its output folder, or one of the outputs in that.
_SIGNS_OF_A_PROJECT = ("tokenloom.yaml", "tokenloom.duckdb", "*.manifest.json")

_PREVIOUS_FILE = "tokenizer.previous.yaml"
# Parsing a larger file would show in the time of a run. Keeping it unread costs nothing.
_MOST_PARSED_BYTES = 512 << 10
_ABOUT_THE_RUN = re.compile(rb"\ncreated_dttm: .{0,50}\nis_training: (true|false)\n")
_SLACK_BYTES = 100  # by which those lines can differ


def tokenize_folder(
    folder: Path,
    tokenizer: TokenizerSettings | Learned,
    compute: Compute,
    code_map: CodeMap | None = None,
) -> tuple[Learned, Summary]:
    """Write the timelines and the tokenizer beside the folder's events.

    Given settings, it learns a tokenizer. Given a learned one, it also writes a transfer report.
    """
    if not folder.is_dir():
        raise TokenloomError(f"{folder} is not a folder. Give the one that holds {EVENTS_FILE}.")
    if code_map and code_map.path.resolve() == (folder / files.DRAFT_FILE).resolve():
        raise TokenloomError(
            f"{code_map.path} is the draft, which each transfer report replaces. Review it, save "
            "it under another name, and give that file."
        )
    source, learns = Collated.in_folder(folder), not isinstance(tokenizer, Learned)
    recipe = tokenizer.fingerprint if isinstance(tokenizer, Learned) else in_use(tokenizer)
    key = [recipe, code_map and repr(code_map.rules)]
    inputs = [source.events, source.splits]
    settings = tokenizer.settings if isinstance(tokenizer, Learned) else tokenizer
    uses_parents = settings.fall_back_to_parents or not learns  # a report matches codes by them
    if settings.fall_back_to_parents and source.descriptions_file.exists():
        inputs.append(source.descriptions_file)
    job = Job(folder, lambda: inputs, resume_key=key)
    with (
        job.run(compute) as (staging, compute),
        recording_sources(source, code_map, learns) as provenance,
        mapped(source, code_map, folder, compute, with_parents=uses_parents) as (dataset, notices),
    ):
        path = staging.path(TIMELINES_FILE)
        if isinstance(tokenizer, Learned):
            from tokenloom.events.transfer.jobs import write_report  # slow to import

            learned, binned = tokenizer, read_binned(dataset, tokenizer, compute)
            summary = write_binned(binned, learned, path, compute, provenance)
            report = write_report(
                binned,
                learned,
                staging,
                compute,
                Thresholds(),
                title=folder.resolve().name,
                applied=code_map,
                descriptions=source.descriptions(),
            )
            summary.notices.extend(report.notices())
            summary.notices.extend(keep_folder_draft(folder, staging))
        else:
            learned, summary = tokenize_to(dataset, tokenizer, path, compute, provenance)
        write_tokenizer(learned, staging.path(TOKENIZER_FILE), is_training=learns)
        summary.notices.extend(keep_previous_tokenizer(folder, staging, learned.fingerprint))
        if learns:
            # An older report would pass for these timelines. The draft may hold the user's edits.
            staging.retire(files.JSON_FILE, files.HTML_FILE, files.CODES_FILE)
    summary.notices[:0] = notices
    return learned, summary


def read_folder_tokenizer(folder: Path, in_a_project: str) -> tuple[Learned, Footer]:
    """Read a tokenized folder's tokenizer, and the footer of its timelines.

    `in_a_project` is the advice for someone who gives a project's folder.
    """
    if not folder.is_dir():
        raise TokenloomError(f"{folder} is not a folder. Give the one that holds {TIMELINES_FILE}.")
    finish_commit(folder)
    for name in (TIMELINES_FILE, TOKENIZER_FILE):
        if (folder / name).exists():
            continue
        if any(any(folder.glob(sign)) for sign in _SIGNS_OF_A_PROJECT):
            raise TokenloomError(
                f"{folder} belongs to a project, and this command reads only a folder that "
                f"`tokenloom tokenize` wrote. {in_a_project}"
            )
        raise TokenloomError(f"{folder} has no {name}. Run `tokenloom tokenize` on it first.")
    learned = read_tokenizer(folder / TOKENIZER_FILE)
    return learned, require_made_by(folder / TIMELINES_FILE, learned.fingerprint)


def keep_previous_tokenizer(folder: Path, staging: Staging, fingerprint: str) -> list[Notice]:
    """Stage a copy of the folder's tokenizer if another replaces it: a model may need its ids.

    Call it once the new tokenizer, which has this fingerprint, is staged.
    """
    finish_commit(folder)
    old = folder / TOKENIZER_FILE
    if not old.is_file() or _same_text(old, staging.path(TOKENIZER_FILE)):
        return []
    stored = _fingerprint(old)
    if stored == fingerprint:
        return []
    _duplicate(old, staging.path(_PREVIOUS_FILE))
    message = (
        f"Replaced {TOKENIZER_FILE} with {'another tokenizer' if stored else 'a file that differs'}"
        f", so tokens may stand for other words. The old one is kept as {_PREVIOUS_FILE} until the "
        "next replacement. To go back to it, give it to `tokenloom tokenize -t`."
    )
    return [Notice("tokenizer_replaced", 1, message)]


def _same_text(old: Path, new: Path) -> bool:
    """Whether two tokenizer files differ only in the lines about the run. It spares parsing."""
    if abs(old.stat().st_size - new.stat().st_size) > _SLACK_BYTES:
        return False
    before, after = (_ABOUT_THE_RUN.sub(b"\n", path.read_bytes(), 1) for path in (old, new))
    return before == after


def _fingerprint(path: Path) -> str | None:
    if path.stat().st_size > _MOST_PARSED_BYTES:
        return None
    with suppress(TokenloomError), warnings.catch_warnings():
        warnings.simplefilter("ignore", TokenloomWarning)
        return from_yaml(path.read_bytes(), str(path)).fingerprint
    return None


def _duplicate(old: Path, kept: Path) -> None:
    """Copy a file, by a hard link if it is writable, as a staged file must be."""
    if not old.is_symlink() and os.access(old, os.W_OK):
        with suppress(OSError):  # not every file system has hard links
            kept.hardlink_to(old)
            return
    shutil.copyfile(old, kept)
