"""Finding the sentences that follow a stop: a full stop, a question mark or the like.

English, Chinese and Korean have the rules in this file. Each is applied to all the stops of a batch
at once, so threads can run them side by side. Other languages go to the sentencex library.
"""

from functools import cache
from itertools import accumulate, chain, pairwise, repeat

import numpy as np
import sentencex

from tokenloom.support.arrays import Ints, Mask, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.segmenting.layout import LINE_FEED, SPACE, Layout
from tokenloom.text.segmenting.short_forms import Ends, end_sentences, rules_of
from tokenloom.text.utf8 import (
    Bytes,
    character_sizes,
    in_bytes,
    is_ascii,
    matches,
    space_mask,
    strings_between,
    strings_in_spans,
)

# A bracket or quotation of more bytes is taken for one that was never closed.
_LONGEST_ENCLOSED = 400
_NESTING = 3
_MOST_CLOSERS = 4

# Those of Chinese, Japanese, the Indic scripts, Arabic, Armenian, Ethiopic, Burmese and Khmer.
_WIDE_STOPS = "\u3002\uff01\uff1f\uff61\uff0e\u0964\u0965\u061f\u06d4\u0589\u1362\u1367\u104b\u17d4"
_OPENING = "([\u201c\u300c\u300e\uff08"
_CLOSING = ")]\u201d\u300d\u300f\uff09"
_AFTER_STOP = _CLOSING + "\"'\u2019\xbb*_.!?" + _WIDE_STOPS
STOP = ord(".")

# sentencex takes quadratic time over quotes, brackets and lists, so it sees this much at most.
WINDOW = 3000
# A break this near the end of a window is left to the next, which sees what follows it.
_MARGIN = 400


@cache
def _bytes_of(characters: bytes) -> Mask:
    return np.isin(np.arange(256), list(characters))


_IS_STOP = _bytes_of(b".!?")
_IS_DIGIT = _bytes_of(b"0123456789")
_IS_SMALL = _bytes_of(bytes(range(ord("a"), ord("z") + 1)))
_IS_CAPITAL = _bytes_of(bytes(range(ord("A"), ord("Z") + 1)))
_GOES_ON = _bytes_of(b",;:)]")
_BEFORE_QUOTATION = _bytes_of(b"([{:=-" + bytes(range(SPACE + 1)))
_LEADS_CJK = _bytes_of(bytes(range(0xE3, 0xEE)))


def after_stops(layout: Layout, added: tuple[str, ...], clinical: bool) -> tuple[Ints, Ints]:
    """Find the words that open a sentence after a stop, and the positions inside words that do.

    `added` has the user's short forms.
    """
    utf8 = layout.utf8
    stops = layout.find(".!?" + _WIDE_STOPS)
    ends = _past_closers(utf8, stops)
    # Of a run of stops, only the last counts.
    is_last = np.append(stops[1:] >= ends[:-1], True)[: len(stops)]
    stops, ends = stops[is_last], ends[is_last]
    words = layout.word_at(stops)
    spaced = ends == layout.ends[words]

    inner = ~spaced
    inner[inner] = _ends_unspaced(layout, stops[inner], ends[inner], words[inner], added, clinical)
    spaced &= ~layout.opens_paragraph[words + 1]
    spaced[spaced] = _ends_spaced(layout, stops[spaced], words[spaced], added)
    ends[spaced] = layout.starts[words[spaced] + 1]
    outside = ~_are_enclosed(layout, ends)
    return words[spaced & outside] + 1, ends[inner & outside]


def _past_closers(utf8: Bytes, stops: Ints) -> Ints:
    """Find the end of each stop, with the brackets, quotes and further stops that follow it."""
    ends = stops + character_sizes(utf8[stops])
    going = np.flatnonzero(utf8[ends] > SPACE)
    for _ in range(_MOST_CLOSERS):
        going = going[_is_one_of(utf8, ends[going], _AFTER_STOP)]
        ends[going] += character_sizes(utf8[ends[going]])
    return ends


def _is_one_of(utf8: Bytes, positions: Ints, characters: str) -> Mask:
    """Flag the positions at which one of these characters, of up to three bytes, begins."""
    leads = utf8[positions]
    found: Mask = _bytes_of(characters.encode("ascii", "ignore"))[leads]
    if not is_ascii(leads):
        wide = positions[leads >= 0x80]
        codes = utf8[wide[:, None] + np.arange(3)] @ [1 << 16, 1 << 8, 1]
        codes[codes < 0xE00000] >>= 8
        found[leads >= 0x80] = np.isin(codes, [int.from_bytes(c.encode()) for c in characters])
    return found


