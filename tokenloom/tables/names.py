"""When two names of a table or a column are the same, and the order of files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from tokenloom.support.errors import TokenloomError


def folded(name: str) -> str:
    """Letter case, padding, and whether an accent is stored apart make no difference."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def in_natural_order(name: str) -> tuple[str, str]:
    """A key that sorts part-2 before part-10."""
    return re.sub(r"\d+", lambda run: run[0].zfill(20), name), name


class Header:
    """Finds a column spelled exactly so, or else in any letter case."""

    def __init__(self, where: object, names: Iterable[str]) -> None:
        self._where = where
        self.names = list(names)
        self._places: dict[str, list[int]] = defaultdict(list)
        for at, name in enumerate(self.names):
            self._places[folded(name)].append(at)

    def position(self, name: str) -> int | None:
        alike = self._places.get(folded(name), [])
        matches = [at for at in alike if self.names[at] in (name, name.strip())] or alike
        if len(matches) > 1:
            raise TokenloomError(
                f'{self._where} has {len(matches)} columns named "{name}". Rename all but one.'
            )
        return matches[0] if matches else None
