"""Cleaning characters: Unicode forms, look-alikes, case, accents, white space and punctuation.

The last steps in this file keep two numbers from becoming one when what parted them is cleaned.
"""

import operator
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import compress
from typing import Literal

import numpy as np
import regex

from tokenloom.support.arrays import ranges
from tokenloom.text.cleaning.draft import (
    HIDDEN,
    Draft,
    look_up,
    present_points,
    to_points,
    to_text,
)
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.utf8 import lengths_of

Form = Literal["NFC", "NFD", "NFKC", "NFKD"]

_COMPOSES_BACKWARDS = regex.compile(r"\p{NFC_Quick_Check=Maybe}")
_LONG_CLUSTER = 64

# Unicode's own list of confusables is meant for comparing names: it turns "m" into "rn", "1" into
# "l" and the alpha of a protein's name into "a". These are only the letters drawn just alike.
_LOOK_ALIKES = dict(
    zip(
        "\u0430\u0441\u0435\u04bb\u0456\u0458\u043e\u0440\u0455\u0445\u0443"  # Cyrillic
        "\u0410\u0412\u0421\u0415\u041d\u0406\u0408\u041a\u041c\u041e\u0420\u0405\u0422\u0425"
        "\u03bf\u0391\u0392\u0395\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a7\u03a5\u0396",
        "acehijopsxyABCEHIJKMOPSTXoABEHIKMNOPTXYZ",
        strict=True,
    )
)
_FULL_WIDTH = {chr(point + 0xFEE0): chr(point) for point in range(128) if chr(point).isalnum()}
_TYPOGRAPHIC = {
    mark: plain
    for plain, marks in {
        "'": "\u2018\u2019\u201a\u201b\u2032\u2039\u203a",
        '"': "\u201c\u201d\u201e\u201f\u2033\xab\xbb",
        "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
        "/": "\u2044\u2215",
        "...": "\u2026",
    }.items()
    for mark in marks
}

# The marks that Latin, Greek and Cyrillic share. U+0338 is left out: it makes "=" mean "not equal".
_ACCENT = regex.compile("[\u0300-\u0337\u0339-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\ufe20-\ufe2f]")
_ZERO_WIDTH = regex.compile(r"(?=\p{Cf})\p{Default_Ignorable_Code_Point}")
# The letters and marks from Arabic to Sinhala, and of Burmese, Khmer and Mongolian.
_TAKES_JOINER = regex.compile(
    r"(?=[\p{L}\p{M}])[\u0600-\u0dff\u1000-\u109f\u1780-\u18af\ufb50-\ufdff\ufe70-\ufefc]"
)
_LINE_BREAKS = "\n\r\x85\u2028\u2029"
_CAPITAL_SIGMA = 0x3A3
_BLANK, _LINE_BREAK = 1, 2

# The kinds of character that a compatibility form turns into digits, or into their sign.
_PLAIN, _RAISED, _LOWERED, _WHOLE = 1, 2, 3, 4
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻"
_SUBSCRIPTS = "₀₁₂₃₄₅₆₇₈₉"


def clean_characters(draft: Draft, config: PreprocessConfiguration) -> Draft:
    """Lower-case, strip accents, and delete controls and punctuation, as the settings ask.

    One look-up table does it all, after the few cases that depend on a character's neighbours.
    """
    if draft.points.itemsize > 1:
        if config.remove_zero_width_chars:
            draft = _protect_joiners(draft)
        if config.lowercase:
            draft = _lower_sigmas(draft)
        if config.strip_accents:
            draft = draft.absorbed(look_up(draft.masked(), _is_accent, bool))
    if config.normalise_whitespace or not config.preserve_newlines:
        draft = _join_crlf(draft)
    return draft.translated(
        _character_rule(
            config.lowercase,
            config.strip_accents,
            config.remove_control_characters,
            config.remove_zero_width_chars,
            config.normalise_whitespace,
            config.preserve_newlines,
            config.remove_punctuation,
        )
    )


