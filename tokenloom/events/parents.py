"""A dataset's hierarchy of codes, for `fall_back_to_parents`.

It is read from the dataset at each use and never saved with a tokenizer, since it also lists the
codes that only held-out subjects have.
"""

from collections.abc import Mapping, Sequence

from tokenloom.events.settings import TokenizerSettings
from tokenloom.io.collated import Collated

Parents = Mapping[str, Sequence[str]]
"""The parents of each code that has some."""


def read_parents(dataset: Collated, settings: TokenizerSettings) -> Parents:
    """Read `parent_codes` from beside the events, if the settings use them and there are any.

    Links to or from a word that the tokenizer inserts, such as `EOS`, are left out.
    """
    table = dataset.parent_codes() if settings.fall_back_to_parents else None
    if table is None:
        return {}
    # Of a code's several rows the first holds, as when a project stores them.
    codes, lists = (column.to_pylist()[::-1] for column in table.drop_null().columns)
    return {
        code: [parent for parent in parents if parent and not settings.inserts(parent)]
        for code, parents in zip(codes, lists, strict=True)
        if not settings.inserts(code)
    }


def ancestors(code: str, parents: Parents) -> list[str]:
    """List a code's ancestors, the nearest first, and equally near ones by spelling.

    >>> ancestors("I2510", {"I2510": ["I251", "CAD"], "I251": ["I25"], "I25": ["I2510"]})
    ['CAD', 'I251', 'I25']
    """
    found: list[str] = []
    level, seen = [code], {code}
    while level := sorted({up for each in level for up in parents.get(each, ())} - seen):
        found += level
        seen.update(level)
    return found
