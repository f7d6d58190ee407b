import json
import unicodedata
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.text.test_bundle_properties import TEXTS
from tokenloom import TokenloomError
from tokenloom import text as tt
from tokenloom.text.bundles.storage import _relative_to

pytestmark = pytest.mark.slow

BERT, GPT2 = "google-bert/bert-base-uncased", "openai-community/gpt2"
MODELS = [BERT, GPT2, "FacebookAI/xlm-roberta-base", "sentence-transformers/all-MiniLM-L6-v2"]
NOTES = ["Café  hypoxemia. Try [SEP] now", "", "a 🩺 b"]
MASKS = {
    "attention_mask": tt.get_subword_attention_mask,
    "type_ids": tt.get_subword_token_type_ids,
    "special_tokens_mask": tt.get_subword_special_tokens_mask,
}


def configured(source="core_bpe_en", profile="subword_cooperative", settings=None, **options):
    subword = tt.SubwordOptions(source=source, **options)
    return tt.PreprocessConfiguration(cleaning_profile=profile, subword=subword, **(settings or {}))


def per_document(bundle, values):
    return np.split(values, bundle.levels["subword"].corpus.document_offsets[1:-1])


def pieces(bundle, level="subword"):
    spelled = bundle.levels[level].vocabulary.id_to_token_strings
    return [spelled[token] for token in tt.get_token_ids(bundle, level)]


@pytest.fixture(scope="module")
def abstracts(shared):
    path = shared / "data" / "ncbi_disease" / "abstracts.jsonl"
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


@pytest.fixture
def bert(hub_tokenizer):
    return hub_tokenizer(BERT)


@pytest.mark.parametrize("profile", ["classic", "subword_cooperative"])
@pytest.mark.parametrize("model", MODELS)
def test_the_abstracts_get_the_librarys_tokens_and_spans_that_cover_each_disease(
    hub_tokenizer, abstracts, model, profile
):
    library, texts = hub_tokenizer(model), [row["text"] for row in abstracts]
    config = configured(library, profile, apply_tokenization_view=False)
    bundle, cleaned = tt.preprocess_corpus(texts, config), tt.clean_documents(texts, config)
    expected = library.encode_batch(cleaned)
    ids = per_document(bundle, tt.get_token_ids(bundle, "subword"))
    assert [own.tolist() for own in ids] == [each.ids for each in expected]
    for name, read in MASKS.items():
        assert [mask.tolist() for mask in read(bundle)] == [getattr(e, name) for e in expected]
    offsets = [list(map(tuple, own.tolist())) for own in tt.get_subword_offsets(bundle)]
    assert offsets == [each.offsets for each in expected]

    spans = tt.get_raw_spans(bundle, "subword")
    for number, row in enumerate(abstracts):
        for start, end in row["mentions"]:
            found = spans[tt.get_covering_units(bundle, "subword", number, start, end)].tolist()
            covered = {at for first, last in found for at in range(first, last)}
            assert covered >= {at for at in range(start, end) if row["text"][at].isalnum()}
            assert all(first < end and start < last for first, last in found)


def test_offsets_index_the_view_and_raw_spans_the_raw_text(bert):
    bundle = tt.preprocess_corpus(NOTES, configured(bert))
    view, offsets = (
        tt.get_subword_metadata(bundle).tokenization_texts[0],
        tt.get_subword_offsets(bundle, 0),
    )
    assert [view[start:end] for start, end in offsets[:3]] == ["", "cafe", "h"]
    assert [NOTES[0][s:e] for s, e in tt.get_raw_spans(bundle, "subword")[:3]] == ["", "Café", "h"]
    assert (
        offsets.tolist()
        == np.asarray(tt.encode_result(bert, "Café hypoxemia. Try [SEP] now").offsets).tolist()
    )


def test_a_subword_bundle_gains_words_and_maps_only_when_asked(bert):
    config = configured(bert, level_name="pieces")
    bundle = tt.preprocess_corpus(["Anoxia, mild. Go home"], config)
    assert (list(bundle.levels), list(bundle.alignments)) == (["pieces"], [])
    assert pieces(bundle, "pieces") == [
        "[CLS]",
        "an",
        "##ox",
        "##ia",
        ",",
        "mild",
        ".",
        "go",
        "home",
        "[SEP]",
    ]
    tt.build_ensure_alignments(bundle)
    assert pieces(bundle, "word") == ["Anoxia,", "mild.", "Go", "home"]
    assert bundle.alignments["pieces", "word"].alignment.tolist() == [
        -1,
        0,
        0,
        0,
        0,
        1,
        1,
        2,
        3,
        -1,
    ]
    assert bundle.alignments["pieces", "sentence"].alignment.tolist() == [-1, *[0] * 6, 1, 1, -1]
    assert bundle.alignments["pieces", "document"].alignment.tolist() == [0] * 10


