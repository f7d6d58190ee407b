import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
import tokenizers
from safetensors import safe_open
from safetensors.numpy import load_file

from tests.cli.test_tokenize import run  # noqa: F401
from tests.events.tiny import NOON, after, contents, event, write, write_splits
from tests.project.hospitals import build, stale, write_dataset, write_project
from tokenloom import TimelineDataset, Tokenizer, TokenloomError
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.events.tokenizer_file import read_tokenizer
from tokenloom.support.compute import Compute
from tokenloom.training.folder import export_folder

NO_TIME = np.iinfo(np.int64).min


def tokenized(folder, splits, events=None, rows_per_task=8, overrides=(), **options):
    """Subject number n of `splits` has n + 1 events, unless `events` are given."""
    events = events or [
        event(f"LAB//{(n + hour) % 5}", after(hours=hour, days=n), subject=subject)
        for n, subject in enumerate(splits)
        for hour in range(n + 1)
    ]
    write(folder, events, splits, **options)
    tokenize_folder(folder, load_settings(None, overrides), Compute(rows_per_task=rows_per_task))
    return folder


def exported(folder, target=None):
    export_folder(folder, target := target or folder.parent / "export", Compute())
    return target


def assert_holds_the_timelines(target, folder):
    """Reads the export with other libraries than ours."""
    index = json.loads((target / "export.json").read_text())
    tensors = {entry["split"]: load_file(target / entry["file"]) for entry in index["splits"]}
    found = {}
    for subject, split, row, length in pl.read_parquet(target / "subjects.parquet").rows():
        own = tensors[split]
        span = slice(*own["offsets"][row : row + 2])
        assert span.stop - span.start == length
        found[subject] = (split, own["tokens"][span].tolist(), own["times"][span].tolist())
    splits = pl.read_parquet(folder / "subject_splits.parquet")
    splits = {str(subject): split for subject, split in splits["subject_id", "split"].rows()}
    times = pl.col("times").list.eval(pl.element().dt.epoch("us").fill_null(NO_TIME))
    timelines = pl.read_parquet(folder / "tokens_times.parquet")
    rows = timelines.select("subject_id", "tokens", times).rows()
    assert found == {subject: (splits.get(str(subject)), *lists) for subject, *lists in rows}


def test_the_clif_demo_is_exported_whole(shared, tmp_path):
    folder = shutil.copytree(shared / "data/clif_demo/collated", tmp_path / "clif")
    tokenize_folder(folder, load_settings(None, []), Compute(rows_per_task=50_000))
    assert_holds_the_timelines(exported(folder), folder)


@pytest.mark.parametrize(
    "options", [{}, {"unit": "ns"}, {"unit": "ms"}, {"zone": "Asia/Tokyo"}, {"ids": pl.Int64}]
)
def test_interleaved_splits_over_many_row_groups(tmp_path, options):
    splits = {str(n): ["train", "held_out", "tuning"][n % 3] for n in range(20)}
    folder = tokenized(tmp_path / "data", splits, **options)
    target = exported(folder)
    assert_holds_the_timelines(target, folder)
    assert json.loads((target / "export.json").read_text())["time_zone"] == options.get("zone")
    with safe_open(target / "train.safetensors", "numpy") as file:
        assert file.metadata() == {
            "tokenloom.format_version": "2",
            "tokenloom.tokenizer": Tokenizer().load(folder / "tokenizer.yaml").fingerprint,
            "tokenloom.split": "train",
        }


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_missing_and_early_times_are_kept(tmp_path, unit):
    early = datetime(1960, 1, 1) + timedelta(milliseconds=1)
    events = [event("A"), event("A", early), event("A", None, subject="b")]
    folder = tokenized(tmp_path / "data", None, events, unit=unit)
    target = exported(folder)
    assert_holds_the_timelines(target, folder)
    assert set(TimelineDataset(target, "held_out")[0]["times"]) == {NO_TIME}
    assert TimelineDataset(target)[0]["times"].view("M8[us]")[[0, -1]].tolist() == [early, NOON]


def test_numeric_values_are_exported_if_the_timelines_have_them(tmp_path):
    events = [event("A", value=1.5), event("B"), event("A", value=-2, subject="b")]
    folder = tokenized(tmp_path / "data", None, events, overrides=["include_numeric_values=true"])
    target, nan = exported(folder), np.nan
    stored = load_file(target / "held_out.safetensors")["numeric_values"]
    np.testing.assert_array_equal(stored, np.float32([nan, -2, nan]), strict=True)
    item = TimelineDataset(target, window=5)[0]
    np.testing.assert_equal(item["numeric_values"], [nan, 1.5, nan, nan, nan])
    assert_holds_the_timelines(target, folder)

    exported(tokenized(tmp_path / "data", None, events))
    assert set(TimelineDataset(target)[0]) == {"tokens", "times", "mask", "subject", "start"}


def test_timelines_that_another_program_rewrote_give_the_same_export(tmp_path):
    folder = tokenized(tmp_path / "data", {f"s{n}": ["train", "tuning"][n % 2] for n in range(9)})
    before, path = contents(exported(folder)), folder / "tokens_times.parquet"
    table = pq.read_table(path).replace_schema_metadata(pq.read_metadata(path).metadata)
    pq.write_table(table, path, compression="zstd", use_dictionary=False, row_group_size=4)
    assert contents(exported(folder)) == before


