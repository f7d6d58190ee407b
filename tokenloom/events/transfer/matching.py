"""Matching the target's unknown codes to the source's, by names, units and values together.

A match is firm only if nothing speaks against it. Each thing that does is noted as a doubt.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.engine.binning import NO_BIN
from tokenloom.events.engine.jobs import BinnedDataset
from tokenloom.events.transfer import names, units
from tokenloom.events.transfer.evidence import MOST_EXAMINED, Evidence
from tokenloom.events.transfer.labs import convert
from tokenloom.events.transfer.names import Likeness, Name, NameIndex
from tokenloom.events.transfer.report import Proposal, Skipped
from tokenloom.events.transfer.units import Conversion

MOST_MATCHED, MOST_INDEXED = 20_000, 200_000  # of the target's codes, and of the source's
_FITS, _MISFITS = 0.35, 0.5  # distances: up to the first values agree, past the second they do not
_CLEAR_LEAD = 0.1  # in cost, of a code's best match over its next
_MOST_OTHERS = 2
_OTHER_PREFIX = "the prefix differs"
_MERGES = "this data has that code too, so the two would be merged"


@dataclass
class Match:
    """A source code that an unknown code may be. Of several, the lowest `cost` is the best."""

    new_code: str
    cost: float
    reasons: list[str]
    doubts: list[str] = field(default_factory=list)
    change: Conversion | None = None
    others: tuple[str, ...] = ()  # the next best source codes

    @property
    def firm(self) -> bool:
        return not self.doubts

    @property
    def scale_and_offset(self) -> tuple[float, float]:
        return (self.change.scale, self.change.offset) if self.change else (1, 0.0)

    @property
    def reason(self) -> str:
        doubts = f" But {'; '.join(self.doubts)}." if self.doubts else ""
        return f"{'; '.join(self.reasons)}.{doubts}"


def find_matches(evidence: Evidence) -> tuple[dict[int, Match], list[Skipped]]:
    """Find each unknown code's best match, by its index in `evidence.counts.codes`."""
    counts, source = evidence.counts, evidence.source
    unknown = (counts.unknown_events > 0) & (2 * counts.unknown_events >= counts.events)
    unknown &= np.array([code not in source.shared for code in counts.codes], np.bool_)
    # A tokenizer's own hospital has unknown codes too, but only rare ones.
    if not (unknown & evidence.frequent).any():
        return {}, []
    new = evidence.most_frequent_first(unknown)
    matches = _Matcher(evidence, new[:MOST_MATCHED]).match_all()
    limits = (
        (
            len(new) - MOST_EXAMINED,
            "The rarest {:,} unknown codes were matched only by the same words or standard code.",
        ),
        (len(new) - MOST_MATCHED, "The rarest {:,} were not matched at all."),
        (
            len(source.unseen) + len(source.shared) - MOST_INDEXED,
            "{:,} source codes were left out.",
        ),
    )
    reason = " ".join(text.format(left) for left, text in limits if left > 0)
    return matches, [Skipped("nearest_codes", reason)] if reason else []


def _unseen_codes(evidence: Evidence) -> list[str]:
    """List the source codes that the target lacks, without the texts that fused words end in."""
    lookup = evidence.learned.lookup
    lengths = dict(zip(lookup.words, lookup.text_lengths or (), strict=False))
    codes = {
        name[: -length - 1] if (length := lengths.get(name)) else name
        for name in evidence.source.unseen
    }
    return sorted(codes.difference(evidence.counts.codes))


