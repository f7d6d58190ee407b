"""Windows, tags and chunks, on a few words and then against the tokenizers' own library."""

import json
import warnings
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from tokenloom import TokenloomError, TokenloomWarning
from tokenloom import text as tt

BERT, GPT2 = "google-bert/bert-base-uncased", "openai-community/gpt2"
MODELS = [BERT, GPT2, "google-t5/t5-small", "FacebookAI/roberta-base"]
AWKWARD = [
    "Café  hypoxemia.\n\nTry [SEP] now. ",
    "",
    " ",
    "a 🩺 b",
    "患者无发热。咳嗽三天。",
    "x" * 300,
]
ROWS = [
    {"id": "a", "split": "train", "text": "No chest pain. Has fever."},
    {"id": "b", "split": "held_out", "text": "Dry cough."},
    {"id": "c", "split": None, "text": ""},
]
NAMES = ["O", "B-x", "I-x", "B-y", "I-y"]


def subwords(documents, source):
    config = {"cleaning_profile": "subword_cooperative", "subword": {"source": source}}
    return tt.preprocess_corpus(documents, config)


def round_trip(windows, spans):
    return tt.tags_to_spans(windows, *tt.spans_to_tags(windows, spans))


@pytest.fixture(scope="module")
def words():
    return tt.preprocess_corpus(ROWS, {"split_column": "split"})


@pytest.fixture(scope="module")
def core():
    return tt.load_tokenizer("core_bpe_en")


@pytest.fixture(scope="module")
def abstracts(shared):
    path = shared / "data/ncbi_disease/abstracts.jsonl"
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


@pytest.mark.filterwarnings("ignore:1 document with no split")
def test_windows_of_one_split_hold_only_its_documents(words):
    assert words.splits == ["train", "held_out", None]
    assert tt.make_windows(words, 3, stride=2).documents.tolist() == [0, 0, 1]
    held_out = tt.make_windows(words, 3, split="held_out")
    assert held_out.raw_spans.tolist() == [[[0, 3], [4, 9], [0, 0]]]
    assert held_out[0]["attention_mask"].tolist() == [1, 1, 0]
    assert round_trip(held_out, [[(0, 2)], [(4, 9)], None]) == {"b": [(4, 9)]}
    assert tt.make_chunks(words, 9, split="held_out")["text"].to_list() == ["dry cough"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "whole number"),
        ({"window": 4.0}, "whole number"),
        ({"window": 10**30}, "context length"),
        ({"window": 4, "stride": 5}, "left out"),
        ({"window": 4, "stride": 0}, "Hugging Face"),
        ({"window": 4, "overlap": 4}, "less than 4"),
        ({"window": 4, "overlap": 1, "stride": 3}, "only one"),
        ({"window": 4, "split": "Train"}, 'Did you mean "train"'),
    ],
)
def test_windows_that_would_mislead_are_refused(words, options, message):
    with pytest.raises(TokenloomError, match=message):
        tt.make_windows(words, **options)


def test_a_split_of_a_bundle_without_splits_is_refused():
    with pytest.raises(TokenloomError, match="split_column"):
        tt.make_windows(tt.preprocess_corpus(ROWS), 4, split="train")


@pytest.mark.parametrize("documents", [[], [""], [" ", ""]])
def test_no_text_gives_no_windows_tags_or_chunks(core, documents):
    for bundle in (tt.preprocess_corpus(documents), subwords(documents, core)):
        windows = tt.make_windows(bundle, 8)
        assert windows.input_ids.shape == (0, 8)
        assert list(round_trip(windows, [[]] * len(documents)).values()) == [[]] * len(documents)
        assert tt.make_chunks(bundle, 8).shape == (0, 7)


