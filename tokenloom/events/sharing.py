"""Making a tokenizer safe to share, by removing what was learned from only a few subjects."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenloom.events.learned import WITHHELD, Bins, Learned, Lookup
from tokenloom.events.settings import TokenizerSettings, bins_of
from tokenloom.events.word_choice import bin_words
from tokenloom.events.words import WITHHELD_PREFIX, clock_word, spacer_word
from tokenloom.support.errors import TokenloomError

Count = TypeVar("Count", int, NDArray[np.int64])


@dataclass(frozen=True)
class Shared:
    """A tokenizer that is safe to share, and what was taken out of it."""

    tokenizer: Learned
    withheld_words: int
    withheld_events: float  # the share of the training tokens that those words made up
    dropped_codes: int
    merged_codes: int


def share(learned: Learned, min_subjects: int, origin: str) -> Shared:
    """Withhold the words, bins, counts and medians of fewer than `min_subjects` subjects.

    Every word that stays keeps its token, so a model trained with the original still fits.
    """
    if learned.lookup.subjects is None or learned.bins.subjects is None:
        raise TokenloomError(
            f"{origin} does not say how many subjects its words rest on, as files from cocoa and "
            "their extensions do not. Learn it again with `tokenloom tokenize`, then share that."
        )
    bins, merged = _common_bins(learned.bins, learned.settings, min_subjects)
    lookup = _common_words(learned.lookup, bins, learned.settings, min_subjects)
    counts = [count or 0 for count in learned.lookup.counts or [0] * len(lookup)]
    gone = [n for n, word in enumerate(lookup.words) if word != learned.lookup.words[n]]
    settings = learned.settings
    if not settings.fused and len(bins) < len(learned.bins):
        # Unfused, Q0 is a known word, so every value of a code that lost its breaks would read low.
        settings = settings.model_copy(update={"bin_codes_without_breaks": False})
    gaps = _common_gaps(learned, min_subjects)
    return Shared(
        Learned(settings, bins, lookup, learned.created_dttm, gaps=gaps),
        withheld_words=len(gone),
        withheld_events=sum(counts[token] for token in gone) / max(sum(counts), 1),
        dropped_codes=len(learned.bins) - len(bins),
        merged_codes=merged,
    )


def _common_words(
    lookup: Lookup, bins: Bins, settings: TokenizerSettings, min_subjects: int
) -> Lookup:
    """Replace each rare word with a numbered placeholder, and round the other words' counts."""
    # These come from the settings, and not from anyone's record.
    fixed = set(settings.fixed_words)
    fixed.update(map(clock_word, settings.clocks), map(spacer_word, settings.spacers))
    if settings.complete_vocabulary:  # and these from the breaks that are shared
        for code, breaks in zip(bins.codes, bins.breaks, strict=True):
            fixed.update(bin_words(code, len(breaks) + 1, settings))
    subjects = lookup.subjects or ()
    common = [(count or 0) >= min_subjects for count in subjects]

    def if_common(counts: tuple[int | None, ...]) -> tuple[int | None, ...]:
        pairs = zip(counts, common, strict=True)
        return tuple(
            _rounded(count, min_subjects) if count and kept else None for count, kept in pairs
        )

    words = (
        word if common[token] or word in fixed else f"{WITHHELD_PREFIX}{token}"
        for token, word in enumerate(lookup.words)
    )
    shared = Lookup(tuple(words), lookup.counts and if_common(lookup.counts), if_common(subjects))
    if lookup.text_lengths is None:
        return shared
    pairs = zip(lookup.text_lengths, common, strict=True)
    return replace(shared, text_lengths=tuple(length if kept else None for length, kept in pairs))


def _common_gaps(learned: Learned, min_subjects: int) -> dict[str, int]:
    """Keep the median gaps of the spacers that enough subjects have."""
    lookup = learned.lookup
    assert lookup.subjects is not None
    return {
        label: gap
        for label, gap in learned.gaps.items()
        if (lookup.subjects[lookup.token(spacer_word(label))] or 0) >= min_subjects
    }


def _common_bins(bins: Bins, settings: TokenizerSettings, min_subjects: int) -> tuple[Bins, int]:
    """Drop rare codes and merge small bins. Also returns how many codes had bins merged."""
    assert bins.counts is not None and bins.subjects is not None and bins.code_subjects is not None
    kept, breaks, counts, subjects, merged = [], [], [], [], 0
    rules = bins_of(settings, bins.codes)
    for index, (rule, in_bin) in enumerate(zip(rules, bins.subjects, strict=True)):
        large, learned = in_bin >= min_subjects, isinstance(rule, int)
        if bins.code_subjects[index] < min_subjects or (learned and not large.any()):
            continue
        small = ~large & (in_bin != 0)
        merges = learned and bool(small.any())
        merged += merges
        kept.append(index)
        breaks.append(_merged(bins.breaks[index], large) if merges else bins.breaks[index])
        # A merged bin's count, less that of its word, would give the small count away.
        counts.append(
            np.where(small | merges, WITHHELD, _rounded(bins.counts[index], min_subjects))
        )
        subjects.append(np.where(small, WITHHELD, _rounded(in_bin, min_subjects)))
    code_subjects = [_rounded(bins.code_subjects[n], min_subjects) for n in kept]
    medians = bins.medians and [
        np.where(bins.subjects[n] >= min_subjects, bins.medians[n], np.float32("nan")) for n in kept
    ]
    codes = [bins.codes[n] for n in kept]
    return Bins(codes, breaks, counts, subjects, code_subjects, medians), merged


def _rounded(count: Count, step: int) -> Count:
    """Round down, since an exact total, less its parts that stay, would reveal a withheld part."""
    rounded: Count = count - count % step * (count != WITHHELD)
    return rounded


def _merged(breaks: NDArray[np.float32], large: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Merge each small bin into the large one below it, or the first. Bins keep their numbers."""
    lower_edges = np.where(large[1:], breaks, np.float32(np.inf))
    lower_edges[: large.argmax()] = -np.inf
    return np.minimum.accumulate(lower_edges[::-1])[::-1]
