"""Whether a step's stored output is whole and up to date, and if not, why."""

from functools import cache

from tokenloom.project.outputs.fingerprints import FileHashes, fingerprint
from tokenloom.project.outputs.manifest import read_manifest
from tokenloom.project.outputs.readable import NOT_BUILT, damage
from tokenloom.project.stages.step import Step
from tokenloom.support.notices import plural

UNREADABLE = "unreadable"

_CHANGES_NAMED = 8


def present_inputs(step: Step, hashes: FileHashes) -> dict[str, str]:
    """The fingerprint of each input as it is now. No path enters, so a project can move."""

    @cache  # a step is reached by many paths
    def inputs(step: Step) -> dict[str, str]:
        return step.held_inputs() or {
            "step version": str(step.version),
            "settings": fingerprint(step.settings),
            **source_hashes(step, hashes),
            **{above.label: fingerprint(inputs(above)) for above in step.upstream},
        }

    return inputs(step)


def source_hashes(step: Step, hashes: FileHashes) -> dict[str, str]:
    return {name: hashes.of(path) or UNREADABLE for name, path in step.sources().items()}


def setting_digests(step: Step) -> dict[str, str]:
    return {key: fingerprint(value)[:16] for key, value in step.settings.items()}


def changed_inputs(now: dict[str, str], then: dict[str, str]) -> list[str]:
    return [name for name in now | then if now.get(name) != then.get(name)]


def why_stale(step: Step, hashes: FileHashes) -> list[str]:
    """The reasons to build the step. There are none if it is fresh."""
    manifest = read_manifest(step.manifest_path)
    if manifest is None:
        return [NOT_BUILT]
    changed = changed_inputs(present_inputs(step, hashes), manifest.inputs)
    reasons = [f"{name} changed" for name in changed[:_CHANGES_NAMED]]
    if more := len(changed) - len(reasons):
        reasons.append(f"{plural(more, 'more input')} changed")
    return reasons + damage(step, manifest, hashes)
