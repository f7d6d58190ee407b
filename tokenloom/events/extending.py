"""Adding a new site's codes and words to a tokenizer, with every break and id left as it was."""

from collections.abc import Sequence
from typing import TypeVar

from tokenloom.events.bins import Bins
from tokenloom.events.lookup import Lookup

Item = TypeVar("Item")


def with_new_codes(base: Bins, learned: Bins) -> Bins:
    places = {code: len(base) + place for place, code in enumerate(learned.codes)}
    places |= {code: place for place, code in enumerate(base.codes)}
    codes = sorted(places)
    chosen = [places[code] for code in codes]
    return Bins(
        codes,
        _pick(base.breaks, learned.breaks, chosen) or [],
        _pick(base.counts, learned.counts, chosen),
        _pick(base.subjects, learned.subjects, chosen),
        _pick(base.code_subjects, learned.code_subjects, chosen),
    )


def with_new_words(base: Lookup, learned: Lookup) -> Lookup:
    """A word that the base has keeps the base's counts, which describe its own training."""
    new = [len(base) + at for at, word in enumerate(learned.words) if at and not base.token(word)]
    chosen = [*range(len(base)), *new]
    counts, subjects = (
        _pick(old or (None,) * len(base), added, chosen) or []
        for old, added in ((base.counts, learned.counts), (base.subjects, learned.subjects))
    )
    words = (*base.words, *(learned.words[at - len(base)] for at in new))
    return Lookup(words, tuple(counts), tuple(subjects) if base.subjects else None)


def _pick(
    old: Sequence[Item] | None, new: Sequence[Item] | None, chosen: list[int]
) -> list[Item] | None:
    if old is None or new is None:
        return None
    both = [*old, *new]
    return [both[place] for place in chosen]
