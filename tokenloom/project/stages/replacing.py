"""Keeping a tokenizer that is about to be replaced, and saying what differs in the new one."""

import numpy as np

from tokenloom.events.learned import Learned
from tokenloom.project.file.config import Extends, ProjectConfig
from tokenloom.project.stages.step import StepResult
from tokenloom.project.stages.tokenizer_store import TokenizerStore, read_if_whole
from tokenloom.support.notices import Notice, first_few, plural

REPLACED = "tokenizer_replaced"


def keep_and_compare(plan: ProjectConfig, name: str, new: Learned) -> StepResult:
    """Call it before `new` is published. There is nothing to report for a first tokenizer."""
    store = TokenizerStore(plan.output, name)
    record = store.record()
    if record is None and not store.file.exists():
        return StepResult({})
    path = store.intact_file(record) if record else store.file
    old = read_if_whole(path) if path else None
    if path is None or old is None:
        message = (
            "The earlier tokenizer.yaml was missing or damaged and had no whole copy, "
            "so it is not kept, and ids may have moved. If a model rests on it, give a backup "
            "of it as frozen."
        )
        return StepResult({}, [Notice(REPLACED, 0, message)])
    counts = differences(old, new)
    if old.fingerprint == new.fingerprint:
        return StepResult(counts)
    kept = store.keep(path, old).relative_to(plan.output).as_posix()
    message = (
        f"Replaced the tokenizer: {plural(counts['ids_moved'], 'id')} moved, "
        f"{plural(counts['words_added'], 'word')} added, {counts['words_removed']:,} removed, "
        f"and the breaks of {plural(counts['codes_with_changed_breaks'], 'code')} changed. "
        f"The old one is kept in the output folder as {kept}."
    )
    if behind := _pinned_extensions(plan, name):
        message += f" Pinned, and so still extending an old one: {first_few(behind)}."
    # Added words alone leave every earlier token its meaning.
    misleads = any(count for key, count in counts.items() if key != "words_added")
    if misleads:
        message += " If a model rests on the old one, give that file as frozen."
    notice = Notice(REPLACED, counts["ids_moved"], message, needs_action=misleads or bool(behind))
    return StepResult(counts, [notice])


def differences(old: Learned, new: Learned) -> dict[str, int]:
    """A code that gains or loses its breaks counts as changed."""
    shared = set(old.lookup.words) & set(new.lookup.words)
    before, after = (dict(zip(t.bins.codes, t.bins.breaks, strict=True)) for t in (old, new))
    same = sum(np.array_equal(before[code], after[code]) for code in before.keys() & after.keys())
    return {
        "ids_moved": sum(old.lookup.token(word) != new.lookup.token(word) for word in shared),
        "words_added": len(new.lookup) - len(shared),
        "words_removed": len(old.lookup) - len(shared),
        "codes_with_changed_breaks": len(before | after) - same,
    }


def _pinned_extensions(plan: ProjectConfig, base: str) -> list[str]:
    return [
        name
        for name, other in plan.tokenizers.items()
        if other.pinned
        and other.origin == Extends(base)
        and TokenizerStore(plan.output, name).record()
    ]
