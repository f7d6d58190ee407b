"""Input that is refused with its cause named, leaving the earlier outputs as they were."""

import re
import subprocess
import sys
from datetime import datetime

import polars as pl
import pytest

from tests.events.tiny import contents, event, write
from tokenloom import Tokenizer, TokenloomError


@pytest.fixture
def folder(tmp_path):
    """A folder that holds the outputs of an earlier run."""
    Tokenizer(processed_data_home=write(tmp_path, [event("earlier", value=1)])).save_all()
    return tmp_path


def refusal(folder, **settings):
    before = contents(folder)
    with pytest.raises(TokenloomError) as caught:
        Tokenizer(processed_data_home=folder, **settings).save_all()
    assert contents(folder) == before
    return caught.value


def tokenize(*arguments):
    command = [sys.executable, "-c", "from tokenloom.cli import main; main()", "tokenize"]
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("code", ["BOS", "EOS"])
@pytest.mark.parametrize("subject", ["a", "b"])
def test_a_code_spelled_like_an_end_is_refused_with_how_to_rename_it(folder, code, subject):
    write(folder, [event("x"), event(code, value=0.3, subject=subject)])
    message = str(refusal(folder))
    assert code in message
    assert "rename" in message.lower()
    with pytest.raises(TokenloomError, match="Rename"):
        Tokenizer(processed_data_home=folder).get_data()


def test_a_text_spelled_like_an_end_is_refused_only_as_a_word_of_its_own(folder, run):
    write(folder, [event("cell", text="EOS")])
    assert run(folder).words["a"] == ["BOS", "cell_EOS", "EOS"]
    with pytest.raises(TokenloomError, match="EOS"):
        run(folder, fused=False)


def test_no_training_subject_with_an_event_is_refused(folder, run):
    write(folder, [event("x", subject="b"), event(None, subject="a")])
    assert "train" in str(refusal(folder))
    with pytest.raises(TokenloomError, match="train"):
        run(folder)


def test_a_subject_in_two_splits_is_named_to_the_user_alone(folder):
    splits = pl.DataFrame({"subject_id": ["a", "p-417", "p-417"]})
    splits = splits.with_columns(split=pl.Series(["train", "train", "held_out"]))
    splits.write_parquet(folder / "subject_splits.parquet")
    error = refusal(folder)
    assert "p-417" in str(error)
    assert "p-417" not in error.shareable


def test_a_subject_past_the_limit_of_clock_tokens_is_refused_by_name(folder, run):
    placeholder = event("x", datetime(9999, 12, 31), subject="p-417")
    write(folder, [event("x"), event("x", subject="p-417"), placeholder])
    error = refusal(folder, insert_clocks=True)
    assert "p-417" in str(error)
    assert "p-417" not in error.shareable
    with pytest.raises(TokenloomError, match="1,000,000"):
        run(folder, insert_clocks=True)


def test_hour_24_is_refused(folder):
    assert "24" in str(refusal(folder, clocks=[24]))


def test_a_mistyped_setting_is_refused_with_the_nearest_one(folder):
    assert "n_bins" in str(refusal(folder, n_bin=5))


@pytest.mark.parametrize("name", ["meds.parquet", "subject_splits.parquet"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"subject_id,split\na,train\n",
        lambda data: data[:4] + b"\xff" * 120 + data[124:],
    ],
    ids=["empty", "truncated", "csv", "overwritten"],
)
def test_a_damaged_file_is_refused_by_name(folder, name, damage):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    assert name in str(refusal(folder))


@pytest.mark.parametrize("name", ["meds.parquet", "subject_splits.parquet"])
def test_a_missing_file_is_refused_by_name(folder, name):
    (folder / name).unlink()
    assert name in str(refusal(folder))


def test_a_file_with_no_events_is_refused_by_name(folder, run):
    write(folder, [])
    assert "meds.parquet" in str(refusal(folder))
    with pytest.raises(TokenloomError, match=re.escape("meds.parquet")):
        run(folder)


def test_the_command_refuses_with_status_1_and_no_traceback(folder):
    before = contents(write(folder, [event("EOS")]))
    done = tokenize("-p", folder)
    assert done.returncode == 1
    assert "EOS" in done.stderr
    assert "Traceback" not in done.stderr
    assert contents(folder) == before


def test_the_command_keeps_frozen_settings_and_names_those_it_ignores(folder):
    frozen = (folder / "tokenizer.yaml").rename(folder / "frozen.yaml")
    (folder / "config.yaml").write_text("n_bins: 5\nfused: true\n")
    done = tokenize("-p", folder, "-t", frozen, "-c", folder / "config.yaml")
    assert done.returncode == 0
    assert "n_bins" in done.stderr
    assert "fused" not in done.stderr
    saved = Tokenizer.load(folder / "tokenizer.yaml")
    tokens = pl.read_parquet(folder / "tokens_times.parquet")["tokens"][0]
    assert (saved.cfg.n_bins, saved.decode(tokens)) == (10, ["BOS", "earlier_Q9", "EOS"])


@pytest.mark.parametrize("name", ["meds.parquet", "subject_splits.parquet"])
def test_a_collated_file_of_a_newer_format_is_refused(tmp_path, name):
    path = write(tmp_path, [event("HR")], {"a": "train"}) / name
    pl.read_parquet(path).write_parquet(path, metadata={"tokenloom.format_version": "2"})
    with pytest.raises(TokenloomError, match=f"{name} has format version 2"):
        Tokenizer(processed_data_home=tmp_path).save_all()
