"""Judging one numeric code: a change of unit, a mix of two units, or values piled in one bin.

A difference must show among the values, as the breaks were learned, and again when every subject
has equal weight, by more than chance allows for that many subjects.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokenloom.events.transfer.labs import TO_CELSIUS, TO_FAHRENHEIT, LabFactor, lab_table
from tokenloom.events.transfer.values import Shares, SourceBins, TargetValues

_GENERAL = (10, 60, 100, 1000, 1e4, 1e6, 1e9)  # factors between units of any test
LEAST_DISTANCE = 0.25
_CHANCE = 1.36  # the Kolmogorov-Smirnov bound at 5%
_SOURCE_WORTH = 0.5  # of a subject, since the source's long stays weigh more in its breaks
_ASSUMED_SUBJECTS = 30
_LEAST_FACTOR = 1.85  # hemoglobin differs by 1.6 between the healthy and the critically ill
_ROUNDING = 1e-3
_NARROW, _SAME_SHAPE = math.log(5), math.log(1.15)
_PILE_SHARE, _PILE_EXCESS = 0.5, 0.4
_FAR = 0.5  # the distance from which a test's usual factor is tried
_LEAST_GROUP, _LEAST_GAP, _LEAST_DISTINCT = 0.03, 0.4, 8
_BODY_CELSIUS, _BODY_FAHRENHEIT = (34, 40), (93, 104)


@dataclass(frozen=True)
class _KnownFactor:
    scale: float
    by_name: bool  # whether it is usual for the test that the code names


@dataclass(frozen=True)
class Conversion:
    """A change of unit: `value * scale + offset` is in the source's unit."""

    scale: float
    offset: float = 0.0
    estimate: float | None = None  # of the scale, where that was moved to a well-known one
    sure: bool = True
    units: str = ""  # such as "mg/dL to mg/L", where the units gave the scale and not the values

    def describe(self) -> str:
        if self.offset:
            units = ("Fahrenheit", "Celsius")[:: 1 if self.scale < 1 else -1]
            return f"values look like {units[0]}, and the source's like {units[1]}"
        if self.units:
            doubt = "" if self.sure else ", but other patients could explain that, so look up both"
            return f"values seem to need the factor {self.scale:.4g}, from {self.units}{doubt}"
        measured = f"values are about {1 / (self.estimate or self.scale):.3g} times the source's"
        if not self.sure:
            return f"{measured}, but vary too widely to give the factor, so look up both units"
        return measured + f", close to the usual factor {1 / self.scale:.4g}" * bool(self.estimate)


@dataclass(frozen=True)
class Mixture:
    """Two units among one code's values, and the share of the values in the higher group."""

    units: str
    high_share: float


@dataclass(frozen=True)
class Pile:
    """A bin that holds most of a code's values."""

    bin: int
    share: float
    source_share: float  # an upper bound, without counts


def find_conversion(
    factors: Sequence[LabFactor], source: SourceBins, values: TargetValues
) -> Conversion | None:
    """Find the change of unit that would make the target's values fit the source's bins.

    `factors` are those that are usual for the code's name.
    """
    measured = _measure_conversion(factors, source, values)
    if measured and measured.sure:
        return measured
    return _try_usual_factors(factors, source, values) or measured


def _try_usual_factors(
    factors: Sequence[LabFactor], source: SourceBins, values: TargetValues
) -> Conversion | None:
    """Find a test's own factor that closes most of a wide gap, where quantiles are too noisy.

    Only powers of ten are tried. The other factors are for tests that quantiles can judge.
    """
    before = distances(source, values)
    breaks = source.breaks[np.isfinite(source.breaks)]
    if min(before) < _FAR or not len(breaks):
        return None
    low, middle, high = np.quantile(values.ordered, [0.1, 0.5, 0.9])
    for each in factors:
        for scale, units in ((each.factor, each.units), (1 / each.factor, each.units[::-1])):
            if each.factor not in _GENERAL or not breaks[0] / 2 <= middle * scale <= breaks[-1] * 2:
                continue
            # No illness takes nearly all values past all of the source's, and a hundredfold.
            apart = bool(each.factor >= 100 and (high < breaks[0] or low > breaks[-1]))
            if apart or sum(distances(source, values, scale)) <= 0.6 * sum(before):
                return Conversion(scale, sure=apart, units=" to ".join(units))
    return None