class _Matcher:
    """Matches `ours`, the target's unknown codes by index, to `theirs`, the source's codes."""

    def __init__(self, evidence: Evidence, unknown: list[int]) -> None:
        self.evidence, self.labs, self.counts = evidence, evidence.labs, evidence.counts
        self.index_in_bins = {code: at for at, code in enumerate(evidence.learned.bins.codes)}
        self.unseen = _unseen_codes(evidence)
        known = [*self.unseen, *sorted(evidence.source.shared)]
        known = sorted(known, key=lambda code: code not in self.index_in_bins)[:MOST_INDEXED]
        self.theirs = {code: names.read_name(code, None, self.labs) for code in known}
        self.prefixes = {name.prefix for name in self.theirs.values()}
        self.index = NameIndex(self.theirs.values(), set(self.index_in_bins))
        codes, described = self.counts.codes, evidence.descriptions
        self.ours = {
            at: names.read_name(codes[at], described.get(codes[at]), self.labs) for at in unknown
        }

    def match_all(self) -> dict[int, Match]:
        matches = {}
        for rank, at in enumerate(self.ours):
            alike = self._alike(self.ours[at], loosely=rank < MOST_EXAMINED)
            weighed = (self._weigh(at, *each) for each in alike)
            found = [match for match in weighed if match]
            if found and self._is_credible(at, best := self._best(at, found)):
                matches[at] = best
        matches |= self._by_elimination(matches)
        self._give_each_source_code_once(matches)
        matches |= self._siblings(matches)
        self._give_each_source_code_once(matches)
        return {at: matches[at] for at in self.ours if at in matches}

    def _best(self, at: int, found: list[Match]) -> Match:
        """Choose the cheapest match, and doubt it if another cannot be told from it."""
        best, *rest = sorted(found, key=lambda match: (match.cost, match.new_code))
        best.others = tuple(match.new_code for match in rest[:_MOST_OTHERS])
        ours, theirs = self.ours[at], self.theirs[best.new_code]
        # Values cannot tell the amount of an infusion from that of a bolus.
        kinds = [match for match in rest if self.theirs[match.new_code].prefix != theirs.prefix]
        if rest and rest[0].cost < best.cost + _CLEAR_LEAD:
            best.doubts.append(f"{rest[0].new_code} fits about as well")
        elif kinds and ours.prefix != theirs.prefix and theirs.unit and not ours.unit:
            best.doubts.append(f"no unit or prefix tells it from {kinds[0].new_code}")
        return best

    def _is_credible(self, at: int, match: Match) -> bool:
        """Whether a match is worth a reader's time: a far-fetched one may have no second doubt."""
        # If the source has our prefix too, its other prefixes are other kinds of event.
        far_fetched = _OTHER_PREFIX in match.doubts and self.ours[at].prefix in self.prefixes
        far_fetched |= _MERGES in match.doubts and not self.counts.values[at]
        return len(match.doubts) <= 1 or not far_fetched

    @cached_property
    def _parents(self) -> dict[str, list[str | None]]:
        if (table := self.evidence.target.parent_codes()) is None:
            return {}
        wanted = pa.array([name.code for name in self.ours.values()], table["code"].type)
        table = table.filter(pc.is_in(table["code"], value_set=wanted))
        return {row["code"]: row["parent_codes"] or [] for row in table.to_pylist()}

    def _alike(self, ours: Name, *, loosely: bool) -> list[tuple[Name, Likeness]]:
        """List the source codes that a name or its parents point to."""
        found = {}
        parents = list(filter(None, self._parents.get(ours.code, ())))
        for parent in parents:
            standard = names.standard_code(parent)
            # MEDS gives a local code its standard code as a parent. Other parents are broader.
            is_own = standard and not ours.standard and len(parents) == 1
            doubt = "" if is_own else "a parent may mean something broader"
            likeness = Likeness(0 if is_own else 0.4, f"Its parent is {parent}", doubt)
            direct = [self.theirs[parent]] if parent in self.theirs else []
            for theirs in (*direct, *self.index.with_standard(standard)):
                found[theirs.code] = theirs, likeness
        for theirs in self.index.like(ours, loosely=loosely):
            alike = names.compare(ours, theirs, self.labs)
            if alike and (theirs.code not in found or alike.cost < found[theirs.code][1].cost):
                found[theirs.code] = theirs, alike
        return list(found.values())

    def _weigh(self, at: int, theirs: Name, likeness: Likeness) -> Match | None:
        """Add what prefixes, units and values say to a likeness of names. None rules it out."""
        ours = self.ours[at]
        match = Match(theirs.code, likeness.cost, [likeness.reason])
        match.doubts += filter(None, [likeness.doubt])
        has_values = bool(2 * self.counts.values[at] >= self.counts.events[at])
        if has_values != (theirs.code in self.index_in_bins):
            return None
        if ours.prefix.casefold() != theirs.prefix.casefold() and not theirs.standard:
            is_number = "".join(theirs.wordings[0].words).isdigit() if theirs.wordings else True
            if is_number or not (has_values or likeness.is_plain):
                return None
            if ours.prefix in self.prefixes or not has_values:
                match.cost += 0.2
                match.doubts.append(_OTHER_PREFIX)
        if theirs.code in self.evidence.source.shared:
            match.doubts.append(_MERGES)
        if has_values:
            return self._weigh_values(at, theirs, likeness, match)
        if self.evidence.learned.settings.fused and theirs.code.startswith(f"{ours.code}_"):
            return None  # perhaps this very code, with a text
        if ours.unit and theirs.unit and convert(ours.unit, theirs.unit, []) != (1, 0):
            return None
        if likeness.needs_values and not likeness.doubt:
            match.doubts.append("no values can confirm it")
        elif (ours.unit is None) != (theirs.unit is None):
            match.doubts.append("only one name has a unit")
        return match

    def _weigh_values(
        self, at: int, theirs: Name, likeness: Likeness, match: Match
    ) -> Match | None:
        """Add what units and values say to the match of two numeric codes. None rules it out."""
        ours, index = self.ours[at], self.index_in_bins[theirs.code]
        factors = self.labs.factors_for(f"{self.evidence.name(at)} {theirs.code}")
        sides = self.evidence.both_sides(at, index)
        if ours.unit and theirs.unit:
            if not (stated := convert(ours.unit, theirs.unit, factors)):
                return None
            if stated != (1, 0):
                match.change = Conversion(*stated, units=f"{ours.unit.text} to {theirs.unit.text}")
            match.reasons.append(
                f"the stated units go from {match.change.units}"
                if match.change
                else "the same unit"
            )
        elif sides and likeness.is_plain and (change := units.find_conversion(factors, *sides)):
            # A test of the same name in urine, or a dose of it, is also many times off.
            is_usual = change.offset or any(
                np.isclose(each.factor, [change.scale, 1 / change.scale]).any() for each in factors
            )
            match.change = change if is_usual else None
            if change.sure and is_usual:
                match.reasons.append(change.describe())
                match.cost += _FITS
            else:
                match.doubts.append(change.describe())
                match.cost += _MISFITS
            return match
        if not sides:
            match.cost += _MISFITS
            match.doubts.append("too few subjects have values to compare")
            return match if likeness.cost < 0.35 else None
        source, values = sides
        if match.change:
            scaled = values.ordered * match.change.scale + match.change.offset
            values = replace(values, ordered=scaled)
        distance = min(units.distances(source, values))
        match.cost += distance
        if distance <= _FITS or (distance <= _MISFITS and units.same_size(source, values)):
            match.reasons.append(f"values fit (distance {distance:.2f})")
            if not (ours.unit and theirs.unit) and (each := units.hidden_factor(factors, values)):
                match.doubts.append(f"they vary too widely to tell {' from '.join(each.units)}")
        elif distance <= _MISFITS or likeness.is_plain:
            match.doubts.append(f"values differ (distance {distance:.2f})")
        else:
            return None
        return match

    def _by_elimination(self, matches: dict[int, Match]) -> dict[int, Match]:
        """Pair the only unknown code of a prefix with the only source code that it lacks."""
        ours, theirs = defaultdict(list), defaultdict(list)
        for at, name in self.ours.items():
            ours[name.prefix].append(at)
        for code in self.unseen:
            if code in self.theirs:
                theirs[self.theirs[code].prefix].append(self.theirs[code])
        reason = "The only code of its prefix that this data lacks"
        likeness, found = Likeness(0.3, reason, "the names differ"), {}
        for prefix, (at, *more) in ours.items():
            if not prefix or more or at in matches or len(theirs[prefix]) != 1:
                continue
            [other] = theirs[prefix]
            pairs = ((a, b) for a in self.ours[at].wordings for b in other.wordings)
            differ = any(names.contradict(a, b, self.labs) for a, b in pairs)
            if not differ and (match := self._weigh(at, other, likeness)):
                found[at] = match
        return found

    def _siblings(self, matches: dict[int, Match]) -> dict[int, Match]:
        """Rename a test's order as its result is renamed, since only the result has values."""
        results = defaultdict(list)
        for at, match in matches.items():
            if match.new_code in self.index_in_bins:
                results[_without_prefix(self.ours[at])].append((self.ours[at].code, match))
        found = {}
        for at, name in self.ours.items():
            own = matches.get(at)
            if self.counts.values[at] or (own and own.firm):
                continue
            for code, result in results.get(_without_prefix(name), ()):
                new_code = name.prefix + _without_prefix(self.theirs[result.new_code])
                if new_code in self.theirs:
                    doubts = [] if result.firm else ["that rule is doubtful"]
                    if new_code in self.evidence.source.shared and result.firm:
                        doubts.append(_MERGES)
                    found[at] = Match(new_code, result.cost, [f"Follows {code}"], doubts)
                    break
        return found

    def _give_each_source_code_once(self, matches: dict[int, Match]) -> None:
        """Of several firm matches to one source code, doubt all but the best and commonest."""
        claims = defaultdict(list)
        for at, match in matches.items():
            if match.firm:
                claims[match.new_code].append(at)
        for rivals in claims.values():
            least = min(matches[at].cost for at in rivals)
            close = [at for at in rivals if matches[at].cost <= least + _CLEAR_LEAD]
            winner = min(close, key=lambda at: (-self.counts.events[at], self.counts.codes[at]))
            for at in rivals:
                if at != winner:
                    matches[at].doubts.append(f"{self.counts.codes[winner]} takes that name")


