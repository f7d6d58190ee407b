"""Unicode normalisation that knows which characters became which."""

import operator
import unicodedata
from functools import partial
from itertools import compress
from typing import Literal

import numpy as np
import regex

from tokenloom.text.cleaning.draft import HIDDEN, Draft, decode, distinct, encode, look_up

Form = Literal["NFC", "NFD", "NFKC", "NFKD"]

_COMPOSES_BACKWARDS = regex.compile(r"\p{NFC_Quick_Check=Maybe}")
_LONG_CLUSTER = 64


def normalise(draft: Draft, form: Form) -> Draft:
    """Works on clusters: a character, and those after it that may join it or change places."""
    points = draft.masked()
    apart: Form = "NFKD" if "K" in form else "NFD"
    attached = look_up(points, partial(_attaches, apart), bool)
    involved = attached | look_up(points, lambda c: not unicodedata.is_normalized(form, c), bool)
    if not involved.any():
        return draft
    attached[1:] &= points[:-1] != ord(HIDDEN)
    continues = np.append(attached, False) & ~draft.opens_document
    involved |= continues[1:]
    starts = np.flatnonzero(involved & ~continues[:-1])
    ends = np.flatnonzero(involved & ~continues[1:]) + 1

    before = decode(np.insert(points[involved], np.cumsum(ends - starts)[:-1], ord(HIDDEN)))
    ordered = _in_order(before, apart) if (ends - starts).max() > _LONG_CLUSTER else before
    clusters = unicodedata.normalize(form, ordered).split(HIDDEN)
    differs = list(map(operator.ne, clusters, before.split(HIDDEN)))
    return draft.spliced(starts[differs], ends[differs], list(compress(clusters, differs)))


def _attaches(apart: Form, character: str) -> bool:
    first = unicodedata.normalize(apart, character)[0]
    return bool(unicodedata.combining(first) or _COMPOSES_BACKWARDS.match(first))


def _in_order(text: str, apart: Form) -> str:
    """Decomposed, with marks in canonical order. Python's own sort of them is quadratic."""
    parts = {point: unicodedata.normalize(apart, chr(point)) for point in distinct(encode(text))}
    points = encode(text.translate(parts))
    classes = look_up(points, unicodedata.combining, np.uint8)
    return decode(points[np.lexsort((classes, np.cumsum(classes == 0)))])
