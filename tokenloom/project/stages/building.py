"""Running one step: under a lock, only if needed, and publishing all of its files or none."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from tokenloom.io.publishing import Staging, clear_staging, hash_file, publish
from tokenloom.project.outputs.fingerprints import FileHashes, fingerprint
from tokenloom.project.outputs.manifest import (
    FORMAT_VERSION,
    Basis,
    FileRecord,
    Manifest,
    read_manifest,
)
from tokenloom.project.stages.failures import forget_failure, record_failure
from tokenloom.project.stages.freshness import present_inputs, setting_digests, why_stale
from tokenloom.project.stages.step import Step
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.scratch import clear_scratch


@dataclass(frozen=True)
class Outcome:
    manifest: Manifest
    reasons: list[str]  # why it was built; empty if it was already fresh


def build_step(step: Step, hashes: FileHashes, compute: Compute, force: bool = False) -> Outcome:
    with _explaining_file_errors(step):
        step.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(step.folder / f".{step.name}.lock"):
            _require_fresh_upstream(step, hashes)
            forced = force and not step.is_held
            reasons = ["it was forced"] if forced else why_stale(step, hashes)
            stored = read_manifest(step.manifest_path)
            if stored and not reasons:
                clear_leftovers(step)
                return Outcome(stored, [])
            inputs = present_inputs(step, hashes)
            key = f"{step.name}.{fingerprint([version('tokenloom'), inputs])}"
            try:
                with _explaining_file_errors(step), compute.working_in(step.folder, key) as working:
                    manifest = _build(step, inputs, hashes, working)
            except Exception as error:
                record_failure(hashes.base, step, inputs, error)
                raise
            forget_failure(hashes.base, step)
            return Outcome(manifest, reasons)


@contextmanager
def _explaining_file_errors(step: Step) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TokenloomError(
            f"{error.filename or step.folder}: {error.strerror or error}. "
            f"Check the path, its permissions and the free space, then build {step.label} again."
        ) from error


def clear_leftovers(step: Step) -> None:
    """For a step that is fresh, and so has nothing to resume."""
    clear_staging(step.folder)
    # A run that left its scratch folder may have been stopped just after publishing.
    clear_scratch(step.folder, step.name, rescue=step.after_publishing)


def _require_fresh_upstream(step: Step, hashes: FileHashes) -> None:
    for above in step.needs:
        if reasons := why_stale(above, hashes):
            raise TokenloomError(
                f"{step.label} needs {above.label}, which is not up to date: "
                f"{'; '.join(reasons)}. Materialise that first, or use `tokenloom run`."
            )


def _build(step: Step, inputs: dict[str, str], hashes: FileHashes, compute: Compute) -> Manifest:
    earlier = read_manifest(step.manifest_path)
    with publish(step.folder) as staging:
        made = step.build(staging, compute)
        # Otherwise the manifest would vouch for files that were made from something else.
        if present_inputs(step, hashes) != inputs:
            raise TokenloomError(
                f"A source of {step.label} changed while it was being built. "
                "Run again once the file is complete."
            )
        _require_fresh_upstream(step, hashes)
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            step=step.name,
            partition=step.partition,
            fingerprint=fingerprint(inputs),
            inputs=inputs,
            setting_digests=setting_digests(step),
            read_with=[Basis(step=s.name, partition=s.partition) for s in step.read_with],
            files={name: _record(path) for name, path in _staged_files(staging)},
            counts=dict(made.counts),
            notices=list(made.notices),
            accounting=made.accounting,
            findings=made.findings,
        )
        # Staged last, so that it is the first to leave and the last to arrive.
        staging.path(step.manifest_path.name).write_text(
            manifest.model_dump_json(indent=2) + "\n", "utf-8"
        )
        # Another kind of source writes other files, and those of the last one would mislead.
        beside = {path.name for path in step.folder.iterdir()}
        staging.retire(*beside.intersection(earlier.files if earlier else ()))
    for name, record in manifest.files.items():
        hashes.remember(step.folder / name, record.sha256)
    step.after_publishing()
    return manifest


def _staged_files(staging: Staging) -> Iterator[tuple[str, Path]]:
    """A folder is recorded file by file, so that the loss of any one shows."""
    for staged in map(staging.path, staging.names):
        for path in (
            filter(Path.is_file, sorted(staged.rglob("*"))) if staged.is_dir() else [staged]
        ):
            yield path.relative_to(staged.parent).as_posix(), path


def _record(path: Path) -> FileRecord:
    return FileRecord(size=path.stat().st_size, sha256=hash_file(path))
