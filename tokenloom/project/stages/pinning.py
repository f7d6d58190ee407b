"""A pinned tokenizer: learned once, then held as it is whatever happens to its data."""

import shutil
from dataclasses import replace

from tokenloom.events.stored import TOKENIZER_FILE
from tokenloom.events.tokenizer_file import read_tokenizer
from tokenloom.io.publishing import Staging
from tokenloom.project.location import PROJECT_FILE
from tokenloom.project.outputs.fingerprints import fingerprint
from tokenloom.project.outputs.manifest import Manifest
from tokenloom.project.stages.replacing import REPLACED
from tokenloom.project.stages.step import Step, StepResult
from tokenloom.project.stages.tokenizer_store import BINS_FILE, LOOKUP_FILE, TokenizerStore
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice

_LEARNED, _RESTORED = "pinned_tokenizer_learned", "pinned_tokenizer_restored"
# Kinds of notice that tell of one build. The others describe the output, and stay true.
NEWS = (REPLACED, _LEARNED, _RESTORED)
_UPSTREAM_OF_KEY = {"extends": "lookup[", "train_on": "meds[", "notes": "subword_bundle["}
_UNPIN = "remove `pinned: true` to learn it anew, which can move ids"


def pin(step: Step, store: TokenizerStore) -> Step:
    """The `bins` or `lookup` step, made to learn only if no tokenizer was ever stored."""

    def held_inputs() -> dict[str, str] | None:
        record = store.record()
        return _held(step, record) if record else None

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

    return replace(step, build=build, held_inputs=held_inputs, refusal=refusal)


def _recorded(step: Step, record: Manifest) -> dict[str, str]:
    """The inputs of `bins` were those of `lookup`, less `bins` itself."""
    return {name: digest for name, digest in record.inputs.items() if name != step.label}


def _held(step: Step, record: Manifest) -> dict[str, str]:
    """The data as it was, so nothing goes stale; the recipe as it is, so a change shows."""
    then = _recorded(step, record)
    return {
        "step version": then["step version"],
        "settings": fingerprint(step.settings),
        **{above.label: then.get(above.label, "added") for above in step.upstream},
    }


def _changed_recipe(step: Step, record: Manifest) -> str | None:
    then, now = _recorded(step, record), _held(step, record)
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
        f"{path.relative_to(store.output).as_posix()}, with the same ids and breaks."
    )
    restored = Notice(_RESTORED, 1, message, needs_action=False)
    if step.name == "bins":
        bins = learned.bins
        bins.write_parquet(staging.path(BINS_FILE))
        counts = {"numeric_codes": len(bins), "collapsed_codes": len(bins.collapsed_codes())}
        return StepResult(counts, [*bins.notices(), restored])
    learned.lookup.write_parquet(staging.path(LOOKUP_FILE), learned.fingerprint)
    shutil.copyfile(path, staging.path(TOKENIZER_FILE))
    return StepResult(record.counts, [*(n for n in record.notices if n.kind not in NEWS), restored])


def _learn_once(step: Step, staging: Staging, compute: Compute) -> StepResult:
    made = step.build(staging, compute)
    if step.name == "bins":
        return made
    message = (
        "This tokenizer is pinned and none was stored, so it was learned now. "
        "Its ids and breaks hold from here on, so back up the output's kept_tokenizers folder. "
        "If a model rests on an earlier one, ids may have moved: give a backup of that as frozen."
    )
    return replace(made, notices=[*made.notices, Notice(_LEARNED, 1, message)])
