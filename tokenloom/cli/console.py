"""Results go to standard output; progress, warnings and errors go to standard error."""

import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NoReturn, TextIO

from tokenloom.support.notices import Notice, is_repeat

if TYPE_CHECKING:
    from tokenloom.support.compute import Progress

SECONDS_BETWEEN_LINES = 5.0

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_warned: ContextVar[set[str] | None] = ContextVar("kinds_warned_of", default=None)


def say(text: str = "") -> None:
    _write(text, sys.stdout)


def warn(text: str) -> None:
    _write(f"Warning: {text}", sys.stderr)


def report(notices: Iterable[Notice]) -> None:
    """Print the notes, which end a command's summary, and then the warnings. None is repeated."""
    warned = _warned.get() or set()
    distinct = [notice for notice in dict.fromkeys(notices) if not is_repeat(notice, warned)]
    for notice in distinct:
        if not notice.needs_action:
            say(f"Note: {notice.message}")
    for notice in distinct:
        if notice.needs_action:
            warn(notice.message)
    if _warned.get() is not None:
        _warned.set(warned | {notice.kind for notice in distinct if notice.needs_action})


@contextmanager
def warning_once(mended: Iterable[str] = ()) -> Iterator[None]:
    """Make `report` warn of each kind of fault once, for stages run in turn on one dataset.

    It omits the kinds in `mended` altogether, since a later stage is their remedy.
    """
    outside = _warned.set(set(mended))
    try:
        yield
    finally:
        _warned.reset(outside)


def fail(text: str) -> NoReturn:
    _write(f"Error: {text}", sys.stderr)
    sys.exit(1)


@contextmanager
def progress_bars() -> Iterator["Progress"]:
    """Show progress: a bar per stage on a terminal, and in a log a line every few seconds."""
    if not sys.stderr.isatty():
        yield _ProgressLines()
        return

    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    tasks: dict[str, progress.TaskID] = {}

    def advance(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=None)
        bars.update(tasks[stage], completed=done, total=total or None)

    with bars:
        yield advance


class _ProgressLines:
    def __init__(self) -> None:
        self._last_line = time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done and now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            _write(f"{stage}: {done / total:.0%}" if total else f"{stage}: {done:,}", sys.stderr)


def _write(text: str, stream: TextIO) -> None:
    if stream.isatty():
        # A code or a file name must not be able to move the cursor or recolour the terminal.
        text = _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
