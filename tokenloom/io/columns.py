"""Matching a column's name, as a config or a format spells it, to a table's own spelling.

Every reader uses the one rule here: the exact name wins, and otherwise letter case, padding and
the way an accent is stored make no difference.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tokenloom.support.errors import TokenloomError, nearest, suggest
from tokenloom.support.notices import Notice


def folded(name: str) -> str:
    """Give the form in which two names are compared."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


class Header:
    """A table's column names, indexed for lookup. `where` names the table in errors.

    >>> header = Header("labs.csv", ["ID", "Value", "value"])
    >>> header.find("id"), header.find("value"), header.find("unit")
    ('ID', 'value', None)
    >>> header.find("VALUE")
    Traceback (most recent call last):
    tokenloom.support.errors.TokenloomError: labs.csv has 2 columns named "VALUE". Rename all but one.
    """  # noqa: E501

    def __init__(self, where: object, names: Iterable[str]) -> None:
        self._where = where
        self.names = list(names)
        self._by_folded: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self._by_folded[folded(name)].append(position)

    def matches(self, name: str) -> list[int]:
        """List the positions of the columns that fit the name best."""
        alike = self._by_folded.get(folded(name), [])
        for spelling in (name, name.strip()):
            if exact := [position for position in alike if self.names[position] == spelling]:
                return exact
        return alike

    def position(self, name: str) -> int | None:
        """Find the one column that the name means. A name that fits several is refused."""
        if len(matches := self.matches(name)) > 1:
            raise TokenloomError(
                f'{self._where} has {len(matches)} columns named "{name}". Rename all but one.'
            )
        return matches[0] if matches else None

    def find(self, name: str) -> str | None:
        """Give the table's own spelling of the column at `position(name)`."""
        return None if (position := self.position(name)) is None else self.names[position]


def first_match(name: str, names: Iterable[str]) -> str | None:
    """Find a name among those of joined tables, where the earlier table wins a tie."""
    header = Header("", names)
    return next((header.names[position] for position in header.matches(name)), None)


def find_columns(
    where: object, present: Sequence[str], required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, str]:
    """Map each wanted name to the table's own spelling, and refuse a table that lacks one.

    >>> find_columns("meds.parquet", ["Code ", "TIME"], ["time", "code"], ["text_value"])
    {'time': 'TIME', 'code': 'Code '}
    """
    header = Header(where, present)
    found = {name: own for name in [*required, *optional] if (own := header.find(name))}
    others = [column for column in present if column not in found.values()]
    missing = [
        f'{where} has no column "{name}". ' + (suggest(name, others) if others else "Add it.")
        for name in required
        if name not in found
    ]
    if missing:
        raise TokenloomError("\n".join(missing))
    return found


def misnamed_columns(missing: Iterable[str], unused: Sequence[str]) -> list[Notice]:
    """Warn of unused columns whose names are close to those of missing optional ones."""
    return [
        Notice("ignored_column", 1, f'Ignored the column "{near}". Is it "{name}"? Rename it.')
        for name in missing
        if (near := nearest(name, unused))
    ]
