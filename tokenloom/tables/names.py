"""When two names of a table or a column are the same."""

import unicodedata


def folded(name: str) -> str:
    """Letter case, padding, and whether an accent is stored apart make no difference."""
    return unicodedata.normalize("NFC", name.strip()).casefold()
