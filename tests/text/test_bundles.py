import json
import pickle

import numpy as np
import pytest

from tokenloom import TokenloomError
from tokenloom import text as tt
from tokenloom.text import PreprocessConfiguration as Config

ALL_LEVELS = {f"record_{level}_offsets": True for level in tt.LEVEL_TO_OFFSETS_FIELD}
NOTES = ["Café, open. Shut now!\n\nNew day", "", "See https://example.org/a. Open"]


def strings(bundle, level="word"):
    spelled = bundle.levels[level].vocabulary.id_to_token_strings
    return [spelled[token] for token in tt.get_token_ids(bundle, level)]


def raw_pieces(bundle, level, texts):
    tt.build_alignments(bundle)
    owners = bundle.alignments[level, "document"].alignment
    spans = tt.get_raw_spans(bundle, level)
    return [texts[owner][start:end] for owner, (start, end) in zip(owners, spans, strict=True)]


@pytest.fixture
def bundle():
    return tt.preprocess_corpus(NOTES, Config(**ALL_LEVELS))


def test_words_sentences_and_paragraphs_point_at_their_raw_text(bundle):
    assert strings(bundle) == ["cafe", "open", "shut", "now", "new", "day", "see", "<URL>", "open"]
    assert raw_pieces(bundle, "word", NOTES)[::7] == ["Café", "https://example.org/a"]
    sentences = ["Café, open.", "Shut now!", "New day", "See https://example.org/a.", "Open"]
    assert raw_pieces(bundle, "sentence", NOTES) == sentences
    assert raw_pieces(bundle, "paragraph", NOTES) == [*NOTES[0].split("\n\n"), NOTES[2]]
    assert tt.get_raw_spans(bundle, "document").tolist() == [[0, len(note)] for note in NOTES]


def test_an_empty_document_keeps_its_place_at_every_level(bundle):
    assert list(bundle.levels) == list(tt.LEVEL_TO_OFFSETS_FIELD)
    for level in bundle.levels.values():
        first, empty, last = np.diff(level.corpus.document_offsets)
        assert first > empty == 0 < last


def test_the_vocabulary_lists_specials_then_frequent_tokens_in_order():
    bundle = tt.preprocess_corpus(["b a c b a b"], Config(minimum_token_frequency=2))
    vocabulary = bundle.levels["word"].vocabulary
    assert vocabulary.id_to_token_strings == ["<UNK>", "<PAD>", "a", "b"]
    assert vocabulary.token_frequencies.tolist() == [0, 0, 2, 3]
    assert vocabulary.special_tokens == {"unk": 0, "pad": 1}
    assert tt.get_token_ids(bundle, "word").tolist() == [3, 2, 0, 3, 2, 3]


def test_a_supplied_vocabulary_is_frozen(bundle):
    vocabulary = bundle.levels["word"].vocabulary
    other = tt.preprocess_corpus(["open sesame"], vocab=vocabulary)
    assert other.levels["word"].vocabulary == vocabulary
    assert strings(other) == ["open", "<UNK>"]
    with pytest.raises(TokenloomError, match='no special token "unk"'):
        tt.preprocess_corpus(["open sesame"], vocab=tt.Vocabulary(["open"]))


def test_no_level_learns_from_documents_outside_training(tmp_path):
    path, config = tmp_path / "notes.jsonl", Config(split_column="split")
    rows = [{"text": "ab", "split": "Train"}, {"text": "ab xyz", "split": "test"}]
    path.write_text("\n".join(map(json.dumps, rows)))
    bundle = tt.preprocess_corpus(path, config)
    assert strings(bundle) == ["ab", "ab", "<UNK>"]
    for level in ("byte", "character"):
        assert bundle.levels[level].vocabulary.id_to_token_strings[2:] == ["a", "b"]
    path.write_text(json.dumps(rows[1]))
    with pytest.raises(TokenloomError, match='No document has "train"'):
        tt.preprocess_corpus(path, config)


@pytest.mark.parametrize(
    ("name", "level", "expected"),
    [("char", "character", ["ж", "<UNK>", "ж"]), ("byte", "byte", ["Ð", "¶", "<UNK>", "Ð", "¶"])],
)
def test_the_byte_and_char_tokenizers_take_the_minimum_frequency(name, level, expected):
    bundle = tt.preprocess_corpus(["ж ж"], Config(tokenizer_name=name, minimum_token_frequency=2))
    assert strings(bundle, level) == expected
    assert strings(bundle) == ["ж", "ж"]