def test_a_window_that_starts_inside_a_span_continues_it(words):
    windows = tt.make_windows(words, 2)
    spans = {"a": [{"start": 3, "end": 13, "label": "y"}, (15, 18, "y")], "b": [[0, 3, "x"]]}
    tags, names = tt.spans_to_tags(windows, spans)
    assert (tags.tolist(), names) == ([[0, 3], [4, 3], [0, -100], [1, 0]], NAMES)
    expected = {"a": [(3, 13, "y"), (15, 18, "y")], "b": [(0, 3, "x")], "c": []}
    assert tt.tags_to_spans(windows, tags, names) == expected
    scores, id2label = np.eye(5)[np.maximum(tags, 0)], dict(enumerate(names))
    assert tt.tags_to_spans(windows, scores, id2label) == expected


def test_a_token_takes_its_tag_from_the_window_where_it_is_nearest_the_middle():
    windows = tt.make_windows(tt.preprocess_corpus(["a b c d e f", "g"]), 4, overlap=2)
    tags = [[2, 2, 2, 2], [4, 4, 4, 4], [4, 0, 0, 0]]
    assert tt.tags_to_spans(windows, tags, NAMES) == {
        "0": [(0, 5, "x"), (6, 11, "y")],
        "1": [(0, 1, "y")],
    }


@pytest.mark.parametrize(
    ("spans", "warning", "returned"),
    [
        ([(3, 8), (3, 13), (9, 13), (3, 13)], "2 spans got no tag, for sharing", [(3, 13)]),
        ([(13, 15)], "1 span got no tag, for covering", []),
        ([(4, 13)], "1 span of 1 would not come back", [(3, 13)]),
    ],
)
def test_spans_that_tags_cannot_hold_are_counted(words, spans, warning, returned):
    with pytest.warns(TokenloomWarning, match=warning):
        assert round_trip(tt.make_windows(words, 4), {"a": spans})["a"] == returned


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([[(0, 2)]], "1 list of spans, and the bundle has 3"),
        ({"z": []}, "1 document that the bundle lacks"),
        ({"b": [(4, 11)]}, "has 10 characters"),
        ({"b": [(4, 4)]}, "is no span"),
        ({"b": (0, 3)}, "not a list of"),
        ({"b": [(0, 3, 1)]}, "label that is text"),
        ({"b": [{"start": 0, "end": 3, "type": "x"}]}, "not a list of"),
        ({"b": [(0, 3, "z")]}, 'no tag "B-z"'),
    ],
)
def test_faulty_spans_are_refused(words, spans, message):
    with pytest.raises(TokenloomError, match=message):
        tt.spans_to_tags(tt.make_windows(words, 4), spans, NAMES)


@pytest.mark.parametrize(
    ("tags", "names", "message"),
    [
        (np.zeros((2, 4), int), NAMES, r"shape \(3, 4\)"),
        (np.full((3, 4), 5), NAMES, "has the tag 5"),
        (np.zeros((3, 4), int), ["O", "S-x"], "'S-x' is not a BIO tag"),
        (np.zeros((3, 4), int), {0: "LABEL_0"}, "not a BIO tag"),
    ],
)
def test_faulty_tags_are_refused(words, tags, names, message):
    with pytest.raises(TokenloomError, match=message):
        tt.tags_to_spans(tt.make_windows(words, 4), tags, names)


WORDS = st.sampled_from(["No", "hypoxemia.", "Café", "🩺", "发热。", "5-10", "q" * 40, "Go."])
NOTES = st.lists(st.tuples(st.sampled_from([" ", "  ", "\n\n", "\xa0"]), WORDS), max_size=12)


@settings(max_examples=30)
@given(st.lists(NOTES, max_size=3), st.integers(6, 12), st.integers(0, 3), st.randoms())
def test_spans_of_whole_words_return_from_any_windows(core, notes, window, overlap, random):
    texts, spans = [], []
    for note in notes:
        raw, own, inside = "", [], False
        for space, word in note:
            start, raw = len(raw + space), raw + space + word
            if inside and random.random() < 0.5:
                own[-1] = (own[-1][0], len(raw), own[-1][2])
            elif inside := random.random() < 0.5:
                own.append((start, len(raw), random.choice("xy")))
        texts.append(raw)
        spans.append(own)
    windows = tt.make_windows(subwords(texts, core), window, overlap=overlap)
    assert list(round_trip(windows, spans).values()) == spans


