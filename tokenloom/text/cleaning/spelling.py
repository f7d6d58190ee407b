"""Repeated characters, look-alike letters and typographic marks."""

from dataclasses import replace

import numpy as np

from tokenloom.text.cleaning.draft import Draft, look_up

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


def squeeze_repeats(draft: Draft, longest: int) -> Draft:
    """Digits and white space are left: 10000 is not 1000, and blank lines part paragraphs."""
    squeezable = look_up(draft.points, lambda c: not (c.isdigit() or c.isspace()), bool)
    squeezable &= ~draft.protected
    repeats = ~draft.opens_document[:-1] & squeezable
    repeats[1:] &= (draft.points[1:] == draft.points[:-1]) & squeezable[:-1]
    positions = np.arange(len(draft), dtype=np.int32)
    excess = positions - np.maximum.accumulate(positions * ~repeats) >= longest
    return draft.absorbed(excess)


def map_confusables(draft: Draft) -> Draft:
    """Only in words with a plain Latin letter, so that Russian and Greek stay as they are."""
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