def _ends_spaced(layout: Layout, stops: Ints, words: Ints, added: tuple[str, ...]) -> Mask:
    """Flag those of these stops, each at the end of its word, that end a sentence."""
    utf8, starts = layout.utf8, layout.starts
    marks, following = utf8[stops], utf8[starts[words + 1]]
    is_bare = stops + 1 == layout.ends[words]
    is_dots = (marks == STOP) & (utf8[stops - 1] == STOP)
    ends: Mask = ~_GOES_ON[following]
    # "Wait... then" goes on, and so do "(etc.) and" and `"Stop!" she said`.
    ends &= ~(_IS_SMALL[following] & (is_dots | ~is_bare) & (marks < 0x80))
    # So does a stop before another on its own, as in ". . .", but not before ".5 mg".
    ends &= ~(_IS_STOP[following] & (following == marks) & ~_IS_DIGIT[utf8[starts[words + 1] + 1]])
    # A question mark before a diagnosis means "perhaps".
    before = utf8[layout.ends[words - 1] - 1]
    is_prefix = layout.opens_line[words] | _IS_STOP[before] | _GOES_ON[before]
    ends &= ~((marks == ord("?")) & (stops == starts[words]) & is_prefix)

    dotted = np.flatnonzero(ends & (marks == STOP) & is_bare & ~is_dots)
    rules = rules_of(layout.words(words[dotted]), True, added)
    short = dotted[rules != Ends.ALWAYS]
    ends[short] = end_sentences(layout, words[short], rules[rules != Ends.ALWAYS])
    return ends


def _ends_unspaced(
    layout: Layout, stops: Ints, ends: Ints, words: Ints, added: tuple[str, ...], clinical: bool
) -> Mask:
    """Flag those of these stops, each inside a word, that end a sentence.

    Chinese needs no space after a sentence, but `p.Arg117His` and `a?b=1` hold no break.
    """
    utf8 = layout.utf8

    def at(positions: Ints) -> Bytes:
        return utf8.take(positions, mode="wrap")

    # The full-width stop is also a decimal point, after a full-width digit or a plain one.
    after_digit = _IS_DIGIT[at(stops - 1)] | (at(stops - 3) == 0xEF)
    found: Mask = (at(stops) >= 0x80) & ~(_is_one_of(utf8, stops, "\uff0e") & after_digit)
    found |= _LEADS_CJK[at(stops - 3)] & (at(stops - 1) >= 0x80) & _LEADS_CJK[at(ends)]
    if clinical:  # a space is often forgotten: "98% RA.Lungs clear"
        capitalised = _IS_CAPITAL[at(ends)] & _IS_SMALL[at(ends + 1)]
        typed = np.flatnonzero(capitalised & (at(stops) < 0x80) & (stops > layout.starts[words]))
        typed = typed[np.diff(words[typed], prepend=-1) > 0]  # a dotted name is no prose
        edges = np.column_stack((layout.starts[words[typed]], stops[typed] + 1)).ravel()
        heads = strings_in_spans(utf8, edges)
        rules = rules_of(heads, True, added)
        is_label = matches(heads, r"^\W*\d+\.$|[:(.][a-z]\.$")
        found[typed] = np.isin(rules, (Ends.ALWAYS, Ends.BEFORE_CAPITAL)) & ~is_label
    return found


def _are_enclosed(layout: Layout, positions: Ints) -> Mask:
    """Flag those of these sorted positions that lie inside a short bracket or quotation."""
    brackets = layout.find(_OPENING + _CLOSING)
    pairs = [_pairs(layout, brackets, _is_one_of(layout.utf8, brackets, _OPENING))]
    pairs.append(_quotations(layout))
    opens, closes = (np.concatenate(side) for side in zip(*pairs, strict=True))
    # There are fewer pairs than positions, so it is they that are searched for.
    opened, closed = (
        np.bincount(positions.searchsorted(side, "right"), minlength=len(positions) + 1)
        for side in (opens, closes)
    )
    inside: Mask = np.cumsum(opened - closed)[:-1] > 0
    return inside


def _quotations(layout: Layout) -> tuple[Ints, Ints]:
    """Pair the straight quotes. Only one that begins a word opens, so an inch mark never does."""
    quotes = layout.find('"')
    opens = _BEFORE_QUOTATION[layout.utf8[quotes - 1]] & (layout.utf8[quotes + 1] > SPACE)
    return _pairs(layout, quotes, opens)


