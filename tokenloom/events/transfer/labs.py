"""General knowledge of laboratory tests: their synonyms, their units, and conversions.

The names and the factors of single tests are in the model-written table `labs.yaml`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path

from tokenloom.config.yaml_files import read_yaml

Words = tuple[str, ...]
_BRITISH = re.compile(r"(?<=[a-z])[ao](?=e[a-z]{2})|^o(?=e[ds])|(?<=[a-z]{2}o)u(?=r$)")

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
class LabFactor:
    """For a test whose name matches `of`, a value in `units[0]` times `factor` is in `units[1]`."""

    of: str
    units: Sequence[str]
    factor: float


@dataclass(frozen=True)
class LabTable:
    """Synonyms, qualifiers and unit factors. `LabTable()` knows nothing."""

    synonyms: Mapping[Words, Words] = field(default_factory=dict)
    implied: frozenset[str] = frozenset()
    contrasts: Sequence[frozenset[str]] = ()
    factors: Sequence[LabFactor] = ()

    @cached_property
    def qualifiers(self) -> frozenset[str]:
        return frozenset[str]().union(*self.contrasts)

    @cached_property
    def never_implied(self) -> frozenset[str]:
        """The qualifiers that a name must state: "urine", since one without it means serum."""
        lines = [line for line in self.contrasts if line & self.implied]
        return frozenset[str]().union(*lines) - self.implied

    @cached_property
    def _longest_from(self) -> dict[str, int]:
        return {phrase[0]: len(phrase) for phrase in sorted(self.synonyms, key=len)}

    def standardize(self, words: Words) -> Words:
        """Replace each synonym by its usual name, the longest first.

        >>> lab_table().standardize(("direct", "bili"))
        ('conjugated', 'bilirubin')
        """
        found: list[str] = []
        at = 0
        while at < len(words):
            sizes = range(min(self._longest_from.get(words[at], 0), len(words) - at), 0, -1)
            size = next((size for size in sizes if words[at : at + size] in self.synonyms), 1)
            found += self.synonyms.get(words[at : at + size], words[at : at + 1])
            at += size
        return tuple(found)

    def factors_for(self, name: str) -> list[LabFactor]:
        """List the usual unit factors of the tests that a code's name mentions."""
        name = re.sub(r"[\W_]+", " ", name.casefold())
        return [each for each in self.factors if re.search(each.of, name)]


@cache
def lab_table() -> LabTable:
    """Load `labs.yaml`."""
    table = read_yaml(Path(__file__).with_suffix(".yaml"))
    contrasts = [frozenset(map(stem, line.split(", "))) for line in table["contrasts"]]
    synonyms: dict[Words, Words] = {}
    for line in table["synonyms"]:
        names = [tuple(map(stem, name.split())) for name in line.split(", ")]
        # A phrase becomes one word, so that lactate dehydrogenase is no kind of lactate.
        apart = [word for word in names[0] if any(word in each for each in contrasts)]
        joined = " ".join(word for word in names[0] if word not in apart)
        synonyms |= dict.fromkeys(names, tuple(filter(None, (joined, *apart))))
    factors = [LabFactor(**entry) for entry in table["factors"]]
    return LabTable(synonyms, frozenset(map(stem, table["implied"])), contrasts, factors)


def stem(word: str) -> str:
    """Drop a plural's "s", and spell a British word the American way.

    >>> [stem(word) for word in ("platelets", "haemoglobin", "venous", "eos")]
    ['platelet', 'hemoglobin', 'venous', 'eos']
    """
    if len(word) > 3 and word[-1] == "s" and word[-2] not in "siu":
        word = word[:-1]
    return _BRITISH.sub("", word) if len(word) > 5 else word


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
