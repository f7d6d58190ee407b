"""Each file format gives the ids of the library that it belongs to."""

import base64
import io
import json
import shutil
from itertools import pairwise

import pyarrow as pa
import pytest
import sentencepiece
import tiktoken
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext import openai_public

from tokenloom import text
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.text.subwords.loading import load_tokenizer
from tokenloom.text.subwords.tiktoken_encoding import PUBLISHED

pytestmark = pytest.mark.slow

AWKWARD = [
    "",
    " ",
    "  Café nai\u0308ve ﬁx ½ İß\u00a0x\u2028y\r\n\tz  ",
    "😀😀 👩‍⚕️ 患者发热 ارتفاع الضغط",
    "",
    "a\0b\u200b ▁c \ufffd\ufeff",
    "[SEP] <s> <mask> </s> <unk> <|endoftext|> it's 12345",
]
UNICODE = st.lists(st.text() | st.text(" \n\0\u0301\u200beé½ﬁ😀患▁."), max_size=4)


@pytest.fixture(scope="module")
def texts(shared):
    lines = (shared / "data/ncbi_disease/abstracts.jsonl").read_text("utf-8").splitlines()
    return AWKWARD + [json.loads(line)["text"] for line in lines]


@pytest.fixture(scope="module")
def fetch(hub_tokenizer, tmp_path_factory):
    """Gives a folder that holds only the named files of a model."""

    def fetch(model, *names):
        hub_tokenizer(model)
        folder = tmp_path_factory.mktemp("model")
        for name in names:
            shutil.copyfile(hf_hub_download(model, name), folder / name)
        return folder

    return fetch


def encode(tokenizer, texts, **options):
    return tokenizer._encode(pa.array(["cut", *texts], pa.large_string())[1:], **options)


def per_text(pieces, values):
    return [values[start:end].tolist() for start, end in pairwise(pieces.offsets)]


def ids(tokenizer, texts, **options):
    pieces = encode(tokenizer, texts, **options)
    return per_text(pieces, pieces.ids)


def spans(pieces, of=None):
    starts, ends = (per_text(pieces, each) for each in ((of or pieces).starts, (of or pieces).ends))
    return [list(zip(*each, strict=True)) for each in zip(starts, ends, strict=True)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("google-bert/bert-base-uncased", ["vocab.txt"]),
        ("google-bert/bert-base-cased", ["vocab.txt", "tokenizer_config.json"]),
        ("openai-community/gpt2", ["vocab.json", "merges.txt"]),
        ("FacebookAI/roberta-base", ["vocab.json", "merges.txt"]),
    ],
)
def test_bare_vocabularies_equal_the_models_tokenizer(fetch, hub_tokenizer, texts, model, names):
    tokenizer = load_tokenizer(fetch(model, *names))
    expected = hub_tokenizer(model).encode_batch(texts)
    assert ids(tokenizer, texts) == [each.ids for each in expected]
    assert len(tokenizer) == hub_tokenizer(model).get_vocab_size()


def test_case_is_guessed_aloud_or_set(fetch, hub_tokenizer):
    model = "google-bert/bert-base-cased"
    path = fetch(model, "vocab.txt") / "vocab.txt"
    cased, lowered = ([hub_tokenizer(model).encode(each).ids] for each in ("Fever", "fever"))
    with pytest.warns(TokenloomWarning, match="has capitals, so text is left in its case"):
        assert ids(load_tokenizer(path), ["Fever"]) == cased
    assert ids(load_tokenizer({"vocab": path, "lowercase": True}), ["Fever"]) == lowered != cased


@pytest.fixture(scope="module")
def gpt2(fetch):
    """GPT-2 as a tiktoken encoding, and as the file that OpenAI publishes."""
    folder = fetch("openai-community/gpt2", "vocab.json", "merges.txt")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", "")
        ranks = data_gym_to_mergeable_bpe_ranks(f"{folder}/merges.txt", f"{folder}/vocab.json")
    path = folder / "tokenizer.model"
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(t), n) for t, n in ranks.items()))
    special = {"<|endoftext|>": 50256}
    pattern = openai_public.r50k_pat_str
    encoding = tiktoken.Encoding(
        "x", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special
    )
    return encoding, path


def test_tiktoken_gives_its_librarys_ids(gpt2, texts):
    encoding, path = gpt2
    tokenizer, loaded = load_tokenizer(path), load_tokenizer(encoding)
    assert ids(tokenizer, texts) == encoding.encode_batch(texts, allowed_special="all")
    assert ids(loaded, AWKWARD, split_special_tokens=True) == encoding.encode_ordinary_batch(
        AWKWARD
    )
    assert tokenizer.fingerprint == loaded.fingerprint
    assert tokenizer.pieces == list(json.loads(path.with_name("vocab.json").read_bytes()))
    assert tokenizer.special_tokens == {"eos": 50256}


