"""Why a step last failed, kept for `tokenloom status` until it is built."""

from contextlib import suppress
from pathlib import Path

from tokenloom.project.location import state_folder
from tokenloom.project.outputs.fingerprints import fingerprint
from tokenloom.project.stages.step import Step
from tokenloom.support.errors import TokenloomError


def record_failure(project: Path, step: Step, inputs: dict[str, str], error: Exception) -> None:
    """Without the id or value behind it, which only the terminal of that run shows."""
    if isinstance(error, TokenloomError):
        cause = error.shareable
    else:
        cause = f"An unexpected {type(error).__name__} was raised."
    with suppress(OSError):  # a full disk may be the very cause
        (path := _path(project, step)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{fingerprint(inputs)}\n{cause}", "utf-8", "backslashreplace")


def forget_failure(project: Path, step: Step) -> None:
    with suppress(OSError):
        _path(project, step).unlink()


def last_failure(project: Path, step: Step, inputs: dict[str, str]) -> str | None:
    """None if the inputs have changed since, as they do when the cause is mended."""
    with suppress(OSError):
        then, _, cause = _path(project, step).read_text("utf-8", "replace").partition("\n")
        return cause if then == fingerprint(inputs) else None
    return None


def _path(project: Path, step: Step) -> Path:
    return state_folder(project) / "failures" / fingerprint(step.label)[:32]
