"""Whether a step's stored output is whole and up to date, and if not, why."""

from tokenloom.project.fingerprints import FileHashes, fingerprint
from tokenloom.project.manifest import Manifest, read_manifest
from tokenloom.project.step import Step
from tokenloom.support.notices import plural

UNREADABLE = "unreadable"

_CHANGES_NAMED = 8
_NOT_BUILT = "it has not been built"


def present_inputs(step: Step, hashes: FileHashes) -> dict[str, str]:
    """The fingerprint of each input as it is now. No path enters, so a project can move."""
    if (held := step.held_inputs()) is not None:
        return held
    return {
        "step version": str(step.version),
        "settings": fingerprint(step.settings),
        **source_hashes(step, hashes),
        **{above.label: fingerprint(present_inputs(above, hashes)) for above in step.upstream},
    }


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
        return [_NOT_BUILT]
    changed = changed_inputs(present_inputs(step, hashes), manifest.inputs)
    reasons = [f"{name} changed" for name in changed[:_CHANGES_NAMED]]
    if more := len(changed) - len(reasons):
        reasons.append(f"{plural(more, 'more input')} changed")
    return reasons + _damage(step, manifest, hashes)


def why_unreadable(step: Step, hashes: FileHashes) -> list[str]:
    """The reasons not to trust the stored output. One that is merely old can still be read."""
    manifest = read_manifest(step.manifest_path)
    if manifest is None:
        return [_NOT_BUILT]
    reasons = _damage(step, manifest, hashes)
    for partner in step.read_with:
        if partner.label not in manifest.inputs:
            continue  # added to the project since, so nothing stored refers to it
        theirs = read_manifest(partner.manifest_path)
        if theirs is None or theirs.fingerprint != manifest.inputs.get(partner.label):
            reasons.append(f"it was made with another {partner.label} than the stored one")
        elif why_unreadable(partner, hashes):
            reasons.append(f"it needs {partner.label}, which cannot be read")
    return reasons


def _damage(step: Step, manifest: Manifest, hashes: FileHashes) -> list[str]:
    return [
        f"{name} is missing or is not the file that its manifest records"
        for name, record in manifest.files.items()
        if hashes.of(step.folder / name) != record.sha256
    ]
