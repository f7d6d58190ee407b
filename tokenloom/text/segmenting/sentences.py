"""Finding where sentences and paragraphs start and end.

A sentence starts after a stop (see `stops`), with each paragraph and list item, and in a clinical
note with each line that the writer began.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tokenloom.support.arrays import Ints, Mask, Ragged, offsets_of, totals
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.segmenting.layout import BLANK_LINE, SPACE, Layout, is_among
from tokenloom.text.segmenting.short_forms import LOWER, UPPER, leads_on, opens
from tokenloom.text.segmenting.stops import after_stops, by_sentencex
from tokenloom.text.utf8 import in_code_points, lengths_of, matches, strings_between

# Chinese and Korean have no short forms of their own, and their notes borrow the English ones.
_OWN_RULES = ("en", "ko", "zh")

# Text that was wrapped has lines of about these many characters.
_NARROWEST, _USUAL, _WIDEST = 28, 50, 135
# A line is full if the next word would take it past this share of its paragraph's widest.
_FULL = 0.8

_BULLETS = "-*+•◦▪‣·\u2013"
_NUMBER = r"\(?(?:\d{1,2}|[A-Za-z])[.)]"
_LONGEST_NUMBER = len("(10)")
_LETTER = f"[{UPPER}{LOWER}]"
_CLINICAL_ITEM = rf"^(?:[{_BULLETS}#]+(?:\s|{_LETTER})|#\d*[.)]|\[[ xX]?\]|\([-+]\))"
_LABEL = rf"^{_LETTER}[\w/&()'#-]*(?: [\w/&()'#-]+){{0,4}} ?:(?:\s|{_LETTER})"
# After a full line, only a label that prose would not have: "Abd:" or "CHIEF COMPLAINT:".
_PLAIN_LABEL = rf"^[{UPPER}][\w/&-]*(?: [{UPPER}][\w/&-]*){{0,2}}:\s"


class Sentences(NamedTuple):
    """Positions in each text. No sentence starts or ends with white space."""

    starts: Ragged
    ends: Ragged
    paragraph_starts: Ragged  # each is a sentence's start too


def find_sentences(texts: Sequence[str], config: PreprocessConfiguration) -> Sentences:
    """Find each text's sentences and paragraphs.

    >>> found = find_sentences(["Pt. is well. Take 5 mg. Go home."], PreprocessConfiguration())
    >>> found.starts.values.tolist(), found.ends.values.tolist()
    ([0, 13, 24], [12, 23, 32])
    """
    # No rule looks past a blank line, so the texts cannot affect each other.
    layout = Layout.of(texts)
    if not len(layout.edges):
        nothing = Ragged(np.zeros(0, np.int64), np.zeros(len(texts) + 1, np.int64))
        return Sentences(nothing, nothing, nothing)
    language, added = config.sentence_language, config.sentence_short_forms
    clinical = config.cleaning_profile == "clinical"
    if language in _OWN_RULES:
        words, inner = after_stops(layout, added, clinical)
    else:
        words, inner = by_sentencex(layout, language, added)
    opens = layout.opens_paragraph.copy()
    opens[words] = True
    if clinical:
        opens[_unwrapped_lines(layout)] = True
    items, numbers = _list_items(layout, opens)
    opens[numbers + 1] = False  # the stop of "1." ends nothing
    opens[items] = True

    firsts = np.flatnonzero(opens)
    starts, ends = layout.starts[firsts[:-1]], layout.ends[firsts[1:] - 1]
    if len(inner):
        starts, ends = (np.sort(np.concatenate((edges, inner))) for edges in (starts, ends))
    origins = offsets_of(lengths_of(texts) + len(BLANK_LINE))

    def within_texts(positions: Ints) -> Ragged:
        joined = in_code_points(layout.utf8, positions)
        offsets = joined.searchsorted(origins)
        return Ragged(Ragged(joined, offsets).shifted(-origins), offsets)

    return Sentences(*map(within_texts, (starts, ends, layout.paragraph_starts)))


def _list_items(layout: Layout, opens_sentence: Mask) -> tuple[Ints, Ints]:
    """Find the words that mark a list's items, and those among them that are numbers or letters.

    A number counts at the start of a line or a sentence, or after a colon. Unless it opens both a
    line and a sentence, it must be one of a series, since prose may be wrapped before "3." too.
    """
    utf8, starts, ends = layout.utf8, layout.starts, layout.ends
    may_open = opens_sentence | layout.opens_line
    colons = layout.find(":")
    may_open[layout.word_at(colons[utf8[colons + 1] <= SPACE] + 1)] = True
    short = np.flatnonzero(may_open[:-1] & ~layout.opens_line[1:])
    short = short[ends[short] - starts[short] <= _LONGEST_NUMBER]
    lasts = utf8[ends[short] - 1]
    is_numbered = (lasts == ord(".")) | (lasts == ord(")"))
    bullets = short[~is_numbered & layout.opens_line[short]]
    bullets = bullets[is_among(layout.words(bullets), " ".join(_BULLETS))]

    numbers = short[is_numbered]
    numbers = numbers[layout.matches(numbers, f"^{_NUMBER}$")]
    last, tens = (utf8[ends[numbers] - back].astype(np.int64) for back in (2, 3))
    is_digit = last <= ord("9")
    tens = np.where((tens >= ord("0")) & (tens <= ord("9")), tens & 15, 0)
    values = np.where(is_digit, 10 * tens + (last & 15), last & 31)
    in_series = values == 1
    paragraphs = layout.paragraph_starts.searchsorted(starts[numbers], "right")
    for kind in map(np.flatnonzero, (is_digit, ~is_digit)):
        goes_on = (np.diff(values[kind]) == 1) & (np.diff(paragraphs[kind]) == 0)
        in_series[kind[1:]] |= goes_on
        in_series[kind[:-1]] |= goes_on
    before = np.maximum(numbers - 1, 0)
    in_series &= ~leads_on(layout.words(before)) | (values > 1)
    begins_line = layout.opens_line[numbers]
    # "Pain: 3. Slept well." has no list, and neither has a decimal number that came apart.
    in_line = in_series & ~layout.matches(before, r"\d\.$")
    in_line &= opens_sentence[numbers] | (values == 1)
    is_item = np.where(begins_line, in_series | opens_sentence[numbers], in_line)
    return np.concatenate([bullets, numbers[begins_line & is_item]]), numbers[is_item]


def _unwrapped_lines(layout: Layout) -> Ints:
    """Find the first word of each line that the writer began, rather than a wrapping editor.

    A line break is a wrap if the line before it is full. Headers, labels and bullets overrule that.
    """
    firsts = np.flatnonzero(layout.opens_line)
    firsts, lasts = firsts[:-1], firsts[1:] - 1
    starts, first_ends, ends = (
        in_code_points(layout.utf8, edges)
        for edges in (layout.starts[firsts], layout.ends[firsts], layout.ends[lasts])
    )
    lengths, opens_paragraph = ends - starts, layout.opens_paragraph[firsts]
    paragraphs = np.cumsum(opens_paragraph) - 1
    widths = np.maximum.reduceat(lengths, np.flatnonzero(opens_paragraph))[paragraphs]
    lines = strings_between(layout.utf8, np.append(layout.starts[firsts], len(layout.utf8)))
    last_words = layout.words(lasts)
    has_stop = matches(lines, r"[^.\s]{2}[.!?][\"')\]]?\s")
    in_prose = (totals(paragraphs, has_stop.astype(np.int64), len(lines)) > 0)[paragraphs]

    # From here on, each array has an element for each line break.
    before, after, width = slice(None, -1), lines[1:], widths[:-1]
    is_full = lengths[before] + 1 + (first_ends - starts)[1:] > _FULL * np.minimum(width, _WIDEST)
    is_full &= lengths[before] <= _WIDEST
    in_small_letters = matches(after, f"^[{LOWER}]")
    # Masking names leaves wrapped lines ragged, so small letters after a long line go on with it.
    is_wrap = in_small_letters & (lengths[before] >= _USUAL - 10)
    is_wrap |= is_full & in_small_letters & (width >= _NARROWEST) & in_prose[before]
    is_prose = (width >= _USUAL - 10) & in_prose[before] & ~opens(layout.words(firsts[1:]))
    in_capitals = ~matches(lines, f"[{LOWER}]")
    is_wrap |= is_full & (is_prose | ((width >= _USUAL) & in_prose[before] & in_capitals[before]))
    has_label = matches(lines, _LABEL)
    is_label = matches(after, _PLAIN_LABEL) | (has_label[1:] & (has_label[before] | ~is_full))
    is_wrap &= ~is_label
    is_wrap &= ~np.asarray(pc.ends_with(last_words, ":"), np.bool_)[before] | in_small_letters

    # "vitamin A" may end a line, and a sentence may not end with "a".
    is_unfinished = leads_on(last_words) & ~is_among(last_words, "A AS OR")
    is_wrap |= (is_unfinished | matches(last_words, ",$"))[before] & ~is_label
    return firsts[1:][~is_wrap | matches(after, _CLINICAL_ITEM)]
