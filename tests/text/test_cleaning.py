import re

import numpy as np
import pytest

from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import CLEANING_SCHEMA, Cleaned
from tokenloom.text.cleaning import clean
from tokenloom.text.config import PreprocessConfiguration

PLAIN = {"lowercase": False, "strip_accents": False, "remove_punctuation": False}
HTML = PLAIN | {"strip_html_tags": True}
MARKDOWN = PLAIN | {"strip_markdown": True}
NUMBERS = PLAIN | {"replace_numbers": True}
EMOJI = "a 🩺 👨\u200d⚕\ufe0f 🇫🇷 👍🏽 1\ufe0f\u20e3 © 1"
OTHER_SCRIPTS = "한국어 हिन्दी น้ำ がぱ か\u3099 ≠"


def row(text, **settings):
    return clean([text], PreprocessConfiguration(**settings)).to_pylist()[0]


def sources(text, **settings):
    """Each cleaned word, with the raw text that it stands for."""
    cleaned = Cleaned(clean([text], PreprocessConfiguration(**settings)))
    words = list(re.finditer(r"\S+", cleaned.texts[0].as_py()))
    starts, ends = np.array([word.span() for word in words]).T
    spans = cleaned.raw_spans(starts, ends, np.array([0, len(words)]))
    return [(word[0], text[start:end]) for word, (start, end) in zip(words, spans, strict=True)]


@pytest.mark.parametrize(
    ("raw", "settings", "expected"),
    [
        ("3.5 mg p.o. See https://example.org/a.", PLAIN, "3.5 mg p.o. See <URL>."),
        ("(www.a.org/b_(c)), HTTP://u@a.org?x=1!", PLAIN, "(<URL>), <URL>!"),
        ("见https://a.org。好", PLAIN, "见<URL>。好"),
        ("https://a.org", {"keep_url_scheme": True}, "https://<URL>"),
        ("'o'neil+1@www.a.co.uk'. 2mg@8.30pm", PLAIN, "'<EMAIL>'. 2mg@8.30pm"),
        ("<URL>, <NUM> <Url>", {}, "<URL> <NUM> <url>"),
        ("www.a.org [É_1]", {"url_sentinel": "[É_1]"}, "[É_1] [É_1]"),
        (OTHER_SCRIPTS, {}, OTHER_SCRIPTS),
        ("ΟΔΌΣ Việt", {}, "οδος viet"),
        ("a\tb\fc\x85d\re\r\nf\0g\u200bh\xadi\xa0j", {}, "a b c\nd\ne\nfghi j"),
        (" - a , b \n \t\n c . ", {}, "a b\n\nc"),
        ("a\r\n\r\nb", {"preserve_newlines": False}, "a b"),
        (" a  b ", {"collapse_spaces": False}, "a  b"),
        (" a  b ", {"trim_edges": False}, " a b "),
        ("a\tb\r\nc", {"normalise_whitespace": False}, "a\tb\r\nc"),
        ("a\0\u200b", {"remove_control_characters": False}, "a\0"),
        ("a\0\u200b", {"remove_zero_width_chars": False}, "a\u200b"),
        ("K <3.5 and Na >130", HTML, "K <3.5 and Na >130"),
        ("K <normal and Na >130 <script> x", HTML, "K <normal and Na >130 x"),
        ("<P>a<br>\nb</P><p hidden title='>'>c<b>d</b>", HTML, "a\nb\n\n\n\ncd"),
        ("a<script>if (b<c) d</script><style>e</style><!-- <f> -->", HTML, "a"),
        ("<td>a</td><td><URL></td>", HTML, "a <URL>"),
        ("&lt;b&gt; &#233;&#xD800; &notit; AT&T", HTML, "<b> é\ufffd &notit; AT&T"),
        ("&lt;URL&gt;", {"strip_html_tags": True}, "<URL>"),
        ("&amp;", HTML | {"html_entity_decode": False}, "&amp;"),
        ("# A\n> - **b *c* d** _e_f_ ~~g~~\n---", MARKDOWN, "A\nb c d e_f g"),
        ("[![a](b.png)](c_(d)) <https://e.org>", MARKDOWN, "a <URL>"),
        (">130, 2 * 3 * 4, a_b_c, \\*d\\*", MARKDOWN, ">130, 2 * 3 * 4, a_b_c, *d*"),
        ("`*a*`\n```py\n# b\n```\nc", MARKDOWN, "*a*\n# b\n\nc"),
        ("`a` b\n```\nc\n```", MARKDOWN | {"preserve_md_code": False}, "b"),
        ("sooooo 100000", {"squeeze_repeat_chars": True}, "sooo 100000"),
        (
            "p\u0430in мама TNF\u03b1 \uff21",
            PLAIN | {"map_confusables": True},
            "pain мама TNF\u03b1 A",
        ),
        (EMOJI, {"emoji_handling": "remove"}, "a © 1"),
        (EMOJI, {"emoji_handling": "sentinel"}, f"a {'<EMOJI> ' * 5}© 1"),
        ("-1,234.5 .5 5mg B12 3-4.", NUMBERS, "<NUM> <NUM> <NUM>mg B12 <NUM>-<NUM>."),
        ("-1,234.5", NUMBERS | {"keep_number_sign": True}, "-<NUM>"),
        ("-1,234.5", NUMBERS | {"keep_number_commas": True}, "<NUM>,<NUM>"),
        ("-1,234.5", {"replace_numbers": True, "keep_number_decimal": True}, "<NUM>.<NUM>"),
        ("http://a.org/1/b 2@c.org", NUMBERS, "<URL> <EMAIL>"),
        ("“a”—b…", PLAIN | {"map_unicode_punctuation": True}, '"a"-b...'),
    ],
)
def test_each_step_changes_only_what_it_is_for(raw, settings, expected):
    assert row(raw, **settings)["cleaned"] == expected


