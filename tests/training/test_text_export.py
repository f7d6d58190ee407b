"""A bundle as tensors: by the command's function, through a project, and in `transformers`."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from tests.project.hospitals import build, stale
from tests.project.notes import write_corpus_project, write_notes, write_wordpiece
from tokenloom import TimelineDataset, TokenloomError
from tokenloom import text as tt
from tokenloom.support.compute import Compute
from tokenloom.training.folder import export_folder

END = "<|endoftext|>"
ROWS = [
    {"id": "a", "split": "train", "text": "No fever."},
    {"id": "b", "split": "held_out", "text": "No."},
    {"id": "c", "split": "train", "text": ""},
    {"id": "d", "split": "train", "text": "Fever."},
]


def export(folder, rows=ROWS, **config):
    tt.save_bundle(tt.preprocess_corpus(rows, config), folder / "bundle")
    return export_folder(folder / "bundle", folder / "tensors", Compute())


def spelled(folder, split="train"):
    words, data = (
        Tokenizer.from_file(str(folder / "tokenizer.json")),
        TimelineDataset(folder, split),
    )
    assert words.get_vocab_size() == data.vocab_size
    texts = [" ".join(map(words.id_to_token, item["tokens"])) for item in data]
    return dict(zip(data.subject_ids, texts, strict=True))


def test_each_document_goes_to_its_split_and_ends_with_a_new_token(tmp_path):
    summary, notices = export(tmp_path, split_column="split")
    assert summary.describe().splitlines()[1] == "train.safetensors: 3 documents, 6 tokens"
    assert not notices
    assert spelled(tmp_path / "tensors") == {"a": f"no fever {END}", "c": END, "d": f"fever {END}"}
    assert spelled(tmp_path / "tensors", "held_out") == {"b": f"no {END}"}
    assert load_file(tmp_path / "tensors/train.safetensors")["offsets"].tolist() == [0, 3, 4, 6]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"special_tokens": {"unk": "?", "eos": "$"}}, "no $"),
        ({"tokenizer_name": "char"}, f"n o {END}"),
        ({"tokenizer_name": "byte"}, f"n o {END}"),
        ({"subword": {}}, "[CLS] no [SEP]"),
        ({"subword": {"add_special_tokens": False}}, "no [SEP]"),
        ({"subword": {"mode": "bundle_reindexed"}}, "[CLS] no [SEP]"),
    ],
)
def test_a_document_has_exactly_one_end(tmp_path, config, expected):
    write_wordpiece(tmp_path / "vocab.txt")
    if "subword" in config:
        config = {"subword": config["subword"] | {"source": tmp_path / "vocab.txt"}}
    export(tmp_path, **config)
    assert spelled(tmp_path / "tensors")["b"] == expected


@pytest.mark.filterwarnings("ignore:333 documents with no split")
def test_documents_of_many_row_groups_are_packed_with_none_lost(tmp_path):
    rows = [
        {"split": ["train", "tuning", None][n % 3], "text": f"w{n % 50} " * (n % 700)}
        for n in range(1000)
    ]
    _, notices = export(tmp_path, rows, split_column="split")
    assert notices[0].message.startswith("333 documents with no split")
    whole = TimelineDataset(tmp_path / "tensors", "tuning")
    assert [len(item["tokens"]) for item in whole] == [n % 700 + 1 for n in range(1, 1000, 3)]
    packed = TimelineDataset(tmp_path / "tensors", "tuning", window=256, pack=True)
    batch = packed.collate(list(packed))
    assert sorted(batch["tokens"][batch["mask"]]) == sorted(whole.tokens)
    assert batch["mask"].mean() > 0.98
    assert np.isnat(batch["times"].view("datetime64[us]")).all()
    with pytest.raises(TokenloomError, match="is for timelines"):
        TimelineDataset(tmp_path / "tensors", window=8, repeat_static=True)


def test_a_tokenizer_that_has_changed_is_not_passed_off_as_the_bundles(tmp_path):
    write_wordpiece(vocabulary := tmp_path / "vocab.txt")
    export(tmp_path, subword={"source": vocabulary})
    before = spelled(tmp_path / "tensors")
    vocabulary.write_text("other\n" + vocabulary.read_text())
    _, (notice,) = export_folder(tmp_path / "bundle", tmp_path / "tensors", Compute())
    assert "has changed since" in notice.message
    assert spelled(tmp_path / "tensors") == before


def test_a_project_exports_a_corpus_that_asks_and_follows_its_text(tmp_path):
    write_notes(tmp_path / "data/notes.jsonl", {"a": "No fever."})
    with pytest.raises(TokenloomError, match="export: true"):
        write_corpus_project(tmp_path).text_export("n")
    project = write_corpus_project(tmp_path, export=True)
    assert "text_export[n]" in build(project)
    assert spelled(project.output / "corpora/n/export") == {"a": f"no fever {END}"}
    write_notes(tmp_path / "data/notes.jsonl", {"b": "Dry cough now."})
    assert "text_export[n]" in stale(project)
    build(project)
    assert project.text_export("n", window=2)[1]["tokens"].tolist() == [4, 5]


@pytest.mark.slow
def test_transformers_loads_the_bundles_own_tokenizer(hub_tokenizer, tmp_path):
    from transformers import AutoTokenizer

    hub_tokenizer(model := "openai-community/gpt2")
    export(tmp_path, cleaning_profile="subword_cooperative", subword={"source": model})
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "tensors")
    first = TimelineDataset(tmp_path / "tensors")[0]["tokens"].tolist()
    assert first == [*tokenizer("No fever.")["input_ids"], tokenizer.eos_token_id]
    index = json.loads((tmp_path / "tensors/export.json").read_bytes())
    assert (index["end_of_text_token"], index["vocab_size"], len(tokenizer)) == (
        50256,
        50257,
        50257,
    )
