import os
import pickle
import re
import shutil

import numpy as np
import polars as pl
import pytest

from tests.docs import pages
from tests.training.test_export import NO_TIME, exported, tokenized
from tokenloom import TimelineDataset, TokenloomError


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    splits = {f"s{n:02}": "held_out" if n % 4 == 3 else "train" for n in range(40)}
    return tokenized(tmp_path_factory.mktemp("timelines") / "data", splits, rows_per_task=200)


@pytest.fixture
def folder(source, tmp_path):
    return exported(source, tmp_path / "export")


@pytest.fixture
def timelines(source):
    times = pl.col("times").cast(pl.List(pl.Int64))
    rows = pl.read_parquet(source / "tokens_times.parquet").select("subject_id", "tokens", times)
    return {subject: lists for subject, *lists in rows.rows() if int(subject[1:]) % 4 != 3}


def test_whole_timelines_and_their_batches(folder, timelines):
    data = TimelineDataset(folder, pad_token=99)
    items = list(data)
    found = {
        data.subject_ids[item["subject"]]: [item["tokens"].tolist(), item["times"].tolist()]
        for item in items
    }
    assert found == timelines
    assert data[-1]["subject"] == len(data) - 1
    batch = data.collate(items)
    assert batch["tokens"].shape == (30, max(len(tokens) for tokens, _ in timelines.values()))
    assert batch["tokens"][batch["mask"]].tolist() == data.tokens.tolist()
    assert set(batch["tokens"][~batch["mask"]]) == {99}
    assert set(batch["times"][~batch["mask"]]) == {NO_TIME}


@pytest.mark.parametrize(("window", "stride"), [(1, None), (4, None), (5, 4), (7, 1), (99, 50)])
def test_windows_cover_each_timeline_and_never_cross_into_another(
    folder, timelines, window, stride
):
    expected = []
    for subject, (tokens, times) in timelines.items():
        for start in range(0, len(tokens), stride or window):
            span = slice(start, start + window)
            expected.append((subject, start, tokens[span], times[span]))
            if span.stop >= len(tokens):
                break
    data = TimelineDataset(folder, window=window, stride=stride)
    found = []
    for item in data:
        assert item["tokens"].shape == item["times"].shape == item["mask"].shape == (window,)
        lists = (item[name][item["mask"]].tolist() for name in ("tokens", "times"))
        found.append((data.subject_ids[item["subject"]], item["start"], *lists))
    assert found == expected


def test_a_pickle_holds_no_tokens_and_notices_a_new_export(folder):
    data = TimelineDataset(folder)
    sent = pickle.dumps(data)
    assert data.tokens.tobytes() not in sent
    assert np.array_equal(pickle.loads(sent)[5]["tokens"], data[5]["tokens"])
    os.utime(folder / "train.safetensors", (0, 0))
    with pytest.raises(TokenloomError, match="exported again"):
        pickle.loads(sent)[5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "trian"}, 'Did you mean "train"'),
        ({"window": 0}, "1 or more"),
        ({"window": 2.5}, "whole number"),
        ({"window": 4, "stride": 5}, "leave tokens out"),
        ({"stride": 5}, "Give a window"),
        ({"pack": True}, "pack needs a window"),
        ({"repeat_static": True}, "repeat_static needs a window"),
        ({"format": "transformers"}, "format='transformers' needs a window"),
        ({"window": 8, "format": "transformer"}, 'Did you mean "transformers"'),
        ({"window": 8, "stride": 3, "repeat_static": True}, "leaves no room"),
    ],
)
def test_wrong_options_are_explained(folder, options, message):
    with pytest.raises(TokenloomError, match=message):
        TimelineDataset(folder, **options)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("train.safetensors", lambda data: data[:-4], "cut short"),
        ("train.safetensors", lambda data: b"", "cut short"),
        ("export.json", lambda data: data.replace(b'print": "', b'print": "0'), "another export"),
        ("export.json", lambda data: data.replace(b'sion": 2', b'sion": 3'), "format version 3"),
        ("export.json", lambda data: data[:20], "damaged"),
        ("subjects.parquet", lambda data: data[:20], "cannot be read"),
    ],
)
def test_damaged_files_are_refused(folder, name, damage, message):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(TokenloomError, match=message):
        list(TimelineDataset(folder).subject_ids)


def test_a_batch_keeps_an_array_that_the_user_added_as_it_is(folder):
    data = TimelineDataset(folder)
    batch = data.collate([data[row] | {"outcomes": np.array([row, 1])} for row in (0, 1)])
    assert not batch["mask"].all()
    assert batch["outcomes"].tolist() == [[0, 1], [1, 1]]


def test_the_manual_holds_without_pytorch(source, tmp_path):
    shutil.copytree(source, tmp_path / "processed")
    page = (pages.DOCS / "reference/export.md").read_text("utf-8")
    needs_torch = re.compile("import torch|from transformers")
    page = pages.FENCE.sub(lambda block: "" if needs_torch.search(block[0]) else block[0], page)
    (tmp_path / "page.md").write_text(page, "utf-8")
    assert {"windows", "stays", "vocabulary"} <= set(pages.follow(tmp_path / "page.md", tmp_path))