def _without_prefix(name: Name) -> str:
    return name.code[len(name.prefix) :]


def propose(evidence: Evidence, matches: dict[int, Match], binned: BinnedDataset) -> list[Proposal]:
    """Make a rule of each match, with the number of unknown tokens that it would mend."""
    counts, mended = evidence.counts, _count_mended(evidence, matches, binned)
    proposals = []
    for at, match in matches.items():
        rule = counts.codes[at], match.new_code, *match.scale_and_offset, match.reason
        tokens = min(round(mended[at]), int(counts.unknown_tokens[at]))
        proposals.append(Proposal(*rule, match.firm, int(counts.events[at]), tokens))
    return proposals


def _count_mended(
    evidence: Evidence, matches: dict[int, Match], binned: BinnedDataset
) -> dict[int, float]:
    """Count the events whose new word the tokenizer has. The sample says which bins they take."""
    learned, types, code_texts = evidence.learned, binned.event_types, binned.code_texts
    code = code_texts.code[types.code_text]
    chosen = np.flatnonzero(np.isin(code, list(matches)))
    texts = code_texts.texts.take(code_texts.text[types.code_text[chosen]]).to_pylist()
    breaks = dict(zip(learned.bins.codes, learned.bins.breaks, strict=True)) if matches else {}
    shares: dict[int, dict[str | None, float]] = {}
    for at, match in matches.items():
        scale, offset = match.scale_and_offset
        values = evidence.sample.of(at).ordered if match.new_code in breaks else np.empty(0)
        values = (values * scale + offset).astype(np.float32)
        edges = breaks.get(match.new_code, values[:0])
        # With too few values for a sample, the top bin stands in: ties never leave it empty.
        bins = Counter(edges.searchsorted(values, "right").tolist() or [len(edges)])
        shares[at] = {f"Q{number}": size / bins.total() for number, size in bins.items()}
    mended, settings = dict.fromkeys(matches, 0.0), learned.settings
    for row, text in zip(chosen.tolist(), texts, strict=True):
        at, known = int(code[row]), 1.0
        new = matches[at].new_code
        if settings.fused and not (settings.fall_back_to_code and learned.lookup.token(new)):
            parts = {None: 1.0} if types.bin[row] == NO_BIN else shares[at]
            words = {"_".join(filter(None, (new, part, text))): p for part, p in parts.items()}
            known = sum(share for word, share in words.items() if learned.lookup.token(word))
        mended[at] += known * int(types.events[row])
    return mended