def test_tiktoken_spans_equal_those_of_gpt2(gpt2, hub_tokenizer):
    tokenizer = load_tokenizer(gpt2[0])

    @given(UNICODE)
    def check(texts):
        expected = hub_tokenizer("openai-community/gpt2").encode_batch(texts + AWKWARD)
        assert spans(encode(tokenizer, texts + AWKWARD)) == [each.offsets for each in expected]

    check()


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_published_encodings_are_as_tiktoken_has_them(name, monkeypatch):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda _, expected_hash: expected_hash)
    theirs = openai_public.ENCODING_CONSTRUCTORS[name]()
    keys = ("mergeable_ranks", "pat_str", "special_tokens")
    assert PUBLISHED[name] == tuple(theirs[key] for key in keys)


@pytest.fixture(scope="module")
def models(fetch, texts):
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts[10:60]),
        model_writer=trained,
        model_type="bpe",
        vocab_size=600,
        byte_fallback=True,
        user_defined_symbols=["[SEP]"],
        minloglevel=2,
    )
    t5 = fetch("google-t5/t5-small", "spiece.model") / "spiece.model"
    t5.with_name("bytes.model").write_bytes(trained.getvalue())
    xlm = fetch("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    return {"t5": t5, "bytes": t5.with_name("bytes.model"), "xlm": xlm / "sentencepiece.bpe.model"}


@pytest.mark.parametrize("name", ["t5", "bytes", "xlm"])
def test_sentencepiece_gives_its_librarys_ids_and_spans_that_hold_its_own(models, texts, name):
    library = sentencepiece.SentencePieceProcessor(str(models[name]))
    tokenizer = load_tokenizer(models[name])
    assert ids(tokenizer, texts) == library.encode(texts)

    @given(UNICODE)
    def check(texts):
        pieces = encode(tokenizer, texts, with_view=True)
        assert per_text(pieces, pieces.ids) == library.encode(texts)
        views = pieces.view.texts.to_pylist()
        for given_text, view, ours, in_view in zip(
            texts, views, spans(pieces), spans(pieces, pieces.view), strict=True
        ):
            theirs = library.encode(given_text, return_type="offset_mapping")
            for n, (start, end) in enumerate(ours):
                assert theirs["offsets"][n][0] == start < end <= len(given_text)
                assert theirs["offsets"][n][1] <= end
                if not library.is_byte(theirs["ids"][n]):
                    assert view[slice(*in_view[n])] == theirs["pieces"][n]

    check()


def test_the_pieces_of_one_character_share_its_span(models):
    assert spans(encode(load_tokenizer(models["t5"]), ["a ½"]))[0][-3:] == [(1, 3), (2, 3), (2, 3)]
    assert spans(encode(load_tokenizer(models["bytes"]), ["a😀"]))[0][-4:] == [(1, 2)] * 4


def test_a_loaded_processor_keeps_its_added_tokens_and_does_not_sample(models):
    path = str(models["bytes"])
    framed = {"add_bos": True, "add_eos": True}
    tokenizer = load_tokenizer(
        sentencepiece.SentencePieceProcessor(path, enable_sampling=True, alpha=0.5, **framed)
    )
    library = sentencepiece.SentencePieceProcessor(path)
    assert ids(tokenizer, AWKWARD) == library.encode(AWKWARD, **framed)
    assert ids(tokenizer, AWKWARD, add_special_tokens=False) == library.encode(AWKWARD)
    pieces = encode(tokenizer, ["", "a"])
    assert per_text(pieces, pieces.is_added) == [[1, 1], [1, 0, 1]]
    assert spans(pieces)[1] == [(0, 0), (0, 1), (0, 0)]


def test_a_folder_with_only_a_sentencepiece_model_warns_that_its_ids_may_differ(models):
    with pytest.warns(TokenloomWarning, match="ids are SentencePiece's own"):
        assert load_tokenizer(models["t5"].parent).format == "sentencepiece"


def test_a_cut_sentencepiece_model_is_refused(models, tmp_path):
    (tmp_path / "cut.model").write_bytes(models["t5"].read_bytes()[:300_000])
    with pytest.raises(TokenloomError, match=r"cut\.model cannot be read as sentencepiece"):
        load_tokenizer(tmp_path / "cut.model")


def test_bundles_of_both_libraries_point_at_the_raw_text(models, gpt2):
    notes = ["", "Café   😀  fever"]
    for source in (models["t5"], gpt2[1]):
        config = text.PreprocessConfiguration(
            cleaning_profile="subword_cooperative", subword=text.SubwordOptions(source=source)
        )
        start, end = text.get_raw_spans(text.preprocess_corpus(notes, config), "subword")[-1]
        assert notes[1][start:end].strip() == "fever"
