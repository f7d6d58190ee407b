"""Matching codes and words against the wildcard patterns in settings.

`*` stands for any text and `?` for one character. Letter case counts, and a pattern always matches
its own spelling. In the tokenizer's settings brackets are text, as in the unit `mm[Hg]`. In a
task's settings `[...]` is also a set of characters, as in cocoa.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import translate
from typing import TypeVar

Rule = TypeVar("Rule")


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def rules_for(codes: Iterable[str], rules: Mapping[str, Rule]) -> list[Rule | None]:
    """Give each code the rule of the first pattern that matches it. Brackets are text.

    >>> rules_for(["BP//mm[Hg]", "BP//kPa", "HR"], {"*[Hg]": 5, "BP//*": 3})
    [5, 3, None]
    """
    choices, none = [*rules.values(), None], len(rules)
    indices = {pattern: index for index, pattern in enumerate(rules)}
    wild = list(filter(has_wildcard, rules))
    match = _compile(pattern.replace("[", "[[]") for pattern in wild).match

    def first(code: str) -> int:
        group = (found := match(code)) and found.lastindex
        return min(indices.get(code, none), indices[wild[group - 1]] if group else none)

    return [choices[first(code)] for code in codes]


def matching(words: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Keep the words that match any of the patterns. Brackets are text, or a set of characters.

    >>> matching(["K_Q0", "K_Q5", "K_Q9", "mm[Hg]"], ["K_Q[09]", "mm[Hg]"])
    ['K_Q0', 'K_Q9', 'mm[Hg]']
    """
    match, literal = _compile(patterns).match, set(patterns)
    return [word for word in words if word in literal or match(word)]


def _compile(globs: Iterable[str]) -> re.Pattern[str]:
    """Make one expression that tries each glob in turn. A match's `lastindex` tells which."""
    return re.compile("|".join(f"{translate(glob)}()" for glob in globs) or "(?!)")
