"""The `Tokenizer` class: its state, its files and its mapping from words to tokens."""

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from tests.events.tiny import by_steps, by_tuned_path, contents, event, spell, write
from tokenloom import Tokenizer, TokenloomError
from tokenloom.support.errors import TokenloomWarning

OTHER_EVENTS = [event("x", value=70), event("z")]


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "data", [event("x", value=1), event("y"), event("y", subject="b")])


@pytest.fixture
def trained(folder):
    tokenizer = Tokenizer(processed_data_home=str(folder), n_bins=2)
    tokenizer.save_all()
    return tokenizer


def test_nothing_is_known_before_learning():
    tokenizer = Tokenizer()
    assert (tokenizer.bins, tokenizer.lookup, tokenizer.created_dttm) == (None, None, None)
    assert (len(tokenizer), tokenizer("EOS"), "EOS" in tokenizer) == (0, 0, False)
    with pytest.raises(TokenloomError, match="save_all"):
        tokenizer.to_yaml()
    with pytest.raises(TokenloomError, match="processed_data_home"):
        tokenizer.save_all()


def test_a_config_with_one_key_leaves_the_rest_at_their_defaults(tmp_path):
    (tmp_path / "config.yaml").write_text("n_bins: 5\n")
    assert Tokenizer(tmp_path / "config.yaml").cfg == Tokenizer().cfg.model_copy(
        update={"n_bins": 5}
    )
    assert Tokenizer(tmp_path / "config.yaml", n_bins=7).cfg.n_bins == 7


def test_a_keyword_of_none_is_left_out_and_overrides_come_last():
    settings = Tokenizer({"fused": False}, fused=None, n_bins=3, overrides=["n_bins=4"]).cfg
    assert (settings.fused, settings.n_bins) == (False, 4)


def test_words_map_to_tokens_and_back(trained):
    assert [trained(word) for word in ("UNK", "BOS", "EOS", "x_Q1", "y", "?")] == [0, 1, 2, 3, 4, 0]
    assert [word in trained for word in ("y", "UNK", "?", 4)] == [True, False, False, False]
    assert len(trained) == 5
    assert str(trained) == "Tokenizer of 5 words, training"
    assert trained.decode(pl.Series([1, 0, 4], dtype=pl.UInt32)) == ["BOS", "UNK", "y"]


@pytest.mark.parametrize("token", [-1, 5])
def test_a_token_outside_the_lookup_is_not_decoded(trained, token):
    with pytest.raises(TokenloomError, match="0 to 4"):
        trained.decode([1, token])


def test_get_all_gives_what_save_all_writes_and_writes_nothing(folder):
    before = contents(folder)
    tokenizer = Tokenizer(processed_data_home=folder)
    timelines = tokenizer.get_all()
    assert contents(folder) == before
    tokenizer.save_all()
    assert set(contents(folder)) - set(before) == {"tokens_times.parquet", "tokenizer.yaml"}
    assert_frame_equal(timelines, pl.scan_parquet(folder / "tokens_times.parquet"))


def test_only_verbose_prints_a_summary_per_split(trained, capsys):
    trained.save_all()
    assert capsys.readouterr().out == ""
    trained.get_all(verbose=True)
    printed = capsys.readouterr().out
    assert "train" in printed
    assert "held_out" in printed


def test_notices_are_warned_at_the_callers_line(folder):
    tokenizer = Tokenizer(processed_data_home=write(folder, [event("x"), event(None)]))
    with pytest.warns(TokenloomWarning) as caught:
        tokenizer.save_all()
    assert [str(warning.message) for warning in caught] == [
        n.message for n in tokenizer.notices if n.needs_action
    ]
    assert {warning.filename for warning in caught} == {__file__}


def test_a_training_tokenizer_learns_again_from_the_present_data(trained, folder):
    write(folder, OTHER_EVENTS)
    assert spell(trained, by_tuned_path(trained)) == {"a": ["BOS", "x_Q1", "z", "EOS"]}
    assert trained.bins.rows() == [("x", 70)]


def test_inspecting_a_few_rows_does_not_change_what_was_learned(trained):
    saved = trained.to_yaml()
    few = trained.get_data().filter(pl.col("code") == "y")
    timelines = trained.tokenize_data(trained.get_pretokenized(trained.bin_data(few))).collect()
    assert spell(trained, timelines) == {"a": ["y"], "b": ["y"]}
    assert trained.to_yaml() == saved


def test_new_bins_discard_the_lookup_that_named_the_old_ones(trained, folder):
    write(folder, OTHER_EVENTS)
    assert trained.get_bins(trained.get_data()).rows() == [("x", 70)]
    assert trained.lookup is None


@pytest.mark.parametrize("way", [by_tuned_path, by_steps])
def test_a_frozen_tokenizer_never_learns(trained, tmp_path, way):
    frozen = Tokenizer.from_yaml(trained.to_yaml())
    frozen.processed_data_home = write(tmp_path / "other", OTHER_EVENTS, {"a": "held_out"})
    assert frozen.get_bins(frozen.get_data()).rows() == [("x", 1)]
    assert spell(frozen, way(frozen)) == {"a": ["BOS", "x_Q1", "UNK", "EOS"]}
    assert_frame_equal(frozen.lookup, trained.lookup)


def test_a_transferred_tokenizer_is_saved_unchanged_and_frozen(trained, folder, tmp_path):
    frozen = Tokenizer.load(folder / "tokenizer.yaml")
    frozen.processed_data_home = other = write(tmp_path / "other", OTHER_EVENTS)
    frozen.save_all()
    source = yaml.safe_load((folder / "tokenizer.yaml").read_text())
    assert source["is_training"] is True
    assert yaml.safe_load((other / "tokenizer.yaml").read_text()) == source | {"is_training": False}


def test_loading_on_an_instance_gives_a_new_tokenizer_on_the_same_folder(trained, folder):
    blank = Tokenizer(processed_data_home=folder, is_training=False, n_bins=7, fused=True)
    with pytest.warns(TokenloomWarning, match=r"Ignored: n_bins\."):
        loaded = blank.load(str(folder / "tokenizer.yaml"))
    assert (loaded.cfg, loaded.created_dttm) == (trained.cfg, trained.created_dttm)
    assert loaded.processed_data_home == folder
    assert str(loaded) == "Tokenizer of 5 words, frozen"
    assert blank.lookup is None


def test_a_tokenizer_loaded_for_more_training_learns_with_its_saved_settings(trained, folder):
    loaded = trained.from_yaml(trained.to_yaml(), done_training=False)
    write(folder, OTHER_EVENTS)
    loaded.save_all()
    assert loaded.is_training
    assert loaded.bins.rows() == [("x", 70)]


def test_a_frozen_tokenizer_with_nothing_loaded_says_so(folder, run):
    with pytest.raises(TokenloomError, match="nothing loaded"):
        run(folder, is_training=False)


def test_a_failed_run_keeps_what_was_learned(trained, folder):
    saved = trained.to_yaml()
    write(folder, [event("EOS")])
    with pytest.raises(TokenloomError):
        trained.save_all()
    assert trained.to_yaml() == saved
