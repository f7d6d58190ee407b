"""Which words a lookup has beyond the common ones, and which it leaves out to keep its size.

The engine and the reference both call `choose_words`.
"""

import re
from collections.abc import Mapping

from tokenloom.events.learned import Bins
from tokenloom.events.settings import TokenizerSettings, too_small_a_vocabulary
from tokenloom.events.words import STRUCTURAL_WORDS, UNKNOWN
from tokenloom.support.errors import TokenloomError

_BIN = re.compile(r"_Q[0-9]+(?![^_])")


def keeps_common_words(settings: TokenizerSettings) -> bool:
    """Whether the lookup is just the common words, so that `choose_words` need not be called."""
    return not (settings.insert_age or settings.complete_vocabulary or settings.max_vocab_size)


def choose_words(common: Mapping[str, int], bins: Bins, settings: TokenizerSettings) -> list[str]:
    """Choose the words that follow `UNK`, in byte order.

    `common` has the words that pass the thresholds, each with its number of training subjects.
    They are taken in order of subjects. With `complete_vocabulary`, a word of a numeric code
    brings all of that code's bins, and is passed over if they do not fit.

    >>> bins = Bins(["K"], [[4.0]])
    >>> settings = TokenizerSettings(complete_vocabulary=True, max_vocab_size=6)
    >>> choose_words({"K_Q1": 9, "b": 2, "a": 2}, bins, settings)
    ['BOS', 'EOS', 'K_Q0', 'K_Q1', 'a']
    """
    chosen = {*settings.fixed_words, *filter(re.compile(STRUCTURAL_WORDS).match, common)}
    size = settings.max_vocab_size
    if size and len(chosen) > size:
        raise TokenloomError(too_small_a_vocabulary(size, len(chosen)))
    complete = zip(bins.codes, bins.breaks, strict=True) if settings.complete_vocabulary else ()
    # The bins that no chosen word has brought yet.
    waiting = {code: len(breaks) + 1 for code, breaks in complete}
    for word in sorted(common, key=lambda word: (-common[word], word)) if size else common:
        if len(chosen) == size:
            break
        codes = [code for code in _possible_codes(word, settings) if code in waiting]
        new = {word}.union(*(bin_words(code, waiting[code], settings) for code in codes)) - chosen
        if not size or len(chosen) + len(new) <= size:
            chosen |= new
            for code in codes:
                del waiting[code]
    return sorted(chosen - {UNKNOWN})


def bin_words(code: str, bins: int, settings: TokenizerSettings) -> list[str]:
    """Spell a code's bins."""
    return [f"{code}_Q{index}" if settings.fused else f"Q{index}" for index in range(bins)]


def _possible_codes(word: str, settings: TokenizerSettings) -> list[str]:
    """List the codes that a word may belong to: itself, and what stands before a bin in it."""
    bins = _BIN.finditer(word) if settings.fused else ()
    return [word, *(word[: found.start()] for found in bins)]
