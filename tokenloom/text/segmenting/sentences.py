"""Sentence starts as sentencex finds them, in linear time."""

from itertools import accumulate, chain, pairwise, repeat

import numpy as np
import sentencex

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.segmenting.utf8 import Bytes, is_ascii, strings_between

# sentencex takes quadratic time over quotes, brackets and lists, so it sees this much at most.
WINDOW = 3000
# A break this near the end of a window is left to the next, which sees what follows it.
MARGIN = 400


def sentence_starts(utf8: Bytes, paragraph_edges: Ints, language: str) -> Ints:
    """The byte at which each sentence starts. Each paragraph is read on its own."""
    paragraphs = strings_between(utf8, paragraph_edges).to_numpy(zero_copy_only=False).tolist()
    split = _split if np.diff(paragraph_edges).max(initial=0) > WINDOW else sentencex.segment
    sentences = chain.from_iterable(map(split, repeat(language), paragraphs))
    lengths = np.fromiter(map(len, sentences), np.int64)
    if lengths.sum() != sum(map(len, paragraphs)):
        raise TokenloomError(
            f'sentencex changed a text while splitting it by the rules of "{language}", so '
            "positions would be wrong. Choose another sentence_language."
        )
    starts: Ints = offsets_of(lengths)[np.flatnonzero(lengths)]
    if is_ascii(utf8):
        return starts
    # The bytes that continue a character, each at the code point that follows it.
    continuations = np.flatnonzero(utf8.view(np.int8) < -64)
    following = continuations - np.arange(len(continuations))
    return starts + following.searchsorted(starts, "right")


def _split(language: str, paragraph: str) -> list[str]:
    if len(paragraph) <= WINDOW:
        sentences: list[str] = sentencex.segment(language, paragraph)
        return sentences
    cuts = [0]
    start = settled = 0
    while settled < len(paragraph):
        end = start + WINDOW
        limit = end - MARGIN if end < len(paragraph) else len(paragraph)
        lengths = map(len, sentencex.segment(language, paragraph[start:end]))
        cuts += [cut for cut in accumulate(lengths, initial=start) if settled < cut <= limit]
        settled = limit
        # A window that opens with a sentence does not open inside a quotation.
        start = cuts[-1] if cuts[-1] > start + WINDOW // 3 else limit - MARGIN
    return [paragraph[first:last] for first, last in pairwise([*cuts, len(paragraph)])]
