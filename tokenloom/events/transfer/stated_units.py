"""Units that a code or its description states, and the exact conversion between two of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from tokenloom.events.transfer.labs import LabFactor

_METRIC = {"": 1, "k": 1e3, "d": 0.1, "m": 1e-3, "u": 1e-6, "mc": 1e-6, "n": 1e-9, "p": 1e-12}
# What each unit measures, and its size.
_UNITS: dict[str, tuple[str, float]] = {
    **{p + base: (base, size) for p, size in _METRIC.items() for base in ("g", "l", "mol")},
    **{
        name: (measures, size)
        for names, measures, size in (
            ("gram grams gm", "g", 1),
            ("lb lbs", "g", 453.59237),
            ("fl", "l", 1e-15),
            ("meq", "eq", 1e-3),
            ("u iu unit units", "u", 1),
            ("k 10*3", "count", 1e3),
            ("10*6", "count", 1e6),
            ("10*9", "count", 1e9),
            ("10*12", "count", 1e12),
            ("cm", "m", 0.01),
            ("in inch inches", "m", 0.0254),
            ("m2", "area", 1),
            ("s sec", "s", 1),
            ("min", "s", 60),
            ("h hr hour", "s", 3600),
            ("day", "s", 86400),
            ("mmhg", "pa", 133.322),
            ("kpa", "pa", 1000),
            ("%", "%", 1),
            ("c degc cel celsius", "celsius", 1),
            ("f degf fahrenheit", "fahrenheit", 1),
        )
        for name in names.split()
    },
}
TO_CELSIUS, TO_FAHRENHEIT = (5 / 9, -160 / 9), (1.8, 32.0)


@dataclass(frozen=True)
class Unit:
    text: str
    measures: tuple[str, ...]  # the numerator, then each denominator
    size: float


@lru_cache(maxsize=4096)
def read_unit(text: str) -> Unit | None:
    """Read a unit such as mcg/kg/min, or return None if the text is not one."""
    plain = re.sub(r"[\s\[\]°]", "", text.casefold().replace("μ", "u"))
    parts = [_UNITS[part] for part in plain.split("/") if part in _UNITS]
    if len(parts) <= plain.count("/"):
        return None
    size = parts[0][1]
    for _, below in parts[1:]:
        size /= below
    return Unit(text, tuple(measures for measures, _ in parts), size)


def convert(ours: Unit, theirs: Unit, factors: Sequence[LabFactor]) -> tuple[float, float] | None:
    """Give the scale and offset from one unit to another. Moles need one of the test's `factors`.

    >>> convert(read_unit("mg/hr"), read_unit("mcg/hour"), [])
    (1000.0, 0)
    """
    if ours.measures == theirs.measures:
        return float(f"{ours.size / theirs.size:.9g}"), 0
    if {ours.measures, theirs.measures} == {("celsius",), ("fahrenheit",)}:
        return TO_CELSIUS if theirs.measures == ("celsius",) else TO_FAHRENHEIT
    for each in factors:
        for units, factor in ((each.units, each.factor), (each.units[::-1], 1 / each.factor)):
            start, end = map(read_unit, units)
            if start and end and (start.measures, end.measures) == (ours.measures, theirs.measures):
                return factor * (ours.size / start.size) * (end.size / theirs.size), 0
    return None
