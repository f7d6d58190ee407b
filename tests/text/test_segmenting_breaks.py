import json
from itertools import pairwise
from random import Random

import pytest
import sentencex
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.support.errors import TokenloomError
from tokenloom.text.config import LANGUAGES, PreprocessConfiguration
from tokenloom.text.segmenting import find_sentences
from tokenloom.text.segmenting.stops import WINDOW

PARTS = [*"aB1 .!?\n\r\t\"'()é。…\u2029\x85\xa0\0🩺“”İ", ". ", "\n\n", "Hx. ", "b.i.d. ", "The "]
TEXTS = st.text() | st.lists(st.sampled_from(PARTS), max_size=30).map("".join)


def breaks(texts, **settings):
    """For each text, where its later sentences start, and its later paragraphs."""
    found = find_sentences(texts, PreprocessConfiguration(**settings))
    levels = (level.to_arrow().to_pylist() for level in (found.starts, found.paragraph_starts))
    return [(sentences[1:], paragraphs[1:]) for sentences, paragraphs in zip(*levels, strict=True)]


def units(text, level=0, **settings):
    starts = breaks([text], **settings)[0][level]
    return [text[start:end].strip() for start, end in pairwise([0, *starts, len(text)])]


@pytest.mark.parametrize(
    "marked",
    [
        "Hx. of CHF.|Dr. Lee saw pt. today.",
        "HX. of CHF.|DR. Lee saw (PT. today).",
        "Gave 3.5 mg p.o. at 8.|See https://example.org/a.",
        "Gave 3.5 mg p.o. at 8.|See <URL>.",
        "Take it b.i.d.|Return in a week.",
        "Take it b.i.d. with food.",
        "Gave 5mg. daily, then 10 mg.|Swelling eased.",
        "Started i.v. Vancomycin, e.g. The usual dose.",
        "Spoke with the pt.|She agrees.",
        "There is no mass.|Lungs are clear.",
        "Had an MI.|Stent placed.",
        "Has p.Arg117His, see example.org/a?B=1 too.",
        "Café au lait.|Élan is\nback.",
    ],
)
def test_sentences_break_at_the_bars_and_nowhere_else(marked):
    assert units(marked.replace("|", " ")) == marked.split("|")


def test_chinese_sentences_need_no_space():
    assert units("你好。再见。") == ["你好。", "再见。"]


@pytest.mark.parametrize("form", ["cardiol", "Cardiol.", "by CARDIOL."])
def test_added_short_forms_join_the_built_in_ones(form):
    text = "Hx. of review by cardiol. Smith agrees."
    assert len(units(text)) == 2
    assert units(text, sentence_short_forms=[form]) == [text]


@pytest.mark.parametrize(
    "gap", ["\n\n", "\r\n\r\n", "\r\r", "\n \t\n", "\r\n\xa0\r\n", "\n\n\n\n  ", "\u2029"]
)
def test_a_blank_line_parts_paragraphs_and_sentences(gap):
    text = f"{gap}seen by Dr.{gap}two\r\nlines{gap}"
    assert units(text, level=1) == units(text) == ["seen by Dr.", "two\r\nlines"]


@given(TEXTS, st.sampled_from(["\r\n", "\r", " \n"]))
def test_line_ends_do_not_change_the_sentences(text, line_end):
    text = text.replace("\r", "")
    assert [unit.split() for unit in units(text.replace("\n", line_end))] == [
        unit.split() for unit in units(text)
    ]


@given(st.lists(TEXTS, max_size=5), st.sampled_from(["en"] * 20 + list(LANGUAGES)))
def test_breaks_are_ordered_nested_and_the_same_in_any_batch(texts, language):
    found = breaks(texts, sentence_language=language)
    assert found == [breaks([text], sentence_language=language)[0] for text in texts]
    for text, (sentences, paragraphs) in zip(texts, found, strict=True):
        assert sentences == sorted(set(sentences))
        assert set(paragraphs) <= set(sentences)
        assert all(text[:start].strip() and not text[start].isspace() for start in sentences)


@pytest.mark.parametrize("language", ["en", "de"])
def test_no_clinical_note_changes_the_sentences_of_its_neighbours(language):
    parts = [*PARTS, "1. ", "2) ", "b. ", "- ", "BP: ", "of", "\n", "word " * 9, "发", "\uff0e"]
    random = Random(0)
    texts = ["".join(random.choices(parts, k=random.randrange(12))) for _ in range(5000)]
    settings = {"cleaning_profile": "clinical", "sentence_language": language}
    assert breaks(texts, **settings) == breaks(texts[::-1], **settings)[::-1]


def test_white_space_that_makes_sentencex_panic_is_read_as_a_space():
    first, second = breaks(["Typ B\xa0. Weiter", "Typ B . Weiter"], sentence_language="de")
    assert first == second


def test_a_long_paragraph_is_read_in_windows_and_keeps_its_sentences(monkeypatch):
    sentences = [f'She said "Stop. Wait here" {"très " * (n * n % 90)}often.' for n in range(200)]
    sentences[50] = "Very " + "long " * 3000 + "indeed."
    sizes, segment = [], sentencex.segment

    def measured(language, text):
        sizes.append(len(text))
        return segment(language, text)

    monkeypatch.setattr(sentencex, "segment", measured)
    assert units(" ".join(sentences), sentence_language="de") == sentences
    assert max(sizes) == WINDOW


def test_a_language_without_rules_is_refused():
    with pytest.raises(TokenloomError, match=r'sentence_language.*"english".*Choose from'):
        breaks([""], sentence_language="english")


def test_the_language_chooses_the_rules():
    text = "Er kam am 3. Oktober an."
    assert (len(units(text)), len(units(text, sentence_language="DE"))) == (2, 1)


def test_breaks_cut_at_most_three_disease_mentions(shared):
    lines = (shared / "data/ncbi_disease/abstracts.jsonl").read_text("utf-8").splitlines()
    abstracts = [json.loads(line) for line in lines]
    found = breaks([abstract["text"] for abstract in abstracts])
    cut = [
        any(first < start < last for start in sentences)
        for abstract, (sentences, _) in zip(abstracts, found, strict=True)
        for first, last in abstract["mentions"]
    ]
    assert len(cut) == 5921
    assert sum(cut) <= 3
    assert sum(len(sentences) for sentences, _ in found) > 7 * len(abstracts)