def test_a_released_export_is_replaced_but_not_a_config_that_the_user_gave_it(tmp_path):
    released = Path(__file__).parents[1] / "formats/v1"
    folder = shutil.copytree(released / "processed", tmp_path / "data")
    target = shutil.copytree(released / "tensors", tmp_path / "export")
    assert len(TimelineDataset(target, window=9, pack=True, repeat_static=True)) == 1
    (target / "tokenizer_config.json").write_text("mine")
    with pytest.raises(TokenloomError, match="not part of an earlier export"):
        exported(folder)
    (target / "tokenizer_config.json").unlink()
    words = [
        (own / "tokenizer.json").read_text() for own in (released / "tensors", exported(folder))
    ]
    assert words[0] == words[1]


def test_subjects_without_a_split_are_kept_and_counted(tmp_path, run):  # noqa: F811
    events = [event("A", subject=subject) for subject in "abc"]
    folder = tokenized(tmp_path / "data", {"a": "train", "b": None}, events)
    status, printed, warned = run("export", "-p", folder, "-o", tmp_path / "new/export")
    assert not status
    assert "train.safetensors: 1 timeline, 3 tokens" in printed
    assert "2 timelines with no split went into _no_split.safetensors" in warned
    assert_holds_the_timelines(tmp_path / "new/export", folder)
    assert TimelineDataset(tmp_path / "new/export", None).subject_ids == ["b", "c"]


def test_any_split_name_gets_a_file_of_its_own_until_it_is_gone(tmp_path):
    names = ["train", "../up", "a/b", "a b", "a_b", "nul", "é", "è", "_no_split", "x" * 300, None]
    folder = tokenized(tmp_path / "data", {f"s{n}": name for n, name in enumerate(names)})
    target = exported(folder)
    assert_holds_the_timelines(target, folder)
    assert len(list(target.glob("*.safetensors"))) == len(names)
    assert not (target / "nul.safetensors").exists()
    assert TimelineDataset(target, "../up").subject_ids == ["s1"]

    (target / "model.safetensors").write_text("mine")
    write_splits(folder, {f"s{n}": "train" for n in range(len(names))})
    left = {path.stem for path in exported(folder).glob("*.safetensors")}
    assert left == {"train", "model"}


def test_tokenizers_gives_the_same_ids(tmp_path):
    codes = ["LAB//two words", "LAB//EOS", 'DX//"é"\n', "DX//a\tb"]
    folder = tokenized(tmp_path / "data", None, [event(code) for code in codes])
    ours = Tokenizer().load(folder / "tokenizer.yaml")
    theirs = tokenizers.Tokenizer.from_file(str(exported(folder) / "tokenizer.json"))
    tokens = list(range(TimelineDataset(tmp_path / "export").vocab_size))
    words = ours.decode(tokens)
    assert set(codes) < set(words)
    assert theirs.get_vocab() == dict(zip(words, tokens, strict=True))
    assert theirs.encode([*words, "new"], is_pretokenized=True).ids == [*tokens, 0]


def test_what_would_mislead_is_refused_and_changes_nothing(tmp_path):
    folder = tokenized(tmp_path / "data", {"a": "train"})
    before = contents(target := exported(folder))
    other = tokenized(tmp_path / "other", {f"s{n}": "train" for n in range(101)}, None, 10_000)
    shutil.copy(other / "tokenizer.yaml", folder)
    with pytest.raises(TokenloomError, match="made by another tokenizer"):
        exported(folder)
    write_splits(other, {f"s{n}": f"fold{n}" for n in range(101)})
    with pytest.raises(TokenloomError, match="101 different splits"):
        exported(other)
    with pytest.raises(TokenloomError, match="Run `tokenloom tokenize`"):
        exported(write(tmp_path / "raw", [event("A")]))
    assert contents(target) == before


def test_a_file_of_the_users_is_not_replaced(tmp_path):
    folder = tokenized(tmp_path / "data", {"a": "train"})
    (folder / "tokenizer.json").write_text("mine")
    before = contents(folder)
    with pytest.raises(TokenloomError, match="not part of an earlier export"):
        exported(folder, folder)
    with pytest.raises(TokenloomError, match="is a file"):
        exported(folder, folder / "tokenizer.json")
    assert contents(folder) == before


def test_no_timelines_give_an_empty_export(tmp_path):
    learned = tokenized(tmp_path / "data", {"a": "train"}) / "tokenizer.yaml"
    tokenize_folder(folder := write(tmp_path / "none", []), read_tokenizer(learned), Compute())
    assert_holds_the_timelines(target := exported(folder), folder)
    with pytest.raises(TokenloomError, match="no timelines of the split 'train'"):
        TimelineDataset(target)


def test_a_projects_export_follows_its_splits(tmp_path):
    project = write_project(tmp_path)
    build(project)
    target = project.output / "exports/a@a"
    assert TimelineDataset(target, "held_out").subject_ids == ["p2"]
    write_dataset(tmp_path / "data/a", "LAB//a", (("p1", "train"), ("p2", "tuning")))
    assert "training_export[a@a]" in stale(project)
    build(project)
    assert {path.stem for path in target.glob("*.safetensors")} == {"train", "tuning"}
    assert TimelineDataset(target).fingerprint == project.tokenizer("a").fingerprint
    options = {"window": 16, "pack": True, "repeat_static": True, "format": "transformers"}
    np.testing.assert_equal(
        list(project.training_export("a", **options)), list(TimelineDataset(target, **options))
    )
