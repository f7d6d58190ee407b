"""Clinical notes keep their meaning. The texts are model-written and model-labelled."""

import json
import re
import textwrap
import warnings

import numpy as np
import pytest

from benchmarks import sentences as scoring
from tokenloom import text as tt
from tokenloom.support.errors import TokenloomWarning

CLASSIC = {"cleaning_profile": "classic"}
CLINICAL = {"cleaning_profile": "clinical"}
SUBWORDS = {"subword": {"source": "core_bpe_en"}}
HTML, MARKDOWN = {"strip_html_tags": True}, {"strip_markdown": True}
NFKC = {"unicode_normalisation_form": "NFKC"}
KEEPING = {"remove_punctuation": False, "lowercase": False}
either_profile = pytest.mark.parametrize(
    "profile", [CLASSIC, CLINICAL], ids=["classic", "clinical"]
)

pytestmark = pytest.mark.filterwarnings("error::tokenloom.support.errors.TokenloomWarning")


def pieces(text, level, settings):
    spans = tt.get_raw_spans(tt.preprocess_corpus([text], settings), level)
    return [text[start:end] for start, end in spans]


def cleaned(text, settings):
    return tt.clean_documents([text], settings)[0]


@pytest.mark.parametrize(
    ("raw", "released"),
    [
        ("1/2 tab", "12 tab"),
        ("1.0 mg", "10 mg"),
        ("1,5 mg", "15 mg"),
        ("5-10 mg", "510 mg"),
        ("5\u201310 mg", "510 mg"),
        ("(-) fever", "fever"),
        ("+/- effusion", "+ effusion"),
        ("BP 120/80", "bp 12080"),
        ("BE -4", "be 4"),
        (".5 mg", "5 mg"),
        ("EF 25%", "ef 25"),
        ("ER+ PR-", "er+ pr"),
        ("HER2-, stage II", "her2 stage ii"),
    ],
)
def test_the_default_cleaning_is_as_released_and_counts_the_documents_it_changes(raw, released):
    with pytest.warns(TokenloomWarning, match="^2 documents had a number.*profile: clinical"):
        assert tt.clean_documents([raw, "No fever.", raw])[0] == released
    assert cleaned(raw, CLASSIC) == cleaned(raw, {"remove_punctuation": True}) == released
    assert cleaned(raw, CLINICAL) == raw


@pytest.mark.parametrize(
    "run", [tt.preprocess_corpus, tt.preprocess_corpus_streaming_full, tt.train_tokenizer]
)
def test_every_entry_point_warns_once(run):
    with pytest.warns(TokenloomWarning, match="^1 document had a number") as caught:
        run(["Gave 0.5 mg."])
    assert len(caught) == 1


@pytest.mark.parametrize(
    "raw", ["Day 3. Ate 2, slept.", "COVID-19", "12,000 units", "See https://a.org/1/2.", "(4)"]
)
def test_punctuation_that_changes_no_number_raises_no_warning(raw):
    with warnings.catch_warnings(record=True) as caught:
        cleaned(raw, {})
    assert not caught


@either_profile
@pytest.mark.parametrize(
    "marked",
    [
        "-4 base excess.|.5 mg given.|(+) cough!",
        'Wound is 2" long.|No fever.|Has cough.|Scar is 3" wide.',
        'She said "Stop. It hurts" twice.|He is 5\' 10".|Obese.',
        "Troponin neg.|Pneumonia is present.",
        "Troponin neg.|EKG normal.|Gave 5 mg. IV at noon.",
        "No fx.|Large effusion seen.",
        "Has hepatitis C.|Denies pain.",
        "Low vitamin D.|Replete it.|T 38.5 C.|Chills too.",
        "Seen by J. Smith and John Q. Public for E. coli.",
        "Mild MR.|Trace TR.|Mr. Lee agrees.",
        "TROPONIN NEG.|SHE DENIES PAIN.",
        "Sore (since May. Worse now) today.|? GERD.",
        "Plan: 1. Rest.|2. Fluids.",
    ],
)
def test_sentences_are_found_and_their_spans_are_as_written(marked, profile):
    assert pieces(marked.replace("|", " "), "sentence", profile) == marked.split("|")