def _measure_conversion(
    factors: Sequence[LabFactor], source: SourceBins, values: TargetValues
) -> Conversion | None:
    """Estimate the factor from the two sides' quantiles."""
    by_value, by_subject = distances(source, values)
    noise = _sampling_noise(source, values)
    if by_value < LEAST_DISTANCE or by_subject < min(noise, 0.85):
        return None
    inner = (source.levels > 0.01) & (source.levels < 0.99)
    theirs = source.breaks[inner]
    ours = values.ordered[(source.levels[inner] * (len(values.ordered) - 1) + 0.5).astype(int)]
    if len(theirs) and (degrees := _temperature(theirs, ours)):
        return degrees
    paired = theirs * ours > 0
    if paired.sum() < max(len(theirs) / 4, 1):
        return None
    ratios = np.log(theirs[paired] / ours[paired])
    shift = float(np.median(ratios))
    size, scale = abs(shift), math.exp(shift)
    # A unit moves every quantile alike. Illness stretches one tail and leaves the other.
    if size < math.log(_LEAST_FACTOR) or (ratios * np.sign(shift)).min() < size / 2:
        return None
    if distances(source, values, scale)[0] > max(by_value / 2, min(noise, by_value - 0.2)):
        return None
    spread = float(np.ptp(np.log(np.abs(theirs[paired]))))
    known = _nearest_factor(factors, scale, spread)
    if not _beyond_illness(shift, spread, known):
        return None
    # Where values vary widely, other patients move the estimate as far as a wrong factor would.
    sure = bool((known and known.by_name) or spread <= _NARROW or np.ptp(ratios) <= _SAME_SHAPE)
    if known and sure:
        return Conversion(known.scale, 0, scale)
    return Conversion(float(f"{scale:.3g}"), sure=sure)


def find_mixture(
    factors: Sequence[LabFactor], values: TargetValues, min_subjects: int
) -> Mixture | None:
    """Find two groups among one code's values, with a gap between them, a unit's factor apart."""
    positive = values.ordered > 0
    ordered, subject_of = values.ordered[positive], values.subject_of[positive]
    if len(ordered) < max(2 * min_subjects, 2):
        return None
    # Otsu's threshold: the cut that leaves the least variance within the groups.
    logs, sizes = np.log(ordered), np.arange(1, len(ordered))
    cut = int(np.argmax(np.cumsum(logs - logs.mean())[:-1] ** 2 / (sizes * sizes[::-1]))) + 1
    groups = slice(cut), slice(cut, None)
    low, high = (logs[g][(np.array([0.1, 0.5, 0.9]) * len(logs[g])).astype(int)] for g in groups)
    apart, share = high[1] - low[1], 1 - cut / len(logs)
    if min(share, 1 - share) < _LEAST_GROUP or high[0] - low[2] <= _LEAST_GAP * apart:
        return None
    if min(len(np.unique(subject_of[group])) for group in groups) < min_subjects:
        return None
    if _temperature(np.exp(low), np.exp(high)):
        return Mixture("Celsius and Fahrenheit", share)
    narrower, wider = sorted((float(np.ptp(low)), float(np.ptp(high))))
    # The sick and the well, or children and adults, also form two groups, but broad ones.
    if wider > apart / 2:
        return None
    room = min(0.1 + 0.25 * wider, 0.5)
    for each in factors:
        if each.factor > 1 and abs(apart - math.log(each.factor)) <= room * 1.5:
            return Mixture(" and ".join(each.units), share)
    # Doses come in a few round sizes, which may be tenfold apart. Measurements vary, and alike.
    varied = min(len(np.unique(ordered[group])) for group in groups) >= _LEAST_DISTINCT
    tight = wider <= min(2 * narrower, apart * (0.5 if apart >= math.log(50) else 0.35))
    factor = min(_GENERAL, key=lambda factor: abs(apart - math.log(factor)))
    usual = abs(apart - math.log(factor)) <= room
    if varied and tight and (usual or apart >= math.log(14)):
        about = factor if usual else math.exp(apart)
        return Mixture(f"a factor of about {about:,.0f} apart", share)
    return None


def find_pile(source: SourceBins, values: TargetValues, shares: Shares) -> Pile | None:
    """Find a bin that holds most values, far more than in the source. `shares` are the target's."""
    fullest = int(shares.argmax())
    theirs = float(np.append(source.most, 1)[fullest] - np.append(0, source.least)[fullest])
    edges = np.concatenate([[-np.inf], source.breaks, [np.inf]])[fullest : fullest + 2]
    by_subject = float(np.ptp(values.share_by_subject[values.ordered.searchsorted(edges)]))
    piled = shares[fullest] >= max(_PILE_SHARE, theirs + _PILE_EXCESS)
    noise = _sampling_noise(source, values)
    if piled and by_subject - theirs >= min(max(noise, _PILE_EXCESS), 0.85):
        return Pile(fullest, float(shares[fullest]), theirs)
    return None


