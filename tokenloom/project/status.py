"""Whether each step's stored output is up to date, and if not, what the user changed."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from tokenloom.io.object_storage import listing_once, map_files
from tokenloom.project.location import state_folder
from tokenloom.project.manifest import NOT_BUILT, FileHashes, Manifest, fingerprint, read_manifest
from tokenloom.project.stage import Step
from tokenloom.support.errors import StorageError, TokenloomError
from tokenloom.support.notices import plural

UNREADABLE = "unreadable"  # in place of the hash of a source

_CHANGES_NAMED = 8


@dataclass(frozen=True)
class Status:
    label: str
    state: Literal["fresh", "stale", "missing"]
    reasons: list[str]
    trouble: str | None = None  # why a run will fail on it, or last did


class Freshness:
    """One look at a project's files, which compares steps' inputs with their manifests.

    Each answer is worked out once, however many steps depend on it. So make a new `Freshness`
    whenever files may have changed. Fingerprints in `known` are taken as given, without a look at
    the files behind them. Each of the attributes below is a function of a step.

    Attributes:
        sources: The hash of each of the user's files that the step reads.
        inputs: The fingerprint of each input as it is now. No path enters, so a project can move.
        fingerprint: The fingerprint that the step's manifest would have if it were built now.
        manifest: The stored manifest, or None.
        why_stale: The reasons to build the step. There are none if it is fresh.
    """

    def __init__(self, hashes: FileHashes, known: Mapping[Step, str] | None = None) -> None:
        self._hashes, self._known = hashes, known or {}
        self._store_failures: dict[Step, StorageError] = {}
        self.sources = cache(self._sources)
        self.inputs = cache(self._inputs)
        self.fingerprint = cache(self._fingerprint)
        self.manifest = cache(self._manifest)
        self.why_stale = cache(self._why_stale)

    def status(self, step: Step) -> Status:
        """The step's state, with reasons that name the files and settings that changed."""
        reasons, manifest = self.why_stale(step), self.manifest(step)
        if reasons and (outage := self.store_failure(step)):
            state: Literal["stale", "missing"] = "stale" if manifest else "missing"
            reason = "its source cannot be checked" if manifest else NOT_BUILT
            return Status(step.label, state, [reason], outage.shareable)
        if manifest is None:
            lost = [path for path in step.sources().values() if self._hashes.of(path) is None]
            reasons = reasons + [f"{path} cannot be read" for path in lost]
            return Status(step.label, "missing", reasons, self._trouble(step))
        if not reasons:
            failure = failed_checks(step, manifest)
            return Status(step.label, "fresh", [], f"A check fails: {failure}" if failure else None)
        plainer = self._explain_changes(step, manifest)
        reasons = list(dict.fromkeys(plainer.get(reason, reason) for reason in reasons))
        return Status(step.label, "stale", reasons, self._trouble(step))

    def store_failure(self, step: Step) -> StorageError | None:
        """The error that kept the step's sources from being seen, if they are in a bucket."""
        self.inputs(step)
        return self._store_failures.get(step)

    def _sources(self, step: Step) -> dict[str, str]:
        try:
            with listing_once():
                paths = step.sources()
            hashes = list(map_files(self._hashes.of, paths.values()))
        except StorageError as error:  # the steps that do not need this store go on
            self._store_failures[step] = error
            return {"source": UNREADABLE}
        return {name: found or UNREADABLE for name, found in zip(paths, hashes, strict=True)}

    def _inputs(self, step: Step) -> dict[str, str]:
        return step.pinned_inputs() or {
            "step version": str(step.stage.version),
            "settings": fingerprint(step.settings),
            **self.sources(step),
            **{above.label: self.fingerprint(above) for above in step.upstream},
        }

    def _fingerprint(self, step: Step) -> str:
        return self._known.get(step) or fingerprint(self.inputs(step))

    def _manifest(self, step: Step) -> Manifest | None:
        return read_manifest(step.manifest_path)

    def _why_stale(self, step: Step) -> list[str]:
        manifest = self.manifest(step)
        if manifest is None:
            return [NOT_BUILT]
        changed = _changed(self.inputs(step), manifest.inputs)
        reasons = [f"{name} changed" for name in changed[:_CHANGES_NAMED]]
        if more := len(changed) - len(reasons):
            reasons.append(f"{plural(more, 'more input')} changed")
        return reasons + manifest.damage(step.folder, self._hashes)

    def _trouble(self, step: Step) -> str | None:
        if refusal := step.refusal():
            return f"A run will refuse it: {refusal}"
        with suppress(OSError):
            record = _failure_path(self._hashes.base, step).read_text("utf-8", "replace")
            failed_on, _, cause = record.partition("\n")
            # Mending the cause changes the inputs, which outdates the record.
            if failed_on == self.fingerprint(step):
                return f"The last attempt failed: {cause}"
        return None

    def _explain_changes(self, step: Step, manifest: Manifest) -> dict[str, str]:
        """For each reason of the form "<input> changed", what happened to that input."""
        now, sources, base = self.inputs(step), step.sources(), self._hashes.base
        upstream = {above.label: above for above in step.upstream}

        def explain(name: str) -> str:
            if name == "step version":
                return "this version of Tokenloom builds it differently"
            if name == "settings":
                keys = _changed(setting_digests(step), manifest.setting_digests)
                return f"settings changed ({', '.join(keys)})" if keys else "settings changed"
            if name not in now:
                return f"{name} is gone"
            if name in upstream:
                if name not in manifest.inputs:
                    return f"it now also needs {name}"
                waits = self.why_stale(upstream[name])
                return f"it waits for {name}" if waits else f"{name} was rebuilt since"
            shown = sources.get(name)
            if isinstance(shown, Path) and shown.is_relative_to(base):
                shown = shown.relative_to(base)
            if now[name] == UNREADABLE:
                return f"{shown or name} is missing or cannot be read"
            return f"{shown or name} {'changed' if name in manifest.inputs else 'is new'}"

        return {f"{name} changed": explain(name) for name in _changed(now, manifest.inputs)}