def test_a_saved_subword_bundle_finds_the_sentences_that_cleaning_hid(tmp_path):
    notes = ["Mild pain. Go home.", "", "Rest. Call us. Thanks."]
    bundle = tt.preprocess_corpus(notes, configured(profile="classic"))
    tt.save_bundle(bundle, tmp_path)
    for each in (bundle, tt.load_bundle(tmp_path)):
        aligned = tt.build_ensure_alignments(each).alignments["word", "sentence"]
        assert aligned.alignment.tolist() == [0, 0, 1, 1, 2, 3, 3, 4]


def test_a_piece_that_spans_two_words_belongs_to_the_first(hub_tokenizer):
    config = configured(hub_tokenizer(GPT2), settings={"tokenizer_name": list})
    bundle = tt.build_ensure_alignments(tt.preprocess_corpus(["the"], config))
    assert bundle.alignments["subword", "word"].alignment.tolist() == [0]


def test_a_literal_special_token_can_stay_plain_text(bert):
    assert pieces(tt.preprocess_corpus(["[SEP]"], configured(bert))).count("[SEP]") == 2
    plain = tt.preprocess_corpus(["[SEP]"], configured(bert, split_special_tokens=True))
    assert pieces(plain) == ["[CLS]", "[", "sep", "]", "[SEP]"]


def test_reindexing_follows_the_bundles_rules_and_training_documents(bert, tmp_path):
    (path := tmp_path / "notes.csv").write_text("text,split\nb a b a c,train\nd d a,test\n")
    rules = {"minimum_token_frequency": 2, "split_column": "split"}
    config = configured(bert, settings=rules, mode="corpus", add_special_tokens=False)
    bundle = tt.preprocess_corpus(path, config)
    assert bundle.levels["subword"].vocabulary.id_to_token_strings == ["<UNK>", "<PAD>", "a", "b"]
    assert tt.get_token_ids(bundle, "subword").tolist() == [3, 2, 3, 2, 0, 0, 0, 2]


@pytest.mark.parametrize("model", [BERT, MODELS[2]])
def test_reindexing_gives_the_tokenizers_special_tokens_the_bundles_ids(hub_tokenizer, model):
    special = {"unk": "<UNK>", "bos": "<BOS>", "eos": "<EOS>"}
    rules = {"special_tokens": special, "minimum_token_frequency": 2}
    config = configured(tt.load_tokenizer(hub_tokenizer(model)), settings=rules, mode="corpus")
    bundle = tt.preprocess_corpus(["a a"], config)
    assert pieces(bundle)[::3] == ["<BOS>", "<EOS>"]
    vocabulary = bundle.levels["subword"].vocabulary
    assert vocabulary.token_frequencies[vocabulary.special_tokens["bos"]] == 1
    assert pieces(tt.preprocess_corpus(["a a"], config, vocabulary)) == pieces(bundle)


@pytest.mark.parametrize("model", MODELS[:3])
def test_raw_spans_cover_decomposed_accents(hub_tokenizer, model):
    notes = [
        unicodedata.normalize("NFD", each) for each in ("ngủ", "\u0301a ngủ ngon, café 한글 が")
    ]
    bundle = tt.preprocess_corpus(notes, configured(hub_tokenizer(model)))
    for note, spans in zip(
        notes, per_document(bundle, tt.get_raw_spans(bundle, "subword")), strict=True
    ):
        covered = {at for start, end in spans for at in range(start, end)}
        assert covered >= {at for at in range(1, len(note)) if note[at] != " "}
        assert spans.max() == len(note)


def test_a_supplied_vocabulary_must_be_the_tokenizers_and_keeps_its_frequencies():
    config = configured()
    own = tt.preprocess_corpus(NOTES, config).levels["subword"].vocabulary
    assert tt.preprocess_corpus(["other"], config, own).levels["subword"].vocabulary == own
    strings = list(own.id_to_token_strings)
    strings[7:9] = strings[8], strings[7]
    misfits = {
        "id 7 is": tt.Vocabulary(strings, None, own.special_tokens),
        "it has 9 strings": tt.Vocabulary(own.id_to_token_strings[:9]),
        "its special token": tt.Vocabulary(own.id_to_token_strings),
    }
    for message, vocab in misfits.items():
        with pytest.raises(TokenloomError, match=message):
            tt.preprocess_corpus(NOTES, config, vocab)


