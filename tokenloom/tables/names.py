"""When two names of a table or a column are the same, and the order of files."""

import re
import unicodedata


def folded(name: str) -> str:
    """Letter case, padding, and whether an accent is stored apart make no difference."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def in_natural_order(name: str) -> tuple[str, str]:
    """A key that sorts part-2 before part-10."""
    return re.sub(r"\d+", lambda run: run[0].zfill(20), name), name
