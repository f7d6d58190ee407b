import unicodedata
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import fuzz_cleaning
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.cleaning import clean
from tokenloom.text.config import CLEANING_KEYS, PreprocessConfiguration, apply_profile

FORMS = ["NFC", "NFD", "NFKC", "NFKD"]
PIECES = [
    *" \n\r\t\0.,-*_`<>@&#aA1éİΣßﬁ…한🩺\u0430\u0301\u0316\u0344\u0f73\u1100\u1161\u11a8",
    *("<URL>", "http://a.b", "www.", "a@b.cd", "<p>", "<br>", "<!--", "-->", "&amp;", "&#1;"),
    "\u200d",
    "\ufe0f",
    *("[a](b)", "```\n", "aaaa", ". The ", "\n\n", "\u09c7\u09be", "\u0301\u0316" * 40),
]
SWITCHES = [
    key for key in CLEANING_KEYS if PreprocessConfiguration.model_fields[key].annotation is bool
]
ALL_OFF = dict.fromkeys(SWITCHES, False) | {"preserve_newlines": True}

texts = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=20).map("".join)
batches = st.lists(texts, min_size=1, max_size=5)
configs = st.builds(
    PreprocessConfiguration,
    unicode_normalisation_form=st.sampled_from(["none", *FORMS]),
    emoji_handling=st.sampled_from(["keep", "remove", "sentinel"]),
    max_char_run=st.integers(1, 3),
    **dict.fromkeys(SWITCHES, st.booleans()),
)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=120)


def cleaned_texts(batch, config):
    return clean(batch, config)["cleaned"].to_pylist()


@pytest.mark.slow
@seeded
@given(batches, configs)
def test_no_document_influences_another(batch, config):
    alone = pa.concat_tables(clean([text], config) for text in batch)
    assert clean(batch, config).to_pylist() == alone.to_pylist()


@seeded
@given(batches, configs)
def test_edits_and_breaks_are_in_order_and_the_texts_run_in_step(batch, config):
    for raw, row in zip(batch, clean(batch, config).to_pylist(), strict=True):
        edits = [row[f"edit_{name}"] for name in ("starts", "ends", "raw_starts", "raw_ends")]
        closing = (len(row["cleaned"]),) * 2 + (len(raw),) * 2
        at = raw_at = 0
        for start, end, raw_start, raw_end in [*zip(*edits, strict=True), closing]:
            assert 0 <= start - at == raw_start - raw_at
            assert start <= end and raw_start <= raw_end
            at, raw_at = end, raw_end
        breaks = row["sentence_breaks"]
        assert breaks == sorted(set(breaks) & set(range(1, at)))
        assert set(row["paragraph_breaks"]) <= set(breaks)


@seeded
@given(texts, configs)
def test_raw_spans_of_characters_are_in_order_and_in_range(raw, config):
    cleaned = Cleaned(clean([raw], config))
    positions = np.arange(cleaned.lengths[0])
    spans = cleaned.raw_spans(positions, positions + 1, np.array([0, len(positions)]))
    assert (np.diff(spans, axis=0) >= 0).all()
    assert all(0 <= start < end <= len(raw) for start, end in spans)


@pytest.mark.parametrize("profile", ["classic", "subword_cooperative", "clinical"])
@seeded
@given(batches)
def test_cleaning_twice_changes_nothing_more(profile, batch):
    config = apply_profile(PreprocessConfiguration(cleaning_profile=profile), with_subwords=True)
    once = cleaned_texts(batch, config)
    assert cleaned_texts(once, config) == once


def test_every_character_is_clean_after_one_pass():
    config = PreprocessConfiguration(record_sentence_offsets=False)
    assigned = (c for c in map(chr, range(0x20000)) if unicodedata.category(c) not in ("Cs", "Cn"))
    once = cleaned_texts(["".join(assigned)], config)
    assert cleaned_texts(once, config) == once


@seeded
@given(batches, st.sampled_from(FORMS), st.booleans())
def test_forms_and_case_are_those_of_python(batch, form, lowercase):
    batch = [text.replace("<URL>", "") for text in batch]
    chosen = ALL_OFF | {"unicode_normalisation_form": form, "lowercase": lowercase}
    expected = [unicodedata.normalize(form, text) for text in batch]
    expected = [text.lower() for text in expected] if lowercase else expected
    assert cleaned_texts(batch, PreprocessConfiguration(**chosen)) == expected


def test_the_first_cases_of_the_fuzzer_pass():
    for check, batch, chosen in islice(fuzz_cleaning.cases(seed=0), 30):
        check(batch, chosen)
