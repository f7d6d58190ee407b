import json
import random
import subprocess
import sys
from functools import cache
from itertools import pairwise
from unittest.mock import patch

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from tokenloom import TokenloomError
from tokenloom import text as tt
from tokenloom.text.subwords.plain_words import PlainWordEncoder
from tokenloom.text.subwords.whole_texts import WholeTextEncoder
from tokenloom.text.subwords.word_rules import word_rules

BERT, GPT2 = "google-bert/bert-base-uncased", "openai-community/gpt2"
XLMR, ROBERTA = "FacebookAI/xlm-roberta-base", "FacebookAI/roberta-base"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = [
    *("Fever", "it's", "3.5", "mg", "ΟΔΟΣ", "İ", "ß", "ﬁ", "é", "e\u0301", "\u0301", "¨", "한글"),
    *("🩺", "👩\u200d⚕\ufe0f", "发烧", "حمى", "\u0600", "▁", "'", "##", "x" * 101, "\ufffd"),
    *(",", "(", "_", "<", "\u0338", "'ll", "s"),
    *("hypoxemia", "aaaaa", "ECG", "q", ".", "...", "1", "2024", "²", "٣", "'S", "-", "`", "\n"),
    *(" ", " ", " ", "  ", "\n", "\r\n", "\r", "\t", "\xa0", "\u3000", "\u2028", "\x85", "\u200b"),
]
CONTROLS = ["\x00", "\x01", "\x0b", "\x1c"]
LITERALS = ["[SEP]", "[sep]", "<s>", "<mask>", "<|endoftext|>", "\uff1cs\uff1e", "HbA1c", "St John"]


def batches(parts):
    return st.lists(st.lists(st.sampled_from(parts), max_size=12).map("".join), max_size=5)


def prefix_space(library):
    library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)


def trimmed(library):
    library.post_processor = processors.ByteLevel(trim_offsets=True)


def trimmed_words(library):
    library.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.ByteLevel()]
    )
    library.post_processor = processors.ByteLevel(trim_offsets=True, add_prefix_space=False)


def first_only(library):
    library.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    library.normalizer = normalizers.NFKC()


def prepending(library):
    library.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    library.pre_tokenizer = None


def added_word(library):
    library.add_tokens(["HbA1c"])


def added_phrase(library):
    library.add_tokens([AddedToken("St John", lstrip=True)])


def llama_3(library, digits=r"\p{N}{1,3}"):
    """Llama 3's settings, on a vocabulary that is open to all."""
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|" + digits + "|"
        r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    library.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    # Trained on these tests' words, its pieces span every cut that the pattern allows them to.
    library.model = models.BPE(ignore_merges=True)
    train(library, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())


def qwen(library):
    llama_3(library, r"\p{N}")
    library.normalizer = normalizers.NFC()


def llama_2(library, by_word=True):
    """The settings of Llama 2's first files. As there, only runs of spaces have a mark inside."""
    prepending(library)
    library.post_processor = None
    if by_word:
        library.pre_tokenizer = pre_tokenizers.Split(Regex("▁+[^▁]*"), "isolated")
    library.model = models.BPE()
    train(library, limit_alphabet=50)
    trained = json.loads(library.to_str())["model"]
    pieces = [*trained["vocab"], "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocab, merges = {p: n for n, p in enumerate(pieces)}, list(map(tuple, trained["merges"]))
    library.model = models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    library.pre_tokenizer = None


def mistral(library):
    llama_2(library)
    library.normalizer = None
    library.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)


def pieces_span_words(library):
    llama_2(library, by_word=False)


def train(library, **options):
    trainer = trainers.BpeTrainer(vocab_size=1500, show_progress=False, **options)
    library.train_from_iterator(awkward_texts(300), trainer)


def awkward_texts(count):
    choose = random.Random(0).choices
    return ["".join(choose(WORDS + [" "] * 9, k=number % 30)) for number in range(count)]


T5 = "google-t5/t5-small"
TUNED = [(model, None) for model in (BERT, GPT2, XLMR, MINILM, ROBERTA, SMOL)]
TUNED += [("new", change) for change in (llama_3, qwen, llama_2, mistral)]
TUNED += [(BERT, added_word), (GPT2, added_phrase)]
PLAIN = [(GPT2, prefix_space), (GPT2, trimmed), (BERT, added_phrase)]
PLAIN += [(T5, first_only), (T5, prepending), (GPT2, trimmed_words)]
PLAIN += [("new", pieces_span_words)]


