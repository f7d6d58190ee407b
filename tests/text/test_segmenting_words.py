import os
import re
import sys
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.segmenting import split_words

WORD_BREAK_TEST = Path("/usr/share/unicode/auxiliary/WordBreakTest.txt")
TEXTS = st.text() | st.text("ab \n\r\x1c\xa0\u2003\u3000é\u0301…🩺#İ.")
BATCHES = st.lists(TEXTS, max_size=5)


def split(texts, tokenizer="whitespace", **settings):
    """For each text, its (token, start, end) triples. Checks what must hold for any tokenizer."""
    table = pa.table({"cleaned": pa.array(["sliced off", *texts], pa.large_string())}).slice(1)
    config = PreprocessConfiguration(tokenizer_name=tokenizer, **settings)
    words = split_words(Cleaned(table), config)
    assert words.tokens.type.value_type == pa.large_string()
    assert (words.starts.dtype, words.ends.dtype) == ("int32", "int32")
    columns = words.tokens.to_pylist(), words.starts.tolist(), words.ends.tolist()
    triples = list(zip(*columns, strict=True))
    assert (words.offsets[0], words.offsets[-1]) == (0, len(triples))
    documents = [triples[first:last] for first, last in pairwise(words.offsets)]
    for text, document in zip(texts, documents, strict=True):
        edges = [0, *(edge for _, *span in document for edge in span), len(text)]
        assert edges == sorted(edges)
    return documents


def tokens(texts, *tokenizer, **settings):
    """For each text, its tokens. Checks that each is the text of its span."""
    documents = split(texts, *tokenizer, **settings)
    for text, document in zip(texts, documents, strict=True):
        assert all(token == text[start:end] for token, start, end in document)
    return [[token for token, _, _ in document] for document in documents]


@given(BATCHES, st.sampled_from(["whitespace", "byte", "char"]))
def test_words_are_those_of_str_split(texts, tokenizer):
    assert tokens(texts, tokenizer) == [text.split() for text in texts]


def test_every_character_is_white_space_just_when_python_says_so():
    text = "a".join(chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000)
    assert tokens([text]) == [text.split()]


@given(BATCHES)
def test_empty_tokens_stand_between_adjacent_separators(texts):
    expected = [re.split(r"\s", text) if text else [] for text in texts]
    assert tokens(texts, preserve_empty_tokens=True) == expected


@given(BATCHES)
def test_unicode_tokens_hold_all_but_white_space_in_any_batch(texts):
    for text, found in zip(texts, tokens(texts, "unicode"), strict=True):
        assert all(token.strip() for token in found)
        assert "".join("".join(found).split()) == "".join(text.split())
        assert [found] == tokens([text], "unicode")


def test_unicode_tokens_pass_the_word_break_test():
    if not WORD_BREAK_TEST.exists():
        stop = pytest.fail if os.environ.get("TOKENLOOM_REQUIRE_DATA") else pytest.skip
        stop("Debian's unicode-data is not installed")
    lines = [line.partition("#")[0] for line in WORD_BREAK_TEST.read_text("utf-8").splitlines()]
    cases = [
        [
            "".join(chr(int(code, 16)) for code in re.findall(r"\w+", segment))
            for segment in line.split("÷")
        ]
        for line in lines
        if line
    ]
    found = tokens(["".join(case) for case in cases], "unicode")
    wrong = [
        case
        for case, words in zip(cases, found, strict=True)
        if words != [segment for segment in case if segment.strip()]
    ]
    assert len(cases) >= 1823
    assert len(wrong) <= 2


def test_sentinels_stay_whole_under_unicode_rules():
    found = tokens(["(<URL>,[n]mg) can't <b>"], "unicode", number_sentinel="[n]")
    assert found == [["(", "<URL>", ",", "[n]", "mg", ")", "can't", "<", "b", ">"]]


@given(BATCHES, st.sampled_from([str.split, list, re.compile(r"\w+|\S").findall]))
def test_a_callables_tokens_are_found_in_the_text(texts, tokenizer):
    assert tokens(texts, tokenizer) == [tokenizer(text) for text in texts]


@given(TEXTS, st.lists(st.text("ab #é", max_size=3)), st.booleans())
def test_any_tokens_get_spans_in_order_and_in_range(text, given_tokens, keep):
    [found] = split([text], lambda _: given_tokens, preserve_empty_tokens=keep)
    assert [token for token, _, _ in found] == [token for token in given_tokens if token or keep]


@pytest.mark.parametrize(
    ("text", "given_tokens", "marked"),
    [
        ("playing sing", "play ##ing sing", "[play][ing] [sing]"),
        ("he ran to run", "he run to run", "[he] [ran] [to] [run]"),
        ("ran run", "run run", "[ran] [run]"),
        ("the run run", "run run", "the [run] [run]"),
        ("was because", "be because", "[was] [because]"),
        ("ate a pear", "eat a pear", "[ate] [a] [pear]"),
        ("playing in mud", "play in mud", "[play]ing [in] [mud]"),
        ("the happy dog", "happi dog", "the [happy] [dog]"),
        ("running mice", "run mouse", "[run]ning [mice]"),
        ("İz CHF x", "[CLS] iz chf [UNK] [SEP]", "[][İz] [CHF] [x][]"),
        ("there is the heat to eat", "eat", "there is the heat to [eat]"),
        ("1 " + "word " * 200 + "2", "1 2", "[1] " + "word " * 200 + "[2]"),
    ],
    ids=lambda value: value[:20],
)
def test_a_changed_or_dropped_word_takes_no_other_words_place(text, given_tokens, marked):
    [found] = split([text], lambda _: given_tokens.split())
    for _, start, end in reversed(found):
        text = f"{text[:start]}[{text[start:end]}]{text[end:]}"
    assert text == marked


class WithSpans:
    def __init__(self, *result):
        self.result = result

    def __call__(self, text):
        return self.result[0]

    def spans(self, text):
        return self.result


def test_a_callables_own_spans_are_used_and_kept_from_overlapping():
    tokenizer = WithSpans(["x", "y", "[SEP]"], [2, 2, 0], [3, 3, 0])
    assert split(["x 🩺"], tokenizer) == [[("x", 2, 3), ("y", 3, 3), ("[SEP]", 3, 3)]]


@pytest.mark.parametrize(
    ("tokenizer", "cause"),
    [
        (str.lower, "lower must return a sequence of strings, but returned str"),
        (lambda _: None, "returned NoneType"),
        (set, "returned set"),
        (lambda _: ["a", None], "holds NoneType"),
        (lambda _: [b"a"], "holds bytes"),
        (lambda _: ["\ud800"], "surrogate"),
        (WithSpans(["a"], [(0, 1)]), "tokens, starts, ends"),
        (WithSpans(["a"], [0, 1], [1, 2]), "one integer start and end per token"),
        (WithSpans(["a"], [0], [9]), "outside the text"),
    ],
)
def test_a_wrong_result_from_a_callable_is_refused(tokenizer, cause):
    with pytest.raises(TokenloomError, match=cause):
        split(["a b"], tokenizer)
