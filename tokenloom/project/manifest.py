"""The record that a step stores beside its files, and the fingerprints and hashes in it."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from tokenloom.io.object_storage import ObjectPath, SourcePath
from tokenloom.io.publishing import finish_commit, hash_file, publish
from tokenloom.io.versions import check_version
from tokenloom.project.location import state_folder
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice

FORMAT_VERSION = 1
NOT_BUILT = "it has not been built"

# The first release stored no `needs_action` or `codes`. Its steps that give other notes, or name
# codes, are all built again, but a pinned tokenizer keeps its manifest.
_FIRST_RELEASE_NOTES = ("collapsed_bins",)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class StepReference(_Record):
    """An upstream step whose files give these their meaning, as a lookup does to tokens."""

    step: str
    partition: str


class CheckRecord(_Record):
    name: str
    passed: bool
    description: str


class FileRecord(_Record):
    size: int
    sha256: str


class Accounting(_Record):
    """Where the source's rows went, in words."""

    totals: str
    entries: str  # a table in Markdown


class Findings(_Record):
    """What a report found, so that a later run can repeat it with no work."""

    summary: str  # Markdown for Dagster, so it names no rare code
    flagged: list[str]  # the worst few codes, each with its reason, for the terminal
    checks: list[CheckRecord]
    prevalence: str | None = None  # of labels, as plain text


class _Versioned(_Record):
    format_version: int


class Manifest(_Versioned):
    """What a step's files are, and what they were made from. It is published with them."""

    step: str
    partition: str
    fingerprint: str
    inputs: dict[str, str]
    setting_digests: dict[str, str]  # only to name the setting that changed
    read_with: list[StepReference]
    files: dict[str, FileRecord]
    counts: dict[str, int | float]
    notices: list[Notice]
    accounting: Accounting | None = None
    findings: Findings | None = None

    @field_validator("notices", mode="before")
    @classmethod
    def _complete_old_notices(cls, notices: Any, info: ValidationInfo) -> Any:
        for notice in notices if isinstance(notices, list) else ():
            if not isinstance(notice, dict):
                continue
            if notice.get("kind") in _FIRST_RELEASE_NOTES:
                notice.setdefault("needs_action", False)
            if info.data.get("step") in ("bins", "lookup"):
                _, colon, listed = str(notice.get("message")).partition(": ")
                notice.setdefault("codes", [listed] if colon else [])
        return notices

    def damage(self, folder: Path, hashes: "FileHashes") -> list[str]:
        """A reason for each recorded file that is missing from `folder`, or differs."""
        return [
            f"{name} is missing or is not the file that its manifest records"
            for name, record in self.files.items()
            if hashes.of(folder / name) != record.sha256
        ]


def read_manifest(path: Path) -> Manifest | None:
    """The stored manifest, or None if it is absent or damaged, so that the step is due."""
    finish_commit(path.parent)
    try:
        text = path.read_bytes()
        version = _Versioned.model_validate_json(text).format_version
        check_version(path, version, FORMAT_VERSION, "choose another output folder")
        return Manifest.model_validate_json(text)
    except (OSError, ValidationError):
        return None


def fingerprint(value: Any) -> str:
    """The digest of a JSON value. The order of keys does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class FileHashes:
    """Hashes of contents, remembered until a file's size or times change."""

    base: Path  # the project. Entries are keyed relative to it, so that they outlive a move

    @property
    def cache(self) -> Path:
        return state_folder(self.base) / "hashes"

    def of(self, path: SourcePath) -> str | None:
        """The file's SHA-256, or None if it cannot be read. An object's version stands in."""
        try:
            if isinstance(path, ObjectPath):
                return path.version()
            stamp = _stamp(path)
            with suppress(OSError, ValueError):
                remembered, digest = self._entry(path).read_text("ascii").split()
                if remembered == stamp:
                    return digest
            digest = hash_file(path)
        except OSError:
            return None
        self._store(path, stamp, digest)
        return digest

    def remember(self, path: Path, digest: str) -> None:
        self._store(path, _stamp(path), digest)

    def _store(self, path: Path, stamp: str, digest: str) -> None:
        # Someone who may only read the project still gets the right answer, more slowly.
        with suppress(OSError, TokenloomError), publish(self.cache, tidy=False) as staging:
            staging.path(self._entry(path).name).write_text(f"{stamp} {digest}", "ascii")

    def _entry(self, path: Path) -> Path:
        key = path.relative_to(self.base) if path.is_relative_to(self.base) else path
        return self.cache / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


def _stamp(path: Path) -> str:
    # ctime gives away a copy that kept the old size and mtime, as `cp -p` and rsync can.
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
