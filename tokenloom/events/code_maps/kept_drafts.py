"""Keeping a drafted code map that someone edited in place, before a new one replaces it."""

import filecmp
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

from tokenloom.events.transfer.files import DRAFT_FILE
from tokenloom.support.hashing import hash_file
from tokenloom.support.notices import Notice
from tokenloom.support.publishing import Staging, publish

DRAFT_KEPT = "draft_kept"

# It outlasts the report, as the draft does.
_DIGEST_FILE = ".code_map_draft.sha256"


def keep_edited_draft(
    folder: Path, staging: Staging, written: str | None, advice: str
) -> list[Notice]:
    """Call it once the new draft is staged. `written` is the old one's SHA-256, if it is known."""
    old = folder / DRAFT_FILE
    if not old.is_file() or hash_file(old) in (written, hash_file(staging.path(DRAFT_FILE))):
        return []
    names = (f"code_map_edited{f'_{n}' if n > 1 else ''}.csv" for n in count(1))
    name = next(name for name in names if _can_hold(folder / name, old))
    # Apart from the report: the copy is the user's, so no manifest may record or retire it.
    with publish(folder, tidy=False) as keeping:
        shutil.copyfile(old, keeping.path(name))
    cause = "had been edited" if written else "may have been edited"
    message = f"{DRAFT_FILE} {cause}, and is kept as {name} beside the new draft. {advice}"
    return [Notice(DRAFT_KEPT, 1, message)]


def keep_folder_draft(folder: Path, staging: Staging) -> list[Notice]:
    """A folder has no manifest, so a file beside the draft records it as it was written."""
    written = None
    with suppress(OSError, ValueError):
        written = (folder / _DIGEST_FILE).read_text("ascii")
    staging.path(_DIGEST_FILE).write_text(hash_file(staging.path(DRAFT_FILE)), "ascii")
    return keep_edited_draft(folder, staging, written, "To apply it, give it as --code-map.")


def _can_hold(place: Path, draft: Path) -> bool:
    return not place.exists() or filecmp.cmp(place, draft, shallow=False)