@cache
def _character_rule(
    lowercase: bool,
    strip_accents: bool,
    remove_controls: bool,
    remove_zero_width: bool,
    normalise_whitespace: bool,
    preserve_newlines: bool,
    remove_punctuation: bool,
) -> Callable[[str], str]:
    @lru_cache(1 << 15)
    def change(character: str) -> str:
        if character in _LINE_BREAKS:
            if not preserve_newlines:
                return " "
            return "\n" if normalise_whitespace else character
        if character.isspace():
            return " " if normalise_whitespace else character
        category = unicodedata.category(character)
        if is_invisible(remove_controls, remove_zero_width, character) or (
            remove_punctuation and category[0] == "P"
        ):
            return ""
        text = character.lower() if lowercase else character
        if strip_accents and category[0] == "L":
            bare, accents = _ACCENT.subn("", unicodedata.normalize("NFD", text))
            return bare if accents else text
        return text

    return change


def is_invisible(controls: bool, zero_width: bool, character: str) -> bool:
    """Tell whether a character is a control or has no width, as far as the two switches ask."""
    if unicodedata.category(character) == "Cc":
        return controls and not character.isspace()
    return zero_width and bool(_ZERO_WIDTH.match(character))


def _protect_joiners(draft: Draft) -> Draft:
    """Keep the zero-width joiners and non-joiners that are part of a word's spelling."""
    joiners = ((draft.points == 0x200C) | (draft.points == 0x200D)) & ~draft.opens_document[:-1]
    before = draft.points[np.flatnonzero(joiners) - 1]
    joiners[joiners.copy()] = look_up(before, lambda c: bool(_TAKES_JOINER.match(c)), bool)
    return draft.protecting(joiners)


def _lower_sigmas(draft: Draft) -> Draft:
    """Lower-case each capital sigma, which has another small form at the end of a word."""
    sigmas = (draft.points == _CAPITAL_SIGMA) & ~draft.protected
    if not sigmas.any():
        return draft
    # The dotted I is the one character that lower-casing makes longer.
    lowered = (text.replace("\u0130", "I").lower() for text in draft.split(draft.points))
    return replace(draft, points=np.where(sigmas, to_points("".join(lowered)), draft.points))


@lru_cache(1 << 15)
def _is_accent(character: str) -> bool:
    return bool(_ACCENT.match(character))


def _join_crlf(draft: Draft) -> Draft:
    second = np.zeros(len(draft), bool)
    second[1:] = (draft.points[:-1] == ord("\r")) & (draft.points[1:] == ord("\n"))
    return draft.absorbed(second & ~draft.opens_document[:-1])


def tidy_whitespace(draft: Draft, config: PreprocessConfiguration) -> Draft:
    """Collapse and trim white space. It runs last, since any deletion can leave some over."""
    kinds = look_up(draft.points, _whitespace_kind, np.uint8)
    dropped = np.zeros(len(draft), bool)
    if config.collapse_spaces:
        blank, inner = kinds == _BLANK, ~draft.opens_document[1:-1]
        dropped[1:] = blank[1:] & (kinds[:-1] > 0) & inner
        # That leaves the first space of a run, which goes too if a line break ends the run.
        lasts = np.flatnonzero(blank[:-1] & (kinds[1:] == _LINE_BREAK) & inner)
        if dropped[lasts].any():
            firsts = np.flatnonzero(blank & ~np.append(False, blank[:-1] & inner))
            lasts = firsts[firsts.searchsorted(lasts, "right") - 1]
        dropped[lasts] = True
    if config.trim_edges:
        texts, lengths = draft.split(draft.points), np.diff(draft.offsets)
        leading = lengths - lengths_of(list(map(str.lstrip, texts)))
        trailing = lengths - lengths_of(list(map(str.rstrip, texts)))
        dropped[ranges(draft.offsets[:-1], leading)] = True
        dropped[ranges(draft.offsets[1:] - trailing, trailing)] = True
    return draft.without(dropped)


def _whitespace_kind(character: str) -> int:
    return _LINE_BREAK if character in _LINE_BREAKS else _BLANK * character.isspace()


