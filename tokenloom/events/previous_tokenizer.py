"""Keeping a folder's tokenizer when another takes its place. A model may depend on its ids."""

import os
import re
import shutil
import warnings
from contextlib import suppress
from pathlib import Path

from tokenloom.events.stored import TOKENIZER_FILE
from tokenloom.events.tokenizer_file import from_yaml
from tokenloom.io.publishing import Staging, finish_commit
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.support.notices import Notice

_PREVIOUS_FILE = "tokenizer.previous.yaml"
# Parsing a larger file would show in the time of a run. Keeping it unread costs nothing.
_MOST_PARSED_BYTES = 512 << 10
_ABOUT_THE_RUN = re.compile(rb"\ncreated_dttm: .{0,50}\nis_training: (true|false)\n")
_SLACK_BYTES = 100  # by which those lines can differ


def keep_previous(folder: Path, staging: Staging, fingerprint: str) -> list[Notice]:
    """Call it once the new tokenizer, which has this fingerprint, is staged."""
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
    """True when a run is repeated, which so needs no parsing."""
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
    """A second name takes no time at any size. Publishing needs a file that it may write to."""
    if not old.is_symlink() and os.access(old, os.W_OK):
        with suppress(OSError):  # not every file system has hard links
            kept.hardlink_to(old)
            return
    shutil.copyfile(old, kept)