def check_chunks(texts, bundle, budget, count):
    chunks = tt.make_chunks(bundle, budget)
    assert chunks["token_count"].to_list() == count(chunks["text"].to_list())
    assert (chunks["token_count"] <= budget).all()
    covered = [""] * len(texts)
    for name, start, end in chunks.select("document_id", "raw_start", "raw_end").rows():
        covered[int(name)] += texts[int(name)][start:end]
    assert ["".join(each.split()) for each in covered] == ["".join(t.split()) for t in texts]
    return chunks


@settings(max_examples=30)
@given(st.lists(NOTES, max_size=3), st.integers(6, 30))
def test_chunks_cover_the_text_once_and_keep_to_any_budget(core, notes, budget):
    def count(chunks):
        return [len(tt.encode_result(core, chunk).ids) for chunk in chunks]

    texts = ["".join(space + word for space, word in note) for note in notes]
    check_chunks(texts, subwords(texts, core), budget, count)


def test_only_a_sentence_that_is_too_long_is_cut():
    bundle = tt.preprocess_corpus(["Go. Eat well. One two three four five. Rest."])
    assert tt.make_chunks(bundle, 3).select("text", "whole_sentences").rows() == [
        ("go eat well", True),
        ("one two three", False),
        ("four five", False),
        ("rest", True),
    ]


@pytest.mark.filterwarnings("ignore::tokenloom.TokenloomWarning")
def test_a_chunks_raw_span_has_the_marks_that_cleaning_took_from_its_edges():
    note = "-4 base excess. (No fever)."
    chunks = tt.make_chunks(tt.preprocess_corpus([note]), 2).select("raw_start", "raw_end")
    assert [note[start:end] for start, end in chunks.rows()] == [
        "-4 base",
        "excess.",
        "(No fever).",
    ]


def test_chunks_need_the_bundles_tokenizer_or_another(core, tmp_path):
    tt.save_bundle(subwords(["No fever. 🩺"], core), tmp_path)
    bundle = tt.load_bundle(tmp_path)
    with pytest.raises(TokenloomError, match=r"not saved.*give it as tokenizer"):
        tt.make_chunks(bundle, 20)
    assert len(tt.make_chunks(bundle, 20, tokenizer="core_bpe_en")) == 1
    with pytest.raises(TokenloomError, match="One character takes"):
        tt.make_chunks(bundle, 3, tokenizer=core)


@pytest.mark.filterwarnings("ignore:1 document with no split")
def test_namedtuples_and_mappings_are_documents(words):
    row = namedtuple("Row", ["id", "split", "text"])
    assert tt.preprocess_corpus((row(**r) for r in ROWS), {"split_column": "split"}) == words
    note = namedtuple("Note", ["body"])
    assert tt.preprocess_corpus([note("a")], {"text_column": "body"}).document_ids == ["0"]
    for source, message in [
        ([note("a")], 'no column "text"'),
        ([ROWS[0], ROWS[0]], "the same id"),
        ([ROWS[0], "a"], "str at index 1"),
    ]:
        with pytest.raises(TokenloomError, match=message):
            tt.preprocess_corpus(source)


def test_a_document_is_found_by_its_id(words, core):
    assert tt.get_covering_units(words, "word", "b", 4, 6).tolist() == [6]
    bundle = subwords(ROWS, core)
    assert (tt.get_subword_offsets(bundle, "b") == tt.get_subword_offsets(bundle, 1)).all()
    with pytest.raises(TokenloomError, match="no document with that id"):
        tt.get_covering_units(words, "word", "z", 0, 1)


