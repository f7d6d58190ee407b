"""An export as `transformers` and PyTorch take it. These are in one file, to import them once."""

import math
import re
import runpy
import shutil
import sys
from datetime import datetime
from functools import partial

import numpy as np
import pytest

from tests.docs import pages
from tests.events.tiny import event, write
from tests.training.test_export import exported, tokenized
from tests.training.woven import Weave, corpus, tokenize
from tokenloom import Project, TimelineDataset
from tokenloom.io.publishing import publish
from tokenloom.support.compute import Compute
from tokenloom.training.export import write_export

pytestmark = pytest.mark.slow

WINDOW = 32
WORDS = ["LAB//220001//UNK", "UNK//x", "LAB//EOS", "BOS BOS", "EOS UNK", " a  b ", "a , b", "é\n"]


@pytest.fixture(scope="module")
def transformers(torch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)  # its idle threads spin, which slows the tests that run beside these
    return torch


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    splits = {f"s{n:02}": "held_out" if n % 4 == 3 else "train" for n in range(40)}
    return tokenized(tmp_path_factory.mktemp("timelines") / "data", splits, rows_per_task=200)


@pytest.fixture(scope="module")
def folder(source):
    return exported(source)


def windows(folder, **options):
    return TimelineDataset(folder, window=WINDOW, format="transformers", **options)


def small_model(transformers, kind, vocab_size, attention="sdpa"):
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=vocab_size, intermediate_size=16, initializer_range=0.5, **sizes
    )
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def trainer_for(transformers, model, output, **given):
    arguments = transformers.TrainingArguments(output, report_to="none", use_cpu=True)
    return transformers.Trainer(model, arguments, **given)


