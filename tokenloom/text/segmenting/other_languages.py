"""Finding the sentences that follow a stop, in the languages that the sentencex library knows."""

from itertools import accumulate, chain, pairwise, repeat

import numpy as np
import sentencex

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.segmenting.layout import LINE_FEED, SPACE, Layout
from tokenloom.text.segmenting.short_forms import Ends, end_sentences, rules_of
from tokenloom.text.segmenting.stops import STOP, unpaired_quotes
from tokenloom.text.segmenting.utf8 import Bytes, in_bytes, space_mask, strings_between

# sentencex takes quadratic time over quotes, brackets and lists, so it sees this much at most.
WINDOW = 3000
# A break this near the end of a window is left to the next, which sees what follows it.
_MARGIN = 400


def by_sentencex(layout: Layout, language: str, added: tuple[str, ...]) -> tuple[Ints, Ints]:
    """Find the sentences, as `stops.after_stops` does for English."""
    utf8 = layout.utf8.copy()
    # sentencex would take all that lies between two inch marks for a quotation.
    quotes = unpaired_quotes(layout)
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