def test_a_bundle_of_ones_own_ids_gets_lower_levels_and_maps():
    corpus = tt.Corpus([1, 0, 1], sentence_offsets=[0, 2, 3], document_offsets=[0, 3])
    level = tt.LevelBundle(corpus, tt.Vocabulary(["né", "a"]))
    bundle = tt.PreprocessBundle(dict.fromkeys(["word", "sentence", "paragraph"], level))
    maps = tt.build_ensure_alignments(bundle).alignments
    found = {pair: maps[pair].alignment.tolist() for pair in maps}
    assert found == {
        ("byte", "character"): [0, 1, 2, 2, 3],
        ("byte", "word"): [0, 1, 1, 1, 2],
        ("byte", "sentence"): [0, 0, 0, 0, 1],
        ("character", "word"): [0, 1, 1, 2],
        ("character", "sentence"): [0, 0, 0, 1],
        ("word", "sentence"): [0, 0, 1],
    }


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_windows_are_the_librarys_own_overflow(hub_tokenizer, abstracts, model):
    library = Tokenizer.from_str(hub_tokenizer(model).to_str())
    texts = [row["text"] for row in abstracts[:30]] + AWKWARD
    bundle = subwords(texts, hub_tokenizer(model))
    cleaned = list(filter(None, tt.clean_documents(texts, bundle.metadata.configuration)))
    special = bundle.levels["subword"].vocabulary.special_tokens
    for window, overlap in [(128, 0), (128, 32), (7, 4)]:
        library.enable_truncation(window, stride=overlap)
        library.enable_padding(length=window, pad_id=special.get("pad", special.get("eos")))
        expected = [w for e in library.encode_batch(cleaned) for w in [e, *e.overflowing]]
        windows = tt.make_windows(bundle, window, overlap=overlap)
        assert windows.input_ids.tolist() == [each.ids for each in expected]
        for name in ("attention_mask", "special_tokens_mask"):
            assert getattr(windows, name).tolist() == [getattr(each, name) for each in expected]


@pytest.mark.slow
@pytest.mark.parametrize("model", [BERT, GPT2])
def test_every_ncbi_mention_on_the_pieces_edges_returns_exactly(hub_tokenizer, abstracts, model):
    library = hub_tokenizer(model)
    on_edges = set()
    for row, pieces in zip(abstracts, library.encode_batch([r["text"] for r in abstracts])):  # noqa: B905
        starts = {end - len(row["text"][start:end].lstrip()) for start, end in pieces.offsets}
        ends = {end for _, end in pieces.offsets}
        on_edges |= {
            (str(row["id"]), s, e) for s, e in row["mentions"] if s in starts and e in ends
        }
    assert len(on_edges) > 5850

    bundle = subwords(abstracts, library)
    for overlap in (0, 32):
        with warnings.catch_warnings(action="error"):
            windows = tt.make_windows(bundle, 128, overlap=overlap)
            found = round_trip(windows, [row["mentions"] for row in abstracts])
        returned = {(name, *span) for name, spans in found.items() for span in spans}
        assert on_edges <= returned
        assert len(returned) == 5921


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS[:3])
def test_the_library_finds_no_chunk_over_its_budget(hub_tokenizer, abstracts, model):
    library = hub_tokenizer(model)
    texts = [row["text"] for row in abstracts[:100]] + AWKWARD
    bundle = subwords(texts, library)

    def count(chunks):
        return [len(each.ids) for each in library.encode_batch(chunks)]

    assert not check_chunks(texts, bundle, 16, count)["whole_sentences"].all()
    chunks = check_chunks(texts, bundle, 200, count)
    sentences = tt.get_raw_spans(tt.build_ensure_alignments(bundle), "sentence")
    documents = bundle.alignments["sentence", "document"].alignment
    starts = set(zip(map(str, documents), sentences[:, 0].tolist(), strict=True))
    assert set(chunks.filter("whole_sentences").select("document_id", "raw_start").rows()) <= starts
    assert chunks["token_count"].median() > 150
