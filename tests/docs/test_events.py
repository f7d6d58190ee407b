"""The examples on the page about timelines, and that it names all of `Tokenizer`."""

import shutil

import pytest

from tests.docs import pages
from tests.events.tiny import event, write
from tokenloom import Tokenizer

PAGE = "concepts/timelines.md"


def test_every_public_member_of_the_tokenizer_is_named():
    section = (pages.DOCS / PAGE).read_text(encoding="utf-8").partition("## From Python")[2]
    assert [name for name in dir(Tokenizer()) if name[0] != "_" and name not in section] == []


@pytest.mark.slow
def test_the_examples_go_from_events_to_tokens_and_back(tmp_path):
    subjects = [str(number) for number in range(110)]
    events = [event("VTL//heart_rate", value=20 + int(name), subject=name) for name in subjects]
    events.append(event("SEX//female", subject="0"))
    (tmp_path / "data").mkdir()
    folder = write(tmp_path / "data/processed", events, dict.fromkeys(subjects, "train"))
    shutil.copytree(folder, tmp_path / "data/other")

    names = pages.follow(PAGE, tmp_path)
    tokenizer = names["tokenizer"]
    assert tokenizer.decode(names["past"].tokens) == ["BOS", "SEX//female", "VTL//heart_rate_Q8"]
    assert tokenizer.to_events(names["generated"])["code"][-1] == "VTL//heart_rate"
    assert names["timelines"].lazy().collect().height == len(subjects)
