"""Choosing the codes to flag, and saying which checks the tokenizer's file did not allow."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from tokenloom.events.learned import WITHHELD, Learned
from tokenloom.events.transfer import units as evidence
from tokenloom.events.transfer.counts import Tally
from tokenloom.events.transfer.names import Match, SourceCodes, find_nearest
from tokenloom.events.transfer.report import KINDS, Flag, Kind, Skipped
from tokenloom.events.transfer.units import Conversion
from tokenloom.events.transfer.values import BinShares, Sample, Source, Values
from tokenloom.events.words import is_withheld
from tokenloom.support.arrays import Mask
from tokenloom.support.notices import plural

MOST_EXAMINED = 2000
_FREQUENT_EVENTS, _FREQUENT_SUBJECTS = 0.001, 0.1
_FITS = 0.35


@dataclass(frozen=True)
class Findings:
    learned: Learned
    tally: Tally
    shares: BinShares
    source: SourceCodes
    sample: Sample
    subjects: int
    min_subjects: int

    def flag(self, at: int, kind: Kind, reason: str) -> Flag:
        events, subjects = int(self.tally.events[at]), int(self.sample.subjects[at])
        return Flag(self.tally.codes[at], kind, reason, events, subjects)

    def sides(self, at: int, place: int) -> tuple[Source, Values] | None:
        """A target code's values and a source code's bins, if both rest on enough subjects."""
        source, values = self.shares.source_of(place), self.sample.of(at)
        if source.subjects is None:
            # Breaks that mostly differ cannot have come from a value or two.
            enough = 2 * len(np.unique(source.breaks)) > len(source.breaks)
        else:
            enough = source.subjects >= self.min_subjects
        enough = enough and self.shares.comparable[place] and values.subjects >= self.min_subjects
        return (source, values) if enough else None


def suspects(tally: Tally, shares: BinShares) -> tuple[Mask, Mask, Mask]:
    """The codes that have moved between bins, lose most values, or are mostly unknown."""
    moved = np.append(shares.distance, np.nan)[tally.place_in_bins] >= evidence.LEAST_DISTANCE
    return moved, tally.dropped > tally.values, 2 * tally.unknown_events >= tally.events


def find_flags(found: Findings) -> tuple[list[Flag], list[Skipped]]:
    """At most one flag for each code, the worst first."""
    tally, subjects = found.tally, found.sample.subjects
    moved, dropped, unknown = (
        mask & (subjects >= found.min_subjects) for mask in suspects(tally, found.shares)
    )
    unknown &= (tally.unknown_events >= _FREQUENT_EVENTS * tally.events.sum()) | (
        subjects >= _FREQUENT_SUBJECTS * found.subjects
    )
    examined, strange = _most_frequent_first(moved, tally), _most_frequent_first(unknown, tally)
    new = [at for at in strange if tally.codes[at] not in found.source.shared]
    matches = find_nearest([tally.codes[at] for at in new], found.source)
    match_of = dict(zip(new, matches, strict=False))
    flags = [flag for at in examined[:MOST_EXAMINED] if (flag := _numeric_flag(found, at))]
    flags += [_range_flag(found, at) for at in _most_frequent_first(dropped, tally)]
    flags += _drop_rival_renames([_unknown_flag(found, at, match_of.get(at)) for at in strange])
    worst: dict[str, Flag] = {}
    for flag in sorted(flags, key=lambda flag: KINDS.index(flag.kind)):
        worst.setdefault(flag.code, flag)

    skipped = _skipped(found)
    if (left := len(examined) - MOST_EXAMINED) > 0:
        reason = f"Of the codes that moved between bins, the rarest {left:,} were not examined."
        skipped.append(Skipped("unit_and_pile_up", reason))
    if (left := len(new) - len(matches)) > 0:
        reason = f"Of the flagged unknown codes, the rarest {left:,} were not looked up."
        skipped.append(Skipped("nearest_codes", reason))
    return list(worst.values()), skipped


def _most_frequent_first(chosen: Mask, tally: Tally) -> list[int]:
    places: list[int] = np.flatnonzero(chosen).tolist()
    return sorted(places, key=lambda at: (-tally.events[at], tally.codes[at]))


def _numeric_flag(found: Findings, at: int) -> Flag | None:
    place = found.tally.place_in_bins[at]
    if not (sides := found.sides(at, place)):
        return None
    if change := evidence.find_conversion(found.tally.codes[at], *sides):
        flag = found.flag(at, "unit", f"Likely a change of unit: {_describe(change)}.")
        return replace(flag, scale=change.scale, offset=change.offset) if change.sure else flag
    if pile := evidence.find_pile(*sides, found.shares.target[found.shares.bins_of(place)]):
        bound = "" if found.shares.counted[place] else "at most "
        reason = (
            f"{pile.share:.0%} of values pile up in bin Q{pile.bin}, "
            f"which held {bound}{pile.source_share:.0%} of the source's."
        )
        return found.flag(at, "pile_up", reason)
    return None


def _describe(change: Conversion) -> str:
    if change.offset:
        units = ("Fahrenheit", "Celsius")[:: 1 if change.scale < 1 else -1]
        return f"values look like {units[0]}, and the source's like {units[1]}"
    measured = f"values are about {1 / (change.estimate or change.scale):.3g} times the source's"
    if not change.sure:
        return f"{measured}, but vary too widely to give the factor, so look up both units"
    return measured + f", close to the usual factor {1 / change.scale:.4g}" * bool(change.estimate)


def _range_flag(found: Findings, at: int) -> Flag:
    dropped = found.tally.dropped[at]
    share = dropped / (dropped + found.tally.values[at])
    reason = f"{share:.0%} of values lie outside the plausible range and are dropped."
    return found.flag(at, "out_of_range", f"{reason} Check the unit.")


def _unknown_flag(found: Findings, at: int, match: Match | None) -> Flag:
    tally = found.tally
    events = plural(int(tally.unknown_events[at]), "event")
    if tally.codes[at] in found.source.shared:
        reason = f"The code is known, but {events} have a text or bin that makes an unknown word."
        return found.flag(at, "unknown_words", reason)
    flag = found.flag(at, "unknown_code", f"Unknown to the tokenizer, in {events}.")
    flag = replace(flag, nearest=match.nearest if match else ())
    if not match or not match.respelling_of:
        return flag
    # A name is not proof: pco2 and po2 look alike. Values must fit too.
    if match.respelling_of not in found.learned.bins.codes:
        with_text = match.respelling_of.startswith(f"{flag.code}_")  # perhaps this code, fused
        unproven = tally.values[at] or match.reworded or with_text
        return flag if unproven else replace(flag, rename_to=match.respelling_of)
    if not (sides := found.sides(at, found.learned.bins.codes.index(match.respelling_of))):
        return flag
    if change := evidence.find_conversion(match.respelling_of, *sides):
        reason = f"{flag.reason} If it is the nearest code, {_describe(change)}."
        if not change.sure:
            return replace(flag, reason=reason)
        flag = replace(flag, reason=reason, scale=change.scale, offset=change.offset)
    elif evidence.distances(*sides)[0] > _FITS:
        return flag
    return replace(flag, rename_to=match.respelling_of)


def _drop_rival_renames(flags: list[Flag]) -> list[Flag]:
    claims = Counter(flag.rename_to for flag in flags if flag.rename_to)
    return [
        replace(flag, rename_to=None, scale=None, offset=None)
        if claims[flag.rename_to or ""] > 1
        else flag
        for flag in flags
    ]


def _skipped(found: Findings) -> list[Skipped]:
    shares, tally = found.shares, found.tally
    places = tally.place_in_bins[(tally.place_in_bins >= 0) & (tally.values > 0)]
    places = places[np.diff(shares.offsets)[places] > 1]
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
        if (count := int(mask[places].sum()))
    ]
    if withheld := sum(map(is_withheld, found.learned.lookup.words)):
        reason = (
            f"The tokenizer withholds {plural(withheld, 'word')}. They count as unknown, and are "
            "missing from the nearest codes and the source codes never seen."
        )
        skipped.append(Skipped("withheld_words", reason))
    return skipped
