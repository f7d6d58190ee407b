"""Whether a stored output can be trusted. One that is merely old can."""

from pathlib import Path

from tokenloom.project.outputs.fingerprints import FileHashes
from tokenloom.project.outputs.layout import Output
from tokenloom.project.outputs.manifest import Manifest, read_manifest
from tokenloom.support.errors import TokenloomError

NOT_BUILT = "it has not been built"


def readable_folder(output: Output, hashes: FileHashes) -> Path:
    if reasons := why_unreadable(output, hashes):
        raise TokenloomError(unreadable(output, reasons))
    return output.folder


def why_unreadable(output: Output, hashes: FileHashes) -> list[str]:
    manifest = read_manifest(output.manifest_path)
    if manifest is None:
        return [NOT_BUILT]
    reasons = damage(output, manifest, hashes)
    for basis in manifest.read_with:
        partner = Output(basis.step, basis.partition, output.root)
        theirs = read_manifest(partner.manifest_path)
        if theirs is None or theirs.fingerprint != manifest.inputs.get(partner.label):
            reasons.append(f"it was made with another {partner.label} than the stored one")
        elif why_unreadable(partner, hashes):
            reasons.append(f"it needs {partner.label}, which cannot be read")
    return reasons


def damage(output: Output, manifest: Manifest, hashes: FileHashes) -> list[str]:
    return [
        f"{name} is missing or is not the file that its manifest records"
        for name, record in manifest.files.items()
        if hashes.of(output.folder / name) != record.sha256
    ]


def unreadable(output: Output, reasons: list[str]) -> str:
    return f"{output.label} cannot be read: {'; '.join(reasons)}. Use `tokenloom run` to build it."