def normalise(draft: Draft, form: Form) -> Draft:
    """Apply a Unicode normal form.

    It works on clusters, so that each keeps its raw span: a character, and those after it that may
    join it or be reordered.
    """
    points = draft.masked()
    decomposed: Form = "NFKD" if "K" in form else "NFD"
    attached = look_up(points, partial(_attaches, decomposed), bool)
    involved = attached | look_up(points, lambda c: not unicodedata.is_normalized(form, c), bool)
    if not involved.any():
        return draft
    attached[1:] &= points[:-1] != ord(HIDDEN)
    continues = np.append(attached, False) & ~draft.opens_document
    involved |= continues[1:]
    starts = np.flatnonzero(involved & ~continues[:-1])
    ends = np.flatnonzero(involved & ~continues[1:]) + 1

    before = to_text(np.insert(points[involved], np.cumsum(ends - starts)[:-1], ord(HIDDEN)))
    ordered = _in_order(before, decomposed) if (ends - starts).max() > _LONG_CLUSTER else before
    clusters = unicodedata.normalize(form, ordered).split(HIDDEN)
    differs = list(map(operator.ne, clusters, before.split(HIDDEN)))
    return draft.spliced(starts[differs], ends[differs], list(compress(clusters, differs)))


def _attaches(decomposed: Form, character: str) -> bool:
    first = unicodedata.normalize(decomposed, character)[0]
    return bool(unicodedata.combining(first) or _COMPOSES_BACKWARDS.match(first))


def _in_order(text: str, decomposed: Form) -> str:
    """Decompose the text and sort its combining marks. Python's own sort of them is quadratic."""
    parts = {
        point: unicodedata.normalize(decomposed, chr(point))
        for point in present_points(to_points(text))
    }
    points = to_points(text.translate(parts))
    classes = look_up(points, unicodedata.combining, np.uint8)
    return to_text(points[np.lexsort((classes, np.cumsum(classes == 0)))])


def squeeze_repeats(draft: Draft, longest: int) -> Draft:
    """Cut each run of one character to `longest`.

    Digits and white space are left: 10000 is not 1000, and blank lines separate paragraphs.
    """
    squeezable = look_up(draft.points, lambda c: not (c.isdigit() or c.isspace()), bool)
    squeezable &= ~draft.protected
    repeats = ~draft.opens_document[:-1] & squeezable
    repeats[1:] &= (draft.points[1:] == draft.points[:-1]) & squeezable[:-1]
    positions = np.arange(len(draft), dtype=np.int32)
    excess = positions - np.maximum.accumulate(positions * ~repeats) >= longest
    return draft.absorbed(excess)


def map_confusables(draft: Draft) -> Draft:
    """Replace look-alikes of Latin letters, in words with a Latin letter, so not in Russian."""
    draft = draft.translated(lambda c: _FULL_WIDTH.get(c, c))
    points = draft.masked()
    latin = look_up(points, lambda c: ord(_LOOK_ALIKES.get(c, "\0")), np.uint8)
    if not latin.any():
        return draft
    words = np.cumsum(~look_up(points, str.isalpha, bool) | draft.opens_document[:-1])
    mixed = np.zeros(words[-1] + 1, bool)
    mixed[words[look_up(points, lambda c: c.isascii() and c.isalpha(), bool)]] = True
    return replace(draft, points=np.where(mixed[words] & (latin > 0), latin, draft.points))


def map_typographic_marks(draft: Draft) -> Draft:
    return draft.translated(lambda c: _TYPOGRAPHIC.get(c, c))


def keep_numbers_apart(draft: Draft, config: PreprocessConfiguration) -> Draft:
    """Put a space between two digits where something was deleted, or is invisible and will be.

    >>> draft = keep_numbers_apart(Draft.of(["5\\x0010 mg"]), PreprocessConfiguration())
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
    left = look_up(points, partial(_number_kind, -1), np.uint8)[:-1]
    right = look_up(points, partial(_number_kind, 0), np.uint8)[1:]
    joins = (left > 0) & (right > 0) & ((left != right) | (right == _WHOLE))
    at = np.flatnonzero(joins & ~draft.opens_document[1:-1])
    marks = np.where((left[at] == _PLAIN) & (right[at] == _RAISED), "^", " ")
    texts = np.char.add(marks, points[at + 1].astype(np.uint32).view("U1")).tolist()
    return draft.spliced(at + 1, at + 2, texts)


@lru_cache(1 << 15)
def _number_kind(edge: int, character: str) -> int:
    """Tell what kind of number a character has at its start (`edge` 0) or end (-1), if any."""
    if character.isdecimal():
        return _PLAIN
    if character in _SUPERSCRIPTS:
        return _RAISED
    if character in _SUBSCRIPTS:
        return _LOWERED
    return _WHOLE * unicodedata.normalize("NFKD", character)[edge].isdecimal()
