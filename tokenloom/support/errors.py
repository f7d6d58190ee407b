"""The errors and warnings that users are meant to see, and help with wording them."""

import difflib
from collections.abc import Iterable
from importlib.metadata import requires


class TokenloomError(Exception):
    """A mistake in input or settings. The message says where it is, its cause and the remedy.

    Args:
        shareable: The message without patient data. Logs and Dagster get only this.
        private: What comes from a patient's rows, such as an id or a value. It is part of
            `str(error)`, for the user's own terminal.
    """

    def __init__(self, shareable: str, private: str = "") -> None:
        super().__init__(shareable, private)
        self.shareable = shareable
        self.private = private

    def __str__(self) -> str:
        return f"{self.shareable}\n{self.private}" if self.private else self.shareable


class ClusterError(TokenloomError):
    """The cluster failed, and the input is not at fault, so finished work is worth keeping."""


class TokenloomWarning(UserWarning):
    """Something in the input that the run coped with, and that the user should know about."""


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
