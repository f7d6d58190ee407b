"""Writing a proposed code map for review, and keeping one that someone has edited."""

import csv
import filecmp
import io
import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from tokenloom.events.code_maps import applying
from tokenloom.events.code_maps.rules import COLUMNS, CodeMap, Rule, as_cell
from tokenloom.events.transfer.report import DRAFT_FILE
from tokenloom.io.publishing import Staging, hash_file, publish
from tokenloom.support.notices import Notice

DRAFT_KEPT = "draft_kept"
# The draft's hash has a file of its own, since the draft stays when its report is removed.
_DIGEST_FILE = ".code_map_draft.sha256"


def write_draft(
    proposed: Sequence[Rule],
    path: Path,
    applied: CodeMap | None = None,
    mapped_events: Path | None = None,
) -> None:
    """Write one code map that does what `applied` and then `proposed` do.

    `mapped_events` is what `apply_code_map` wrote. It tells which new codes the data had already.
    """
    # Without the byte-order mark, Excel does not read UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        rows = map(_cells, _combine(proposed, applied, mapped_events))
        # Quoted, a code such as NULL is not read back as missing.
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([COLUMNS, *rows])


def lines_to_add(
    proposed: Sequence[Rule], applied: CodeMap | None, mapped_events: Path | None
) -> str:
    """Spell rules as lines of a draft. One for a code that `applied` made replaces that rule."""
    earlier = set(applied.rules if applied else ())
    rules = [rule for rule in _combine(proposed, applied, mapped_events) if rule not in earlier]
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(
        _cells(replace(rule, reason="")) for rule in rules
    )
    return text.getvalue()


def _combine(
    proposed: Sequence[Rule], applied: CodeMap | None, mapped_events: Path | None
) -> list[Rule]:
    """Chain each applied rule with the proposal for its new code, and add the other proposals."""
    earlier = applied.rules if applied else ()
    later = {rule.code: rule for rule in proposed}
    not_in_data = {rule.new_code for rule in earlier}
    if earlier and mapped_events:
        not_in_data -= applying.merged_codes(mapped_events)
    taken = not_in_data | {rule.code for rule in earlier}
    rules = [_compose(rule, later.get(rule.new_code)) for rule in earlier]
    return rules + [rule for rule in later.values() if rule.code not in taken]


def keep_edited_draft(
    folder: Path, staging: Staging, written: str | None, advice: str
) -> list[Notice]:
    """Copy the old draft to a new name if the user edited it. Call it once the new is staged.

    `written` is the SHA-256 of the old draft as we wrote it, if that is known.
    """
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
    """Keep a folder's edited draft. With no manifest, a hidden file holds the draft's hash."""
    written = None
    with suppress(OSError, ValueError):
        written = (folder / _DIGEST_FILE).read_text("ascii")
    staging.path(_DIGEST_FILE).write_text(hash_file(staging.path(DRAFT_FILE)), "ascii")
    return keep_edited_draft(folder, staging, written, "To apply it, give it as --code-map.")


def _compose(first: Rule, second: Rule | None) -> Rule:
    if second is None:
        return first
    scale = first.scale * second.scale
    return replace(
        first,
        new_code=second.new_code,
        scale=1 if math.isclose(scale, 1, rel_tol=1e-14) else scale,
        offset=first.offset * second.scale + second.offset,
        reason="; ".join(filter(None, (first.reason, second.reason))),
    )


def _cells(rule: Rule) -> tuple[str, ...]:
    numbers = (repr(float(number)).removesuffix(".0") for number in (rule.scale, rule.offset))
    return as_cell(rule.code), as_cell(rule.new_code), *numbers, as_cell(rule.reason)


def _can_hold(path: Path, draft: Path) -> bool:
    """Whether `path` is free, or has a copy of the draft already."""
    return not path.exists() or filecmp.cmp(path, draft, shallow=False)
