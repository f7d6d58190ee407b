from importlib.resources import files

import pytest

from tokenloom.events.settings import TokenizerSettings, ignored_settings, load_settings
from tokenloom.support.errors import TokenloomError

DEFAULTS = TokenizerSettings()


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "config.yaml").write_text(text)
        return load_settings(tmp_path / "config.yaml")

    return load


def test_keys_left_out_take_their_defaults(load):
    assert load("n_bins: 5").model_dump() == DEFAULTS.model_dump() | {"n_bins": 5}


def test_clocks_are_decimal_hours_sorted_and_distinct(load):
    settings = load('clocks: [010, 4, "4", "04", 08, 00]')
    assert settings.clocks == (0, 4, 8, 10)
    assert settings.model_dump(mode="json")["clocks"] == ["00", "04", "08", "10"]


def test_yes_and_no_are_booleans_only_for_boolean_settings(load):
    settings = load("fused: no\ninsert_clocks: ON\nordering: [NO, ON, 007]")
    assert (settings.fused, settings.insert_clocks) == (False, True)
    assert settings.ordering == ("NO", "ON", "007")


def test_spacers_of_a_config_replace_the_defaults_in_order_of_bound(load):
    spacers = load("spacers: {long: 90, short: 0.5}").model_dump(mode="json")["spacers"]
    assert repr(spacers) == "{'short': 0.5, 'long': 90}"


def test_spacers_of_keywords_and_overrides_add_to_the_others():
    expected = DEFAULTS.spacers | {"1y+": 525_960}
    assert load_settings(spacers={"1y+": 525_960}).spacers == expected
    assert load_settings(None, ["spacers.1y+=525960"]).spacers == expected
    assert load_settings(None, ["~spacers", "spacers.any=1"]).spacers == {"any": 1}


def test_overrides_win_over_keywords_and_keywords_over_the_config():
    assert load_settings({"n_bins": 2}, n_bins=3).n_bins == 3
    assert load_settings({"n_bins": 2}, ["n_bins=4"], n_bins=3).n_bins == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("fused: true\nn_bin: 5", 'line 2, n_bin: unknown key. Did you mean "n_bins"'),
        ("n_bins: 0", "greater than or equal to 1"),
        ("n_bins: 1001", "less than or equal to 1000"),
        ("n_bins: true", "expected a number"),
        ("n_bins: 2.5", "expected a whole number"),
        ("n_bins:", "got no value"),
        ("min_training_ct: -1", "greater than or equal to 0"),
        ("clocks: [24]", "24 is not an hour"),
        ("clocks: [12:30]", 'expected a whole number, but got "12:30"'),
        ("ordering: LAB", "expected a list"),
        ("ordering: [A, B, A]", '"A" is listed 2 times'),
        ("spacers: {a: 5, b: 5.0}", '"a" and "b" both start at 5 minutes'),
        ("spacers: {a: -5}", "greater than or equal to 0"),
        ("spacers: {a: inf}", "finite"),
        ("spacers: {}\ninsert_spacers: true", "spacers is empty"),
        ("n_bins=5", "expected lines of key: value"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(load, text, cause):
    with pytest.raises(TokenloomError, match=rf"config\.yaml.*{cause}"):
        load(text)


def test_only_given_settings_that_differ_from_the_frozen_ones_count_as_ignored():
    frozen = load_settings(n_bins=5, fused=False, clocks=[4])
    assert ignored_settings(frozen, None, ["~fused"]) == ["fused"]
    assert ignored_settings(frozen, {"clocks": ["04"]}, ["n_bins=10"]) == ["n_bins"]


def test_cocoas_own_config_with_its_type_tags_gives_the_defaults():
    config = files("cocoa.config") / "tokenization.yaml"
    assert "!!int" in config.read_text()
    assert load_settings(str(config)) == TokenizerSettings()
