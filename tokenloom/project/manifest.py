"""The record that a step writes after its files: what they are and what they were made from."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from tokenloom.events.transfer.report import Check
from tokenloom.support.commits import finish_commit
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice

FORMAT_VERSION = 1


class FileRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    size: int
    sha256: str


class Accounting(BaseModel):
    """Where the source's rows went, in words."""

    model_config = ConfigDict(frozen=True)

    totals: str
    entries: str  # a table in Markdown


class Findings(BaseModel):
    """What a report found, so that a later run can repeat it with no work."""

    model_config = ConfigDict(frozen=True)

    summary: str  # Markdown
    flagged: list[str]  # the worst few codes, each with its reason
    checks: list[Check]
    prevalence: str | None = None  # of labels, as plain text


class _Versioned(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int


class Manifest(_Versioned):
    step: str
    partition: str
    fingerprint: str
    inputs: dict[str, str]
    setting_digests: dict[str, str] | None = None  # only to name the setting that changed
    files: dict[str, FileRecord]
    counts: dict[str, int | float]
    notices: list[Notice]
    accounting: Accounting | None = None
    findings: Findings | None = None


def read_manifest(path: Path) -> Manifest | None:
    """None if it is absent or damaged: either way the step has to run again."""
    finish_commit(path.parent)
    try:
        text = path.read_bytes()
        version = _Versioned.model_validate_json(text).format_version
        if version > FORMAT_VERSION:
            raise TokenloomError(
                f"{path} has format version {version}, and this Tokenloom reads up to "
                f"{FORMAT_VERSION}. Upgrade Tokenloom, or choose another output folder."
            )
        return Manifest.model_validate_json(text)
    except (OSError, ValidationError):
        return None