def test_a_saved_bundle_keeps_its_sentences_as_written(tmp_path):
    notes = ["", "- Hi.\n\n-4 base excess.", ".5 mg."]
    config = CLASSIC | SUBWORDS | {"record_paragraph_offsets": True}
    tt.save_bundle(tt.preprocess_corpus(notes, config), tmp_path / "b")
    bundle = tt.build_ensure_alignments(tt.load_bundle(tmp_path / "b"))
    for level in ("sentence", "paragraph"):
        assert tt.get_raw_spans(bundle, level).tolist() == [[0, 5], [7, 22], [0, 6]]


def test_inch_marks_are_no_quotation_in_other_languages_either():
    text = 'Die Wunde ist 2" lang. Kein Fieber. Die Narbe ist 3" breit.'
    assert len(pieces(text, "sentence", CLASSIC | {"sentence_language": "de"})) == 3


@pytest.mark.parametrize("tokenizer", ["whitespace", "unicode", "clinical", "char", str.split])
@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("en", "患者无发热。|咳嗽三天。"),
        ("zh", "体温38.5度.|他说「痛。很痛」。|咳嗽三天。"),
        ("ja", "発熱はない。|咳が三日続く。"),
        ("ko", "열이 없다.|기침을 한다."),
    ],
)
def test_sentences_need_no_space_between_them(language, marked, tokenizer):
    settings = CLASSIC | {"sentence_language": language, "tokenizer_name": tokenizer}
    assert pieces(marked.replace("|", ""), "sentence", settings) == marked.split("|")


@pytest.mark.parametrize(
    ("raw", "settings", "expected"),
    [
        ("Sats 95%@RA.Lungs clear", {}, None),
        ("5mg@hs.continue, pain@rest.Denies, O2@2L.nc", {}, None),
        ("2g@qq.com Jo@Clinic.Org a.b@c.de", {}, "<EMAIL> <EMAIL> <EMAIL>"),
        ("10<sup>5</sup> 10<SUP>-3</SUP>2 1<sup>st</sup>", HTML, "10^5 10^-3 2 1st"),
        ("5<b>10</b><!-- x -->2 &#49;0", HTML, "5 10 2 10"),
        ("10⁵ 10¹² 1½ ①② 5₂ m²", NFKC, "10^5 10^12 1 1\u20442 1 2 5 2 m2"),
        ("\uff11\uff10 mg", NFKC, "10 mg"),
        ("5\x0010 mg, 5\u200b\xad10 mg", {}, "5 10 mg, 5 10 mg"),
        ("[1](a)2 3`4`", MARKDOWN | CLASSIC, "1 2 3 4"),
        ("5🩺10", {"emoji_handling": "remove"}, "5 10"),
        ("5\x0010", {"replace_numbers": True}, "<NUM> <NUM>"),
        ("<PERSON> seen on <DATE> at <TIME>, <redacted>", HTML, None),
        ("<P><TIME>noon</TIME> <note>a</note><BR><o:p>b", HTML, "noon a\nb"),
        ("\u0645\u06cc\u200c\u0631\u0648\u0645 \u0915\u094d\u200d\u0937", {}, None),
        ("a\u200cb", {}, "ab"),
    ],
)
@pytest.mark.parametrize("profile", [KEEPING, CLINICAL], ids=["classic", "clinical"])
def test_no_step_joins_numbers_or_takes_a_note_for_markup(raw, settings, expected, profile):
    assert cleaned(raw, profile | settings) == (expected or raw)


def test_signs_that_look_like_markdown_are_warned_of_or_kept():
    note = "- fever\n+ cough\n> 5 stools\n[**Name**] is **well**\n___"
    with pytest.warns(TokenloomWarning, match="^1 document lost.*strip_markdown.*clinical"):
        assert cleaned(note, MARKDOWN).startswith("fever\ncough\n5 stools")
    assert cleaned(note, MARKDOWN | CLINICAL) == note.replace("**well**", "well")


def test_a_profile_warns_of_the_settings_that_it_overrides():
    cooperative = SUBWORDS | {"cleaning_profile": "subword_cooperative"}
    with pytest.warns(TokenloomWarning, match="subword_cooperative overrides replace_emails"):
        assert cleaned("a@b.org", cooperative | {"replace_emails": True}) == "a@b.org"
    with pytest.warns(TokenloomWarning, match="clinical overrides remove_punctuation"):
        assert cleaned("0.5", CLINICAL | {"remove_punctuation": True}) == "0.5"


