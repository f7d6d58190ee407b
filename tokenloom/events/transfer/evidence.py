"""What is known of the source, from its tokenizer, and of the target, from its events."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events import words as reserved
from tokenloom.events.learned import Learned
from tokenloom.events.transfer.counts import CodeCounts
from tokenloom.events.transfer.labs import LabTable
from tokenloom.events.transfer.report import Flag, Kind
from tokenloom.events.transfer.values import BinShares, Sample, SourceBins, TargetValues
from tokenloom.io.collated import Collated
from tokenloom.support.arrays import Mask

MOST_EXAMINED = 2000  # codes, by each check that looks at one code at a time
_FREQUENT_EVENTS, _FREQUENT_SUBJECTS = 0.001, 0.1
_NOT_CODES = (
    f"^(({reserved.UNKNOWN}|{reserved.BEGIN}|{reserved.END})$|{reserved.WITHHELD_PREFIX}|"
    f"({reserved.CLOCK_PREFIX}|{reserved.SPACER_PREFIX}){reserved.PREFIX_END})"
)


@dataclass(frozen=True)
class SourceCodes:
    """The source's codes that the target also has, and those that it lacks.

    A fused word does not show where its text begins, so an unseen name may end in a text.
    """

    shared: set[str]
    unseen: list[str]


@dataclass(frozen=True)
class Evidence:
    """All that is known of the source and the target. `at` is an index into `counts.codes`."""

    learned: Learned
    counts: CodeCounts
    shares: BinShares
    source: SourceCodes
    sample: Sample
    subjects: int
    min_subjects: int
    descriptions: Mapping[str, str]  # of the target's codes
    target: Collated
    labs: LabTable

    @property
    def frequent(self) -> Mask:
        """Find the codes that would be worth a flag if they were unknown."""
        counts, subjects = self.counts, self.sample.subjects
        often = counts.unknown_events >= _FREQUENT_EVENTS * counts.events.sum()
        widely = subjects >= _FREQUENT_SUBJECTS * self.subjects
        return np.asarray((often | widely) & (subjects >= self.min_subjects))

    def flag(self, at: int, kind: Kind, reason: str) -> Flag:
        events, subjects = int(self.counts.events[at]), int(self.sample.subjects[at])
        code = self.counts.codes[at]
        return Flag(code, kind, reason, events, subjects, description=self.descriptions.get(code))

    def name(self, at: int) -> str:
        """Give a code with its description, since one such as LAB//50912 says nothing itself."""
        code = self.counts.codes[at]
        return f"{code} {self.descriptions.get(code, '')}"

    def most_frequent_first(self, chosen: Mask) -> list[int]:
        counts = self.counts
        indices: list[int] = np.flatnonzero(chosen).tolist()
        return sorted(indices, key=lambda at: (-counts.events[at], counts.codes[at]))

    def both_sides(self, at: int, index: int) -> tuple[SourceBins, TargetValues] | None:
        """Get a source code's bins and a target code's values, if both have enough subjects."""
        source, values = self.shares.source_of(index), self.sample.of(at)
        if source.subjects is None:
            # Breaks that mostly differ cannot have come from a value or two.
            enough = 2 * len(np.unique(source.breaks)) > len(source.breaks)
        else:
            enough = source.subjects >= self.min_subjects
        enough = enough and self.shares.comparable[index] and values.subjects >= self.min_subjects
        return (source, values) if enough else None


def source_codes(learned: Learned, counts: CodeCounts) -> SourceCodes:
    """Work out the source's codes from the tokenizer's words and bins."""
    numeric, ours = set(learned.bins.codes), set(counts.codes)
    words = pa.array(learned.lookup.words, pa.large_string())
    is_code = pc.invert(pc.match_substring_regex(words, _NOT_CODES))
    if learned.settings.insert_age:
        is_code = pc.and_not(is_code, pc.is_in(words, pa.array(reserved.AGE_WORDS, words.type)))
    if learned.notes:
        is_code = pc.and_(is_code, pa.array(~learned.notes.holds(np.arange(len(words)))))
    if learned.settings.fused:
        words = pc.replace_substring_regex(words, r"(?s)_Q[0-9]+(_.*)?$", "")
    else:
        is_code = pc.and_(is_code, pc.match_substring(words, reserved.PREFIX_END))
    names = set(words.filter(is_code).unique().to_pylist())
    # No large set is copied, since a tokenizer may have millions of words.
    shared = (ours & numeric) | (ours & names) | ours.intersection(learned.lookup.words)
    shared |= {counts.codes[at] for at in np.flatnonzero(counts.own_tokens)}
    names.difference_update(shared, numeric, words.filter(counts.used).unique().to_pylist())
    others = [n for n in names if not (learned.settings.fused and _extends(n, numeric, shared))]
    return SourceCodes(shared, sorted([*others, *(numeric - ours)]))


def _extends(word: str, *codes: set[str]) -> bool:
    while word := word.rpartition("_")[0]:
        if any(word in each for each in codes):
            return True
    return False
