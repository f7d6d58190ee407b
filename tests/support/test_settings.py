from pathlib import Path

import pytest

from tokenloom.config.settings import Integer, Settings, parse_settings
from tokenloom.config.yaml_files import read_yaml
from tokenloom.support.errors import TokenloomError


class Options(Settings):
    retries: Integer = 0


class Site(Settings):
    name: str
    options: Path | Options | None = None


class Network(Settings):
    sites: dict[str, list[Site]]


def problems(data, source=None):
    with pytest.raises(TokenloomError) as refusal:
        parse_settings(Network, data, "net.yaml", source)
    return str(refusal.value).splitlines()


def test_every_problem_is_reported_once_with_its_line_and_keys(tmp_path):
    path = tmp_path / "net.yaml"
    path.write_text(
        "sites:\n"
        "  north:\n"
        "    - name: 1.10\n"
        "      options: {retries: true}\n"
        "    - options:\n"
        "        Retrys: 2\n"
    )
    assert problems(read_yaml(path), path) == [
        "net.yaml, line 3, sites.north.0.name: expected text, but got 1.1. Put it in quotes.",
        "net.yaml, line 4, sites.north.0.options.retries: expected a number, but got true.",
        "net.yaml, line 5, sites.north.1.name: this key is required.",
        'net.yaml, line 6, sites.north.1.options.Retrys: unknown key. Did you mean "retries"?',
    ]


def test_a_non_breaking_space_that_turns_a_mapping_into_text_is_named():
    (problem,) = problems({"sites": "north:\xa0[]"})
    assert "non-breaking" in problem


def test_a_line_is_not_blamed_for_a_value_that_came_from_elsewhere(tmp_path):
    path = tmp_path / "net.yaml"
    path.write_text("sites: {}")
    assert problems({"sites": 3}, path) == [
        "net.yaml, sites: expected a mapping of key: value, but got 3."
    ]


def test_a_key_like_no_other_gets_the_list_of_keys():
    assert problems({"sites": {}, "zzz": 1}) == ["net.yaml, zzz: unknown key. Choose from: sites."]


def test_a_flood_of_problems_is_cut_short():
    lines = problems({"sites": {str(number): 1 for number in range(100)}})
    assert lines[20:] == ["There are 80 more problems."]


def test_text_in_brackets_is_told_to_be_quoted():
    (problem,) = problems({"sites": {"north": [{"name": ["UNK"]}]}})
    assert problem.endswith("expected text, but got a list. Put it in quotes.")
