"""Reading a code's name, and judging whether two names can mean the same thing."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from rapidfuzz import fuzz

from tokenloom.events.transfer.labs import LabTable, Unit, Words, read_unit, stem
from tokenloom.events.words import PREFIX_END

_LONGEST_NAME, _MOST_WORDS, _MOST_CANDIDATES = 160, 8, 60
_RESPELLED = 88  # the least similarity, out of 100, of two spellings of one word
_FILLERS = frozenset({"of", "in", "the", "or", "by"})
_NEGATIONS = frozenset({"no", "non", "not", "without"})
_WORD = re.compile(r"\d+\.\d+|[^\W_]+|[%#+<>]|-$")
# LOINC's "[Mass/volume]", a possessive, and the multiplier of a count.
_NO_MEANING = re.compile(r"\[[^\]]*\]|'s\b| x ?10+$")
_REMARK = re.compile(r"\(([^()\d]{2,}|%)\)")
_LAST_WORD = re.compile(r"(.+?) ?(?:\(([^()]+)\)| (\S+))")
_STANDARD = re.compile(
    r"(?<![a-z])(loinc|snomed|rxnorm|ndc|atc|cpt|hcpcs|icd[\W_]*(?:9|10))(?:4|cm|pcs|proc|ct)?"
    r"[/:_ ]+([a-z]*\d[a-z\d.-]*)(?://|$)"
)
_PROCEDURE = re.compile(r"pcs|proc|\bpx_")


@dataclass(frozen=True)
class Wording:
    """One way to name a code. Another name may leave out its `remarks`, which stood in brackets."""

    words: Words
    remarks: frozenset[str]
    written: Words  # before synonyms were replaced


@dataclass(frozen=True)
class Name:
    """What a code and its description say. `standard` is a code such as "loinc 2160-0"."""

    code: str
    prefix: str
    wordings: tuple[Wording, ...]
    unit: Unit | None
    standard: str | None


@dataclass(frozen=True)
class Likeness:
    """Why two names may mean one thing. `cost` is 0 for the same words, and grows with guesses."""

    cost: float
    reason: str
    doubt: str = ""
    needs_values: bool = False  # whether only values that fit can make it firm

    @property
    def is_plain(self) -> bool:
        """Whether the names alone make it likely, so that values may be in another unit."""
        return self.cost < 0.1 and not self.doubt


def read_name(code: str, description: str | None, labs: LabTable) -> Name:
    """Take a code apart into its prefix, its words, and any unit and standard code.

    >>> name = read_name("MED//Heparin_Sodium_(units/hr)", None, LabTable())
    >>> name.prefix, name.wordings[0].words, name.unit.text
    ('MED', ('heparin', 'sodium'), 'units/hr')
    """
    prefix, *parts = code.split(PREFIX_END) if PREFIX_END in code else ("", code)
    unit = read_unit(parts[-1]) if len(parts) > 1 and len(parts[-1]) != 1 else None
    if len(parts) > 1 and (unit or parts[-1] in ("UNK", "%")):
        unit = read_unit(parts.pop())
    texts = []
    for text in filter(None, (" ".join(parts), description)):
        text, stated = _split_unit(text[:_LONGEST_NAME].casefold().replace("_", " ").strip())
        unit = unit or stated
        texts.append(text)
    percent = " (%)" if unit and unit.text == "%" else ""
    wordings = tuple(_read_wording(text, percent, labs) for text in texts)
    return Name(code, prefix, wordings, unit, standard_code(code))


def standard_code(code: str) -> str | None:
    """Find the code of a standard vocabulary, however a site writes it.

    >>> standard_code("DIAGNOSIS//ICD//10//E1165"), standard_code("ICD10CM/E11.65")
    ('icd10 e1165', 'icd10 e1165')
    """
    if not (found := _STANDARD.search(code := code[:_LONGEST_NAME].casefold())):
        return None
    vocabulary = re.sub(r"[\W_]", "", found[1])
    if vocabulary.startswith("icd") and _PROCEDURE.search(code):
        vocabulary += "-procedure"  # ICD-9 uses the same digits for diagnoses
    return f"{vocabulary} {found[2].replace('.', '')}"


def _split_unit(text: str) -> tuple[str, Unit | None]:
    """Take the unit off the end of a name, if it has one."""
    if not (found := _LAST_WORD.fullmatch(text)):
        return text, None
    last = found[2] or found[3]
    # The C of hepatitis C is no unit, and "325 mg" is a strength.
    is_letter = len(last) == 1 and last != "%" and "temp" not in text
    if is_letter or (found[3] and found[1][-1].isdigit()) or not (unit := read_unit(last)):
        return text, None
    return found[1], unit


def _read_wording(text: str, remark: str, labs: LabTable) -> Wording:
    def split(part: str) -> Words:
        words = _WORD.findall(part.strip())
        return tuple("percent" if w == "%" else stem(w) for w in words if w not in _FILLERS)

    text = _NO_MEANING.sub(" ", text) + remark
    written = split(_REMARK.sub(" ", text))
    words = labs.standardize(written)
    remarks = labs.standardize(split(" ".join(_REMARK.findall(text))))
    return Wording(words, frozenset(remarks).difference(words), written)


def compare(ours: Name, theirs: Name, labs: LabTable) -> Likeness | None:
    """Say how two names are alike, or None if they are not, or if they contradict each other."""
    if ours.standard and theirs.standard:
        if ours.standard == theirs.standard:
            return Likeness(0, f"The same standard code, {ours.standard.upper()}")
        return None
    found = []
    for one in ours.wordings:
        for other in theirs.wordings:
            if contradict(one, other, labs) and set(one.words) & set(other.words):
                return None
            likeness = _compare_words(one, other, labs)
            # A synonym can hide an abbreviation: "phos" is phosphate, but not after "alkaline".
            if not likeness and (one.words, other.words) != (one.written, other.written):
                a, b = (replace(each, words=each.written) for each in (one, other))
                likeness = _compare_words(a, b, labs)
                if likeness and (likeness.doubt or contradict(one, other, labs)):
                    continue
            if likeness:
                found.append(likeness)
    return min(found, key=lambda likeness: likeness.cost, default=None)


def contradict(ours: Wording, theirs: Wording, labs: LabTable) -> bool:
    """Whether two names differ as troponin I and T do, or urine sodium and sodium."""
    one, other = ours.remarks.union(ours.words), theirs.remarks.union(theirs.words)
    one, other = one - other, other - one
    return bool(
        (one | other) & (labs.never_implied | _NEGATIONS)
        or (any(map(_is_symbol, one)) and any(map(_is_symbol, other)))
        or any(one & line and other & line for line in labs.contrasts)
    )


def _is_symbol(word: str) -> bool:
    """Whether a word is a letter, sign or number, of which no other is a spelling."""
    return len(word) == 1 or not word.replace(" ", "").isalpha()


def _compare_words(ours: Wording, theirs: Wording, labs: LabTable) -> Likeness | None:
    """Pair off the words of two names. Only one of them may have words left over."""
    how = "words" if sorted(ours.written) == sorted(theirs.written) else "name, or a synonym"
    if ours.words and (ours.words, ours.remarks) == (theirs.words, theirs.remarks):
        return Likeness(0, f"The same {how}")
    if max(len(ours.words), len(theirs.words)) > _MOST_WORDS:
        return None
    left, right = (
        [w for w in dict.fromkeys(a.words) if w not in b.words and w not in b.remarks]
        for a, b in ((ours, theirs), (theirs, ours))
    )
    shared = set(ours.words).intersection(theirs.words) - labs.implied - labs.qualifiers
    guesses = _pair_initials(left, right) + _pair_initials(right, left)
    left, right = ([word for word in side if word not in labs.implied] for side in (left, right))
    doubts = []
    for word in list(left):
        for other in right:
            short, long = sorted((word, other), key=len)
            if _is_symbol(short) or _is_symbol(long):
                continue
            if _abbreviates(short, long):
                guesses.append(f'"{short}" for "{long}"')
            elif fuzz.ratio(short, long) >= _RESPELLED:
                doubts.append(f'"{word}" is only spelled like "{other}"')
            else:
                continue
            left.remove(word)
            right.remove(other)
            break
    extra = left or right
    paired = len(shared) + len(guesses) + len(doubts)
    unexplained = [word for word in extra if word not in labs.qualifiers]
    if (left and right) or not paired or len(unexplained) > 1 or contradict(ours, theirs, labs):
        return None
    if unexplained and (guesses or doubts or not any(len(word) > 1 for word in shared)):
        return None  # a guess on top of a guess
    if unexplained:
        doubts.append(f'only one name has "{unexplained[0]}"')
    cost = 0.01 + 0.1 * bool(guesses) + 0.1 * len(extra) + 0.2 * len(doubts)
    reason = "Words in common" if doubts else f"The same {how}"
    if guesses:
        reason = f"Reads {' and '.join(guesses)}"
    if extra and not doubts:
        reason += f', apart from "{" ".join(extra)}"'
    return Likeness(cost, reason, "; ".join(doubts), needs_values=True)


def _abbreviates(short: str, long: str) -> bool:
    """Whether `short` is how `long` begins, as "phos", or some of its consonants, as "hgb"."""
    if len(short) < 3 or len(long) < len(short) + 2 or short[0] != long[0] or " " in long:
        return False
    letters = iter(long)
    is_consonants = len(short) <= 4 and not set(short[1:]) & set("aeiou")
    return (len(short) <= 6 and long.startswith(short)) or (
        is_consonants and all(letter in letters for letter in short)
    )


def _pair_initials(shorts: list[str], longs: list[str]) -> list[str]:
    """Remove a word from `shorts` that is the initials of a run of `longs`, and that run."""
    initials = "".join(word[0] for word in longs)
    for word in shorts:
        if len(word) >= 3 and (at := initials.find(word)) >= 0:
            phrase = " ".join(longs[at : at + len(word)])
            shorts.remove(word)
            del longs[at : at + len(word)]
            return [f'"{word}" for "{phrase}"']
    return []


class NameIndex:
    """Finds the few source names worth comparing with a name, whatever the vocabulary's size."""

    def __init__(self, names: Iterable[Name], numeric: set[str]) -> None:
        self._exact: dict[object, list[Name]] = defaultdict(list)
        self._starts: dict[str, list[Name]] = defaultdict(list)
        self._shortened: dict[str, list[Name]] = defaultdict(list)
        for name in names:
            for key in _exact_keys(name):
                self._exact[key].append(name)
            if not name.standard:
                for start in _starts(name):
                    self._starts[start].append(name)
                for short in _short_forms(name) if name.code in numeric else ():
                    self._shortened[short].append(name)

    def with_standard(self, standard: str | None) -> Sequence[Name]:
        return self._exact.get(standard, [])[:_MOST_CANDIDATES]

    def like(self, name: Name, *, loosely: bool) -> list[Name]:
        """List names with the same words or standard code or, `loosely`, a rare word alike."""
        lists = [self._exact.get(key, []) for key in _exact_keys(name)]
        if loosely:
            starts = sorted(_starts(name))
            near = [self._starts.get(key, []) for key in starts + sorted(_short_forms(name))]
            near += [self._shortened.get(key, []) for key in starts]
            lists += sorted(near, key=len)
        found: dict[str, Name] = {}
        for names in lists:
            found |= {each.code: each for each in names[: _MOST_CANDIDATES - len(found)]}
        return list(found.values())


def _exact_keys(name: Name) -> list[object]:
    keys = [name.standard, *(frozenset(wording.words) for wording in name.wordings)]
    return list(filter(None, keys))


def _starts(name: Name) -> set[str]:
    """List each word whole, and its first three letters, which an abbreviation shares."""
    return {key for wording in name.wordings for word in wording.words for key in (word, word[:3])}


def _short_forms(name: Name) -> set[str]:
    """List the first three letters of each abbreviation by initials or consonants."""
    forms = set()
    for wording in name.wordings:
        words = wording.words[:_MOST_WORDS]
        initials = "".join(word[0] for word in words)
        forms |= {initials[at : at + 3] for at in range(len(words) - 2)}
        for word in filter(str.isalpha, words):
            consonants = [letter for letter in word[1:14] if letter not in "aeiou"]
            forms |= {word[0] + a + b for a, b in combinations(consonants, 2)}
    return forms
