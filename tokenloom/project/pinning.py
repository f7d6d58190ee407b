"""Protecting the ids that a model rests on.

A pinned tokenizer is learned once, and then stays as it is whatever happens to its data. Any other
is copied to `kept_tokenizers/` before it is replaced, and the run says what changed.
"""

import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tokenloom.events.learned import Bins, Learned
from tokenloom.events.stored import TOKENIZER_FILE
from tokenloom.events.tokenizer_file import read_tokenizer
from tokenloom.io.publishing import Staging, hash_file, publish
from tokenloom.project.file.config import Extends, ProjectConfig
from tokenloom.project.location import PROJECT_FILE
from tokenloom.project.manifest import Manifest, fingerprint, read_manifest
from tokenloom.project.stage import Output, Step, StepResult
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, first_few, plural

KEPT_FOLDER = "kept_tokenizers"  # in the output folder

_REPLACED = "tokenizer_replaced"
_LEARNED, _RESTORED = "pinned_tokenizer_learned", "pinned_tokenizer_restored"
ONE_OFF_NOTICES = (_REPLACED, _LEARNED, _RESTORED)

_MANIFEST_FILE = "lookup.manifest.json"
_UPSTREAM_OF_KEY = {"extends": "lookup[", "train_on": "meds[", "notes": "subword_bundle["}
_UNPIN = "remove `pinned: true` to learn it anew, which can move ids"


@dataclass(frozen=True)
class TokenizerStore:
    """A tokenizer's stored files, and the copies that outlive their loss or replacement."""

    lookup: Output

    @property
    def folder(self) -> Path:
        return self.lookup.folder

    @property
    def file(self) -> Path:
        return self.folder / TOKENIZER_FILE

    @property
    def kept(self) -> Path:
        """The folder of copies. It outlives `folder`, and `frozen` may point into it."""
        return self.lookup.root / KEPT_FOLDER / self.lookup.partition

    @property
    def spare(self) -> Path:
        return self.kept / "current"

    @property
    def pin_mark(self) -> Path:
        """An empty file, there if the last run found the tokenizer pinned.

        It tells `clean` of the pin after the tokenizer is renamed or leaves the project file.
        """
        return self.kept / ".pinned"

    def record(self) -> Manifest | None:
        """The manifest of the last complete tokenizer. Bins with no lookup do not count."""
        stored = read_manifest(self.folder / _MANIFEST_FILE)
        return stored or read_manifest(self.spare / _MANIFEST_FILE)

    def files(self) -> list[Path]:
        found = [self.file, self.spare / TOKENIZER_FILE, *self.kept.glob(f"*/{TOKENIZER_FILE}")]
        return [path for path in dict.fromkeys(found) if path.is_file()]

    def intact_file(self, record: Manifest) -> Path | None:
        digest = record.files[TOKENIZER_FILE].sha256
        return next((path for path in self.files() if hash_file(path) == digest), None)

    def protect(self, is_pinned: bool) -> None:
        """Bring the spare copy and the mark of a pin up to date."""
        self._copy_to_spare()
        if not is_pinned:
            self.pin_mark.unlink(missing_ok=True)
        elif not self.pin_mark.exists():
            self.pin_mark.touch()

    def _copy_to_spare(self) -> None:
        """Keep a second copy of the present tokenizer, unless there is a whole one."""
        files = {n: (self.folder / n).read_bytes() for n in (TOKENIZER_FILE, _MANIFEST_FILE)}
        with suppress(OSError):
            if all((self.spare / name).read_bytes() == files[name] for name in files):
                return
        with publish(self.spare) as staging:
            for name, content in files.items():
                staging.path(name).write_bytes(content)

    def keep(self, path: Path, learned: Learned) -> Path:
        """Copy a tokenizer into `kept`. A whole copy stays, since `frozen` may name it."""
        target = self.kept / learned.fingerprint / TOKENIZER_FILE
        already = _read_if_whole(target)
        if already is None or already.fingerprint != learned.fingerprint:
            with publish(target.parent) as staging:
                shutil.copyfile(path, staging.path(TOKENIZER_FILE))
        return target


