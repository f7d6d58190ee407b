"""English short forms, such as "pt." and "b.i.d.", and when their stop also ends a sentence."""

from enum import IntEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.support.arrays import Ints, Mask, filled
from tokenloom.text.segmenting.layout import Layout, is_among
from tokenloom.text.utf8 import matches


class Ends(IntEnum):
    """When a word with a stop ends its sentence."""

    NEVER = 0
    BEFORE_OPENER = 1
    BEFORE_CAPITAL = 2
    UNLESS_INITIAL = 3  # a lone letter
    ALWAYS = 4


_ENGLISH = {
    Ends.NEVER: "approx capt cf dr drs e.g eg i.e ie incl messrs mr mrs ms mt prof sgt viz vs",
    # A name, a drug or a diagnosis may follow these, so a capital alone proves nothing.
    Ends.BEFORE_OPENER: """
        abd adm amb bros c.o co col cont dept diff disch disp dx esp fam freq gen gov h.o hosp hx
        i.m i.v inj lt max med mod p.o p.r ph.d prev pt pts r.o resp rev rt rx s.c s.l s.p sig soln
        st subcut subq supp surg susp temp tx univ vit y.o
    """,
    # Times, schedules, units and findings close a phrase, and references come before a number.
    Ends.BEFORE_CAPITAL: """
        a.c a.m b.d b.i.d h.s n.p.o o.d p.c p.m p.r.n q.a.m q.d q.d.s q.h q.h.s q.i.d q.o.d q.p.m
        q.2h q.3h q.4h q.6h q.8h q.12h q.24h t.d.s t.i.d w.n.l
        caps cc cm ft gtt gtts hr hrs kg lb lbs mcg meq mg min mins ml mm mmol mo mos oz sec tab
        tabs tbsp tsp wk wks yr yrs
        g/l iu/l mcg/l meq/l mg/l miu/l mmol/l ng/l nmol/l pmol/l u/l ug/l umol/l µg/l µmol/l
        abn abx appt bilat bx eval fx meds neg pos postop preop sx sxs
        al ave avg ca chap corp ed eds eq etc ext fig figs inc jr ltd no nos pp ref refs sp spp sr
        ssp subsp suppl tel var vol jan feb apr jun jul aug sep sept oct nov dec
    """,
}
# In capitals these are also a scan and a disease.
_NOT_ALWAYS_TITLES = "MR. MS. ms."
# What may be joined to the front of a short form, as in `(pt.` and `5mg.`.
_JOINED = "([{\"'\u201c\u2018~<>-.,/0123456789"

# In any letter case, these words nearly always open a sentence after a short form.
_SURE_OPENERS = """
    Admitted Also Avoid Call Continue Continues Denied Denies Discharged Discussed Gave He Her His
    However It No Our Patient Plan Please Pt Recheck Repeat Reports Return See She The Their There
    These They This We
"""
# These do so when they are spelt like this.
_OPENERS = """
    After An At BP CT Dr ECG EKG Follow For If In MRI On Since Start Started Stop Take That Then
    Today Was When Will
"""
_AFTER_WORD = ".,:"
_ROUTES = "BD BID IM IV NG OD PO PR PRN QD QHS QID SC SL SQ TDS TID"
_LEADING = """
    a about after an and as at because before between but by for from if in including into is its
    of on or per than that the their to until was were when which who with without
"""
# A letter after one of these is a label, and no one's initial.
_LABELLED = """
    appendix class factor grade group hep hepatitis influenza phase protein stage strep type vit
    vitamin
"""

# Unicode's own classes take longer to compile than a batch takes to match.
UPPER = "A-ZÀ-ÖØ-ÞΆ-ΫЀ-Я"
LOWER = "a-zß-öø-ÿά-ώа-џ"
_CAPITALISED = rf"^[(\[{{\"'\x{{201c}}\x{{2018}}]?[{UPPER}][{LOWER}]"