def test_a_space_is_in_no_word_but_in_its_sentence():
    bundle = tt.preprocess_corpus(["Aж b! Cd"])
    assert bundle.alignments["byte", "word"].alignment.tolist() == [0, 0, 0, -1, 1, -1, 2, 2]
    with pytest.raises(KeyError, match="build_alignments"):
        bundle.alignments["character", "sentence"]
    tt.build_alignments(bundle, [("character", "sentence")])
    assert bundle.alignments["character", "sentence"].alignment.tolist() == [0, 0, 0, 0, -1, 1, 1]
    with pytest.raises(TokenloomError, match="fine, coarse"):
        tt.build_alignments(bundle, [("word", "byte")])


def test_the_helpers_complete_a_bundle_once(bundle):
    bare = tt.PreprocessBundle({"word": bundle.levels["word"]}, bundle.metadata)
    assert tt.build_ensure_alignments(bare) is bare
    assert bare.levels["byte"] == bundle.levels["byte"]
    made = dict(bare.alignments)
    assert set(made) == {("byte", "character"), ("byte", "word"), ("character", "word")}
    tt.build_ensure_alignments(bare)
    assert all(bare.alignments[pair] is cross_map for pair, cross_map in made.items())


def test_a_raw_span_gives_the_units_that_cover_it(bundle):
    assert tt.get_covering_units(bundle, "word", 0, 3, 8).tolist() == [0, 1]
    assert tt.get_covering_units(bundle, "word", 0, 4, 6).tolist() == []
    assert tt.get_covering_units(bundle, "word", 2, 12, 19).tolist() == [7]


@pytest.mark.parametrize("offsets", [[0, 2, 5], [1, 3, 6], [0, 2, 6], [1, 3, 5]])
def test_offsets_in_either_sentinel_style_are_converted(offsets):
    corpus = tt.Corpus(np.arange(5), sentence_offsets=offsets)
    tt.validate_offsets(corpus, "sentence")
    assert corpus.sentence_offsets.tolist() == [0, 2, 5]


@pytest.mark.parametrize(
    ("offsets", "problem"),
    [([0, 3, 2, 5], "not sorted"), ([2, 5], "starts at 2"), ([0, 9], "ends at 9"), ([], "empty")],
)
def test_faulty_offsets_are_described(offsets, problem):
    with pytest.raises(TokenloomError, match=f"word_offsets .*{problem}"):
        tt.validate_offsets(tt.Corpus(np.arange(5), word_offsets=offsets), "word")


def test_chunks_hold_whole_documents_up_to_the_limit():
    texts = (text for text in ["a b", "c", "d e f g", "", "h"])
    chunks = tt.preprocess_corpus_streaming_chunks(texts, cfg=Config(), chunk_tokens=3)
    assert [strings(chunk) for chunk in chunks] == [["a", "b", "c"], [*"defg"], ["h"]]
    assert sum(len(chunk.document_ids) for chunk in chunks) == 5


def test_an_empty_corpus_is_an_empty_bundle(tmp_path):
    assert tt.preprocess_corpus_streaming_chunks([]) == []
    tt.save_bundle(tt.preprocess_corpus([]), tmp_path)
    assert tt.load_bundle(tmp_path) == tt.preprocess_corpus_streaming_full([])


def test_extras_are_saved_without_pickle(bundle, tmp_path):
    extras = {
        "features": np.eye(3, dtype="f2"),
        "run": {"array": [1, None, "x"], "loss": np.float32(2)},
    }
    rebuilt = tt.PreprocessBundle(bundle.levels, bundle.metadata, bundle.alignments, extras)
    tt.save_bundle(rebuilt, tmp_path)
    loaded = tt.load_bundle(tmp_path)
    assert loaded == rebuilt != bundle
    assert loaded.extras["features"].dtype == "f2"
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".parquet"}
    rebuilt.extras = {"model": object()}
    with pytest.raises(TokenloomError, match=r"extras\['model'\]"):
        tt.save_bundle(rebuilt, tmp_path)
    assert tt.load_bundle(tmp_path) == loaded


def test_a_bundle_can_cross_to_a_worker_process(bundle):
    assert pickle.loads(pickle.dumps(bundle)) == bundle


