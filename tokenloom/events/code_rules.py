"""The settings that apply by code pattern: their types, and what they mean for one code."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from itertools import islice, pairwise
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from tokenloom.events.words import BEGIN, CLOCK_PREFIX, END, PREFIX_END, SPACER_PREFIX, UNKNOWN
from tokenloom.support.settings import Integer, Number

MAX_BINS = 1000
MAX_PARTS = 8
_FLOAT32 = Annotated[Number, Field(ge=-3.4e38, le=3.4e38)]
_OWN_WORDS = (BEGIN, END, UNKNOWN)
_OWN_PREFIXES = (CLOCK_PREFIX + PREFIX_END, SPACER_PREFIX + PREFIX_END)

Rule = TypeVar("Rule")


def _rising(values: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise(values)):
        raise ValueError("these must rise from first to last")
    return values


def _low_then_high(bounds: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = bounds
    if low is not None and high is not None and low > high:
        raise ValueError("give the low end first, as in [0, 300]")
    return bounds


def _two_ends(bounds: object) -> object:
    if not (isinstance(bounds, list | tuple) and len(bounds) == 2):
        raise ValueError("give two ends, as in [0, 300], with null for an open one")
    return bounds


def _some_cuts(cuts: object) -> object:
    if not (isinstance(cuts, str | list | tuple) and 1 <= len(cuts) <= MAX_PARTS):
        raise ValueError(f"give a short separator, or up to {MAX_PARTS} lengths such as [1, 3]")
    return cuts


def _some_edges(rule: object) -> object:
    if isinstance(rule, list | tuple) and not 1 <= len(rule) < MAX_BINS:
        raise ValueError(f"give a number of bins, or 1 to {MAX_BINS - 1} edges such as [3.5, 5]")
    return rule


BinCount = Annotated[Integer, Field(ge=1, le=MAX_BINS)]
_Edges = Annotated[tuple[_FLOAT32, ...], AfterValidator(_rising)]
BinRule = Annotated[BinCount | _Edges, BeforeValidator(_some_edges)]
ValueRange = Annotated[
    tuple[_FLOAT32 | None, _FLOAT32 | None],
    BeforeValidator(_two_ends),
    AfterValidator(_low_then_high),
]
_Lengths = Annotated[tuple[Annotated[Integer, Field(ge=1)], ...], AfterValidator(_rising)]
Cuts = Annotated[_Lengths | str, BeforeValidator(_some_cuts)]


def matches(code: str, pattern: str) -> bool:
    """Only `*` and `?` are special. Brackets are text, as in the unit `mm[Hg]`."""
    return fnmatchcase(code, pattern.replace("[", "[[]"))


def rule_for(code: str, rules: Mapping[str, Rule]) -> Rule | None:
    return next((rule for pattern, rule in rules.items() if matches(code, pattern)), None)


def beginnings(code: str, cut_at: tuple[int, ...] | str) -> list[str]:
    """The broader codes that a hierarchical code belongs to, the broadest first."""
    if code in _OWN_WORDS or code.startswith(_OWN_PREFIXES):
        return []
    start = code.index(PREFIX_END) + len(PREFIX_END) if PREFIX_END in code else 0
    if isinstance(cut_at, str):
        ends = (at for at in range(start + 1, len(code)) if code.startswith(cut_at, at))
    else:
        ends = (start + length for length in cut_at if start + length < len(code))
    # The first three letters of EOSINOPHILS must not end a timeline.
    return [code[:end] for end in islice(ends, MAX_PARTS) if code[:end] not in _OWN_WORDS]