def pin(step: Step, store: TokenizerStore) -> Step:
    """The `bins` or `lookup` step, made to learn only if no tokenizer was ever stored."""

    def pinned_inputs() -> dict[str, str] | None:
        record = store.record()
        return _pinned_inputs(step, record) if record else None

    def build(staging: Staging, compute: Compute) -> StepResult:
        if message := refusal():
            raise TokenloomError(message)
        if record := store.record():
            return _restore(step, store, record, staging)
        return _learn_once(step, staging, compute)

    def refusal() -> str | None:
        record = store.record()
        if record is None:
            return _lost_record(store)
        return _changed_recipe(step, record) or (
            None if store.intact_file(record) else _lost_file(store)
        )

    return replace(step, build=build, pinned_inputs=pinned_inputs, refusal=refusal)


def keep_and_compare(project: ProjectConfig, store: TokenizerStore, new: Learned) -> StepResult:
    """Keep any stored tokenizer, and report how `new` differs. Call it before publishing `new`."""
    record = store.record()
    if record is None and not store.file.exists():
        return StepResult({})
    path = store.intact_file(record) if record else store.file
    old = _read_if_whole(path) if path else None
    if path is None or old is None:
        message = (
            "The earlier tokenizer.yaml was missing or damaged and had no whole copy, "
            "so it is not kept, and ids may have moved. If a model rests on it, give a backup "
            "of it as frozen."
        )
        return StepResult({}, [Notice(_REPLACED, 0, message)])
    counts = _differences(old, new)
    if old.fingerprint == new.fingerprint:
        return StepResult(counts)
    kept = store.keep(path, old).relative_to(project.output).as_posix()
    message = (
        f"Replaced the tokenizer: {plural(counts['ids_moved'], 'id')} moved, "
        f"{plural(counts['words_added'], 'word')} added, {counts['words_removed']:,} removed, "
        f"and the breaks of {plural(counts['codes_with_changed_breaks'], 'code')} changed. "
        f"The old one is kept in the output folder as {kept}."
    )
    if behind := _pinned_extensions(project, store.lookup):
        message += f" Pinned, and so still extending an old one: {first_few(behind)}."
    # Added words alone leave every earlier token its meaning.
    misleads = any(count for key, count in counts.items() if key != "words_added")
    if misleads:
        message += " If a model rests on the old one, give that file as frozen."
    notice = Notice(_REPLACED, counts["ids_moved"], message, needs_action=misleads or bool(behind))
    return StepResult(counts, [notice])


def bins_counts(bins: Bins) -> dict[str, int]:
    return {"numeric_codes": len(bins), "collapsed_codes": len(bins.collapsed_codes())}


def _recorded(step: Step, record: Manifest) -> dict[str, str]:
    """The step's inputs when it was learned. Those of `bins` are `lookup`'s, less `bins`."""
    return {name: digest for name, digest in record.inputs.items() if name != step.label}


def _pinned_inputs(step: Step, record: Manifest) -> dict[str, str]:
    """Inputs with the old data, so that nothing goes stale, and today's settings, to show edits."""
    then = _recorded(step, record)
    return {
        "step version": then["step version"],
        "settings": fingerprint(step.settings),
        **{above.label: then.get(above.label, "added") for above in step.upstream},
    }