def _pairs(layout: Layout, marks: Ints, opens: Mask) -> tuple[Ints, Ints]:
    """Pair opening marks with closing ones nearby in their paragraph, the innermost first."""
    paragraphs = layout.paragraph_starts.searchsorted(marks, "right")
    firsts, lasts = [], []
    for _ in range(_NESTING):
        near = (np.diff(paragraphs) == 0) & (np.diff(marks) <= _LONGEST_ENCLOSED)
        paired = np.flatnonzero(opens[:-1] & ~opens[1:] & near)
        firsts.append(marks[paired])
        lasts.append(marks[paired + 1])
        left = np.ones(len(marks), np.bool_)
        left[paired] = left[paired + 1] = False
        marks, opens, paragraphs = marks[left], opens[left], paragraphs[left]
    return np.concatenate(firsts), np.concatenate(lasts)


def by_sentencex(layout: Layout, language: str, added: tuple[str, ...]) -> tuple[Ints, Ints]:
    """Find what `after_stops` does, by the rules that sentencex has for another language."""
    utf8 = layout.utf8.copy()
    # sentencex would take all that lies between two inch marks for a quotation.
    paired = np.concatenate(_quotations(layout))
    quotes = np.setdiff1d(layout.find('"'), paired, assume_unique=True)
    utf8[quotes[utf8[quotes - 1] - np.uint8(ord("0")) < 10]] = ord("%")
    # Each run of white space is squeezed to one space or line feed. That makes all line ends
    # alike, and sentencex panics on some white space outside ASCII.
    kept = ~space_mask(utf8)
    kept[layout.ends] = True
    squeezed = utf8[kept]
    words = offsets_of(layout.ends - layout.starts + 1)
    squeezed[words[1:] - 1] = np.where(layout.opens_line[1:], LINE_FEED, SPACE)

    found = _sentence_starts(squeezed, words[layout.opens_paragraph], language)
    found += squeezed[found] == SPACE
    found += squeezed.take(found, mode="clip") == LINE_FEED
    word = words.searchsorted(found, "right") - 1
    depth = found - words[word]
    opens_sentence = np.zeros_like(layout.opens_paragraph)
    opens_sentence[word[depth == 0]] = True

    dotted = np.flatnonzero((utf8[layout.ends - 1] == STOP) & ~layout.opens_paragraph[1:])
    rules = rules_of(layout.words(dotted), False, added)
    short = dotted[rules != Ends.ALWAYS]
    opens_sentence[short + 1] = end_sentences(layout, short, rules[rules != Ends.ALWAYS])

    # Japanese needs no space after a sentence, but `p.Arg117His` and `a?b=1` hold no break.
    unspaced = (depth > 0) & (squeezed[found - 1] >= 0x80)
    inner = layout.starts[word[unspaced]] + depth[unspaced]
    return np.flatnonzero(opens_sentence), inner


def _sentence_starts(utf8: Bytes, paragraph_edges: Ints, language: str) -> Ints:
    """Ask sentencex for the byte at which each sentence starts, a paragraph at a time."""
    paragraphs = strings_between(utf8, paragraph_edges).to_numpy(zero_copy_only=False).tolist()
    split = (
        _split_in_windows if np.diff(paragraph_edges).max(initial=0) > WINDOW else sentencex.segment
    )
    sentences = chain.from_iterable(map(split, repeat(language), paragraphs))
    lengths = np.fromiter(map(len, sentences), np.int64)
    if lengths.sum() != sum(map(len, paragraphs)):
        raise TokenloomError(
            f'sentencex changed a text while splitting it by the rules of "{language}", so '
            "positions would be wrong. Choose another sentence_language."
        )
    return in_bytes(utf8, offsets_of(lengths)[np.flatnonzero(lengths)])


def _split_in_windows(language: str, paragraph: str) -> list[str]:
    if len(paragraph) <= WINDOW:
        sentences: list[str] = sentencex.segment(language, paragraph)
        return sentences
    cuts = [0]
    start = settled = 0
    while settled < len(paragraph):
        end = start + WINDOW
        limit = end - _MARGIN if end < len(paragraph) else len(paragraph)
        lengths = map(len, sentencex.segment(language, paragraph[start:end]))
        cuts += [cut for cut in accumulate(lengths, initial=start) if settled < cut <= limit]
        settled = limit
        # A window that opens with a sentence does not open inside a quotation.
        start = cuts[-1] if cuts[-1] > start + WINDOW // 3 else limit - _MARGIN
    return [paragraph[first:last] for first, last in pairwise([*cuts, len(paragraph)])]
