"""Finding where sentences and paragraphs start.

The sentencex library proposes the sentences. Its choices after clinical short forms such as "pt."
and "b.i.d." are then corrected from the lists here.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import accumulate, chain, pairwise, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sentencex

from tokenloom.support.arrays import Ints, Mask, Ragged, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.segmenting.utf8 import (
    Bytes,
    find_wide,
    in_code_points,
    is_ascii,
    space_mask,
    strings_between,
    word_edges,
)

# sentencex takes quadratic time over quotes, brackets and lists, so it sees this much at most.
WINDOW = 3000
# A break this near the end of a window is left to the next, which sees what follows it.
_MARGIN = 400


class _EndsSentence(IntEnum):
    """When a short form ends its sentence."""

    NEVER = 0
    BEFORE_OPENER = 1
    BEFORE_CAPITAL = 2


_ENGLISH_SHORT_FORMS = {
    _EndsSentence.NEVER: "approx cf dr drs e.g i.e incl mrs prof viz vs",
    # A drug or a diagnosis may follow these, so a capital alone proves nothing.
    _EndsSentence.BEFORE_OPENER: """
        abd abn abx adm amb appt bilat bx c.o cont dept diff disch disp dx eval fam freq
        fx h.o hosp hx i.m i.v inj lt max med meds mod neg p.o p.r pos postop preop prev pt pts
        r.o resp rt rx s.c s.l s.p sig soln subcut subq supp surg susp sx sxs temp tx vit vol y.o
    """,
    # Times, schedules and units close a phrase. The last line holds what sentencex takes for
    # short forms, mostly of American states, but which are whole words in a note.
    _EndsSentence.BEFORE_CAPITAL: """
        a.c a.m b.d b.i.d h.s n.p.o o.d p.c p.m p.r.n q.a.m q.d q.d.s q.h q.h.s q.i.d q.o.d q.p.m
        q.2h q.4h q.6h q.8h q.12h t.d.s t.i.d w.n.l
        caps cc cm gtt gtts hr hrs kg lb lbs mcg meq mg min mins ml mm mmol mo mos oz sec tab tabs
        tbsp tsp wk wks yr yrs
        g/l iu/l mcg/l meq/l mg/l miu/l mmol/l ng/l nmol/l pmol/l u/l ug/l umol/l µg/l µmol/l
        ca ct dc id ill me mi no ok pa pd ph va vt
    """,
}

# Spelt like this, these words nearly always open a sentence.
_OPENERS = """
    Admitted After Also An At Avoid BP Call Continue CT Denied Denies Discharged Discussed Dr ECG
    EKG Follow For Gave He Her His However If In It MRI No On Our Patient Plan Please Pt Recheck
    Repeat Reports Return See She Since Start Started Stop Take That The Their Then There These
    They This Today Was We When Will
"""
_OPENER = rf"^(?:(?:{'|'.join(_OPENERS.split())})[\s.,:]|[AI]\s)"
_CAPITALISED = r"^[\p{Ps}\p{Pi}\"']?\p{Lu}\p{Ll}"
# Compiling Unicode's classes takes longer than matching a batch.
_CAPITALISED_ASCII = r"^[(\[{\"']?[A-Z][a-z]"
# What may be joined to the front of a short form, as in `(pt.` and `5mg.`.
_JOINED = "([{\"'\u201c\u2018~<>-.,/0123456789"

BLANK_LINE = "\n\n"
LINE_FEED, RETURN, SPACE = b"\n\r "


def find_breaks(texts: Sequence[str], config: PreprocessConfiguration) -> tuple[Ragged, Ragged]:
    """Find where each text's sentences start, and its paragraphs, leaving out the first of each.

    A start is never white space, and every paragraph start is a sentence start.

    >>> sentences, _ = find_breaks(["Pt. is well. Take 5 mg. Go home."], PreprocessConfiguration())
    >>> sentences.values.tolist()
    [13, 24]
    """
    # No rule looks past a blank line, so the texts cannot affect each other.
    utf8 = np.frombuffer(BLANK_LINE.join([*texts, ""]).encode(errors="replace"), np.uint8)
    is_space = space_mask(utf8)
    edges = word_edges(is_space)
    if not len(edges):
        nothing = Ragged(np.zeros(0, np.int32), np.zeros(len(texts) + 1, np.int64))
        return nothing, nothing
    starts, ends = edges[::2], edges[1::2]

    # For each line end, the number of the next word. Two before one word make a blank line.
    line_words = edges.searchsorted(_line_ends(utf8), "right") >> 1
    opens_paragraph = np.zeros(len(starts) + 1, np.bool_)
    opens_paragraph[0] = True
    opens_paragraph[line_words[1:][line_words[1:] == line_words[:-1]]] = True
    paragraph_words = np.flatnonzero(opens_paragraph)

    # Sentences are sought with each run of white space squeezed to one space or line feed. That
    # makes all line ends alike, and sentencex panics on some white space outside ASCII.
    kept = ~is_space
    kept[ends] = True
    squeezed = utf8[kept]
    words = offsets_of(ends - starts + 1)
    squeezed[words[1:] - 1] = SPACE
    squeezed[words[line_words] - 1] = LINE_FEED

    found = _sentence_starts(squeezed, words[paragraph_words], config.sentence_language)
    found += squeezed[found] == SPACE
    found += squeezed.take(found, mode="clip") == LINE_FEED
    word = words.searchsorted(found, "right") - 1
    depth = found - words[word]
    opens_sentence = np.zeros_like(opens_paragraph)
    opens_sentence[word[depth == 0]] = True
    _correct_after_short_forms(opens_sentence, squeezed, words, config)
    sentences = starts[(opens_sentence | opens_paragraph)[:-1]]

    # Chinese needs no space after a sentence, but `p.Arg117His` and `a?b=1` hold no break.
    unspaced = (depth > 0) & (squeezed[found - 1] >= 0x80)
    if unspaced.any():
        sentences = np.sort(np.concatenate((sentences, starts[word[unspaced]] + depth[unspaced])))

    origins = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)) + len(BLANK_LINE))
    return (
        _later_starts(in_code_points(utf8, sentences), origins),
        _later_starts(in_code_points(utf8, starts[paragraph_words[:-1]]), origins),
    )


def _line_ends(utf8: Bytes) -> Ints:
    """Find the line ends. CRLF counts once, and Unicode's paragraph separator twice."""
    is_end = utf8 == LINE_FEED
    is_end[:-1] |= (utf8[:-1] == RETURN) & ~is_end[1:]
    if not is_ascii(utf8):
        is_end[find_wide(utf8, "\x85\u2028\u2029")] = True
        is_end[find_wide(utf8, "\u2029") + 1] = True
    return np.flatnonzero(is_end)


