"""Refusing, from its text alone, a chain of calls that multiplies the length of a value.

Forty replacements of "a" by "aa" are a short expression, and make a terabyte of one letter.
"""

import re
from typing import Any, NamedTuple

import polars as pl

from tokenloom.ingest.expressions.tree import Call, constant

MAX_GROWTH = 10_000
_UNKNOWN = 100  # for a call whose growth depends on the data, which allows two in a chain

_REGEX_SIGN = re.compile(r"[\\.^$*+?()\[\]{}|]")
_GROUP = re.compile(r"\$(?:\w+|\{\w+\})")


class _Growth(NamedTuple):
    times: float  # the longest that one character of the input can become
    inserted: frozenset[str]  # the characters that replacements have put in


def check_growth(tree: Any) -> None:
    if _growth(tree).times > MAX_GROWTH:
        raise ValueError(
            f"this chain of calls could make text longer than the limit of {MAX_GROWTH:,} times "
            "its length. For many replacements, use .str.replace_many(), which makes one pass"
        )


def _growth(node: Any) -> _Growth:
    if not isinstance(node, Call):
        return _Growth(1, frozenset())
    inputs = [_growth(inner) for inner in node.inner_calls]
    times = max((each.times for each in inputs), default=1)
    inserted = frozenset[str]().union(*(each.inserted for each in inputs))
    match node.name, [constant(arg) for arg in node.args]:
        case "str.replace" | "str.replace_all", [_, str() as pattern, str() as value]:
            if not node.options.get("literal") and (_REGEX_SIGN.search(pattern) or "$" in value):
                times *= _regex_factor(pattern, value)
            else:
                times = _replaced(times, inserted, pattern, value)
            inserted |= set(value.casefold())
        case "str.replace_many", [_, *given] if pairs := _pairs(given):
            times = max(_replaced(times, inserted, *pair) for pair in pairs)
            inserted = inserted.union(*(value.casefold() for _, value in pairs))
        case "list.join", [_, str() as separator]:
            times, inserted = times * (1 + len(separator)), inserted | set(separator.casefold())
        case "str.escape_regex", _:
            times, inserted = times * 2, inserted | {"\\"}
        case "str.extract_groups", [_, str() as pattern]:
            times *= max(pattern.count("("), 1)
        case "pl.format", [str() as template, *values]:
            times *= max(template.count("{") - len(values) + 1, 1)  # as in "{0}{0}"
        case "str.replace" | "str.replace_all" | "str.replace_many", _:
            times *= _UNKNOWN
        case "str.join" | "list.join" | "implode", _:
            times *= _UNKNOWN
        case "over", _ if node.options.get("mapping_strategy") == "join":
            times *= _UNKNOWN
    return _Growth(times, inserted)


def _replaced(times: float, inserted: frozenset[str], pattern: str, value: str) -> float:
    if len(value) <= len(pattern):
        return times
    if not pattern:
        return times * (1 + len(value))
    if inserted.issuperset(pattern.casefold()):
        return times * len(value) / len(pattern)
    return times + len(value) - 1  # each match uses up a character of the original text


def _regex_factor(pattern: str, value: str) -> int:
    written, groups = _GROUP.subn("", value)
    # Without look-around, a pattern that can match nothing does so on one of these.
    matches = pl.Series(["", "a", "ab"]).str.extract_all(pattern)
    matches_nothing = matches.list.contains("").any()
    return max(len(written) + groups + matches_nothing, 1)


def _pairs(given: list[Any]) -> list[tuple[str, str]]:
    """The patterns of `replace_many` with their replacements, if all are plain text."""
    match given:
        case [dict() as mapping]:
            pairs = list(mapping.items())
        case [list() as patterns, list() as values] if len(patterns) == len(values):
            pairs = list(zip(patterns, values, strict=True))
        case [list() as patterns, [value] | (str() as value)]:
            pairs = [(pattern, value) for pattern in patterns]
        case _:
            return []
    return pairs if all(isinstance(text, str) for pair in pairs for text in pair) else []
