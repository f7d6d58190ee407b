"""Keeping two numbers from becoming one when a step deletes or rewrites what told them apart."""

import unicodedata
from functools import lru_cache, partial

import numpy as np

from tokenloom.text.cleaning.characters import is_invisible
from tokenloom.text.cleaning.draft import Draft, look_up
from tokenloom.text.config import PreprocessConfiguration

# The kinds of character that a compatibility form turns into digits, or into their sign.
_PLAIN, _RAISED, _LOWERED, _WHOLE = 1, 2, 3, 4
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻"
_SUBSCRIPTS = "₀₁₂₃₄₅₆₇₈₉"


def keep_apart(draft: Draft, config: PreprocessConfiguration) -> Draft:
    """Put a space between two digits where something was deleted, or is invisible and will be.

    >>> draft = keep_apart(Draft.of(["5\\x0010 mg"]), PreprocessConfiguration())
    >>> draft.split(draft.points)
    ['5 10 mg']
    """
    if _may_have_invisibles(draft):
        invisible = partial(
            is_invisible, config.remove_control_characters, config.remove_zero_width_chars
        )
        dropped = look_up(draft.points, invisible, bool) & ~draft.protected
        firsts, ends = draft.runs(dropped)
        inner = ~draft.opens_document[firsts] & ~draft.opens_document[ends]
        firsts, ends = firsts[inner], ends[inner]
        is_digit = look_up(draft.masked(), str.isdecimal, bool)
        between = is_digit[firsts - 1] & is_digit[ends]
        draft = draft.spliced(firsts[between], ends[between], [" "] * int(between.sum()))

    after = np.flatnonzero(draft.starts[1:] > draft.ends[:-1]) + 1
    after = after[~draft.opens_document[after]]
    for side in (0, 1) if len(after) else ():
        digits = look_up(draft.points[after - side], str.isdecimal, bool)
        after = after[digits & ~draft.protected[after - side]]
    if not len(after):
        return draft
    return Draft(
        np.insert(draft.points, after, ord(" ")),
        np.insert(draft.starts, after, draft.ends[after - 1]),
        np.insert(draft.ends, after, draft.starts[after]),
        np.insert(draft.protected, after, False),
        draft.raw_offsets,
    )


def _may_have_invisibles(draft: Draft) -> bool:
    """Tell whether a character that is not plain ASCII follows a digit. Few texts have one."""
    following = draft.points[1:]
    unusual = (following > ord("~")) | ((following < ord(" ")) & (following != ord("\n")))
    return bool(look_up(draft.points[:-1][unusual], str.isdecimal, bool).any())


def mark_exponents(draft: Draft) -> Draft:
    """Part the numbers that NFKC would join: 10⁵ will give 10^5, and 1½ will give 1 1/2."""
    points = draft.masked()
    left = look_up(points, partial(_kind, -1), np.uint8)[:-1]
    right = look_up(points, partial(_kind, 0), np.uint8)[1:]
    joins = (left > 0) & (right > 0) & ((left != right) | (right == _WHOLE))
    at = np.flatnonzero(joins & ~draft.opens_document[1:-1])
    marks = np.where((left[at] == _PLAIN) & (right[at] == _RAISED), "^", " ")
    texts = np.char.add(marks, points[at + 1].astype(np.uint32).view("U1")).tolist()
    return draft.spliced(at + 1, at + 2, texts)


@lru_cache(1 << 15)
def _kind(edge: int, character: str) -> int:
    """Tell what kind of number a character has at its start (`edge` 0) or end (-1), if any."""
    if character.isdecimal():
        return _PLAIN
    if character in _SUPERSCRIPTS:
        return _RAISED
    if character in _SUBSCRIPTS:
        return _LOWERED
    return _WHOLE * unicodedata.normalize("NFKD", character)[edge].isdecimal()