def _changed_recipe(step: Step, record: Manifest) -> str | None:
    then, now = _recorded(step, record), _pinned_inputs(step, record)
    if then == now:
        return None
    was = {
        key: [name[len(prefix) : -1] for name in then if name.startswith(prefix)]
        for key, prefix in _UPSTREAM_OF_KEY.items()
    }
    if then.keys() == now.keys():
        change = "its config changed. Put back the settings under cfg in its tokenizer.yaml"
        change += ", and notes.max_tokens as it was" if was["notes"] else ""
    elif all(name.startswith(_UPSTREAM_OF_KEY["notes"]) for name in then.keys() ^ now.keys()):
        change = "its notes changed. " + (
            f"Put back {was['notes'][0]} as the first of notes.corpora"
            if was["notes"]
            else "Remove notes, and give them to a second tokenizer that extends this one"
        )
    elif was["train_on"]:
        base = f"extends: {was['extends'][0]}" if was["extends"] else "no extends"
        change = (
            f"what it learns from changed. Put back train_on: [{', '.join(was['train_on'])}] "
            f"with {base}, and list further datasets under apply_to"
        )
    else:
        change = "the stored one came from a frozen file. Put back frozen in place of the pin"
    return f"{PROJECT_FILE}: tokenizers.{step.partition} is pinned, but {change}; or {_UNPIN}."


def _lost_file(store: TokenizerStore) -> str:
    return (
        f"{store.file} is missing or changed, and {store.kept} has no whole copy. "
        f"The tokenizer is pinned, so put the file back from a backup, or {_UNPIN}."
    )


def _lost_record(store: TokenizerStore) -> str | None:
    if not (files := store.files()):
        return None
    return (
        f"{store.folder}: lookup.manifest.json is missing or damaged, so nothing says which "
        f"tokenizer is the pinned one. Put it back from a backup, or use a copy of {files[0]} "
        f"as frozen, or {_UNPIN}."
    )


def _restore(step: Step, store: TokenizerStore, record: Manifest, staging: Staging) -> StepResult:
    path = store.intact_file(record)
    if path is None:
        raise TokenloomError(_lost_file(store))
    learned = read_tokenizer(path)
    message = (
        "Files of this pinned tokenizer were missing or changed. They were restored from "
        f"{path.relative_to(step.root).as_posix()}, with the same ids and breaks."
    )
    restored = Notice(_RESTORED, 1, message, needs_action=False)
    if step.name == "bins":
        bins = learned.bins
        bins.write_parquet(staging.path(step.stage.main_file))
        return StepResult(bins_counts(bins), [*bins.notices(), restored])
    learned.lookup.write_parquet(staging.path(step.stage.main_file), learned.fingerprint)
    shutil.copyfile(path, staging.path(TOKENIZER_FILE))
    return StepResult(
        record.counts, [*(n for n in record.notices if n.kind not in ONE_OFF_NOTICES), restored]
    )


def _learn_once(step: Step, staging: Staging, compute: Compute) -> StepResult:
    result = step.build(staging, compute)
    if step.name == "bins":
        return result
    message = (
        "This tokenizer is pinned and none was stored, so it was learned now. "
        "Its ids and breaks hold from here on, so back up the output's kept_tokenizers folder. "
        "If a model rests on an earlier one, ids may have moved: give a backup of that as frozen."
    )
    return replace(result, notices=[*result.notices, Notice(_LEARNED, 1, message)])


def _differences(old: Learned, new: Learned) -> dict[str, int]:
    """Count what differs. A code that gains or loses its breaks counts as changed."""
    shared = set(old.lookup.words) & set(new.lookup.words)
    before, after = (dict(zip(t.bins.codes, t.bins.breaks, strict=True)) for t in (old, new))
    same = sum(np.array_equal(before[code], after[code]) for code in before.keys() & after.keys())
    return {
        "ids_moved": sum(old.lookup.token(word) != new.lookup.token(word) for word in shared),
        "words_added": len(new.lookup) - len(shared),
        "words_removed": len(old.lookup) - len(shared),
        "codes_with_changed_breaks": len(before | after) - same,
    }


def _pinned_extensions(project: ProjectConfig, base: Output) -> list[str]:
    return [
        name
        for name, other in project.tokenizers.items()
        if other.pinned
        and other.origin == Extends(base.partition)
        and TokenizerStore(replace(base, partition=name)).record()
    ]


def _read_if_whole(path: Path) -> Learned | None:
    with suppress(TokenloomError):
        return read_tokenizer(path)
    return None
