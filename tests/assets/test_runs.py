import signal
import socket
import subprocess
import sys
from dataclasses import replace

import dagster as dg
import polars as pl
import pytest
from tokenloom.assets.definitions import defs
from tokenloom.assets.launch import open_instance

from tests.assets.runs import recorded
from tests.project.hospitals import build, write_dataset, write_project
from tokenloom import Project, TokenloomError
from tokenloom.cli.project import run_project, ui


def with_build(project, build):
    project._pipeline.steps[0] = replace(project._pipeline.steps[0], build=build)
    return project


@pytest.mark.slow
def test_the_clif_demo_runs_through_to_timelines(shared, tmp_path):
    source = shared / "data/clif_demo/collated"
    (tmp_path / "tokenloom.yaml").write_text(f"datasets: {{clif: {{collated: '{source}'}}}}")
    command = [sys.executable, "-c", "from tokenloom.cli import main; main()", "run"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "clif@clif: 310 timelines, 297,680 tokens" in done.stdout
    assert "1,115 words" in done.stdout
    assert "dagster" not in done.stderr.lower()
    project = Project.load(tmp_path)
    assert project.sql("SELECT count(*) FROM tokens").item() == 297_680
    with open_instance(project.folder) as instance:
        assert not instance.telemetry_enabled
        event = instance.get_latest_materialization_event(dg.AssetKey("tokens_times"))
    assert event.asset_materialization.partition == "clif@clif"
    assert event.asset_materialization.metadata["tokens"].value == 297_680


def test_a_failing_dataset_stops_only_what_needs_it_and_keeps_ids_out_of_dagster(tmp_path):
    write_dataset(tmp_path / "data/a", splits=[("mrn-x71", "train"), ("mrn-x71", "held_out")])
    project = write_project(tmp_path, ["a", "b"])
    with pytest.raises(TokenloomError, match="mrn-x71") as raised:
        project.run()
    summary = raised.value.summary
    assert summary.failed == ["subject_splits[a]"]
    assert summary.skipped == [
        "bins[a]",
        "lookup[a]",
        "tokens_times[a@a]",
        "transfer_report[a@a]",
        "training_export[a@a]",
    ]
    assert summary.counts["tokens_times[b@b]"]["timelines"] == 2
    history = recorded(project)
    assert "data/a/subject_splits.parquet" in history
    assert "mrn-x71" not in history


def test_the_message_of_an_unexpected_error_stays_out_of_dagster(tmp_path):
    value = "mrn-x71"
    project = with_build(write_project(tmp_path, tokenizers={}), lambda *_: float(value))
    with pytest.raises(ValueError, match=value):
        project.run()
    history = recorded(project)
    assert "unexpected ValueError" in history
    assert value not in history


def test_ctrl_c_ends_the_whole_run(tmp_path):
    project = write_project(tmp_path, ["a", "b"], tokenizers={})
    with pytest.raises(KeyboardInterrupt):
        with_build(project, lambda *_: signal.raise_signal(signal.SIGINT)).run()
    assert not (project.output / "datasets/b").exists()


# In a process of its own, since Dagster's import is part of what a first run does.
THREE_RUNS = """
import logging, os, signal, sys, threading, warnings
from contextlib import suppress
from dataclasses import replace
from tokenloom import Project

def state():
    loggers = [logging.getLogger(name) for name in ("", "dagster", "tokenloom", "mine")]
    return {
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "loggers": [(log.level, log.disabled, log.propagate, *log.handlers) for log in loggers],
        "warnings": (warnings.showwarning, *warnings.filters),
        "streams": (sys.stdout, sys.stderr, sys.excepthook),
        "surroundings": (os.getcwd(), dict(os.environ)),
        "threads": threading.enumerate(),
    }

def run(build=None):
    project = Project.load()
    if build:
        project._pipeline.steps[0] = replace(project._pipeline.steps[0], build=build)
    before = state()
    with suppress(ZeroDivisionError, KeyboardInterrupt):
        project.run(force=True)
        print("finished")
    assert state() == before, [key for key, value in state().items() if value != before[key]]

logging.basicConfig()
run()
signal.signal(signal.SIGTERM, lambda *_: None)
run(lambda *_: 1 / 0)
run(lambda *_: signal.raise_signal(signal.SIGINT))
"""


@pytest.mark.slow
def test_a_run_leaves_the_process_as_it_found_it_however_it_ends(tmp_path):
    write_project(tmp_path, tokenizers={})
    command = [sys.executable, "-c", THREE_RUNS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "finished\n", "")


@pytest.mark.slow
def test_one_dataset_runs_with_what_it_needs_and_force_rebuilds_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    tokenizers = {"t": {"train_on": ["a"], "apply_to": ["b"]}}
    project = write_project(tmp_path / "it's #1 at 5% [é]", ["a", "b", "c"], tokenizers=tokenizers)
    built = project.run("b").built
    assert built[-5:] == [
        "bins[t]",
        "lookup[t]",
        "tokens_times[b@t]",
        "transfer_report[b@t]",
        "training_export[b@t]",
    ]
    assert len(built) == 9
    assert project.run("b").fresh == built
    assert project.run("b", force=True).built == built
    with pytest.raises(TokenloomError, match='no dataset "d"'):
        project.run("d")


@pytest.mark.parametrize("name", ["why?", "my%20study", "study [2]"])
def test_a_folder_that_would_be_misread_as_a_url_or_glob_still_runs(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    project = write_project(tmp_path / name, tokenizers={})
    assert project.run().built == ["meds[a]", "subject_splits[a]"]
    assert {path.name for path in tmp_path.iterdir()} == {name, "home"}
    with open_instance(project.folder) as instance:
        assert not instance.telemetry_enabled


def test_a_pair_depends_on_its_own_dataset_and_tokenizer(tmp_path, monkeypatch):
    write_project(tmp_path, ["a", "b"], tokenizers={"t": {"train_on": ["a"], "apply_to": ["b"]}})
    monkeypatch.setenv("TOKENLOOM_PROJECT", str(tmp_path))
    definitions = defs()
    dg.Definitions.validate_loadable(definitions)
    spec = definitions.get_assets_def("tokens_times").get_asset_spec()
    mappings = {dep.asset_key.to_user_string(): dep.partition_mapping for dep in spec.deps}
    by_dataset = dg.StaticPartitionMapping({"a": ["a@t"], "b": ["b@t"]})
    assert mappings == {
        "timeline_inputs": dg.StaticPartitionMapping(
            {f"tokens_times/{pair}": [pair] for pair in ("a@t", "b@t")}
        ),
        "meds": by_dataset,
        "subject_splits": by_dataset,
        "lookup": dg.StaticPartitionMapping({"t": ["a@t", "b@t"]}),
    }


def test_with_no_project_the_definitions_show_the_demo(tmp_path, monkeypatch):
    monkeypatch.delenv("TOKENLOOM_PROJECT", raising=False)
    monkeypatch.chdir(tmp_path)
    partitions = defs().get_assets_def("meds").partitions_def.get_partition_keys()
    assert partitions == list(Project.load(tmp_path / "tokenloom-demo")._pipeline.config.datasets)


def test_a_busy_port_is_refused(tmp_path):
    write_project(tmp_path)
    with (
        socket.create_server(("127.0.0.1", 0)) as mine,
        pytest.raises(TokenloomError, match="Choose another with --port"),
    ):
        ui(tmp_path, mine.getsockname()[1])


def test_a_fault_outside_a_build_names_its_step_and_its_traceback_is_kept(tmp_path, monkeypatch):
    value = "mrn-x71"
    monkeypatch.setattr("tokenloom.assets.metadata.report_step", lambda *_: float(value))
    project = write_project(tmp_path, tokenizers={})
    with pytest.raises(TokenloomError, match=r"meds\[a\] .*An unexpected ValueError") as raised:
        project.run()
    assert value in str(raised.value)
    history = recorded(project)
    assert "float(value)" in history
    assert value not in history


def test_the_report_counts_in_the_singular_and_gives_a_shared_note_once(tmp_path, capsys):
    project = write_project(tmp_path, ["a", "b"])
    for name in "ab":
        events = tmp_path / "data" / name / "meds.parquet"
        pl.read_parquet(events).head(1).with_columns(code=pl.lit("X")).write_parquet(events)
        splits = events.with_name("subject_splits.parquet")
        pl.read_parquet(splits).head(1).write_parquet(splits)
    build(project)
    run_project(project._pipeline)
    printed = capsys.readouterr()
    assert "a@a: 1 timeline, 3 tokens (0 unknown)" in printed.out
    assert "Note: bins[a], bins[b]: Collapsed bins" in printed.out
