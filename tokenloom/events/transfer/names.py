"""Which codes the source had, and which of them an unknown code resembles."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import fuzz, process

from tokenloom.events import words as reserved
from tokenloom.events.learned import Learned
from tokenloom.events.transfer.counts import CodeCounts

MOST_SEARCHES = 200
MOST_COMPARISONS = 2_000_000
_LONGEST_NAME = 64
_NEAREST = 3
_LEAST_SCORE, _SAME_PREFIX, _NEVER_SEEN = 65, 15, 15
_RESPELLED = 88
_NOT_CODES = (
    f"^(({reserved.UNKNOWN}|{reserved.BEGIN}|{reserved.END})$|{reserved.WITHHELD_PREFIX}|"
    f"({reserved.CLOCK_PREFIX}|{reserved.SPACER_PREFIX}){reserved.PREFIX_END})"
)


@dataclass(frozen=True)
class SourceCodes:
    """The source's codes that the target also has, and those that it lacks.

    A fused word does not show where its text begins, so an unseen name may end in a text.
    """

    shared: set[str]
    unseen: list[str]


@dataclass(frozen=True)
class NameMatch:
    """The source codes most like an unknown code, and the one that it may be a spelling of."""

    nearest: tuple[str, ...] = ()
    respelling_of: str | None = None
    reworded: bool = False  # a looser likeness, which only values can confirm


def source_codes(learned: Learned, counts: CodeCounts) -> SourceCodes:
    """Work out the source's codes from the tokenizer's words and bins."""
    numeric, ours = set(learned.bins.codes), set(counts.codes)
    words = pa.array(learned.lookup.words, pa.large_string())
    is_code = pc.invert(pc.match_substring_regex(words, _NOT_CODES))
    if learned.settings.insert_age:
        is_code = pc.and_not(is_code, pc.is_in(words, pa.array(reserved.AGE_WORDS, words.type)))
    if learned.notes:
        is_code = pc.and_(is_code, pa.array(~learned.notes.holds(np.arange(len(words)))))
    if learned.settings.fused:
        words = pc.replace_substring_regex(words, r"(?s)_Q[0-9]+(_.*)?$", "")
    else:
        is_code = pc.and_(is_code, pc.match_substring(words, reserved.PREFIX_END))
    names = set(words.filter(is_code).unique().to_pylist())
    shared = ours & (numeric | names | set(learned.lookup.words))
    shared |= {counts.codes[at] for at in np.flatnonzero(counts.own_tokens)}
    others = names - shared - numeric - set(words.filter(counts.used).unique().to_pylist())
    if learned.settings.fused:
        others = {name for name in others if not _extends(name, numeric, shared)}
    return SourceCodes(shared, sorted(others | (numeric - ours)))


def find_nearest(unknown: Sequence[str], source: SourceCodes) -> list[NameMatch]:
    """Match unknown codes to source codes, for as many of the first as bounded time allows."""
    known = source.unseen + sorted(source.shared)
    if not known or not unknown:
        return [NameMatch()] * len(unknown)
    searched = unknown[: min(max(MOST_COMPARISONS // len(known), 1), MOST_SEARCHES)]
    prefixes, names = zip(*map(_split, known), strict=True)
    numbers = {prefix: number for number, prefix in enumerate(dict.fromkeys(prefixes))}
    prefix_of = np.array([numbers[prefix] for prefix in prefixes])
    unseen = np.arange(len(known)) < len(source.unseen)
    asked = [_split(code) for code in searched]
    table = process.cdist([name for _, name in asked], names, scorer=fuzz.ratio)
    reworded = defaultdict(list)
    for code in source.unseen:
        prefix, name = _split(code)
        reworded[prefix, _word_set(name)].append(code)
    matches = []
    for (prefix, name), alike in zip(asked, table, strict=True):
        same = prefix_of == numbers.get(prefix, -1)
        scores = alike + _SAME_PREFIX * same + _NEVER_SEEN * (same & unseen)
        # Where a prefix has lost only a few codes, a synonym is likely among them.
        few_lost = np.count_nonzero(same & unseen) <= _NEAREST
        close = np.flatnonzero((scores >= _LEAST_SCORE) | (same & unseen & few_lost))
        best = close[np.argsort(-scores[close], kind="stable")[:_NEAREST]]
        # Numbered codes that differ in a digit are different codes, however alike they look.
        respellings = [
            known[at]
            for at in best
            if unseen[at]
            and alike[at] >= (_RESPELLED if same[at] else 100)
            and re.findall(r"\d+", names[at]) == re.findall(r"\d+", name)
        ]
        nearest = tuple(known[at] for at in best)
        if (
            not respellings
            and _word_set(name)
            and len(like := reworded[prefix, _word_set(name)]) == 1
        ):
            nearest = tuple(dict.fromkeys([*like, *nearest]))[:_NEAREST]
            matches.append(NameMatch(nearest, like[0], reworded=True))
        else:
            matches.append(NameMatch(nearest, respellings[0] if len(respellings) == 1 else None))
    return matches


def _word_set(name: str) -> tuple[str, ...]:
    """Sort a name's words, leaving out a last remark in brackets or an "x 1000"."""
    words = re.findall(r"[^\W_]+|[%#+<>]", re.sub(r"\([^()\d]*\)$| x 10+$", "", name))
    return tuple(sorted(words))


def _split(code: str) -> tuple[str, str]:
    prefix, separator, name = code.casefold().partition(reserved.PREFIX_END)
    prefix, name = (prefix, name) if separator else ("", prefix)
    return prefix, name[:_LONGEST_NAME].replace("_", " ").replace("-", " ").strip()


def _extends(word: str, *codes: set[str]) -> bool:
    while word := word.rpartition("_")[0]:
        if any(word in each for each in codes):
            return True
    return False
