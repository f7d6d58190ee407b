"""The rules of windows, predicates and follow-up, on a few events that are written in place."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import yaml

from tests.training.aces.random_tasks import random_events, random_task
from tests.training.aces.running import KEY, ORIGIN, Engine, write_events
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.training.tasks.aces import read_task

PLAIN = {name: {"code": name.upper()} for name in ("admit", "leave", "lab")}


@pytest.fixture
def run(tmp_path):
    def run(events, windows, predicates=None, unit="us", end=None, **keys):
        task = {"predicates": PLAIN | (predicates or {}), "trigger": "admit", "windows": windows}
        (tmp_path / "task.yaml").write_text(yaml.safe_dump(task | keys, sort_keys=False))
        engine = Engine(write_events(tmp_path / "events.parquet", events, unit))
        return engine.run(read_task(tmp_path / "task.yaml"), end)

    return run


def window(start, end, ends="[]", **keys):
    inclusive = {"start_inclusive": ends[0] == "[", "end_inclusive": ends[1] == "]"}
    return {"start": start, "end": end, **inclusive, **keys}


def target(start="trigger", end="start + 4h", ends="(]", **keys):
    return {
        "target": window(start, end, ends, **{"label": "lab", "index_timestamp": "start"} | keys)
    }


def rows(frame):
    return [(s, (t - ORIGIN).total_seconds() / 3600, v) for s, t, v in frame.select(KEY).rows()]


def notices(extraction):
    return {notice.kind: notice for notice in extraction.notices()}


@pytest.mark.parametrize(
    ("ends", "labels"),
    [("[]", [True, True]), ("(]", [False, True]), ("[)", [True, False]), ("()", [False, False])],
)
def test_an_event_at_an_end_counts_only_if_that_end_is_inclusive(run, ends, labels):
    events = [(1, 0, "ADMIT"), (1, 0, "LAB"), (2, 0, "ADMIT"), (2, 4, "LAB")]
    assert run(events, target(ends=ends))[0]["boolean_value"].to_list() == labels


def test_a_search_never_finds_another_subjects_event(run):
    events = [(1, 5, "ADMIT"), (2, 1, "LEAVE"), (2, 3, "ADMIT"), (2, 9, "LEAVE"), (3, 4, "ADMIT")]
    ahead = target(end="start -> leave", index_timestamp="end")
    assert rows(run(events, ahead)[0]) == [(2, 9, False)]
    assert rows(run(events, target("end <- leave", "trigger"))[0]) == [(2, 1, False)]


@pytest.mark.parametrize(
    ("predicate", "count"), [("lab", 3), ("either", 2), ("both", 1), ("_ANY_EVENT", 3)]
)
def test_plain_predicates_count_events_and_others_count_times(run, predicate, count):
    events = [(1, 0, "ADMIT"), (1, 1, "LAB"), (1, 1, "LAB"), (1, 2, "LAB"), (1, 2, "LEAVE")]
    derived = {"either": {"expr": "or(lab, leave)"}, "both": {"expr": "and(either, leave)"}}
    exactly = target(ends="[]", has={predicate: f"({count}, {count})"})
    assert rows(run(events, exactly, derived)[0]) == [(1, 0, True)]


@pytest.mark.parametrize(
    ("keys", "matched"),
    [
        ({"value_min": 1.3}, [2]),
        ({"value_min": 1.3, "value_min_inclusive": True}, [1, 2]),
        ({"value_max": 1.3, "value_max_inclusive": True}, [0, 1]),
        ({"value_max": 1e300}, [0, 1, 2]),
        ({"other_cols": {"numeric_value": 1.3}}, [1]),
        ({"other_cols": {"text_value": "low"}}, [0]),
        ({"text_value": "unseen"}, []),
    ],
)
def test_bounds_and_columns_choose_events_and_nan_meets_no_bound(run, keys, matched):
    results = [(0.5, "low"), (1.3, None), (2, "high"), (None, None), (float("nan"), None)]
    events = [(subject, 0, "LAB", *result) for subject, result in enumerate(results)]
    found, _ = run(events, {}, {"chosen": {"code": "LAB", **keys}}, trigger="chosen")
    assert found["subject_id"].to_list() == matched


def test_the_table_counts_each_trigger_under_the_first_constraint_that_it_fails(run):
    events = [(subject, 0, "ADMIT") for subject in range(6)]
    events += [(subject, None, "F") for subject in range(1, 6)] + [(0, 1, "F")]
    events += [(1, 1, "LEAVE"), (2, 2, "LEAVE"), (4, 9, "LEAVE"), (5, 9, "LEAVE"), (5, 9, "LAB")]
    windows = target("gap.end", "start -> leave")
    windows["gap"] = window("trigger", "start + 2h", has={"leave": "(None, 0)"})
    found, extraction = run(events, windows, patient_demographics={"female": {"code": "F"}})
    assert rows(found) == [(4, 2, False), (5, 2, True)]
    assert extraction.attrition() == [
        ("trigger: admit", 0, 6),
        ("the subject is female", 1, 5),
        ("gap has no leave", 2, 3),
        ("target ends at the next leave", 1, 2),
    ]
    assert extraction.notices() == []


def test_the_table_lists_the_end_of_the_record_only_if_it_removed_a_trigger(run):
    events = [(1, 0, "ADMIT"), (1, 1, "LAB")]
    assert len(run(events, target(end=None))[1].attrition()) == 1
    last = run(events, target("trigger + 2h", None))[1].attrition()[-1]
    assert last == ("target ends at the end of the record", 1, 0)


def test_follow_up_ends_at_the_outcome_the_window_the_record_death_or_the_given_end(run):
    events = [(subject, 0, "ADMIT") for subject in range(6)]
    events += [(0, 1, "LAB"), (0, 2, "LAB"), (1, 4, "X"), (2, 3, "X")]
    events += [(3, 2, "MEDS_DEATH"), (3, 9, "X"), (4, 9, "X")]
    end = np.full(6, np.iinfo(np.int64).max)
    end[4] = np.datetime64("2020-01-01T00:30", "us").astype(np.int64)
    found, _ = run(events, target(), end=end)
    assert found["seconds_to_outcome"].to_list() == [3600, None, None, None, None, None]
    assert (found["follow_up_seconds"] / 3600).to_list() == [1, 4, 3, 2, 0.5, 0]
    assert found["censored"].to_list() == [False, False, True, True, True, True]


def test_a_label_window_that_the_model_can_see_into_is_a_warning(run):
    events = [(1, 0, "ADMIT"), (1, 0, "LAB"), (2, 0, "ADMIT"), (2, 1, "LAB")]
    warning = notices(run(events, target(ends="[]"))[1])["label_overlaps_input"]
    assert "in 2 of 2 predictions, and in 1 the outcome itself" in warning.message
    assert run(events, target(ends="(]"))[1].notices() == []


def test_an_event_at_the_excluded_start_ends_the_window_as_in_aces_with_a_warning(run):
    events = [(1, 0, "ADMIT"), (1, 0, "LEAVE"), (1, 1, "LAB"), (1, 2, "LEAVE")]
    found, extraction = run(events, target(end="start -> leave"))
    assert rows(found) == [(1, 0, False)]
    assert notices(extraction)["empty_windows"].count == 1
    found, extraction = run(events, target("trigger + 1s", "start -> leave"))
    assert found["boolean_value"].to_list() == [True]
    assert extraction.notices() == []


def test_the_end_of_a_window_that_is_measured_backwards_is_its_later_time(run):
    windows = target(index_timestamp=None)
    windows["input"] = window("end - 24h", "trigger", index_timestamp="end")
    found, extraction = run([(1, 30, "ADMIT"), (1, 31, "LAB")], windows)
    assert rows(found) == [(1, 30, True)]
    assert not notices(extraction)["differs_from_aces"].needs_action


def test_other_doubts_are_warnings_that_name_their_cause(run):
    events = [(1, 0, "ADMIT"), (1, 1, "ADMIT"), (1, 2, "LEAVE"), (1, 3, "lab")]
    found = notices(run(events, target("trigger -> leave"))[1])
    assert 'lab (the nearest code is "lab")' in found["predicates_without_events"].message
    assert found["repeated_predictions"].count == 1
    found = notices(run(events, target(has={"leave": "(2,)"}))[1])
    assert '"target has at least 2 leave" removed the last 2' in found["no_trigger_left"].message
    found = notices(run(events, target(end="start + 6m"), {"lab": {"code": "LEA*"}})[1])
    assert "write {regex: '^LEA'}" in found["predicates_without_events"].message
    assert "m means minutes: 6m" in found["minutes_or_months"].message
    assert notices(run(events, {})[1])["no_index_timestamp"].count == 2


@pytest.mark.parametrize("events", [[], [(1, None, "ADMIT")], [(1, 0, "X")]])
def test_a_dataset_without_triggers_gives_no_predictions(run, events):
    found, extraction = run(events, target(end="start -> leave", has={"_ANY_EVENT": "(1,)"}))
    assert found.is_empty()
    assert "predicates_without_events" in notices(extraction)


def test_a_window_may_reach_past_the_last_nanosecond_but_a_prediction_may_not(run):
    late = 24 * 365 * 180
    events = [(1, late, "ADMIT"), (1, late + 1, "LAB")]
    assert rows(run(events, target(end="start + 70000d"), unit="ns")[0]) == [(1, late, True)]
    with pytest.raises(TokenloomError, match="beyond what"):
        run(events, target(end="start + 70000d", index_timestamp="end"), unit="ns")


def test_a_regex_that_would_backtrack_for_ever_is_matched(run):
    events = [(1, 0, "a" * 5000 + "!"), (2, 0, "aaa")]
    found, _ = run(events, {}, {"admit": {"code": {"regex": "^(a+)+$"}}})
    assert found["subject_id"].to_list() == [2]


class Pickling:
    """A cluster that runs in this process what it could send to another."""

    def run(self, work, tasks, scratch):
        return (pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(work))(t))) for t in tasks)


def test_results_depend_on_neither_shards_nor_workers_nor_the_unit_of_time(tmp_path):
    whole = Engine(write_events(tmp_path / "us.parquet", random_events(1)))
    path = write_events(tmp_path / "ns.parquet", random_events(1), "ns", row_group_size=100)
    cut = Engine(path, Compute(threads=2, rows_per_task=150))
    cut.compute = replace(cut.compute, cluster=Pickling(), scratch=tmp_path)
    for seed in range(15):
        (tmp_path / "task.yaml").write_text(yaml.safe_dump(random_task(seed)))
        task = read_task(tmp_path / "task.yaml")
        (ours, first), (theirs, second) = whole.run(task), cut.run(task)
        assert ours.rows() == theirs.rows()
        assert (first.attrition(), first.notices()) == (second.attrition(), second.notices())
        assert first.attrition()[-1].left == len(ours)
