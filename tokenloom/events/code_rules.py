"""The settings that apply by code pattern: their types, and what they mean for one code."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import translate
from itertools import islice, pairwise
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from tokenloom.events.words import BEGIN, CLOCK_PREFIX, END, PREFIX_END, SPACER_PREFIX, UNKNOWN
from tokenloom.support.settings import Integer, Number

MAX_BINS = 1000
MAX_PARTS = 8
MAX_WILDCARDS = 1000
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


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def rules_for(codes: Iterable[str], rules: Mapping[str, Rule]) -> list[Rule | None]:
    """Each code's rule: that of the first pattern that matches it.

    Only `*` and `?` are special. Brackets are text, as in the unit `mm[Hg]`.
    """
    choices, none = [*rules.values(), None], len(rules)
    places = {pattern: place for place, pattern in enumerate(rules)}
    wild = list(filter(has_wildcard, rules))
    # One expression tries them all. The empty group after each tells which one matched.
    forms = (translate(pattern.replace("[", "[[]")) + "()" for pattern in wild)
    match = re.compile("|".join(forms)).match

    def first(code: str) -> int:
        group = (found := match(code)) and found.lastindex
        return min(places.get(code, none), places[wild[group - 1]] if group else none)

    return [choices[first(code)] for code in codes]


def parts_of(codes: Sequence[str], rules: Mapping[str, tuple[int, ...] | str]) -> list[list[str]]:
    """For each code, the words that go before an event's own, if the code is hierarchical."""
    cuts = zip(codes, rules_for(codes, rules), strict=True)
    return [_beginnings(code, cut_at) if cut_at else [] for code, cut_at in cuts]


def _beginnings(code: str, cut_at: tuple[int, ...] | str) -> list[str]:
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
