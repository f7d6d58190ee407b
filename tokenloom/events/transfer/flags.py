"""Choosing the codes to flag, and saying which checks the tokenizer's file did not allow."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tokenloom.events.learned import WITHHELD, Learned
from tokenloom.events.transfer import units
from tokenloom.events.transfer.counts import CodeCounts
from tokenloom.events.transfer.names import NameMatch, SourceCodes, find_nearest
from tokenloom.events.transfer.report import KINDS, Flag, Kind, Skipped
from tokenloom.events.transfer.units import Conversion
from tokenloom.events.transfer.values import BinShares, Sample, SourceBins, TargetValues
from tokenloom.events.words import is_withheld
from tokenloom.support.arrays import Mask
from tokenloom.support.notices import plural

MOST_EXAMINED = 2000
_FREQUENT_EVENTS, _FREQUENT_SUBJECTS = 0.001, 0.1
_FITS = 0.35  # the largest distance at which a renamed code's values still fit the source's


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

    def flag(self, at: int, kind: Kind, reason: str) -> Flag:
        events, subjects = int(self.counts.events[at]), int(self.sample.subjects[at])
        code = self.counts.codes[at]
        return Flag(code, kind, reason, events, subjects, description=self.descriptions.get(code))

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


def suspects(counts: CodeCounts, shares: BinShares) -> tuple[Mask, Mask, Mask]:
    """Find the codes that have moved between bins, lose most values, or are mostly unknown."""
    moved = np.append(shares.distance, np.nan)[counts.index_in_bins] >= units.LEAST_DISTANCE
    return moved, counts.dropped > counts.values, 2 * counts.unknown_events >= counts.events


def find_flags(evidence: Evidence) -> tuple[list[Flag], list[Skipped]]:
    """Give each code at most one flag, the worst first, and list the checks that were skipped."""
    counts, subjects = evidence.counts, evidence.sample.subjects
    moved, dropped, unknown = (
        mask & (subjects >= evidence.min_subjects) for mask in suspects(counts, evidence.shares)
    )
    unknown &= (counts.unknown_events >= _FREQUENT_EVENTS * counts.events.sum()) | (
        subjects >= _FREQUENT_SUBJECTS * evidence.subjects
    )
    examined, unknowns = _most_frequent_first(moved, counts), _most_frequent_first(unknown, counts)
    new = [at for at in unknowns if counts.codes[at] not in evidence.source.shared]
    matches = find_nearest([counts.codes[at] for at in new], evidence.source)
    match_of = dict(zip(new, matches, strict=False))
    flags = [flag for at in examined[:MOST_EXAMINED] if (flag := _numeric_flag(evidence, at))]
    flags += [_range_flag(evidence, at) for at in _most_frequent_first(dropped, counts)]
    flags += _drop_rival_renames([_unknown_flag(evidence, at, match_of.get(at)) for at in unknowns])
    worst: dict[str, Flag] = {}
    for flag in sorted(flags, key=lambda flag: KINDS.index(flag.kind)):
        worst.setdefault(flag.code, flag)

    skipped = _skipped(evidence)
    if (left := len(examined) - MOST_EXAMINED) > 0:
        reason = f"Of the codes that moved between bins, the rarest {left:,} were not examined."
        skipped.append(Skipped("unit_and_pile_up", reason))
    if (left := len(new) - len(matches)) > 0:
        reason = f"Of the flagged unknown codes, the rarest {left:,} were not looked up."
        skipped.append(Skipped("nearest_codes", reason))
    return list(worst.values()), skipped


def _most_frequent_first(chosen: Mask, counts: CodeCounts) -> list[int]:
    indices: list[int] = np.flatnonzero(chosen).tolist()
    return sorted(indices, key=lambda at: (-counts.events[at], counts.codes[at]))


def _numeric_flag(evidence: Evidence, at: int) -> Flag | None:
    index = evidence.counts.index_in_bins[at]
    if not (sides := evidence.both_sides(at, index)):
        return None
    # A code such as LAB//50912 tells which unit factors are usual only through its description.
    code = evidence.counts.codes[at]
    if change := units.find_conversion(f"{code} {evidence.descriptions.get(code, '')}", *sides):
        flag = evidence.flag(at, "unit", f"Likely a change of unit: {_describe(change)}.")
        return replace(flag, scale=change.scale, offset=change.offset) if change.sure else flag
    if pile := units.find_pile(*sides, evidence.shares.target[evidence.shares.bins_of(index)]):
        bound = "" if evidence.shares.counted[index] else "at most "
        reason = (
            f"{pile.share:.0%} of values pile up in bin Q{pile.bin}, "
            f"which held {bound}{pile.source_share:.0%} of the source's."
        )
        return evidence.flag(at, "pile_up", reason)
    return None


def _describe(change: Conversion) -> str:
    if change.offset:
        units = ("Fahrenheit", "Celsius")[:: 1 if change.scale < 1 else -1]
        return f"values look like {units[0]}, and the source's like {units[1]}"
    measured = f"values are about {1 / (change.estimate or change.scale):.3g} times the source's"
    if not change.sure:
        return f"{measured}, but vary too widely to give the factor, so look up both units"
    return measured + f", close to the usual factor {1 / change.scale:.4g}" * bool(change.estimate)


def _range_flag(evidence: Evidence, at: int) -> Flag:
    dropped = evidence.counts.dropped[at]
    share = dropped / (dropped + evidence.counts.values[at])
    reason = f"{share:.0%} of values lie outside the plausible range and are dropped."
    return evidence.flag(at, "out_of_range", f"{reason} Check the unit.")


def _unknown_flag(evidence: Evidence, at: int, match: NameMatch | None) -> Flag:
    """Flag a mostly unknown code, and propose a new name if both name and values fit one."""
    counts = evidence.counts
    events = plural(int(counts.unknown_events[at]), "event")
    if counts.codes[at] in evidence.source.shared:
        reason = f"The code is known, but {events} have a text or bin that makes an unknown word."
        return evidence.flag(at, "unknown_words", reason)
    flag = evidence.flag(at, "unknown_code", f"Unknown to the tokenizer, in {events}.")
    flag = replace(flag, nearest=match.nearest if match else ())
    if not match or not match.respelling_of:
        return flag
    # A name is not proof: pco2 and po2 look alike. Values must fit too.
    if match.respelling_of not in evidence.learned.bins.codes:
        with_text = match.respelling_of.startswith(f"{flag.code}_")  # perhaps this code, fused
        unproven = counts.values[at] or match.reworded or with_text
        return flag if unproven else replace(flag, rename_to=match.respelling_of)
    if not (
        sides := evidence.both_sides(at, evidence.learned.bins.codes.index(match.respelling_of))
    ):
        return flag
    if change := units.find_conversion(match.respelling_of, *sides):
        reason = f"{flag.reason} If it is the nearest code, {_describe(change)}."
        if not change.sure:
            return replace(flag, reason=reason)
        flag = replace(flag, reason=reason, scale=change.scale, offset=change.offset)
    elif units.distances(*sides)[0] > _FITS:
        return flag
    return replace(flag, rename_to=match.respelling_of)


def _drop_rival_renames(flags: list[Flag]) -> list[Flag]:
    """Withdraw the renames that would give two codes the same name."""
    claims = Counter(flag.rename_to for flag in flags if flag.rename_to)
    return [
        replace(flag, rename_to=None, scale=None, offset=None)
        if claims[flag.rename_to or ""] > 1
        else flag
        for flag in flags
    ]


def _skipped(evidence: Evidence) -> list[Skipped]:
    shares, counts = evidence.shares, evidence.counts
    indices = counts.index_in_bins[(counts.index_in_bins >= 0) & (counts.values > 0)]
    indices = indices[np.diff(shares.offsets)[indices] > 1]
    lacking = {
        "source_shares": (
            ~shares.counted & shares.comparable,
            "The tokenizer lacks bin counts for {}, so the source's own shares are not shown. "
            "Flags use the bounds that quantile breaks imply.",
        ),
        "source_sample_size": (
            (shares.subjects == WITHHELD) & shares.comparable,
            "The tokenizer lacks subject counts for {}, so flags may rest on few source "
            "subjects. Those of them with mostly tied breaks were not checked for unit or pile-up.",
        ),
        "bin_comparison": (
            ~shares.comparable,
            "The tokenizer has neither bin counts nor even quantiles for {}, which were not "
            "checked for unit or pile-up.",
        ),
    }
    skipped = [
        Skipped(check, reason.format(plural(count, "numeric code")))
        for check, (mask, reason) in lacking.items()
        if (count := int(mask[indices].sum()))
    ]
    if withheld := sum(map(is_withheld, evidence.learned.lookup.words)):
        reason = (
            f"The tokenizer withholds {plural(withheld, 'word')}. They count as unknown, and are "
            "missing from the nearest codes and the source codes never seen."
        )
        skipped.append(Skipped("withheld_words", reason))
    return skipped
