"""Finding where sentences and paragraphs start and end.

A sentence starts after a stop (`stops`, or `other_languages`), at some line breaks (`lines`), and
with each paragraph.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenloom.support.arrays import Ints, Ragged, offsets_of
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.segmenting.layout import BLANK_LINE, Layout
from tokenloom.text.segmenting.lines import list_items, unwrapped_lines
from tokenloom.text.segmenting.other_languages import by_sentencex
from tokenloom.text.segmenting.stops import after_stops
from tokenloom.text.segmenting.utf8 import in_code_points

# Chinese and Korean have no short forms of their own, and their notes borrow the English ones.
_OWN_RULES = ("en", "ko", "zh")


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
        opens[unwrapped_lines(layout)] = True
    items, numbers = list_items(layout, opens)
    opens[numbers + 1] = False  # the stop of "1." ends nothing
    opens[items] = True

    firsts = np.flatnonzero(opens)
    starts, ends = layout.starts[firsts[:-1]], layout.ends[firsts[1:] - 1]
    if len(inner):
        starts, ends = (np.sort(np.concatenate((edges, inner))) for edges in (starts, ends))
    origins = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)) + len(BLANK_LINE))

    def within_texts(positions: Ints) -> Ragged:
        joined = in_code_points(layout.utf8, positions)
        offsets = joined.searchsorted(origins)
        return Ragged(Ragged(joined, offsets).shifted(-origins), offsets)

    return Sentences(*map(within_texts, (starts, ends, layout.paragraph_starts)))
