"""The errors and warnings that users are meant to see, and help with wording them."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import requires
from pathlib import Path

_SCHEME = re.compile(r"(?:s3[an]?|gc?s|az|abfss?|https?):", re.IGNORECASE)
# A URL's "key:secret@", perhaps cut short, or its query, which may be a signature. A path that was
# made from a URL has one slash.
_SECRET_IN_URL = re.compile(
    rf"""\b{_SCHEME.pattern}/+
    (?:[^\s"/:@]+:(?!\d+\b)[^\s"]+|[^\s"?]*\?[\w-]+=[^\s"]+)""",
    re.VERBOSE | re.IGNORECASE,
)


class TokenloomError(Exception):
    """A mistake in input or settings. The message says where it is, its cause and the remedy.

    Args:
        shareable: The message without patient data. Logs and Dagster get only this.
        private: What comes from a patient's rows, such as an id or a value. It is part of
            `str(error)`, for the user's own terminal.
    """

    def __init__(self, shareable: str, private: str = "") -> None:
        shareable, private = _without_secrets(shareable), _without_secrets(private)
        super().__init__(shareable, private)
        self.shareable = shareable
        self.private = private

    def __str__(self) -> str:
        return f"{self.shareable}\n{self.private}" if self.private else self.shareable


class ClusterError(TokenloomError):
    """The cluster failed, and the input is not at fault, so finished work is worth keeping."""


class StorageError(TokenloomError):
    """Object storage refused or failed, so nothing is known of the files in it."""


class TokenloomWarning(UserWarning):
    """Something in the input that the run coped with, and that the user should know about."""


@contextmanager
def ignoring_bad_input() -> Iterator[None]:
    """Suppress errors in a user's files, but not a store's failure, which leaves them unknown."""
    try:
        yield
    except StorageError:
        raise
    except (TokenloomError, OSError):
        pass


def require_file_system(path: Path) -> Path:
    """Refuse a path that was typed as a URL, which would make a local folder named "s3:"."""
    if scheme := next((part for part in path.parts if _SCHEME.fullmatch(part)), None):
        raise TokenloomError(
            f"A path with {scheme}// cannot be used here. Only sources are read from object "
            "storage: outputs, projects and configs stay on a file system. Give a local path."
        )
    return path


def not_utf8(text: str) -> str:
    """Explain a path or an argument that holds bytes which Python could not decode."""
    shown = text.encode(errors="backslashreplace").decode()
    return (
        f'"{shown}" is not valid in this locale\'s encoding. Use a UTF-8 locale or set '
        "PYTHONUTF8=1, and rename any file or folder whose name is not UTF-8."
    )


def _without_secrets(message: str) -> str:
    """Hide what follows a URL's scheme if it holds credentials, as one typed in error may."""
    return _SECRET_IN_URL.sub(lambda url: f"{url[0].partition(':')[0]}://***", message)


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name most like `name`, in any letter case, if one is close."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = list(known)
    if match := nearest(name, names):
        return f'Did you mean "{match}"?'
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return f"Choose from: {listed}." if names else "There are none."


def install_command(extra: str) -> str:
    """The pip command that installs an extra's libraries.

    It names each library, since the extra itself can be installed only from a clone.
    """
    lines = (line.partition(";") for line in requires("tokenloom") or ())
    needed = [needs for needs, _, when in lines if f'"{extra}"' in when.replace("'", '"')]
    return "pip install " + " ".join(f'"{needs.strip()}"' for needs in needed)
