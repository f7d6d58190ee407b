"""Refusing a run whose source files change while it reads them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenloom.support.errors import TokenloomError


@contextmanager
def watching(files: Callable[[], Iterable[Path]]) -> Iterator[Callable[[], None]]:
    """Give a check that raises if a file was changed, added or removed since the block began.

    Call it after the last read, and before anything is published.
    """
    before = _stamps(files())

    def check() -> None:
        if changed := before ^ _stamps(files()):
            raise TokenloomError(
                f"{min(changed)[0]} changed while it was being read. "
                "Run this again once it is complete."
            )

    try:
        yield check
    except (TokenloomError, OSError):
        check()  # a half-written file explains the error better than the error does
        raise


def _stamps(paths: Iterable[Path]) -> set[tuple[Path, int, int]]:
    stamps = set()
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            stamps.add((path, status.st_size, status.st_mtime_ns))
    return stamps
