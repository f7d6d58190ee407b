"""Packed windows, and windows that start with the subject's static tokens and age."""

import pickle
from datetime import datetime
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.events.tiny import after, event, write
from tests.training.test_export import NO_TIME, exported, tokenized
from tests.training.woven import Weave, corpus, tokenize
from tokenloom import TimelineDataset, Tokenizer, TokenloomWarning
from tokenloom.io.publishing import publish
from tokenloom.support.compute import Compute
from tokenloom.training.export import write_export
from tokenloom.training.windows import Windows, pack_bins

BORN = datetime(1974, 1, 13)  # 49 at NOON, and 50 three days later


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Subject n has a sex, a birth, and a lab with a value on each of n + 1 days."""
    events = []
    for n in range(24):
        own = {"subject": f"s{n:02}"}
        events += [event(f"SEX//{'fm'[n % 2]}", None, **own), event("MEDS_BIRTH", BORN, **own)]
        events += [event(f"L{day}", after(days=day), 100 * n + day, **own) for day in range(n + 1)]
    splits = {f"s{n:02}": "train" for n in range(24)}
    overrides = ["insert_age=true", "include_numeric_values=true", "n_bins=1"]
    data = tmp_path_factory.mktemp("lives") / "data"
    return exported(tokenized(data, splits, events, 200, overrides))


def spelled(folder, data, subject=0):
    tokenizer = Tokenizer.load(folder.parent / "data/tokenizer.yaml")
    windows = (item["tokens"][item["mask"]] for item in data if item["subject"] == subject)
    return [" ".join(tokenizer.decode(each)).replace("_Q0", "") for each in windows]


def sequences(data):
    """All that the windows hold of each span, with the padding taken off."""
    found = []
    for item in data:
        subjects = np.broadcast_to(item["subject"], item["mask"].shape)
        starts = np.broadcast_to(item["start"], item["mask"].shape)
        for subject in set(subjects[item["mask"]]):
            own = item["mask"] & (subjects == subject)
            names = ("tokens", "times", "numeric_values")
            found.append((subject, starts[own][0], *(item[name][own].tobytes() for name in names)))
    return sorted(found)


def test_later_windows_start_with_the_static_tokens_and_the_age_by_then(folder):
    assert spelled(folder, TimelineDataset(folder, window=6, repeat_static=True), 7) == [
        "BOS SEX//m AGE//49 L0 L1 L2",
        "BOS SEX//m AGE//49 AGE//50 L3 L4",
        "BOS SEX//m AGE//50 L5 L6 L7",
        "BOS SEX//m AGE//50 EOS",
    ]


def test_repeated_tokens_keep_their_own_times_and_are_no_targets(folder):
    *_, item, _ = (
        each
        for each in TimelineDataset(folder, window=6, repeat_static=True)
        if each["subject"] == 7
    )
    assert item["times"].view("M8[us]").tolist() == [after(days=n) for n in (0, 0, 3, 5, 6, 7)]
    np.testing.assert_equal(item["numeric_values"], [np.nan] * 3 + [705, 706, 707])
    assert item["loss_mask"].tolist() == [False] * 4 + [True] * 2
    assert item["start"] == 9


def test_an_age_is_found_however_long_ago_it_was(tmp_path):
    events = [
        event("MEDS_BIRTH", BORN),
        *(event("A", after(days=3 * (n > 0))) for n in range(6000)),
    ]
    folder = exported(tokenized(tmp_path / "data", None, events, 10_000, ["insert_age=true"]))
    windows = spelled(folder, TimelineDataset(folder, window=100, repeat_static=True))
    assert {window[:13] for window in windows[1:]} == {"BOS AGE//50 A"}


def test_without_ages_the_tokens_of_the_first_time_are_repeated(tmp_path):
    events = [event("AGE//52"), event("SEX//f"), *(event(c, after(days=1)) for c in "ABCD")]
    folder = exported(tokenized(tmp_path / "data", None, events))
    assert spelled(folder, TimelineDataset(folder, window=6, repeat_static=True)) == [
        "BOS AGE//52 SEX//f A B C",
        "BOS AGE//52 SEX//f D EOS",
    ]
    with pytest.warns(TokenloomWarning, match="only the first 2 tokens of 1 timeline"):
        short = TimelineDataset(folder, window=4, repeat_static=True)
    assert spelled(folder, short)[1:] == ["BOS AGE//52 B C", "BOS AGE//52 D EOS"]


def test_a_note_of_the_first_time_is_not_repeated(tmp_path):
    data = write(
        tmp_path / "events", [event("SEX//f", None), event("A"), event("B", after(days=1))]
    )
    notes = corpus(tmp_path / "notes", [("a", after(), "mild fever no rash")])
    woven = Weave(data, tokenize(data), [notes], tmp_path / "woven")
    with publish(tmp_path / "export") as staging:
        timelines, splits = woven.folder / "tokens_times.parquet", data / "subject_splits.parquet"
        write_export(timelines, splits, woven.learned, staging, Compute())
    last = TimelineDataset(tmp_path / "export", window=9, repeat_static=True)[-1]
    words = [woven.learned.lookup.words[token] for token in last["tokens"][last["mask"]]]
    assert words == ["BOS", "SEX//f", "A", "B", "EOS"]


@pytest.mark.parametrize("repeat_static", [False, True])
@pytest.mark.parametrize(("window", "stride"), [(8, None), (12, 7), (64, None)])
def test_packing_without_cuts_only_moves_windows_together(
    folder, monkeypatch, window, stride, repeat_static
):
    monkeypatch.setattr("tokenloom.training.windows.MOST_PADDING", 1)
    options = {"window": window, "stride": stride, "repeat_static": repeat_static}
    plain = TimelineDataset(folder, **options)
    packed = pickle.loads(pickle.dumps(TimelineDataset(folder, pack=True, pad_token=5, **options)))
    assert sequences(packed) == sequences(plain)
    assert len(packed) <= len(plain) - (window != 12)
    batch = packed.collate(list(packed))
    assert {array.shape for array in batch.values()} == {(len(packed), window)}
    begins = np.diff(batch["subject"], prepend=-2) != 0
    assert np.array_equal(batch["positions"] == 0, begins)
    assert (np.diff(batch["positions"], prepend=0)[~begins] == 1).all()
    assert not batch["loss_mask"][begins | ~batch["mask"]].any()
    padding = {"tokens": 5, "times": NO_TIME, "subject": -1, "numeric_values": np.nan}
    for name, fill in padding.items():
        np.testing.assert_equal(batch[name][~batch["mask"]], fill)


@pytest.mark.parametrize(("window", "pack"), [(9, False), (9, True), (21, True), (40, True)])
@pytest.mark.parametrize("repeat_static", [False, True])
def test_transformers_predicts_each_token_once_from_the_one_before_it(
    folder, window, pack, repeat_static
):
    options = {"window": window, "pack": pack, "repeat_static": repeat_static}
    data = TimelineDataset(folder, format="transformers", **options)
    batch = data.collate(list(data))
    targets = batch["labels"][:, 1:] != -100
    pairs = zip(batch["input_ids"][:, :-1][targets], batch["labels"][:, 1:][targets], strict=True)
    timelines = [item["tokens"] for item in TimelineDataset(folder)]
    expected = [pair for own in timelines for pair in pairwise(own)]
    assert sorted(pairs) == sorted(expected)
    assert targets.any(axis=1).all()


@pytest.mark.parametrize(
    ("shortest", "longest", "is_cut"), [(10, 30_000, False), (4200, 4300, True), (5000, 9000, True)]
)
def test_spans_are_cut_only_to_keep_the_padding_low(shortest, longest, is_cut):
    lengths, reserved = np.random.default_rng(0).integers(shortest, longest, 500), np.full(500, 3)
    packed, plain = (Windows(lengths, 8192, 8191, reserved, pack) for pack in (True, False))
    spans = [span for item in range(len(packed)) for span in packed.spans(item)]
    assert sum(span.stop - span.start for span in spans) > 0.979 * 8192 * len(packed)
    assert (len(spans) > len(plain)) == is_cut


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 2))), st.integers(4, 20), st.data())
def test_windows_fit_and_leave_nothing_out(subjects, window, data):
    lengths, reserved = np.array(subjects, np.int64).reshape(-1, 2).T
    stride, pack = data.draw(st.integers(4, window)), data.draw(st.booleans())
    layout = Windows(lengths, window, stride, reserved, pack)
    items = [layout.spans(item) for item in range(len(layout))]
    for spans in items:
        assert len({span.subject for span in spans}) == len(spans)
        assert sum(s.stop - s.start + reserved[s.subject] * (s.start > 0) for s in spans) <= window
    reached = {}
    for subject, start, stop in sorted(span for spans in items for span in spans):
        assert start == (reached[subject] - (window - stride) if subject in reached else 0)
        assert stop > reached.get(subject, 0)
        reached[subject] = stop
    assert list(reached.values()) == lengths.tolist()


@settings(max_examples=60)
@given(st.lists(st.integers(1, 12), max_size=60))
def test_bins_are_those_of_first_fit_decreasing(sizes):
    expected = []
    for size in sorted(sizes, reverse=True):
        if (fitting := next((own for own in expected if sum(own) + size <= 12), None)) is None:
            expected.append(fitting := [])
        fitting.append(size)
    members, bounds = pack_bins(np.array(sizes, np.int64), 12)
    assert sorted(members) == list(range(len(sizes)))
    assert [[sizes[m] for m in own] for own in np.split(members, bounds)[1:-1]] == expected
