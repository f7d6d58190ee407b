"""Judging one numeric code: a change of unit, or values piled in one bin.

A difference must show among the values, as the breaks were learned, and again when every subject
has equal weight, by more than chance allows for that many subjects.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from tokenloom.events.transfer.values import Shares, SourceBins, TargetValues

_GENERAL = (10, 60, 100, 1000, 1e4, 1e6, 1e9)
# Each factor, with the names of what it converts. Both directions are tried.
_BY_NAME = {
    88.4: r"creat",  # mg/dL and µmol/L
    18.0: r"gluc",  # mg/dL and mmol/L, as are the next seven
    9.01: r"lactate|lactic",
    2.8: r"\bbun\b|urea",
    4.008: r"calcium",
    2.431: r"magnesium",
    3.097: r"phosphate|phosphorus",
    38.67: r"cholesterol|\b[hl]dl\b",
    88.57: r"triglycer",
    17.1: r"bili",  # mg/dL and µmol/L, as is the next
    59.48: r"urate|uric",
    7.5: r"\bp[av]?c?o2\b",  # mmHg and kPa
    2.2046: r"weight",
    2.54: r"height|length",
}
LEAST_DISTANCE = 0.25
_CHANCE = 1.36  # the Kolmogorov-Smirnov bound at 5%
_SOURCE_WORTH = 0.5  # of a subject, since the source's long stays weigh more in its breaks
_ASSUMED_SUBJECTS = 30
_LEAST_FACTOR = 1.85  # hemoglobin differs by 1.6 between the healthy and the critically ill
_ROUNDING = 1e-3
_NARROW, _SAME_SHAPE = math.log(5), math.log(1.15)
_PILE_SHARE, _PILE_EXCESS = 0.5, 0.4
_BODY_CELSIUS, _BODY_FAHRENHEIT = (34, 40), (93, 104)


@dataclass(frozen=True)
class _KnownFactor:
    scale: float
    by_name: bool


@dataclass(frozen=True)
class Conversion:
    """`value * scale + offset` is in the source's unit."""

    scale: float
    offset: float = 0.0
    estimate: float | None = None  # of the scale, where that was moved to a well-known one
    sure: bool = True


@dataclass(frozen=True)
class Pile:
    bin: int
    share: float
    source_share: float  # an upper bound, without counts


def find_conversion(code: str, source: SourceBins, values: TargetValues) -> Conversion | None:
    """Find the change of unit that would make the target's values fit the source's bins."""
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
    known = _nearest_factor(code, scale, spread)
    if not _beyond_illness(shift, spread, known):
        return None
    # Where values vary widely, other patients move the estimate as far as a wrong factor would.
    sure = bool((known and known.by_name) or spread <= _NARROW or np.ptp(ratios) <= _SAME_SHAPE)
    if known and sure:
        return Conversion(known.scale, 0, scale)
    return Conversion(float(f"{scale:.3g}"), sure=sure)


def find_pile(source: SourceBins, values: TargetValues, shares: Shares) -> Pile | None:
    """Find a bin that holds most values, far more than in the source. `shares` are the target's."""
    fullest = int(shares.argmax())
    theirs = float(np.append(source.most, 1)[fullest] - np.append(0, source.least)[fullest])
    edges = np.concatenate([[-np.inf], source.breaks, [np.inf]])[fullest : fullest + 2]
    votes = float(np.ptp(values.votes[values.ordered.searchsorted(edges)]))
    piled = shares[fullest] >= max(_PILE_SHARE, theirs + _PILE_EXCESS)
    if piled and votes - theirs >= min(max(_sampling_noise(source, values), _PILE_EXCESS), 0.85):
        return Pile(fullest, float(shares[fullest]), theirs)
    return None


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

    size = len(values.ordered)
    return gap(below / size, up_to / size), gap(values.votes[below], values.votes[up_to])


def _sampling_noise(source: SourceBins, values: TargetValues) -> float:
    """How far apart two samples of one population can be expected to lie."""
    subjects = _ASSUMED_SUBJECTS if source.subjects is None else source.subjects
    return _CHANCE * math.sqrt(1 / values.subjects + 1 / (_SOURCE_WORTH * max(subjects, 1)))


def _temperature(theirs: Shares, ours: Shares) -> Conversion | None:
    def within(quantiles: Shares, bounds: tuple[int, int]) -> bool:
        middle = np.median(quantiles)
        return bool(bounds[0] <= middle <= bounds[1] and np.ptp(quantiles) < middle / 6)

    if within(theirs, _BODY_CELSIUS) and within(ours, _BODY_FAHRENHEIT):
        return Conversion(5 / 9, -160 / 9)
    if within(theirs, _BODY_FAHRENHEIT) and within(ours, _BODY_CELSIUS):
        return Conversion(1.8, 32)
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


def _nearest_factor(code: str, scale: float, spread: float) -> _KnownFactor | None:
    """Find the usual unit factor near `scale`. A wider `spread`, in logs, allows more error."""
    name = re.sub(r"[\W_]+", " ", code.casefold())
    choices = [(float(factor), min(0.08 + 0.2 * spread, 0.35), False) for factor in _GENERAL]
    for factor, pattern in _BY_NAME.items():
        named = re.search(pattern, name) is not None
        choices.append((factor, min(0.12 + 0.5 * spread, 0.5) if named else 0.02, named))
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