@pytest.mark.parametrize("word", ["Café", "Cafe\u0301"])
def test_a_word_covers_its_accent(word):
    assert sources(f"({word}), x") == [("cafe", word), ("x", "x")]


def test_spans_stay_right_after_lengths_change():
    assert sources("İ ß ﬁn. End", unicode_normalisation_form="NFKC", strip_accents=False) == [
        ("i\u0307", "İ"),
        ("ß", "ß"),
        ("fin", "ﬁn"),
        ("end", "End"),
    ]


def test_a_replacement_maps_to_all_that_it_replaced():
    raw = "<i>caf&eacute;</i> www.a.org/b?c&amp;d. a@b.org, 1.5"
    assert sources(raw, strip_html_tags=True, replace_numbers=True) == [
        ("cafe", "caf&eacute;"),
        ("<URL>", "www.a.org/b?c&amp;d"),
        ("<EMAIL>", "a@b.org"),
        ("<NUM>", "1.5"),
    ]


def test_a_change_of_one_character_for_one_needs_no_edit():
    assert row("CAFÉ\tΣ हिन्दी", unicode_normalisation_form="NFC")["edit_starts"] == []


@pytest.mark.parametrize("gap", ["\n\n", "\r\n\r\n", "\n   \n"])
def test_breaks_outlive_the_marks_that_showed_them(gap):
    raw = f'It hurt. "It is gone."{gap}Plan follows.{gap}***'
    found = row(raw, preserve_newlines=False, record_paragraph_offsets=True)
    assert found["cleaned"] == "it hurt it is gone plan follows"
    assert (found["sentence_breaks"], found["paragraph_breaks"]) == ([8, 19], [19])


def test_breaks_are_found_only_if_recorded():
    assert row("It hurt. It is gone.", record_sentence_offsets=False)["sentence_breaks"] == []


@pytest.mark.parametrize("texts", [[], [""], ["a", "", "b"], ["a" * 300_000, "", "b" * 300_000]])
def test_every_document_keeps_its_place(texts):
    table = clean(texts, PreprocessConfiguration())
    assert table.schema == CLEANING_SCHEMA
    assert table["cleaned"].to_pylist() == texts


def test_a_lone_surrogate_is_refused_without_sharing_the_text():
    with pytest.raises(TokenloomError, match=r"U\+D83E\) at character 5") as caught:
        clean(["fine", "Smith\ud83e"], PreprocessConfiguration())
    assert "Smith" not in caught.value.shareable