def test_every_word_keeps_its_id_and_padding_has_its_own(transformers, tmp_path):
    data = write(tmp_path / "events", [event(code) for code in [*WORDS, "[PAD]", "PAD"]])
    notes = corpus(tmp_path / "notes", [("a", datetime(2024, 1, 1), "mild fever")])
    woven = Weave(data, tokenize(data), [notes], tmp_path / "woven")
    with publish(tmp_path / "export") as staging:
        timelines, splits = woven.folder / "tokens_times.parquet", data / "subject_splits.parquet"
        write_export(timelines, splits, woven.learned, staging, Compute())
    words = list(woven.learned.lookup.words)
    assert {*WORDS, "NOTE//START", "NOTE//:[UNK]", "NOTE//:[PAD]"} < set(words)
    ids = list(range(len(words)))

    loaded = transformers.AutoTokenizer.from_pretrained(tmp_path / "export")
    loaded.save_pretrained(tmp_path / "saved")  # as a checkpoint does
    for theirs in (loaded, transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")):
        assert theirs([*words, "new"], is_split_into_words=True)["input_ids"] == [*ids, 0]
        assert theirs(words)["input_ids"] == [[token] for token in ids]
        assert theirs.convert_ids_to_tokens(ids) == words
        assert theirs.decode(ids) == " ".join(words)
        special = theirs.unk_token_id, theirs.bos_token_id, theirs.eos_token_id
        assert [words[token] for token in special] == ["UNK", "BOS", "EOS"]
        assert (theirs.pad_token_id, len(theirs)) == (len(words), len(words) + 1)
        options = {"is_split_into_words": True, "padding": True, "return_attention_mask": True}
        batch = theirs([words[:2], words[:1]], **options)
        assert batch["input_ids"] == [[0, 1], [0, len(words)]]
        assert batch["attention_mask"] == [[1, 1], [1, 0]]


@pytest.mark.parametrize(
    ("kind", "attention", "batched_by"),
    [
        ("gpt2", "sdpa", "a trainer"),
        ("gpt2", "eager", "a trainer with the tokenizer"),
        ("llama", "sdpa", "a trainer with the tokenizer"),
        ("gpt2", "sdpa", "collate"),
    ],
)
def test_a_subject_changes_no_logit_of_its_neighbours(
    transformers, torch, folder, tmp_path, kind, attention, batched_by
):
    data = windows(folder, pack=True)
    model = small_model(transformers, kind, data.vocab_size + 1, attention).eval()
    item = max(data, key=lambda item: (item["position_ids"] == 0).sum())
    first = np.cumsum(item["position_ids"] == 0) == 1
    changed = item | {"input_ids": np.where(first, 0, item["input_ids"])}
    if batched_by == "collate":
        batch = data.collate([item, changed], torch.from_numpy)
    else:
        words = transformers.AutoTokenizer.from_pretrained(folder)
        given = {"processing_class": words} if "tokenizer" in batched_by else {}
        trainer = trainer_for(transformers, model, tmp_path, **given)
        [batch] = trainer.get_eval_dataloader([item, changed])

    def moved(**more):
        before, after = model(**batch, **more).logits
        return (before != after).any(dim=-1).numpy()

    assert np.array_equal(moved(), first)
    # The control: a mask hides the boundaries from the model, and the neighbours do move.
    assert moved(attention_mask=torch.ones(2, WINDOW)).all()


@pytest.mark.parametrize("repeat_static", [False, True])
def test_packed_windows_that_are_not_cut_have_the_loss_of_separate_ones(
    transformers, torch, folder, monkeypatch, repeat_static
):
    monkeypatch.setattr("tokenloom.training.windows.MOST_PADDING", 1)
    both = [windows(folder, pack=pack, repeat_static=repeat_static) for pack in (True, False)]
    model = small_model(transformers, "gpt2", both[0].vocab_size).eval()
    packed, apart = (model(**data.collate(list(data), torch.from_numpy)).loss for data in both)
    assert len(both[0]) < len(both[1])
    assert packed.item() == pytest.approx(apart.item(), rel=1e-5)


@pytest.mark.parametrize("pack", [False, True])
def test_a_trainer_learns_from_the_dataset_alone(transformers, folder, tmp_path, pack):
    data, held_out = windows(folder, pack=pack), windows(folder, split="held_out", pack=pack)
    model = small_model(transformers, "gpt2", data.vocab_size)
    trainer = trainer_for(transformers, model, tmp_path, train_dataset=data, eval_dataset=held_out)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before


def test_a_data_loader_with_workers(torch, folder):
    load = partial(torch.utils.data.DataLoader, batch_size=4)
    fixed, whole = TimelineDataset(folder, window=8), TimelineDataset(folder)
    collate = partial(whole.collate, convert=torch.from_numpy)
    for loader in (
        load(fixed, num_workers=2),
        load(whole, collate_fn=collate, num_workers=1, multiprocessing_context="spawn"),
    ):
        tokens = torch.cat([batch["tokens"][batch["mask"]] for batch in loader])
        assert tokens.dtype == torch.int64
        assert tokens.tolist() == whole.tokens.tolist()


def test_the_manual_holds_with_its_models(transformers, source, tmp_path):
    shutil.copytree(source, tmp_path / "processed")
    names = pages.follow("reference/export.md", tmp_path)
    assert names["trainer"].state.global_step > 0


def test_the_example_continues_a_held_out_patient(
    transformers, shared, tmp_path, monkeypatch, capsys
):
    script = str(pages.DOCS.parent / "examples/pretrain_gpt2.py")
    tables = str(shared / "data/mimic_iv_demo")
    monkeypatch.setattr(sys, "argv", [script, tables, str(tmp_path), "--steps", "20"])
    made = runpy.run_path(script, run_name="__main__")
    printed, events, project = capsys.readouterr().out, made["events"], Project.load(tmp_path)
    loss = float(re.search(r"Mean training loss: (\S+)", printed)[1])
    assert loss < math.log(len(made["words"])) - 0.5  # a model that has learned nothing
    splits = project.subject_splits("mimic").filter(subject_id=made["patient"]).collect()
    assert splits["split"].to_list() == ["held_out"]
    codes = project.events("mimic").select("code").collect().to_series()
    assert events["code"].is_in(codes.unique().to_list()).sum() > 10
    assert events["time"].is_sorted()
    assert events["time"].to_numpy()[0] >= made["record"].times[made["known"] - 1]
    assert events["code"][0][:30] in printed


def test_the_example_fits_a_classifier_on_every_discharge(
    transformers, torch, shared, tmp_path, monkeypatch, capsys
):
    script = str(pages.DOCS.parent / "examples/classify_stays.py")
    monkeypatch.setattr(sys, "argv", [script, str(shared / "data/mimic_iv_demo"), str(tmp_path)])
    made = runpy.run_path(script, run_name="__main__")
    printed = capsys.readouterr().out
    assert float(re.search(r"train: \d+ predictions, \d+ positive, AUROC (\S+)", printed)[1]) > 0.8
    assert re.search(r"held_out: \d+ predictions, \d+ positive, AUROC [01]\.\d\d", printed)
    labels = made["project"].labels("readmission", "mimic").filter(split="train").collect()
    assert [item["labels"] for item in made["train"]] == labels["value"].to_list()

    # The model reads its answer at the past's last token, however much padding follows.
    short = min(made["train"], key=lambda item: item["attention_mask"].sum())
    length = short["attention_mask"].sum()
    assert 0 < length < made["WINDOW"]
    batch = made["train"].collate([short], torch.from_numpy)
    model = made["model"].eval().cpu()
    bare = model(batch["input_ids"][:, :length]).logits
    assert torch.allclose(model(**batch).logits, bare, atol=1e-4)
