"""Short forms whose full stop need not end a sentence, and the cases in which it does."""

from enum import IntEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.support.arrays import Ints
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.segmenting.utf8 import Bytes, Mask, is_ascii, strings_between


class Ends(IntEnum):
    """When a short form ends its sentence."""

    NEVER = 0
    BEFORE_OPENER = 1
    BEFORE_CAPITAL = 2


ENGLISH = {
    Ends.NEVER: "approx cf dr drs e.g i.e incl mrs prof viz vs",
    # A drug or a diagnosis may follow these, so a capital alone proves nothing.
    Ends.BEFORE_OPENER: """
        abd abn abx adm amb appt bilat bx c.o cont dept diff disch disp dx eval fam freq
        fx h.o hosp hx i.m i.v inj lt max med meds mod neg p.o p.r pos postop preop prev pt pts
        r.o resp rt rx s.c s.l s.p sig soln subcut subq supp surg susp sx sxs temp tx vit vol y.o
    """,
    # Times, schedules and units close a phrase. The last line holds what sentencex takes for
    # short forms, mostly of American states, but which are whole words in a note.
    Ends.BEFORE_CAPITAL: """
        a.c a.m b.d b.i.d h.s n.p.o o.d p.c p.m p.r.n q.a.m q.d q.d.s q.h q.h.s q.i.d q.o.d q.p.m
        q.2h q.4h q.6h q.8h q.12h t.d.s t.i.d w.n.l
        caps cc cm gtt gtts hr hrs kg lb lbs mcg meq mg min mins ml mm mmol mo mos oz sec tab tabs
        tbsp tsp wk wks yr yrs
        g/l iu/l mcg/l meq/l mg/l miu/l mmol/l ng/l nmol/l pmol/l u/l ug/l umol/l µg/l µmol/l
        ca ct dc id ill me mi no ok pa pd ph va vt
    """,
}

# Spelt like this, these words nearly always open a sentence.
OPENERS = """
    Admitted After Also An At Avoid BP Call Continue CT Denied Denies Discharged Discussed Dr ECG
    EKG Follow For Gave He Her His However If In It MRI No On Our Patient Plan Please Pt Recheck
    Repeat Reports Return See She Since Start Started Stop Take That The Their Then There These
    They This Today Was We When Will
"""
_OPENER = rf"^(?:(?:{'|'.join(OPENERS.split())})[\s.,:]|[AI]\s)"
_CAPITALISED = r"^[\p{Ps}\p{Pi}\"']?\p{Lu}\p{Ll}"
# Compiling Unicode's classes takes longer than matching a batch.
_CAPITALISED_ASCII = r"^[(\[{\"']?[A-Z][a-z]"
# What may be joined to the front of a short form, as in `(pt.` and `5mg.`.
_JOINED = "([{\"'\u201c\u2018~<>-.,/0123456789"


def correct_starts(
    opens_sentence: Mask, utf8: Bytes, words: Ints, config: PreprocessConfiguration
) -> None:
    """Decide, in place, whether each word after a short form opens a sentence.

    Word i is `utf8[words[i]:words[i + 1]]`, with one byte of white space at its end.
    """
    forms, rules = _table(config.sentence_language == "en", config.sentence_short_forms)
    strings = strings_between(utf8, words)
    dotted = np.flatnonzero(utf8[words[1:-1] - 2] == ord("."))
    spellings = strings.take(dotted).dictionary_encode()
    known = pc.index_in(_keys(spellings.dictionary), forms).fill_null(-1).to_numpy()
    form = known[spellings.indices.to_numpy()]
    following, rule = dotted[form >= 0] + 1, rules[form[form >= 0]]

    next_words = strings.take(following)

    def matches(pattern: str) -> Mask:
        return np.asarray(pc.match_substring_regex(next_words, pattern), np.bool_)

    if len(following):
        plain = is_ascii(np.frombuffer(next_words.buffers()[2], np.uint8))
        capitalised = matches(_CAPITALISED_ASCII if plain else _CAPITALISED)
        opens_sentence[following] = ((rule != Ends.NEVER) & matches(_OPENER)) | (
            (rule == Ends.BEFORE_CAPITAL) & capitalised
        )


def _keys(words: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_ltrim(pc.ascii_rtrim(words, ". \n"), _JOINED))


@lru_cache(maxsize=16)
def _table(english: bool, added: tuple[str, ...]) -> tuple[pa.Array, Ints]:
    # Only the last word of `et al.` stands before the stop.
    listed = [(word, Ends.BEFORE_OPENER) for form in added for word in form.split()[-1:]]
    if english:
        listed += [(form, rule) for rule, forms in ENGLISH.items() for form in forms.split()]
    keys = _keys(pa.array([form for form, _ in listed], pa.large_string())).to_pylist()
    rules: dict[str, Ends] = {}
    for key, (_, rule) in zip(keys, listed, strict=True):
        if key:
            rules[key] = min(rule, rules.get(key, rule))
    return pa.array(list(rules), pa.large_string()), np.array(list(rules.values()), np.int8)