@pytest.fixture(scope="module", autouse=True)
def kernels_from_the_first_byte():
    with patch("tokenloom.text.subwords.hugging_face.BYTES_BEFORE_KERNELS", 0):
        yield


@pytest.fixture(scope="module")
def pair(hub_tokenizer):
    @cache
    def load(model, change=None):
        library = hub_tokenizer(model) if "/" in model else Tokenizer(models.BPE())
        if change:
            change(library := Tokenizer.from_str(library.to_str()))
        return library, tt.load_tokenizer(library)

    return load


def encoded(tokenizer, texts, **options):
    own = tokenizer._encode(pa.array(texts, pa.large_string()), **options)
    return own, [slice(*edges) for edges in pairwise(own.offsets)]


def spans(own, at):
    return list(zip(own.starts[at].tolist(), own.ends[at].tolist(), strict=True))


@pytest.mark.slow
def test_only_tokenizers_whose_pieces_stay_within_words_take_the_tuned_path(pair):
    assert all(word_rules(pair(*each)[0]) for each in TUNED)
    assert not any(word_rules(pair(*each)[0]) for each in PLAIN)


@pytest.mark.parametrize(("model", "change"), TUNED + PLAIN)
@settings(max_examples=60)
@given(batches(WORDS) | batches(WORDS + CONTROLS) | batches(WORDS + LITERALS), st.booleans())
def test_pieces_equal_the_librarys(pair, model, change, texts, add):
    library, tokenizer = pair(model, change)
    own, places = encoded(tokenizer, texts, add_special_tokens=add)
    for text, at in zip(texts, places, strict=True):
        expected = library.encode(text, add_special_tokens=add)
        assert own.ids[at].tolist() == expected.ids
        assert own.type_ids[at].tolist() == expected.type_ids
        assert own.is_added[at].tolist() == expected.special_tokens_mask
        if not (model == XLMR and text.startswith(tuple(CONTROLS))):
            assert spans(own, at) == expected.offsets


@pytest.mark.parametrize(("model", "change"), TUNED)
@pytest.mark.parametrize("only_ascii", [False, True])
def test_word_by_word_equals_whole_texts_views_included(pair, model, change, only_ascii):
    library, tokenizer = pair(model, change)
    texts = pa.array(awkward_texts(200), pa.large_string())
    texts = pc.replace_substring_regex(texts, r"[^\t\n -~]", "") if only_ascii else texts
    own = tokenizer._encode(texts, add_special_tokens=False, with_view=True)
    expected = WholeTextEncoder(library, model).encode(texts, with_view=True)
    assert own.ids.tolist() == expected.ids.tolist()
    assert own.offsets.tolist() == expected.offsets.tolist()
    assert spans(own, slice(None)) == spans(expected, slice(None))
    if expected.view:
        assert own.view.texts == expected.view.texts
        assert spans(own.view, slice(None)) == spans(expected.view, slice(None))


@pytest.mark.slow
@pytest.mark.parametrize(("model", "change"), [each for each in TUNED if each[1] != added_word])
def test_the_kernels_encode_made_up_words_as_the_library_does(pair, model, change):
    library, tokenizer = pair(model, change)
    choose = random.Random(0).choices
    words = [" " + "".join(choose("aaaeeissmgxFEq", k=1 + n % 20)) for n in range(1500)]
    tokenizer._encode(pa.array(["a"], pa.large_string()))
    with patch.object(WholeTextEncoder, "spans", wraps=WholeTextEncoder(library, "").spans) as spy:
        own, _ = encoded(tokenizer, [text := "".join(words)], add_special_tokens=False)
    assert sum(len(call.args[0]) for call in spy.call_args_list) <= 1  # Llama 2's first word
    expected = library.encode(text, add_special_tokens=False)
    assert (own.ids.tolist(), spans(own, slice(None))) == (expected.ids, expected.offsets)


