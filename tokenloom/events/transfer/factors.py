"""The well-known factors between units, and snapping an estimate to one."""

import math
import re
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Known:
    scale: float
    by_name: bool


def snap(code: str, scale: float, spread: float) -> Known | None:
    """The factor that `scale` is close to. Wider values (`spread`, in logs) estimate it worse."""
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
    return Known(factor if scale > 1 else 1 / factor, not unnamed)
