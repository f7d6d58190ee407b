"""A folder's timelines are used only with the events and the code map that made them."""

import os
import shutil

import pyarrow.parquet as pq
import pytest

from tests.events.tiny import contents, write, write_splits
from tests.training.test_labels import row, stay
from tokenloom import TokenloomError
from tokenloom.events import stored
from tokenloom.events.code_maps.rules import read_code_map
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.support.compute import Compute
from tokenloom.training.folder import export_folder, winnow_folder
from tokenloom.training.labels.files import stale_labels
from tokenloom.training.labels.settings import load_winnowing

EVENTS = stay(HR=[0, 30]) + stay("b", HR=0, GONE=28)
MAP = "code,new_code,scale,offset\nGONE,DEAD,,\nHR,PULSE,,\n"


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "data", EVENTS)


def code_map(folder, text):
    if text is None:
        return None
    (path := folder.parent / "map.csv").write_text(text)
    return read_code_map(path)


def tokenize(folder, rules=None, tokenizer=None):
    tokenizer = tokenizer or load_settings()
    return tokenize_folder(folder, tokenizer, Compute(), code_map(folder, rules))[0]


def winnow(folder, rules=None):
    settings = load_winnowing({"outcome_tokens": ["DEAD"]})
    labelled = winnow_folder(folder, settings, Compute(), None, code_map(folder, rules))
    return changes(labelled.notices)


def export(folder):
    return changes(export_folder(folder, folder.parent / "export", Compute())[1])


def changes(notices):
    return [each.kind for each in notices if each.kind.startswith(("changed_", "unrecorded_"))]


@pytest.mark.parametrize(
    ("made_with", "given", "cause"),
    [
        (MAP, None, "with a code map. Give the same one"),
        (None, MAP, "with no code map"),
        (MAP, MAP.replace("DEAD", "LEFT"), "with other rules than"),
        (MAP, MAP.replace("PULSE,,", "PULSE,2,"), "with other rules than"),
    ],
)
def test_labelling_with_any_other_map_is_refused(folder, made_with, given, cause):
    tokenize(folder, made_with)
    before = contents(folder)
    with pytest.raises(TokenloomError, match=cause):
        winnow(folder, given)
    assert contents(folder) == before


def test_the_same_rules_in_another_form_are_the_same_map(folder):
    tokenize(folder, MAP)
    resaved = "code;new_code;scale;offset;reason\nHR;PULSE;1;-0;a synonym\nGONE;DEAD;1,0;0;\n"
    assert winnow(folder, resaved) == []
    assert row(folder, "held_out")["DEAD_future"]


def test_changed_events_are_noticed_whatever_the_files_times(folder):
    tokenize(folder)
    then = (folder / "meds.parquet").stat()
    write(folder, stay(HR=[0, 30]) + stay("b", HR=0, GONE=29))
    os.utime(folder / "meds.parquet", ns=(then.st_atime_ns, then.st_mtime_ns))
    with pytest.raises(TokenloomError, match="has changed since the timelines were made"):
        winnow(folder)
    assert export(folder) == ["changed_events"]


def test_a_copy_with_newer_events_is_not_stale(folder):
    tokenize(folder)
    copy = shutil.copytree(folder, folder.parent / "copy")
    os.utime(copy / "meds.parquet", (2**31, 2**31))
    assert winnow(copy) == export(copy) == []
    (copy / "meds.parquet").unlink()
    assert export(copy) == []


def test_only_a_change_of_the_subjects_that_were_learned_from_is_warned_of(folder):
    learned = tokenize(folder)
    write_splits(folder, {"b": "tuning", "a": "Train"}, ward=["x", "y"])
    assert winnow(folder) == export(folder) == []
    write_splits(folder, {"a": "held_out", "b": "train"})
    assert winnow(folder) == export(folder) == ["changed_training_subjects"]
    tokenize(folder, tokenizer=learned)
    write_splits(folder, {"a": "train", "b": "held_out"})
    assert winnow(folder) == []


def test_labels_are_stale_under_the_same_tokenizer_with_other_events_or_rules(folder):
    learned = tokenize(folder)
    winnow(folder)
    tokenize(folder, tokenizer=learned)
    assert stale_labels(folder) == []
    tokenize(folder, MAP, learned)
    assert [notice.count for notice in stale_labels(folder)] == [4]
    winnow(folder, MAP)
    tokenize(write(folder, [*EVENTS, *stay(HR=31)]), MAP, learned)
    assert [notice.count for notice in stale_labels(folder)] == [4]


def test_timelines_from_a_project_cannot_be_checked_and_say_so(folder):
    marks, path = stored.footer_for(tokenize(folder).fingerprint), folder / "tokens_times.parquet"
    pq.write_table(pq.read_table(path).replace_schema_metadata(marks), path)
    assert winnow(folder, MAP) == ["unrecorded_events"]