@pytest.mark.parametrize("model", [BERT, XLMR, MINILM])
@settings(max_examples=60)
@given(batches(WORDS + CONTROLS) | batches(WORDS + CONTROLS + LITERALS))
def test_each_piece_points_at_its_own_stretch_of_the_view(pair, model, texts):
    library, tokenizer = pair(model)
    own, places = encoded(tokenizer, texts, add_special_tokens=False, with_view=True)
    for number, (text, at) in enumerate(zip(texts, places, strict=True)):
        alone = tt.encode_result(tokenizer, text, add_special_tokens=False)
        view = own.view.texts[number].as_py()
        assert (view, spans(own.view, at)) == (alone.tokenization_text, alone.offsets)
        if not any(literal in text for literal in LITERALS):
            assert view == library.normalizer.normalize_str(text)
        for piece, (start, end) in zip(alone.pieces, alone.offsets, strict=True):
            if piece not in ("[UNK]", "<unk>", "▁") and "\uff1c" not in text:
                stretch = view[start:end].strip().lstrip("▁")
                assert stretch in (piece.removeprefix("##"), piece.lstrip("▁"))


@pytest.mark.parametrize("text", ["\x01ab cd", "\x01\x02 ab cd", "x <s>\x01ab cd"])
def test_a_deleted_first_character_does_not_shift_the_spans(pair, text):
    result = tt.encode_result(pair(XLMR)[1], text, apply_tokenization_view=False)
    assert [text[start:end] for start, end in result.offsets[-3:-1]] == ["ab", "cd"]


def test_a_token_that_only_normalising_spells_gets_a_view(pair):
    library, tokenizer = pair(XLMR)
    result = tt.encode_result(tokenizer, text := "\uff1cmask\uff1e ﬁne")
    assert result.ids == library.encode(text).ids
    assert result.tokenization_text == "<mask> fine"
    assert result.tokenization_text[slice(*result.offsets[-2])] == "fine"


@pytest.mark.parametrize("literal", ["", " [SEP]"])
def test_an_added_word_that_normalising_respells_leaves_the_view_exact(pair, literal):
    tokenizer = pair(BERT, added_word)[1]
    result = tt.encode_result(tokenizer, f"中HbA1c{literal}", add_special_tokens=False)
    stretches = [result.tokenization_text[start:end] for start, end in result.offsets]
    assert stretches == ["中", "hba1c", *literal.split()]


def test_the_pieces_of_an_emoji_share_its_span(pair):
    result = tt.encode_result(pair(GPT2)[1], "a🩺 b")
    assert result.offsets == [(0, 1), *[(1, 2)] * (len(result.ids) - 2), (2, 4)]
    assert len(result.ids) > 3


def test_forgetting_words_changes_nothing(pair):
    library, tokenizer = pair(BERT)
    with patch("tokenloom.text.subwords.distinct_words.MAX_WORDS", 2):
        for text in ("one two three", "two four", "Five one six"):
            assert tt.encode_result(tokenizer, text).ids == library.encode(text).ids


def test_little_spare_memory_makes_words_be_forgotten():
    texts = pa.array([" ".join(f"w{n}" for n in range(120_000))], pa.large_string())
    tokenizer, again = tt.load_tokenizer("core_bpe_en"), pa.array([" w1"], pa.large_string())
    tokenizer._encode(texts)
    with patch.object(
        PlainWordEncoder, "encode", autospec=True, side_effect=PlainWordEncoder.encode
    ) as spy:
        remembered = tokenizer._encode(again, spare_memory=10**9)
        assert not spy.called
        assert tokenizer._encode(again, spare_memory=0).ids.tolist() == remembered.ids.tolist()
        assert spy.called


def test_truncation_padding_and_dropout_are_off_in_our_copy_alone(pair):
    library, text = Tokenizer.from_str(pair(GPT2)[0].to_str()), "hypoxemia " * 400
    expected = library.encode(text).ids
    library.enable_truncation(8)
    library.enable_padding(length=5000)
    library.model.dropout = 0.5
    assert tt.encode_result(library, text).ids == expected
    assert (library.truncation["max_length"], library.model.dropout) == (8, 0.5)


@pytest.mark.slow
def test_the_kernels_are_not_loaded_for_a_little_text():
    code = "from tokenloom import text; text.encode_result('core_bpe_en', 'No fever.')"
    code += "; import sys; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_anything_but_one_text_is_refused(pair):
    for text, message in ((["a"], "Expected one text"), ("\ud800", "surrogate")):
        with pytest.raises(TokenloomError, match=message):
            tt.encode_result(pair(BERT)[1], text)