def hidden_factor(factors: Sequence[LabFactor], values: TargetValues) -> LabFactor | None:
    """Find a test's usual power of ten that is smaller than the spread of its values, as CRP's."""
    low, high = np.quantile(values.ordered, [0.1, 0.9])
    return next((f for f in factors if f.factor in _GENERAL and high > low * f.factor), None)


def same_size(source: SourceBins, values: TargetValues) -> bool:
    """Whether the two medians are closer than the smallest usual factor, hemoglobin's 1.61."""
    known = np.isfinite(source.levels)
    if not known.any():
        return False
    theirs = float(np.interp(0.5, source.levels[known], source.breaks[known]))
    return bool(theirs / 1.5 <= np.median(values.ordered) <= theirs * 1.5)


def distances(source: SourceBins, values: TargetValues, scale: float = 1) -> tuple[float, float]:
    """Measure the widest gap between the two sides' shares below a break, after scaling.

    The first result weighs values equally, and the second subjects. A value within rounding of a
    break may lie on either side.
    """
    breaks = source.breaks / scale
    slack = np.abs(np.nan_to_num(breaks, posinf=0, neginf=0)) * _ROUNDING
    below = values.ordered.searchsorted(breaks - slack)
    up_to = values.ordered.searchsorted(breaks + slack, "right")

    def gap(low: Shares, high: Shares) -> float:
        return float(np.maximum(low - source.most, source.least - high).max(initial=0))

    size, by_subject = len(values.ordered), values.share_by_subject
    return gap(below / size, up_to / size), gap(by_subject[below], by_subject[up_to])


def _sampling_noise(source: SourceBins, values: TargetValues) -> float:
    """Estimate how far apart two samples of one population can be expected to lie."""
    subjects = _ASSUMED_SUBJECTS if source.subjects is None else source.subjects
    return _CHANCE * math.sqrt(1 / values.subjects + 1 / (_SOURCE_WORTH * max(subjects, 1)))


def _temperature(theirs: Shares, ours: Shares) -> Conversion | None:
    """Find the conversion if the quantiles are body temperatures on different scales."""

    def within(quantiles: Shares, bounds: tuple[int, int]) -> bool:
        middle = np.median(quantiles)
        return bool(bounds[0] <= middle <= bounds[1] and np.ptp(quantiles) < middle / 6)

    if within(theirs, _BODY_CELSIUS) and within(ours, _BODY_FAHRENHEIT):
        return Conversion(*TO_CELSIUS)
    if within(theirs, _BODY_FAHRENHEIT) and within(ours, _BODY_CELSIUS):
        return Conversion(*TO_FAHRENHEIT)
    return None


def _beyond_illness(shift: float, spread: float, known: _KnownFactor | None) -> bool:
    """Whether a shift is too large for other patients to explain. Both sizes are in logs."""
    size = abs(shift)
    if size >= math.log(14) or (known and known.by_name and size >= 0.8 * spread):
        return True
    if size >= math.log(7):
        # A renal ward's creatinine is near ten times the usual, so a rise must outgrow the spread.
        return size >= 1.5 * spread or (known is not None and shift > 0)
    return spread > 0 and size >= max(math.log(2), 3 * spread)


def _nearest_factor(
    factors: Sequence[LabFactor], scale: float, spread: float
) -> _KnownFactor | None:
    """Find the usual unit factor near `scale`. A wider `spread`, in logs, allows more error."""
    choices = [(float(factor), min(0.08 + 0.2 * spread, 0.35), False) for factor in _GENERAL]
    choices += [(each.factor, min(0.12 + 0.5 * spread, 0.5), True) for each in factors]
    choices += [(each.factor, 0.02, False) for each in lab_table().factors]
    size = abs(math.log(scale))
    misses = [(abs(size - math.log(f)) / room, f, named) for f, room, named in choices]
    # Of 88.4 and 100, which no sample tells apart, creatinine's name decides.
    close = [(not named, miss, factor) for miss, factor, named in misses if miss <= 1]
    if not close:
        return None
    unnamed, miss, factor = min(close)
    exact = min(misses)
    if exact[0] < 0.05 and miss > 0.5:
        unnamed, factor = not exact[2], exact[1]
    return _KnownFactor(factor if scale > 1 else 1 / factor, not unnamed)
