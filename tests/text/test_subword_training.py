import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from tokenloom.support.errors import TokenloomError
from tokenloom.text import load_tokenizer, train_tokenizer
from tokenloom.text.training import MAX_WORD_CHARACTERS

ROOT = Path(__file__).parents[2]
BUILTIN = ROOT / "tokenloom" / "text" / "subwords" / "builtin"
MODELS = ["bpe", "byte_bpe", "wordpiece", "unigram"]
NOTES = [
    f"The {who} was {done} on day {day}, and the {thing} looked {state}."
    for day, who in enumerate(["patient", "parent", "painter", "printer"])
    for done in ["admitted", "treated", "tested", "examined"]
    for thing in ["wound", "swelling", "dressing"]
    for state in ["better", "worse", "stable"]
]
SPLIT = {"split_column": "split"}
COOPERATIVE = {"cleaning_profile": "subword_cooperative"}


def write_rows(path, **texts_by_split):
    rows = [{"text": t, "split": split} for split, texts in texts_by_split.items() for t in texts]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def ids_of(tokenizer, text):
    return tokenizer._encode(pa.array([text], pa.large_string())).ids.tolist()


@cache
def builtin():
    return Tokenizer.from_file(str(BUILTIN / "core_bpe_en.json"))


@pytest.mark.parametrize("model", MODELS)
def test_a_saved_tokenizer_gives_the_same_ids_here_and_in_its_library(tmp_path, model):
    trained = train_tokenizer(NOTES, model, 300)
    trained.save(path := tmp_path / "tokenizer.json")
    loaded, library = load_tokenizer(path), Tokenizer.from_file(str(path))
    text = "the painter was dressing 3 wounds"
    ids = ids_of(trained, text)
    assert ids == ids_of(loaded, text) == library.encode(text).ids
    assert library.decode(ids) == text
    assert len(ids) < len(text)
    assert len(trained) <= 300
    roles = ["cls", "sep"] if model == "wordpiece" else ["bos", "eos"]
    expected = dict(zip(["pad", "unk", *roles, "mask"], range(5), strict=True))
    assert trained.special_tokens == loaded.special_tokens == expected
    assert (ids[0], ids[-1]) == (2, 3)
    assert len(library.get_added_tokens_decoder()) == 5


@pytest.mark.parametrize("model", MODELS)
def test_only_bytes_cover_a_character_that_training_never_saw(model):
    trained = train_tokenizer(NOTES, model, 300)
    assert (trained.special_tokens["unk"] in ids_of(trained, "the 病")) == (model != "byte_bpe")


@pytest.mark.parametrize("model", MODELS)
def test_held_out_documents_change_nothing(tmp_path, model):
    path = write_rows(tmp_path / "a.jsonl", held_out=["zyzzyva žižek quiz"] * 200, train=NOTES)
    alone = train_tokenizer(NOTES, model, 400).pieces
    assert train_tokenizer(path, model, 400, config=SPLIT).pieces == alone
    assert train_tokenizer(path, model, 400).pieces != alone


@pytest.mark.parametrize("model", ["bpe", "byte_bpe", "wordpiece"])
def test_training_again_gives_the_same_file(tmp_path, model):
    for name, notes in (("a", NOTES), ("b", NOTES[::-1])):
        train_tokenizer(notes, model, 300 if model == "byte_bpe" else 90).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("model", MODELS)
def test_min_frequency_keeps_a_rare_name_out_of_the_pieces(model):
    notes = [*NOTES, *(f"zyzzyva{ending}" for ending in "fjkqx")]

    def holds_name(least):
        pieces = train_tokenizer(notes, model, 2000, min_frequency=least).pieces
        return any("zyzzyva" in piece for piece in pieces)

    assert holds_name(5)
    assert not holds_name(6)


@pytest.mark.parametrize("model", MODELS)
def test_a_giant_word_is_learned_from_in_parts(model):
    trained = train_tokenizer([*NOTES, "acgt" * 25_000], model, 1000)
    assert 4 < max(len(piece.removeprefix("##")) for piece in trained.pieces) <= MAX_WORD_CHARACTERS


@pytest.mark.parametrize("model", MODELS)
def test_special_tokens_in_the_text_keep_their_ids(model):
    notes = [*NOTES, *(f"{c}<unk>{c} {c}[UNK] <eos>{c}" for c in "abcdefgh")]
    trained = train_tokenizer(notes, model, 600, config=COOPERATIVE)
    assert sorted(trained.special_tokens.values()) == [0, 1, 2, 3, 4]
    assert len(set(trained.pieces)) == len(trained)


def test_the_text_is_cleaned_as_for_a_subword_bundle():
    assert "▁The" not in train_tokenizer(NOTES).pieces
    assert "▁The" in train_tokenizer(NOTES, config=COOPERATIVE).pieces


def test_a_corpus_with_no_training_document_is_refused(tmp_path):
    with pytest.raises(TokenloomError, match='No document has "train" in the column "split"'):
        train_tokenizer(write_rows(tmp_path / "a.jsonl", held_out=NOTES), config=SPLIT)


@pytest.mark.parametrize(
    ("documents", "settings", "message"),
    [
        ([], {}, "no text after cleaning"),
        (["", "?!"], {}, "no text after cleaning"),
        (NOTES, {"model": "wordpeice"}, 'Did you mean "wordpiece"'),
        (NOTES, {"vocab_size": 10**9}, "vocab_size.*1000000"),
        (NOTES, {"min_frequency": 0}, "min_frequency"),
        *((NOTES, {"model": model, "vocab_size": 12}, "alphabet alone take") for model in MODELS),
    ],
)
def test_a_mistake_is_named(documents, settings, message):
    with pytest.raises(TokenloomError, match=message):
        train_tokenizer(documents, **settings)


@pytest.mark.slow
@given(st.text())
def test_the_built_in_decodes_any_text_back(text):
    ids = ids_of(load_tokenizer("core_bpe_en"), text)
    assert builtin().decode(ids[1:-1], skip_special_tokens=False) == text


def test_the_built_in_has_pieces_for_capitals_and_numbers():
    for text in ["The", " They", " THE", " American", *(f" {number}" for number in range(100))]:
        assert len(builtin().encode(text, add_special_tokens=False)) == 1, text


@pytest.mark.slow
def test_the_script_makes_the_built_in_and_its_notice_again(tmp_path):
    if not Path("/usr/share/wordnet/data.noun").is_file():
        pytest.skip("Debian's wordnet-base is not installed")
    script = ROOT / "scripts" / "train_core_bpe_en.py"
    subprocess.run([sys.executable, script, "--out", tmp_path], check=True)
    for name in ("core_bpe_en.json", "core_bpe_en.NOTICE"):
        assert (tmp_path / name).read_bytes() == (BUILTIN / name).read_bytes()
