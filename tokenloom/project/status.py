"""Each step's state, with reasons that point at what the user changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tokenloom.project.outputs.fingerprints import FileHashes
from tokenloom.project.outputs.manifest import Manifest, read_manifest
from tokenloom.project.repeats import without_repeats
from tokenloom.project.stages.failures import last_failure
from tokenloom.project.stages.freshness import (
    UNREADABLE,
    changed_inputs,
    present_inputs,
    setting_digests,
    why_stale,
)
from tokenloom.project.stages.step import Step
from tokenloom.project.summary import failed_checks, standing_notices
from tokenloom.support.notices import Notice


@dataclass(frozen=True)
class Status:
    label: str
    state: Literal["fresh", "stale", "missing"]
    reasons: list[str]
    trouble: str | None = None  # why a run will fail on it, or last did


def status_of(step: Step, hashes: FileHashes) -> Status:
    reasons = why_stale(step, hashes)
    manifest = read_manifest(step.manifest_path)
    if manifest is None:
        lost = [path for path in step.sources().values() if hashes.of(path) is None]
        return Status(
            step.label,
            "missing",
            reasons + [f"{p} cannot be read" for p in lost],
            _trouble(step, hashes),
        )
    if not reasons:
        failure = failed_checks(step, manifest)
        return Status(step.label, "fresh", [], f"A check fails: {failure}" if failure else None)
    plainer = _plainer(step, manifest, hashes)
    reasons = list(dict.fromkeys(plainer.get(reason, reason) for reason in reasons))
    return Status(step.label, "stale", reasons, _trouble(step, hashes))


def standing_warnings(fresh: Sequence[Step]) -> dict[str, list[Notice]]:
    """The warnings that a run would give for these steps, by label."""
    stored = {s: standing_notices(m) for s in fresh if (m := read_manifest(s.manifest_path))}
    told = without_repeats(stored)
    return {step.label: [n for n in own if n.needs_action] for step, own in told.items()}


def _trouble(step: Step, hashes: FileHashes) -> str | None:
    if refusal := step.refusal():
        return f"A run will refuse it: {refusal}"
    cause = last_failure(hashes.base, step, present_inputs(step, hashes))
    return cause and f"The last attempt failed: {cause}"


def _plainer(step: Step, manifest: Manifest, hashes: FileHashes) -> dict[str, str]:
    """For each reason of the form "<input> changed", what happened to that input."""
    now, sources = present_inputs(step, hashes), step.sources()
    upstream = {above.label: above for above in step.upstream}

    def explain(name: str) -> str:
        if name == "step version":
            return "this version of Tokenloom builds it differently"
        if name == "settings":
            keys = changed_inputs(setting_digests(step), manifest.setting_digests)
            return f"settings changed ({', '.join(keys)})" if keys else "settings changed"
        if name not in now:
            return f"{name} is gone"
        if name in upstream:
            if name not in manifest.inputs:
                return f"it now also needs {name}"
            waits = why_stale(upstream[name], hashes)
            return f"it waits for {name}" if waits else f"{name} was rebuilt since"
        path = sources.get(name)
        shown = path.relative_to(hashes.base) if path and path.is_relative_to(hashes.base) else path
        if now[name] == UNREADABLE:
            return f"{shown or name} is missing or cannot be read"
        return f"{shown or name} {'changed' if name in manifest.inputs else 'is new'}"

    return {f"{name} changed": explain(name) for name in changed_inputs(now, manifest.inputs)}
