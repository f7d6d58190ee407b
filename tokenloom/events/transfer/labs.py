"""General knowledge of laboratory tests, from the model-written table in `labs.yaml`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from tokenloom.config.yaml_files import read_yaml

Words = tuple[str, ...]
_BRITISH = re.compile(r"(?<=[a-z])[ao](?=e[a-z]{2})|^o(?=e[ds])|(?<=[a-z]{2}o)u(?=r$)")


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
        name = re.sub(r"[\W_]+", " ", name.casefold())
        return [each for each in self.factors if re.search(each.of, name)]


@cache
def lab_table() -> LabTable:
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
