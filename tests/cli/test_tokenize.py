import errno
import os
import subprocess
import sys
from datetime import datetime
from importlib.metadata import version

import polars as pl
import pytest
import yaml

from tokenloom.cli import console, main
from tokenloom.cli.app import COMMANDS


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tokenloom", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def collated(folder, values=(1.0, 2.0, 3.0)):
    folder.mkdir()
    times = [datetime(2024, 1, 1, hour) for hour in range(len(values))]
    events = {"subject_id": "a", "time": times, "code": "LAB//k", "numeric_value": values}
    pl.DataFrame(events).write_parquet(folder / "meds.parquet")
    splits = pl.DataFrame({"subject_id": ["a"], "split": ["train"]})
    splits.write_parquet(folder / "subject_splits.parquet")
    return folder


@pytest.fixture
def folder(tmp_path):
    return collated(tmp_path / "St Mary's [red] é")


def words(folder):
    lookup = yaml.safe_load((folder / "tokenizer.yaml").read_bytes())["lookup"]
    by_token = {token: word for word, token in lookup.items()}
    tokens = pl.read_parquet(folder / "tokens_times.parquet", glob=False)["tokens"][0]
    return " ".join(by_token[token] for token in tokens)


def test_a_config_and_overrides_both_shape_the_tokens(run, folder, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("n_bins: 7\nfused: no\n")
    status, out, _ = run("tokenize", "-c", config, "-p", folder, "--threads", 1, "-v", "n_bins=2")
    assert status == 0
    assert words(folder) == "BOS LAB//k Q0 LAB//k Q1 LAB//k Q1 EOS"
    assert out.startswith("1 timeline, 8 tokens (0 unknown), 6 words\n")
    assert "train" in out
    assert str(folder) in out


def test_frozen_settings_hold_and_a_warning_names_those_ignored(run, folder, tmp_path):
    run("tokenize", "-p", folder, "n_bins=2")
    other = collated(tmp_path / "other", values=(50.0, 60.0))
    saved = folder / "tokenizer.yaml"
    status, _, err = run("tokenize", "-p", other, "-t", saved, "n_bins=5", "fused=true")
    assert status == 0
    assert words(other) == "BOS LAB//k_Q1 LAB//k_Q1 EOS"
    assert "Ignored: n_bins.\n" in err


def test_notices_are_warnings_on_standard_error(run, tmp_path):
    status, out, err = run("tokenize", "-p", collated(tmp_path / "x", (1.0, 2.0, float("inf"))))
    assert status == 0
    assert err.startswith("Warning: ")
    assert "Warning" not in out


def test_a_mistake_gets_a_message_and_leaves_earlier_outputs_alone(run, folder):
    run("tokenize", "-p", folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert run("tokenize", "-p", folder, "n_bin=5") == (
        1,
        "",
        'Error: tokenizer settings, n_bin: unknown key. Did you mean "n_bins"?\n',
    )
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("arguments", [[], ["-p", "x", "--threads", "0"], ["-p", "x", "--nope"]])
def test_wrong_usage_has_status_2(run, arguments):
    assert run("tokenize", *arguments)[:2] == (2, "")


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 1, "Error: No space left on device"),
        (PermissionError(errno.EACCES, "Permission denied", "f"), 1, "Error: f: Permission denied"),
        (KeyboardInterrupt(), 130, "Interrupted."),
    ],
)
def test_system_failures_get_plain_messages(run, monkeypatch, failure, status, message):
    def fail(*arguments):
        raise failure

    monkeypatch.setattr("tokenloom.events.folder.tokenize_folder", fail)
    ended, _, err = run("tokenize", "-p", "x")
    assert (ended, err.strip()) == (status, message)


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tokenloom", "--version"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def test_version_is_the_installed_one(run):
    assert run("--version") == (0, f"tokenloom {version('tokenloom')}\n", "")


@pytest.mark.parametrize("name", [command.__name__.replace("_", "-") for command in COMMANDS])
def test_every_command_s_help_has_an_example(run, name):
    status, out, _ = run(name, "-h")
    assert status == 0
    assert f"tokenloom {name}" in out.partition("Example")[2]


def test_without_a_terminal_progress_is_a_line_every_few_seconds(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(console.time, "monotonic", iter([0, 1, 6, 7, 12]).__next__)
        with console.progress_bars() as progress:
            for done in range(1, 5):
                progress("Reading", done, 4)
    assert capsys.readouterr() == ("", "Reading: 50%\nReading: 100%\n")


def test_on_a_terminal_users_text_stays_text(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with console.progress_bars() as progress:
        progress("[/red]", 1, 2)
    console.warn("\x1b[2J")
    err = capsys.readouterr().err
    assert "[/red]" in err
    assert err.endswith("Warning: \\x1b[2J\n")
