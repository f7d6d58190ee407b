"""The section of `tokenizer.yaml` that says how many subjects each word, code and bin rests on.

Each list is one string, because cocoa refuses a file of more than 10,000 YAML nodes.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tokenloom.events.bins import WITHHELD
from tokenloom.events.learned import Learned
from tokenloom.events.tokenizer_sections import Sections
from tokenloom.support.errors import TokenloomError

_UNKNOWN = "-"
_COUNT = re.compile(rf"[0-9]{{1,18}}|{_UNKNOWN}")


def subjects_section(learned: Learned) -> str:
    """Words go by token, codes in byte order, and bins by code and then number."""
    bins, words = learned.bins, learned.lookup.subjects
    if words is None or bins.subjects is None or bins.code_subjects is None:
        return ""
    by_bin = chain.from_iterable(each.tolist() for each in bins.subjects)
    lists = {"words": _spell(words), "codes": _spell(bins.code_subjects), "bins": _spell(by_bin)}
    return "subjects:\n" + "".join(f'  {name}: "{text}"\n' for name, text in lists.items())


def with_subjects(learned: Learned, sections: Sections) -> Learned:
    if "subjects" not in sections.tables:
        return learned
    ends = np.cumsum([len(breaks) + 1 for breaks in learned.bins.breaks], dtype=np.int64)
    words = _read(sections, "words", len(learned.lookup)).tolist()
    bins = replace(
        learned.bins,
        subjects=np.split(_read(sections, "bins", int(ends.max(initial=0))), ends)[:-1],
        code_subjects=_read(sections, "codes", len(learned.bins)).tolist(),
    )
    subjects = tuple(None if count == WITHHELD else count for count in words)
    return replace(learned, bins=bins, lookup=replace(learned.lookup, subjects=subjects))


def _spell(counts: Iterable[int | None]) -> str:
    return " ".join(_UNKNOWN if count in (None, WITHHELD) else str(count) for count in counts)


def _read(sections: Sections, name: str, size: int) -> NDArray[np.int64]:
    entry = sections.tables["subjects"].get(name)
    if entry is None:
        raise TokenloomError(f'{sections.origin}: subjects lacks "{name}". Remove all of subjects.')
    counts = str(entry.value).split()
    if len(counts) != size or not all(map(_COUNT.fullmatch, counts)):
        raise sections.error(
            entry, f"must hold {size:,} counts; after an edit, remove all of subjects"
        )
    return np.array([WITHHELD if count == _UNKNOWN else int(count) for count in counts], np.int64)