def test_a_callable_is_saved_by_name_only(tmp_path):
    bundle = tt.preprocess_corpus(["a-b"], Config(tokenizer_name=list, remove_punctuation=False))
    tt.save_bundle(bundle, tmp_path)
    loaded = tt.load_bundle(tmp_path)
    assert loaded == bundle
    with pytest.raises(TokenloomError, match="not saved"):
        tt.preprocess_corpus(["c"], loaded.metadata.configuration)


@pytest.mark.parametrize("name", ["documents.parquet", "word.parquet", "vocabulary.parquet"])
def test_files_of_two_saves_never_pass_for_one_bundle(bundle, tmp_path, name):
    tt.save_bundle(bundle, tmp_path / "old")
    tt.save_bundle(tt.preprocess_corpus(["other"]), tmp_path / "new")
    (tmp_path / "new" / name).replace(tmp_path / "old" / name)
    with pytest.raises(TokenloomError, match="different runs"):
        tt.load_bundle(tmp_path / "old")


def test_saving_loses_neither_a_hand_made_level_nor_a_users_file(bundle, tmp_path):
    (tmp_path / "documents.parquet").write_text("mine")
    with pytest.raises(TokenloomError, match="would be overwritten"):
        tt.save_bundle(bundle, tmp_path)
    bundle.alignments["word", "sentence"] = tt.CrossMap("word", "sentence", np.zeros(9, int))
    with pytest.raises(TokenloomError, match="cannot be saved"):
        tt.save_bundle(bundle, tmp_path / "other")


def test_a_users_own_bundle_json_is_never_overwritten(bundle, tmp_path):
    (tmp_path / "bundle.json").write_text('{"resourceType": "Bundle"}')
    with pytest.raises(TokenloomError, match="would be overwritten"):
        tt.save_bundle(bundle, tmp_path)


def test_a_bundle_built_from_parts_stays_true_to_them(bundle):
    assert tt.PreprocessBundle(bundle.levels).metadata == bundle.metadata
    other = tt.preprocess_corpus(["other"]).levels["byte"]
    with pytest.raises(TokenloomError, match="same documents"):
        tt.PreprocessBundle({"word": bundle.levels["word"], "byte": other})
    with pytest.raises(ValueError, match="read-only"):
        tt.get_raw_spans(bundle, "word")[:] += 1


def test_documents_with_no_split_and_a_misfit_vocabulary_are_warned_of(bundle, tmp_path):
    (path := tmp_path / "notes.csv").write_text("text,split\na,train\nb,\n")
    with pytest.warns(UserWarning, match="1 document with no split"):
        tt.preprocess_corpus(path, {"split_column": "split"})
    with pytest.warns(UserWarning, match="lacks 100%"):
        tt.preprocess_corpus(NOTES, vocab=bundle.levels["character"].vocabulary)


def test_a_unit_per_litre_can_end_a_sentence():
    bundle = tt.preprocess_corpus(["Na 130 mmol/L. Potassium is low."])
    assert bundle.levels["word"].corpus.sentence_offsets.tolist() == [0, 3, 6]


def test_extras_that_are_not_finite_are_saved_as_valid_json(bundle, tmp_path):
    bundle.extras = {"losses": [float("inf"), float("nan")]}
    tt.save_bundle(bundle, tmp_path)
    json.loads((tmp_path / "bundle.json").read_text(), parse_constant=pytest.fail)
    np.testing.assert_equal(tt.load_bundle(tmp_path).extras, bundle.extras)


@pytest.mark.parametrize("key", ["tables", "configuration", "special_tokens", "levels", "extras"])
def test_a_manifest_that_lost_a_key_is_called_damaged(bundle, tmp_path, key):
    tt.save_bundle(bundle, tmp_path)
    manifest = json.loads((path := tmp_path / "bundle.json").read_text())
    del manifest[key]
    path.write_text(json.dumps(manifest))
    with pytest.raises(TokenloomError, match=r"bundle\.json is damaged"):
        tt.load_bundle(tmp_path)


def test_extras_that_hold_themselves_are_refused_at_the_limit_on_nesting(bundle, tmp_path):
    bundle.extras = []
    bundle.extras.append(bundle.extras)
    with pytest.raises(TokenloomError, match="50"):
        tt.save_bundle(bundle, tmp_path)
