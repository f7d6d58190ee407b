"""Whether a line or sentence reads from left to right, or from right to left.

A browser goes by the first letter, which is wrong for a Hebrew line that opens with a drug's Latin
name. This goes by the share of words.
"""

import regex

_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
# Under a half, since Hebrew and Arabic notes are full of Latin names, and the reverse is rare.
_LEAST_SHARE = 0.4


def direction(text: str, around: str = "ltr") -> str:
    """Give "ltr" or "rtl". A text with no letters follows what is `around` it.

    Amid right-to-left text, one such word at either end is enough, as in a drug's order.

    >>> direction("Aspirin פעם ביום"), direction("Seen by Dr. כהן today"), direction("120", "rtl")
    ('rtl', 'ltr', 'rtl')
    >>> direction("Cefazolin 1 g IV TID לשבוע", "rtl"), direction("Seen by Dr. כהן today", "rtl")
    ('rtl', 'ltr')
    """
    if not (words := _WORD.findall(text)):
        return around
    leftward = [bool(_RIGHT_TO_LEFT.match(word)) for word in words]
    by_its_ends = around == "rtl" and (leftward[0] or leftward[-1])
    return "rtl" if by_its_ends or sum(leftward) >= _LEAST_SHARE * len(words) else "ltr"


def directed_lines(text: str) -> list[tuple[str, str]]:
    """Split a text into its lines, each after its direction."""
    whole = direction(text)
    return [(direction(line, whole), line) for line in text.splitlines()]