def look_around(step: Step, hashes: FileHashes, known: dict[Step, str]) -> Freshness:
    """A new look at a step and those that it reads, which trusts `known` for the steps further up.

    Above a pooled tokenizer are all the datasets, which each of its timelines would otherwise check
    again. `known` can only confirm: if an upstream step seems stale, every file is looked at.
    """
    further = known.copy()
    for near in (step, *step.upstream):
        further.pop(near, None)
    look = Freshness(hashes, further)
    return Freshness(hashes) if any(map(look.why_stale, step.needs)) else look


def setting_digests(step: Step) -> dict[str, str]:
    """A short digest of each setting, which the manifest keeps to name the one that changes."""
    return {key: fingerprint(value)[:16] for key, value in step.settings.items()}


def failed_checks(step: Step, manifest: Manifest) -> TokenloomError | None:
    """The error for a step whose checks must pass, if any does not."""
    verdicts = [check.judge(step, manifest) for check in step.stage.checks if step.must_pass]
    failed = [found for passed, found in verdicts if not passed]
    return TokenloomError(f"{' '.join(failed)} {step.blocking_advice}") if failed else None


def record_failure(project: Path, step: Step, inputs: dict[str, str], error: Exception) -> None:
    """Keep the cause for `status`, without the id or value that only the run's terminal shows."""
    if isinstance(error, TokenloomError):
        cause = error.shareable
    else:
        cause = f"An unexpected {type(error).__name__} was raised."
    with suppress(OSError):  # a full disk may be the very cause
        (path := _failure_path(project, step)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{fingerprint(inputs)}\n{cause}", "utf-8", "backslashreplace")


def forget_failure(project: Path, step: Step) -> None:
    with suppress(OSError):
        _failure_path(project, step).unlink()


def _failure_path(project: Path, step: Step) -> Path:
    return state_folder(project) / "failures" / fingerprint(step.label)[:32]


def _changed(now: dict[str, str], then: dict[str, str]) -> list[str]:
    return [name for name in now | then if now.get(name) != then.get(name)]
