"""The last steps: case, accents, invisible characters, white space and punctuation."""

import unicodedata
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import regex

from tokenloom.support.arrays import ranges
from tokenloom.text.cleaning.draft import Draft, encode, look_up
from tokenloom.text.config import PreprocessConfiguration

# The marks that Latin, Greek and Cyrillic share. U+0338 is left out: it makes "=" mean "not equal".
_ACCENT = regex.compile("[\u0300-\u0337\u0339-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\ufe20-\ufe2f]")
_ZERO_WIDTH = regex.compile(r"(?=\p{Cf})\p{Default_Ignorable_Code_Point}")
_LINE_BREAKS = "\n\r\x85\u2028\u2029"
_CAPITAL_SIGMA = 0x3A3
_BLANK, _LINE_BREAK = 1, 2


def clean_characters(draft: Draft, config: PreprocessConfiguration) -> Draft:
    """One table does all these steps. Only three things depend on a character's neighbours."""
    if draft.points.itemsize > 1:
        if config.lowercase:
            draft = _lower_sigmas(draft)
        if config.strip_accents:
            draft = _absorb_accents(draft)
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
        if (
            (remove_controls and category == "Cc")
            or (remove_zero_width and _ZERO_WIDTH.match(character))
            or (remove_punctuation and category[0] == "P")
        ):
            return ""
        text = character.lower() if lowercase else character
        if strip_accents and category[0] == "L":
            bare, accents = _ACCENT.subn("", unicodedata.normalize("NFD", text))
            return bare if accents else text
        return text

    return change


def _lower_sigmas(draft: Draft) -> Draft:
    """A capital sigma has two small forms, chosen by its place in the word."""
    sigmas = (draft.points == _CAPITAL_SIGMA) & ~draft.protected
    if not sigmas.any():
        return draft
    # The dotted I is the one character that lower-casing makes longer.
    lowered = (text.replace("\u0130", "I").lower() for text in draft.split(draft.points))
    return replace(draft, points=np.where(sigmas, encode("".join(lowered)), draft.points))


def _absorb_accents(draft: Draft) -> Draft:
    return draft.absorbed(look_up(draft.masked(), _is_accent, bool))


@lru_cache(1 << 15)
def _is_accent(character: str) -> bool:
    return bool(_ACCENT.match(character))


def _join_crlf(draft: Draft) -> Draft:
    second = np.zeros(len(draft), bool)
    second[1:] = (draft.points[:-1] == ord("\r")) & (draft.points[1:] == ord("\n"))
    return draft.absorbed(second & ~draft.opens_document[:-1])


def tidy_whitespace(draft: Draft, config: PreprocessConfiguration) -> Draft:
    """Comes after every deletion, since each can leave spaces side by side or at an edge."""
    kinds = look_up(draft.points, _whitespace_kind, np.uint8)
    dropped = np.zeros(len(draft), bool)
    opens = draft.opens_document
    if config.collapse_spaces:
        blank = kinds == _BLANK
        firsts, ends = draft.runs(blank)
        line_break = np.append(kinds == _LINE_BREAK, False)
        beside_break = (line_break[firsts - 1] & ~opens[firsts]) | (line_break[ends] & ~opens[ends])
        dropped = blank
        dropped[firsts] = beside_break
    if config.trim_edges:
        # The ends of the whole text stand in where a document has nothing but white space.
        solid = np.concatenate([[-1], np.flatnonzero(kinds == 0), [len(draft)]])
        starts, ends = draft.offsets[:-1], draft.offsets[1:]
        first = np.minimum(solid[solid.searchsorted(starts)], ends)
        last = np.maximum(solid[solid.searchsorted(ends) - 1] + 1, starts)
        dropped[ranges(starts, first - starts)] = True
        dropped[ranges(last, ends - last)] = True
    return draft.without(dropped)


def _whitespace_kind(character: str) -> int:
    return _LINE_BREAK if character in _LINE_BREAKS else _BLANK * character.isspace()