def rules_of(words: pa.Array, english: bool, added: tuple[str, ...]) -> Ints:
    """Tell when each of these words, which end with a stop, ends its sentence.

    >>> words = pa.array(["Dr.", "(pt.", "5mg.", "C.", "pain."], pa.large_string())
    >>> [Ends(rule).name for rule in rules_of(words, True, ())]
    ['NEVER', 'BEFORE_OPENER', 'BEFORE_CAPITAL', 'UNLESS_INITIAL', 'ALWAYS']
    """
    encoded = words.dictionary_encode()
    spellings = encoded.dictionary
    forms, listed = _short_forms(english, added)
    rules = listed[filled(pc.index_in(_keys(spellings), forms), -1)]
    if english:
        rules[is_among(spellings, _NOT_ALWAYS_TITLES)] = Ends.BEFORE_CAPITAL
        # Letters with a stop after each: an initial, or a form such as U.S. that is not listed.
        letters = matches(spellings, rf"^[(\[\"']?(?:[{UPPER}a-z]\.-?)+$") & (rules == Ends.ALWAYS)
        is_one = pc.count_substring(spellings.filter(letters), ".").to_numpy() == 1
        rules[letters] = np.where(is_one, Ends.UNLESS_INITIAL, Ends.BEFORE_OPENER)
    found: Ints = rules[encoded.indices.to_numpy()]
    return found


def end_sentences(layout: Layout, words: Ints, rules: Ints) -> Mask:
    """Flag those of these short forms that end a sentence. None is the last of its paragraph."""
    following = layout.words(words + 1)
    ends: Mask = opens(following) & (rules != Ends.NEVER)
    capitalised = matches(following, _CAPITALISED)

    closing = np.flatnonzero(rules == Ends.BEFORE_CAPITAL)
    after = pc.ascii_rtrim(following.take(closing), _AFTER_WORD)
    # Capitals show a new sentence only in a text that has small letters too: "neg. EKG normal".
    acronym = ~np.asarray(pc.ascii_is_upper(layout.words(words[closing])), np.bool_)
    acronym &= matches(after, "^[A-Z]{2}") & ~is_among(after, _ROUTES)
    is_sure = is_among(pc.ascii_lower(after), _SURE_OPENERS.lower())
    ends[closing] |= capitalised[closing] | acronym | is_sure

    letters = np.flatnonzero((rules == Ends.UNLESS_INITIAL) & ~layout.opens_paragraph[words])
    before = layout.words(words[letters] - 1)
    is_label = is_among(pc.ascii_lower(before), _LABELLED)
    is_label |= matches(before, r"^[\d.]*\d$")  # 38.5 C.
    # "John Q. Public" and "by J. Smith" go on, and "in lead V. Rate is 80" does not.
    in_prose = ~matches(before, f"^[{UPPER}]|[.,;:]$") & ~leads_on(before)
    ends[letters] |= is_label & ~leads_on(following.take(letters))
    ends[letters] |= (in_prose | is_label) & capitalised[letters]
    return ends


def opens(words: pa.Array) -> Mask:
    """Flag the words that nearly always open a sentence."""
    bare = pc.ascii_rtrim(words, _AFTER_WORD)
    found: Mask = is_among(bare, _SURE_OPENERS + _OPENERS) | is_among(words, "A I")
    return found


def leads_on(words: pa.Array) -> Mask:
    """Flag the words that no sentence ends with."""
    return is_among(pc.ascii_lower(words), _LEADING)


def _keys(words: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_ltrim(pc.ascii_rtrim(words, "."), _JOINED))


@lru_cache(maxsize=16)
def _short_forms(english: bool, added: tuple[str, ...]) -> tuple[pa.Array, Ints]:
    """List the short forms and their rules. One more rule, the last, is that of other words."""
    # Only the last word of `et al.` stands before the stop.
    listed = [(word, Ends.BEFORE_OPENER) for form in added for word in form.split()[-1:]]
    if english:
        listed += [(form, rule) for rule, forms in _ENGLISH.items() for form in forms.split()]
    keys = _keys(pa.array([form for form, _ in listed], pa.large_string())).to_pylist()
    rules: dict[str, Ends] = {}
    for key, (_, rule) in zip(keys, listed, strict=True):
        if key:
            rules[key] = min(rule, rules.get(key, rule))
    return pa.array(list(rules), pa.large_string()), np.array([*rules.values(), Ends.ALWAYS])
