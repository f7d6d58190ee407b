"""The record that a step writes after its files: what they are and what they were made from."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from tokenloom.io.publishing import finish_commit
from tokenloom.io.versions import check_version
from tokenloom.support.notices import Notice

FORMAT_VERSION = 1

# The first release stored no `needs_action`. Its steps that give other notes are all built again,
# but a pinned tokenizer keeps its manifest.
_FIRST_RELEASE_NOTES = ("collapsed_bins",)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Basis(_Record):
    """An upstream step whose files give these their meaning, as a lookup does to tokens."""

    step: str
    partition: str


class Check(_Record):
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

    summary: str  # Markdown
    flagged: list[str]  # the worst few codes, each with its reason
    checks: list[Check]
    prevalence: str | None = None  # of labels, as plain text


class _Versioned(_Record):
    format_version: int


class Manifest(_Versioned):
    step: str
    partition: str
    fingerprint: str
    inputs: dict[str, str]
    setting_digests: dict[str, str]  # only to name the setting that changed
    read_with: list[Basis]
    files: dict[str, FileRecord]
    counts: dict[str, int | float]
    notices: list[Notice]
    accounting: Accounting | None = None
    findings: Findings | None = None

    @field_validator("notices", mode="before")
    @classmethod
    def _mark_old_notes(cls, notices: Any) -> Any:
        for notice in notices if isinstance(notices, list) else ():
            if isinstance(notice, dict) and notice.get("kind") in _FIRST_RELEASE_NOTES:
                notice.setdefault("needs_action", False)
        return notices


def read_manifest(path: Path) -> Manifest | None:
    """None if it is absent or damaged: either way the step has to run again."""
    finish_commit(path.parent)
    try:
        text = path.read_bytes()
        version = _Versioned.model_validate_json(text).format_version
        check_version(path, version, FORMAT_VERSION, "choose another output folder")
        return Manifest.model_validate_json(text)
    except (OSError, ValidationError):
        return None
