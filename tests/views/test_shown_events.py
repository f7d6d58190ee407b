"""The events behind a shown timeline's tokens, and the views over a bare folder."""

import shutil
import warnings

import polars as pl
import pytest

from tests.events.tiny import after, event, write, write_parents
from tokenloom import Tokenizer
from tokenloom.events.code_maps.rules import read_code_map
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import TokenizerSettings
from tokenloom.project.showing import find_folder_timeline
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.training.folder import winnow_folder
from tokenloom.training.labels.settings import load_winnowing
from tokenloom.views.folder import viewed_folder
from tokenloom.views.query import run_query
from tokenloom.views.show.lines import timeline_lines

TRAINING = [event("LAB//k", after(hours=n), value) for n, value in enumerate([3, 4, 5])]
TRAINING += [event("DX//I25"), event("MEDS_BIRTH", after(days=-9000))]
# In the order of their tokens. Three unknown events share a time with a known one.
SHOWN = [
    ("SEX", None, None, "f"),
    ("DX//I2510", after(), None, None),
    ("LAB//hgb", after(), 7.5, None),
    ("LAB//hgb", after(), 9.25, "repeat"),
    ("LAB//k", after(), 4.5, None),
    ("LAB//k", after(days=400), 99, "hemolyzed"),
]


def tokenized(folder, zone=None, **settings):
    held_out = [event(*row, subject="b") for row in reversed(SHOWN)]
    birth = [event("MEDS_BIRTH", after(days=-9000), subject="b")] * ("insert_age" in settings)
    write_parents(write(folder, TRAINING + held_out + birth, zone=zone), {"DX//I2510": ["DX//I25"]})
    with warnings.catch_warnings(action="ignore", category=TokenloomWarning):
        Tokenizer(processed_data_home=folder, ordering=["DX", "LAB"], **settings).save_all()
    return folder


def query(folder, sql):
    with viewed_folder(folder) as (outputs, _):
        return pl.DataFrame(run_query(outputs, sql)).rows()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fused": False, "code_parts": {"DX//*": [1, 3]}},
        {"insert_clocks": True, "insert_spacers": True, "zone": "America/Chicago"},
        {"insert_age": True, "insert_spacers": True, "repeat_spacers": True},
        {"fall_back_to_code": True, "fall_back_to_parents": True},
        {"value_ranges": {"LAB//k": [0, 10]}, "insert_age": True},
    ],
)
def test_each_event_is_behind_one_main_token(tmp_path, settings):
    tokens = find_folder_timeline(tokenized(tmp_path, **settings), "b", None).tokens
    events = [each.event for each in tokens if each.event and each.event.is_main]
    is_inserted = TokenizerSettings(insert_age=True).inserts
    recorded = [(each.code, each.value, each.text) for each in events if not is_inserted(each.code)]
    assert recorded == [(code, value, text) for code, _, value, text in SHOWN]


def test_lines_give_the_code_and_value_behind_an_unknown_token(tmp_path):
    lines = timeline_lines(find_folder_timeline(tokenized(tmp_path), "b", None))
    squeezed = [" ".join(line.split()) for line in lines]
    assert "4 2024-01-10 12:00:00 0 UNK LAB//hgb 9.25 repeat" in squeezed


def test_events_that_have_changed_are_not_passed_off_as_the_tokens(tmp_path):
    write(tokenized(tmp_path), [event("LAB//other", value=1, subject="b")])
    with pytest.warns(TokenloomWarning, match="Tokenize the folder again"):
        timeline = find_folder_timeline(tmp_path, "b", None)
    assert len(timeline.tokens) == 8 and not any(each.event for each in timeline.tokens)


def test_a_mapped_folder_shows_its_values_with_the_same_map(tmp_path):
    (tmp_path / "map.csv").write_text("code,new_code,scale,offset\nLAB//hgb,LAB//k,0.5,\n")
    code_map = read_code_map(tmp_path / "map.csv")
    with pytest.raises(TokenloomError, match="Leave out --code-map"):
        find_folder_timeline(tokenized(tmp_path), "b", code_map)
    tokenize_folder(tmp_path, TokenizerSettings(), Compute.within(), code_map)
    with pytest.warns(TokenloomWarning, match="--code-map"):
        find_folder_timeline(tmp_path, "b", None)
    tokens = find_folder_timeline(tmp_path, "b", code_map).tokens
    assert {each.event.value for each in tokens if each.code == "LAB//k"} == {3.75, 4.625, 4.5, 99}


def test_a_folder_has_the_views_of_a_project_and_is_left_as_it_was(tmp_path):
    folder = tokenized(tmp_path / "o'brien [1]", n_bins=2)
    before = sorted(folder.iterdir())
    assert query(folder, "SELECT DISTINCT dataset, tokenizer FROM tokens") == [(folder.name,) * 2]
    assert query(folder, "SELECT upper FROM bins WHERE bin = 0") == [(4,)]
    assert query(folder, "SELECT word FROM lookup WHERE token = 0") == [("UNK",)]
    assert query(folder, "SELECT parent_codes FROM codes") == [(["DX//I25"],)]
    assert query(folder, "SELECT count(*) FROM events JOIN subject_splits USING (subject_id)") == [
        (11,)
    ]
    assert sorted(folder.iterdir()) == before


def test_a_folders_labels_are_its_predictions_until_they_are_stale(tmp_path):
    settings = load_winnowing(None, ["outcome_tokens=[EOS]", "threshold.duration_s=60"])
    winnow_folder(tokenized(tmp_path), settings, Compute.within())
    (prediction,) = find_folder_timeline(tmp_path, "b", None).predictions
    assert (prediction.time, prediction.past_tokens) == (after(minutes=1), 6)
    tokenized(tmp_path, n_bins=2)
    with pytest.warns(TokenloomWarning, match="labels.parquet is left out"):
        assert query(tmp_path, "FROM labels") == []


def test_a_folder_that_cannot_be_shown_says_why(tmp_path):
    def refuses(message, folder=tmp_path):
        with pytest.raises(TokenloomError, match=message):
            find_folder_timeline(folder, "nobody", None)

    refuses("is not a folder", tmp_path / "missing")
    refuses("has no meds.parquet")
    (tmp_path / "tokenloom.yaml").touch()
    refuses("Give the project with --project")
    assert query(write(tmp_path, TRAINING), "SELECT count(*) FROM events") == [(5,)]
    refuses("Run `tokenloom tokenize`")
    refuses("No such subject", tokenized(tmp_path))
    shutil.copy(tokenized(tmp_path / "other", n_bins=2) / "tokenizer.yaml", tmp_path)
    refuses("made by another tokenizer")
