"""Labelling without the code map that the timelines were made with."""

import pytest

from tests.events.tiny import write
from tests.training.test_labels import stay
from tokenloom.events.code_map import read_code_map
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.support.compute import Compute
from tokenloom.training.labels.folder import winnow_folder
from tokenloom.training.labels.settings import load_winnowing

PLAIN = stay(HR=[0, 30])
BY_TRIGGER = {"outcome_tokens": ["HR"], "threshold": {"first_occurrence": "DEAD"}}


@pytest.mark.parametrize(
    ("events", "config", "warned"),
    [
        (PLAIN + stay("b", HR=0, GONE=28), {}, ["no_code_map"]),
        (PLAIN + stay("b", HR=0, GONE=28) + stay("c", HR=0, DEAD=28), {}, ["no_code_map"]),
        (PLAIN + stay("b", GONE=28) + stay("c", DEAD=28), BY_TRIGGER, ["no_code_map"]),
        (PLAIN + stay(BORN=-900, DEAD=28), {}, ["no_births"]),
        (PLAIN + stay(GONE=28), {}, []),
    ],
)
def test_a_forgotten_map_is_warned_of_where_it_matters(tmp_path, events, config, warned):
    write(tmp_path, events, {"a": "train", "b": "held_out", "c": "held_out"})
    rule = "BORN,MEDS_BIRTH" if warned == ["no_births"] else "GONE,DEAD"
    (tmp_path / "map.csv").write_text(f"code,new_code,scale,offset\n{rule},,\n")
    rules = read_code_map(tmp_path / "map.csv")
    tokenize_folder(tmp_path, load_settings(), Compute(), rules)
    settings = load_winnowing({"outcome_tokens": ["DEAD"]} | config)

    def warnings(code_map):
        notices = winnow_folder(tmp_path, settings, Compute(), None, code_map).notices
        return [notice.kind for notice in notices if "--code-map" in notice.message]

    assert (warnings(None), warnings(rules)) == (warned, [])