def _later_starts(starts: Ints, origins: Ints) -> Ragged:
    """Convert positions in the joined texts to positions in each text, and drop its first."""
    offsets = starts.searchsorted(origins)
    counts = np.diff(offsets)
    within = np.delete(starts - np.repeat(origins[:-1], counts), offsets[:-1][counts > 0])
    return Ragged(within.astype(np.int32), offsets_of(np.maximum(counts - 1, 0)))


def _sentence_starts(utf8: Bytes, paragraph_edges: Ints, language: str) -> Ints:
    """Ask sentencex for the byte at which each sentence starts, a paragraph at a time."""
    paragraphs = strings_between(utf8, paragraph_edges).to_numpy(zero_copy_only=False).tolist()
    split = (
        _split_in_windows if np.diff(paragraph_edges).max(initial=0) > WINDOW else sentencex.segment
    )
    sentences = chain.from_iterable(map(split, repeat(language), paragraphs))
    lengths = np.fromiter(map(len, sentences), np.int64)
    if lengths.sum() != sum(map(len, paragraphs)):
        raise TokenloomError(
            f'sentencex changed a text while splitting it by the rules of "{language}", so '
            "positions would be wrong. Choose another sentence_language."
        )
    starts: Ints = offsets_of(lengths)[np.flatnonzero(lengths)]
    if is_ascii(utf8):
        return starts
    # The bytes that continue a character, each at the code point that follows it.
    continuations = np.flatnonzero(utf8.view(np.int8) < -64)
    following = continuations - np.arange(len(continuations))
    return starts + following.searchsorted(starts, "right")


def _split_in_windows(language: str, paragraph: str) -> list[str]:
    if len(paragraph) <= WINDOW:
        sentences: list[str] = sentencex.segment(language, paragraph)
        return sentences
    cuts = [0]
    start = settled = 0
    while settled < len(paragraph):
        end = start + WINDOW
        limit = end - _MARGIN if end < len(paragraph) else len(paragraph)
        lengths = map(len, sentencex.segment(language, paragraph[start:end]))
        cuts += [cut for cut in accumulate(lengths, initial=start) if settled < cut <= limit]
        settled = limit
        # A window that opens with a sentence does not open inside a quotation.
        start = cuts[-1] if cuts[-1] > start + WINDOW // 3 else limit - _MARGIN
    return [paragraph[first:last] for first, last in pairwise([*cuts, len(paragraph)])]


def _correct_after_short_forms(
    opens_sentence: Mask, utf8: Bytes, words: Ints, config: PreprocessConfiguration
) -> None:
    """Decide, in place, whether each word after a short form opens a sentence.

    Word i is `utf8[words[i]:words[i + 1]]`, with one byte of white space at its end.
    """
    forms, rules = _short_forms(config.sentence_language == "en", config.sentence_short_forms)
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
        opens_sentence[following] = ((rule != _EndsSentence.NEVER) & matches(_OPENER)) | (
            (rule == _EndsSentence.BEFORE_CAPITAL) & capitalised
        )


def _keys(words: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_ltrim(pc.ascii_rtrim(words, ". \n"), _JOINED))


@lru_cache(maxsize=16)
def _short_forms(english: bool, added: tuple[str, ...]) -> tuple[pa.Array, Ints]:
    # Only the last word of `et al.` stands before the stop.
    listed = [(word, _EndsSentence.BEFORE_OPENER) for form in added for word in form.split()[-1:]]
    if english:
        listed += [
            (form, rule) for rule, forms in _ENGLISH_SHORT_FORMS.items() for form in forms.split()
        ]
    keys = _keys(pa.array([form for form, _ in listed], pa.large_string())).to_pylist()
    rules: dict[str, _EndsSentence] = {}
    for key, (_, rule) in zip(keys, listed, strict=True):
        if key:
            rules[key] = min(rule, rules.get(key, rule))
    return pa.array(list(rules), pa.large_string()), np.array(list(rules.values()), np.int8)
