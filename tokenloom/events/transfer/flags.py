"""Choosing the codes to flag, and saying which checks the tokenizer's file did not allow."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tokenloom.events.learned import WITHHELD
from tokenloom.events.transfer import units
from tokenloom.events.transfer.counts import CodeCounts
from tokenloom.events.transfer.evidence import MOST_EXAMINED, Evidence
from tokenloom.events.transfer.matching import Match
from tokenloom.events.transfer.report import KINDS, Flag, Proposal, Skipped
from tokenloom.events.transfer.values import BinShares
from tokenloom.events.words import is_withheld
from tokenloom.support.arrays import Mask
from tokenloom.support.notices import plural


def suspects(counts: CodeCounts, shares: BinShares) -> tuple[Mask, Mask, Mask]:
    """Find the codes that have moved between bins, lose most values, or are mostly unknown."""
    moved = np.append(shares.distance, np.nan)[counts.index_in_bins] >= units.LEAST_DISTANCE
    return moved, counts.dropped > counts.values, 2 * counts.unknown_events >= counts.events


def find_flags(
    evidence: Evidence, matches: Mapping[int, Match]
) -> tuple[list[Flag], list[Proposal], list[Skipped]]:
    """Give each code at most one flag, the worst first.

    Also returns the conversions proposed for known codes, and the checks that were skipped.
    """
    counts, subjects = evidence.counts, evidence.sample.subjects
    moved, dropped, unknown, numeric = (
        mask & (subjects >= evidence.min_subjects)
        for mask in (*suspects(counts, evidence.shares), counts.values > 0)
    )
    frequent = evidence.frequent
    frequent[[at for at, match in matches.items() if match.change]] = True
    in_order = evidence.most_frequent_first
    flags = [flag for at in in_order(numeric)[:MOST_EXAMINED] if (flag := _mixed(evidence, at))]
    mixed, conversions = {flag.code for flag in flags}, list[Proposal]()
    for at in in_order(moved)[:MOST_EXAMINED]:
        if counts.codes[at] not in mixed:
            flag, conversion = _numeric_flag(evidence, at)
            flags += filter(None, [flag])
            conversions += filter(None, [conversion])
    flags += [_range_flag(evidence, at) for at in in_order(dropped)]
    flags += [_unknown_flag(evidence, at, matches.get(at)) for at in in_order(unknown & frequent)]
    worst: dict[str, Flag] = {}
    for flag in sorted(flags, key=lambda flag: (KINDS.index(flag.kind), -flag.events)):
        worst.setdefault(flag.code, flag)

    skipped = _skipped(evidence)
    for check, chosen, which in (
        ("unit_and_pile_up", moved, "that moved between bins"),
        ("mixed_units", numeric, "with values"),
    ):
        if (left := int(chosen.sum()) - MOST_EXAMINED) > 0:
            reason = f"Of the codes {which}, the rarest {left:,} were not examined."
            skipped.append(Skipped(check, reason))
    return list(worst.values()), conversions, skipped


def _mixed(evidence: Evidence, at: int) -> Flag | None:
    """Flag a code whose values seem to be in two units."""
    factors = evidence.labs.factors_for(evidence.name(at))
    found = units.find_mixture(factors, evidence.sample.of(at), evidence.min_subjects)
    if not found:
        return None
    reason = (
        f"Values seem to be in two units, {found.units}: {1 - found.high_share:.0%} in the lower "
        f"group and {found.high_share:.0%} in the higher."
    )
    return evidence.flag(at, "mixed_units", reason)


def _numeric_flag(evidence: Evidence, at: int) -> tuple[Flag | None, Proposal | None]:
    """Judge a known code whose values have moved, and propose a conversion if one is in sight."""
    index = evidence.counts.index_in_bins[at]
    if not (sides := evidence.both_sides(at, index)):
        return None, None
    if change := units.find_conversion(evidence.labs.factors_for(evidence.name(at)), *sides):
        flag = evidence.flag(at, "unit", f"Likely a change of unit: {change.describe()}.")
        rule = Proposal(
            flag.code, flag.code, change.scale, change.offset, flag.reason, change.sure, flag.events
        )
        if change.sure:
            flag = replace(flag, scale=change.scale, offset=change.offset)
        return flag, rule if change.sure or change.units else None
    if pile := units.find_pile(*sides, evidence.shares.target[evidence.shares.bins_of(index)]):
        bound = "" if evidence.shares.counted[index] else "at most "
        reason = (
            f"{pile.share:.0%} of values pile up in bin Q{pile.bin}, "
            f"which held {bound}{pile.source_share:.0%} of the source's."
        )
        return evidence.flag(at, "pile_up", reason), None
    return None, None


def _range_flag(evidence: Evidence, at: int) -> Flag:
    dropped = evidence.counts.dropped[at]
    share = dropped / (dropped + evidence.counts.values[at])
    reason = f"{share:.0%} of values lie outside the plausible range and are dropped."
    return evidence.flag(at, "out_of_range", f"{reason} Check the unit.")


def _unknown_flag(evidence: Evidence, at: int, match: Match | None) -> Flag:
    """Flag a mostly unknown code, with the source code that it matches, if any."""
    counts = evidence.counts
    events = plural(int(counts.unknown_events[at]), "event")
    if counts.codes[at] in evidence.source.shared:
        reason = f"The code is known, but {events} have a text or bin that makes an unknown word."
        return evidence.flag(at, "unknown_words", reason)
    flag = evidence.flag(at, "unknown_code", f"Unknown to the tokenizer, in {events}.")
    if not match:
        return flag
    flag = replace(flag, nearest=(match.new_code, *match.others))
    if match.change:
        reason = f"{flag.reason} Likely a change of unit too: {match.change.describe()}."
        flag = replace(flag, kind="unit", reason=reason)
        if match.firm:
            flag = replace(flag, scale=match.change.scale, offset=match.change.offset)
    return replace(flag, rename_to=match.new_code) if match.firm else flag


def _skipped(evidence: Evidence) -> list[Skipped]:
    """List the checks that the tokenizer's file has too little detail for."""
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
            "missing from the matches and the source codes never seen."
        )
        skipped.append(Skipped("withheld_words", reason))
    return skipped
