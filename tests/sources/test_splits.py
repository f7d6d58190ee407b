"""Each way of splitting subjects."""

import hashlib
from collections import Counter
from datetime import datetime, timedelta

import polars as pl
import pytest

from tokenloom.sources.collating.splits import assign_splits
from tokenloom.sources.config import SplitSettings
from tokenloom.support.errors import TokenloomError

START = datetime(2020, 1, 1)


def people(count, **columns):
    ids = [str(n) for n in range(count)]
    starts = [START + timedelta(days=n) for n in range(count)]
    frame = pl.DataFrame({"subject_id": ids, "group": ids, "start_time": starts} | columns)
    return frame.with_columns(pl.col("start_time").dt.replace_time_zone("Asia/Tokyo"))


def split(subjects, supplied=None, **settings):
    splits, notices = assign_splits(subjects, SplitSettings(**settings), supplied)
    return splits.to_list(), {notice.kind: notice.count for notice in notices}


def test_cuts_are_rounded_down_in_exact_arithmetic():
    assert split(people(10))[0] == ["train"] * 7 + ["tuning"] + ["held_out"] * 2


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (["10", "9", "2", "1", "100"], ["tuning", "held_out", "held_out", "tuning", "train"]),
        ([10, 9, 2, 1, 100], ["held_out", "held_out", "tuning", "tuning", "train"]),
    ],
)
def test_undated_groups_come_first_and_ties_go_by_the_id_in_its_own_type(groups, expected):
    subjects = people(5, group=groups, start_time=[START] * 4 + [None])
    assert split(subjects, train_frac=0.25, tuning_frac=0.4) == (expected, {"no_start_time": 1})


def test_a_group_shares_a_split_and_a_subject_with_none_is_its_own_group():
    splits, counts = split(people(5, group=["a", None, None, "1", "a"]), train_frac=0.5)
    assert splits == ["train", "train", "held_out", "held_out", "train"]
    assert counts == {"no_group": 2}


def test_dates_cut_at_midnight_on_the_wall_clock():
    subjects = people(4, start_time=[START + timedelta(days=n) for n in range(3)] + [None])
    found = split(subjects, method="dates", tuning_from="2020-01-02", held_out_from="2020-01-03")
    assert found == (["train", "tuning", "held_out", None], {"no_split": 1})


def test_a_hash_depends_on_the_seed_and_the_id_alone():
    splits, _ = split(people(2000), method="hash", seed=3)
    draws = [int(hashlib.sha256(f"3:{n}".encode()).hexdigest(), 16) / 2**256 for n in range(2000)]
    assert splits == ["train" if d < 0.7 else "tuning" if d < 0.8 else "held_out" for d in draws]
    for groups in (range(50), map(float, range(50))):
        assert split(people(50, group=list(groups)), method="hash", seed=3)[0] == splits[:50]


@pytest.mark.parametrize("size", [1, 3, 10, 50])
def test_every_stratum_and_the_whole_are_near_the_fractions(size):
    subjects = people(300, stratum=[n // size for n in range(300)])
    settings = {"method": "stratified", "column": "x"}
    splits, _ = split(subjects, **settings)
    assert Counter(splits) == {"train": 210, "tuning": 30, "held_out": 60}
    for first in range(0, 300, size):
        counts = Counter(splits[first : first + size])
        assert abs(counts["train"] - 0.7 * size) <= 1
        assert abs(counts["tuning"] - 0.1 * size) <= 1
    assert split(subjects.reverse(), **settings)[0] == splits[::-1]
    assert (split(subjects, seed=1, **settings)[0] != splits) == (size > 1)


def from_file(subjects, rows):
    supplied = pl.DataFrame(rows, schema=["subject_id", "split"], orient="row")
    return split(subjects, supplied, method="file", table="splits")


def test_supplied_names_are_normalised_and_unlisted_subjects_counted():
    rows = [("0", " Train"), ("0", "train"), ("1", "Held-Out"), ("2", "")]
    assert from_file(people(4), rows) == (["train", "held_out", None, None], {"no_split": 2})


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("0", "train"), ("0", "tuning")], "more than one"),
        ([("0", "train"), ("1", "tuning")], "several splits"),
        ([("00", "train")], "none of the subjects"),
    ],
)
def test_supplied_splits_that_cannot_be_right_are_refused(rows, cause):
    with pytest.raises(TokenloomError, match=cause) as refusal:
        from_file(people(2, group=["mrn5", "mrn5"]), rows)
    assert "mrn5" not in refusal.value.shareable
