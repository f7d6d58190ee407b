"""Where sentences and paragraphs start."""

from collections.abc import Sequence

import numpy as np

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.text.arrays import Ragged
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.segmenting.sentences import sentence_starts
from tokenloom.text.segmenting.short_forms import correct_starts
from tokenloom.text.segmenting.utf8 import (
    Bytes,
    find_wide,
    in_code_points,
    is_ascii,
    space_mask,
    word_edges,
)

BLANK_LINE = "\n\n"
LINE_FEED, RETURN, SPACE = b"\n\r "


def find_breaks(texts: Sequence[str], config: PreprocessConfiguration) -> tuple[Ragged, Ragged]:
    """The starts of each text's sentences and of its paragraphs, leaving out the first of each.

    A start is never white space, and every paragraph start is a sentence start.
    """
    # No rule looks past a blank line, so the texts cannot affect each other.
    utf8 = np.frombuffer(BLANK_LINE.join([*texts, ""]).encode(errors="replace"), np.uint8)
    is_space = space_mask(utf8)
    edges = word_edges(is_space)
    if not len(edges):
        nothing = Ragged(np.zeros(0, np.int32), np.zeros(len(texts) + 1, np.int64))
        return nothing, nothing
    starts, ends = edges[::2], edges[1::2]

    # For each line end, the number of the next word. Two before one word make a blank line.
    line_words = edges.searchsorted(_line_ends(utf8), "right") >> 1
    opens_paragraph = np.zeros(len(starts) + 1, np.bool_)
    opens_paragraph[0] = True
    opens_paragraph[line_words[1:][line_words[1:] == line_words[:-1]]] = True
    paragraph_words = np.flatnonzero(opens_paragraph)

    # Sentences are sought with each run of white space squeezed to one space or line feed. That
    # makes all line ends alike, and sentencex panics on some white space outside ASCII.
    kept = ~is_space
    kept[ends] = True
    squeezed = utf8[kept]
    words = offsets_of(ends - starts + 1)
    squeezed[words[1:] - 1] = SPACE
    squeezed[words[line_words] - 1] = LINE_FEED

    found = sentence_starts(squeezed, words[paragraph_words], config.sentence_language)
    found += squeezed[found] == SPACE
    found += squeezed.take(found, mode="clip") == LINE_FEED
    word = words.searchsorted(found, "right") - 1
    depth = found - words[word]
    opens_sentence = np.zeros_like(opens_paragraph)
    opens_sentence[word[depth == 0]] = True
    correct_starts(opens_sentence, squeezed, words, config)
    sentences = starts[(opens_sentence | opens_paragraph)[:-1]]

    # Chinese needs no space after a sentence, but `p.Arg117His` and `a?b=1` hold no break.
    unspaced = (depth > 0) & (squeezed[found - 1] >= 0x80)
    if unspaced.any():
        sentences = np.sort(np.concatenate((sentences, starts[word[unspaced]] + depth[unspaced])))

    origins = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)) + len(BLANK_LINE))
    return (
        _later_starts(in_code_points(utf8, sentences), origins),
        _later_starts(in_code_points(utf8, starts[paragraph_words[:-1]]), origins),
    )


def _line_ends(utf8: Bytes) -> Ints:
    """Sorted. CRLF counts once, and Unicode's paragraph separator twice."""
    is_end = utf8 == LINE_FEED
    is_end[:-1] |= (utf8[:-1] == RETURN) & ~is_end[1:]
    if not is_ascii(utf8):
        is_end[find_wide(utf8, "\x85\u2028\u2029")] = True
        is_end[find_wide(utf8, "\u2029") + 1] = True
    return np.flatnonzero(is_end)


def _later_starts(starts: Ints, origins: Ints) -> Ragged:
    """Positions in the joined texts as positions in each text, without its first."""
    offsets = starts.searchsorted(origins)
    counts = np.diff(offsets)
    within = np.delete(starts - np.repeat(origins[:-1], counts), offsets[:-1][counts > 0])
    return Ragged(within.astype(np.int32), offsets_of(np.maximum(counts - 1, 0)))