def test_offsets_and_masks_can_be_left_out_and_survive_new_extras():
    bare = tt.preprocess_corpus(NOTES, configured(return_offsets=False, return_masks=False))
    assert [read(bare) for read in (tt.get_subword_offsets, *MASKS.values())] == [None] * 4
    bundle = tt.preprocess_corpus(NOTES, configured())
    rebuilt = tt.PreprocessBundle(bundle.levels, bundle.metadata, bundle.alignments, {"mine": 1})
    assert tt.get_subword_offsets(rebuilt, 2).tolist() == tt.get_subword_offsets(bundle)[2].tolist()
    with pytest.raises(TokenloomError, match="no subword level"):
        tt.get_subword_offsets(tt.preprocess_corpus(NOTES))


def test_the_callable_bridge_files_pieces_under_word(bert):
    bundle = tt.preprocess_corpus(["Anoxia"], {"tokenizer_name": tt.as_callable(bert)})
    assert pieces(bundle, "word") == ["an", "##ox", "##ia"]
    assert tt.get_raw_spans(bundle, "word").tolist() == [[0, 2], [2, 4], [4, 6]]


@settings(max_examples=30)
@given(TEXTS, st.sampled_from(["native", "bundle"]), st.booleans(), st.integers(1, 30))
def test_streaming_and_saving_keep_a_subword_bundle(tmp_path_factory, texts, mode, view, size):
    config = configured(mode=mode, apply_tokenization_view=view)
    whole = tt.preprocess_corpus(texts, config)
    with patch("tokenloom.text.preprocessing.CHARACTERS_PER_BATCH", size):
        assert tt.preprocess_corpus_streaming_full(texts, config, chunk_tokens=size) == whole
        chunks = tt.preprocess_corpus_streaming_chunks(texts, config, chunk_tokens=size)
    for read in (tt.get_subword_offsets, *MASKS.values()):
        joined = [own.tolist() for chunk in chunks for own in read(chunk)]
        assert joined == [own.tolist() for own in read(whole)]
    folder = tmp_path_factory.mktemp("bundle")
    tt.save_bundle(tt.build_ensure_alignments(whole) if view else whole, folder)
    loaded = tt.load_bundle(folder)
    assert loaded == whole
    assert tt.get_subword_metadata(loaded) == tt.get_subword_metadata(whole)


@settings(max_examples=30)
@given(TEXTS, st.sampled_from(["classic", "subword_cooperative"]))
def test_raw_and_already_cleaned_documents_give_the_same_tokens(texts, profile):
    config = configured(profile=profile)
    raw, cleaned = (
        tt.preprocess_corpus(t, config) for t in (texts, tt.clean_documents(texts, config))
    )
    assert raw.levels == cleaned.levels
    offsets = [[own.tolist() for own in tt.get_subword_offsets(each)] for each in (raw, cleaned)]
    assert offsets[0] == offsets[1]


def test_a_replaced_bundle_leaves_none_of_its_tokens_behind(tmp_path):
    tt.save_bundle(tt.preprocess_corpus(NOTES, configured()), tmp_path)
    tt.save_bundle(tt.preprocess_corpus(NOTES), tmp_path)
    assert not (tmp_path / "subword.parquet").exists()


@pytest.mark.parametrize("source", ["./models/own", "models/own/vocab.txt", "{path: models/own}"])
def test_a_saved_bundle_holds_no_absolute_path_and_moves_with_its_tokenizer(tmp_path, source):
    (model := tmp_path / "before/models/own").mkdir(parents=True)
    (model / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nfe\n##ver\n")
    (config := tmp_path / "before/text.yaml").write_text(f"subword:\n  source: {source}\n")
    bundle = tt.preprocess_corpus(["fever"], config)
    tt.save_bundle(bundle, tmp_path / "before/bundle")
    assert "before" not in (tmp_path / "before/bundle/bundle.json").read_text()

    loaded = tt.load_bundle((tmp_path / "before").rename(tmp_path / "after") / "bundle")
    assert loaded == bundle
    assert tt.preprocess_corpus(["fever"], loaded.metadata.configuration) == bundle


def test_a_tokenizer_that_shares_only_the_root_with_its_bundle_is_saved_by_name(tmp_path):
    far = Path(tmp_path.anchor, "elsewhere", "someone", "tokenizer.json")
    assert _relative_to(tmp_path, far) == Path("tokenizer.json")