def test_other_settings_win_over_the_clinical_defaults():
    assert cleaned("Mg 0.5 [**Name**]", CLINICAL | {"lowercase": True}) == "mg 0.5 [**Name**]"
    assert pieces("gout, mild", "word", CLINICAL | {"tokenizer_name": "whitespace"})[0] == "gout,"


@pytest.mark.parametrize(
    "marked",
    [
        "T 98.6|, BP 120/80|, trop <|0.01|, 5-10 mg q.4h|.|, +/- effusion|, (-) fever",
        "Has gout|, (|mild|)|.",
        "[**2151-7-16**]|, Dr|. [**Last Name (un) 12**] ___|: <PERSON> <URL>",
        "BE -4|, .5 mg|, >=|2 ->  1:1000 at 10:42|, 5%-10% 10^-3 12,000 2|+",
        "s/p COVID-19|, Crohn's|, beta|-|catenin mg|/|dL b.i.d|.",
        "ma má mà mả mã mạ ngu\u0309 发|热|。",
    ],
)
def test_clinical_words_stand_apart_from_marks_and_keep_their_values(marked):
    text = marked.replace("|", "")
    expected = re.findall(r"\[\*\*.*?\*\*\]|[^| ]+", marked)
    bundle = tt.preprocess_corpus([text], CLINICAL)
    strings = bundle.levels["word"].vocabulary.id_to_token_strings
    assert [strings[token] for token in tt.get_token_ids(bundle, "word")] == expected
    assert pieces(text, "word", CLINICAL) == expected


def test_the_clinical_profile_works_with_subwords():
    bundle = tt.build_ensure_alignments(tt.preprocess_corpus(["K 3.5\nNa 9"], CLINICAL | SUBWORDS))
    assert tt.get_raw_spans(bundle, "sentence").tolist() == [[0, 5], [6, 10]]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "lines",
    [
        ["HEENT: no icterus", "LUNGS: crackles"],
        ["-no fever", "-cough present"],
        ["MEDICINES:", "1. aspirin 81 mg", "2. insulin"],
        ["aspirin 81 mg", "metoprolol 25 mg b.i.d.", "Vitamin A", "Iron"],
    ],
)
def test_headers_and_items_are_sentences(lines, line_end):
    assert pieces(line_end.join(lines), "sentence", CLINICAL) == lines


@pytest.fixture(scope="module")
def abstracts(shared):
    lines = (shared / "data/ncbi_disease/abstracts.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def starts_in(texts, level, side=0):
    bundle = tt.preprocess_corpus(texts, CLINICAL)
    documents = tt.build_alignments(bundle).alignments[level, "document"].alignment
    return set(zip(documents.tolist(), tt.get_raw_spans(bundle, level)[:, side], strict=True))


@pytest.mark.parametrize("width", [50, 70, 100])
def test_wrapping_prose_changes_hardly_any_sentence(abstracts, width):
    texts = [" ".join(abstract["text"].split()) for abstract in abstracts[:300]]
    whole = {"break_long_words": False, "break_on_hyphens": False}
    wrapped = [textwrap.fill(text, width, **whole) for text in texts]
    changed = starts_in(texts, "sentence") ^ starts_in(wrapped, "sentence")
    assert len(changed) < 0.005 * sum(text.count("\n") for text in wrapped)


def test_disease_mentions_start_and_end_on_the_edges_of_words(abstracts):
    starts, ends = (starts_in([a["text"] for a in abstracts], "word", side) for side in (0, 1))
    fits = [
        (number, start) in starts and (number, end) in ends
        for number, abstract in enumerate(abstracts)
        for start, end in abstract["mentions"]
    ]
    assert np.mean(fits) >= 0.98


def test_prose_keeps_its_plain_sentence_breaks(abstracts):
    texts = [abstract["text"] for abstract in abstracts]
    plain = {
        (number, stop.end())
        for number, text in enumerate(texts)
        for stop in re.finditer(r"[a-z]{4}\. (?=[A-Z][a-z])", text)
    }
    assert len(plain - starts_in(texts, "sentence")) <= 0.002 * len(plain)


@pytest.mark.parametrize(("part", "least"), [("tuning", 0.99), ("held_out", 0.9)])
def test_the_labelled_notes_are_split_well(part, least):
    texts, labelled = scoring.read_notes(part)
    assert scoring.score(texts, scoring.by_tokenloom(texts, "clinical"), labelled).f1 >= least
