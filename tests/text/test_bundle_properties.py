import json
from itertools import combinations, pairwise
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenloom import text as tt

FRAGMENTS = [
    " ",
    "\n\n",
    ". ",
    "Dr. ",
    "é",
    "e\u0301",
    "İß",
    "ﬁ",
    "<b>",
    "&amp;",
    "🩺",
    "a@b.org",
    "3.5",
]
TEXTS = st.lists(
    st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=10).map("".join), max_size=5
)
SWITCHES = [
    name
    for name, field in tt.PreprocessConfiguration.model_fields.items()
    if field.annotation is bool
]
CONFIGS = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(SWITCHES, st.booleans()),
        "tokenizer_name": st.sampled_from(["whitespace", "unicode", "byte", "char", str.split]),
        "unicode_normalisation_form": st.sampled_from(["NFC", "NFKD"]),
        "emoji_handling": st.sampled_from(["remove", "sentinel"]),
        "minimum_token_frequency": st.just(2),
    },
).map(lambda chosen: tt.PreprocessConfiguration(**chosen))


@settings(max_examples=120)
@given(TEXTS, CONFIGS)
def test_offsets_are_valid_and_raw_spans_are_ordered_and_in_range(texts, config):
    config = config.model_copy(update={"record_document_offsets": True})
    bundle = tt.build_ensure_alignments(tt.preprocess_corpus(texts, config))
    for name, level in bundle.levels.items():
        for cut_by in tt.LEVEL_TO_OFFSETS_FIELD:
            tt.validate_offsets(level.corpus, cut_by)
        spans = tt.get_raw_spans(bundle, name)
        owners = np.arange(len(texts))
        if name != "document":
            owners = bundle.alignments[name, "document"].alignment
        for number, text in enumerate(texts):
            own = spans[owners == number].tolist()
            assert all(0 <= start <= end <= len(text) for start, end in own)
            assert all(one[0] <= following[0] for one, following in pairwise(own))


@settings(max_examples=80)
@given(TEXTS, CONFIGS)
def test_a_map_through_a_middle_level_equals_the_direct_one(texts, config):
    bundle = tt.build_ensure_alignments(tt.preprocess_corpus(texts, config))
    for fine, middle, coarse in combinations(bundle.levels, 3):
        first, second, direct = (
            bundle.alignments[pair].alignment
            for pair in ((fine, middle), (middle, coarse), (fine, coarse))
        )
        held = first >= 0
        assert middle != "character" or held.all()
        assert second[first[held]].tolist() == direct[held].tolist()


@pytest.mark.slow
@settings(max_examples=60)
@given(TEXTS, CONFIGS, st.integers(1, 30), st.integers(1, 40))
def test_any_chunk_size_merges_to_the_one_shot_bundle(texts, config, chunk_tokens, batch):
    whole = tt.preprocess_corpus(texts, config)
    with patch("tokenloom.text.preprocessing.CHARACTERS_PER_BATCH", batch):
        chunks = tt.preprocess_corpus_streaming_chunks(texts, config, chunk_tokens=chunk_tokens)
        assert (
            tt.preprocess_corpus_streaming_full(texts, config, chunk_tokens=chunk_tokens) == whole
        )
    for name, level in whole.levels.items():
        assert all(chunk.levels[name].vocabulary == level.vocabulary for chunk in chunks)
        for read in (tt.get_token_ids, tt.get_raw_spans):
            joined = [item for chunk in chunks for item in read(chunk, name).tolist()]
            assert joined == read(whole, name).tolist()


@settings(max_examples=40)
@given(TEXTS, CONFIGS)
def test_a_saved_bundle_loads_equal(tmp_path_factory, texts, config):
    bundle, folder = tt.preprocess_corpus(texts, config), tmp_path_factory.mktemp("bundle")
    tt.save_bundle(tt.build_alignments(bundle), folder)
    assert tt.load_bundle(folder) == bundle


def test_each_marked_disease_maps_to_the_words_that_cover_it(shared):
    path = shared / "data" / "ncbi_disease" / "abstracts.jsonl"
    bundle = tt.build_alignments(tt.preprocess_corpus(path), [("word", "sentence")])
    spans, sentences = tt.get_raw_spans(bundle, "word"), bundle.alignments["word", "sentence"]
    marked = cut = 0
    for number, row in enumerate(map(json.loads, path.read_text("utf-8").splitlines())):
        for start, end in row["mentions"]:
            words = tt.get_covering_units(bundle, "word", number, start, end)
            covered = {at for first, last in spans[words] for at in range(first, last)}
            assert covered >= {at for at in range(start, end) if row["text"][at].isalnum()}
            assert all(first < end and start < last for first, last in spans[words])
            marked += 1
            cut += len(set(sentences.alignment[words])) > 1
    assert marked == 5_921
    assert cut <= 3
