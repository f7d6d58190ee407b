"""Withdrawing a patient, what `clean` spares, and who can open what a project writes."""

import base64
import os
import re
import shutil
import stat
import sys
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from filelock import FileLock

from tests.assets.runs import recorded, run
from tests.project.hospitals import snapshot, stale, write_dataset, write_project
from tokenloom import TokenloomError
from tokenloom.cli.project import clean, status
from tokenloom.io.jobs import Job
from tokenloom.project.state import using_instance
from tokenloom.support.compute import Compute

ID, WORD, VALUE = "mrn-x71", "zebrafever", "7319.25"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


def write_patients(project, withdrawn=False):
    rows = [(f"p{n}", "LAB//sodium", float(n)) for n in range(6)]
    if not withdrawn:
        rows += [("p0", "LAB//sodium", 1.0), (ID, WORD, float(VALUE))]
        rows += [(ID, WORD, float(VALUE)), (ID, WORD, float("inf"))]
    events = pl.DataFrame(rows, ["subject_id", "code", "numeric_value"], orient="row")
    (folder := project / "data/a").mkdir(parents=True, exist_ok=True)
    events.with_columns(
        pl.col("numeric_value").cast(pl.Float32),
        time=datetime(2020, 1, 1, 8),
        text_value=pl.lit(None, pl.String),
    ).write_parquet(folder / "meds.parquet")
    splits = events.select("subject_id", split=pl.lit("train")).unique()
    splits.write_parquet(folder / "subject_splits.parquet")


def traces(folder):
    """The files that hold the patient's id, word or value."""

    def decoded(path):
        rows = str(pl.read_parquet(path).rows()) if path.suffix == ".parquet" else ""
        return rows + path.read_bytes().decode("latin-1")

    texts = {path: decoded(path) for path in folder.rglob("*") if path.is_file()}
    found = (path for path, text in texts.items() if any(s in text for s in (ID, WORD, VALUE)))
    return {path.relative_to(folder).as_posix() for path in found}


def printed(capsys):
    return " ".join("".join(capsys.readouterr()).split())


@pytest.mark.slow
def test_run_and_clean_leave_no_trace_of_a_withdrawn_patient(tmp_path, capsys):
    write_patients(tmp_path)
    (tmp_path / "data/a").chmod(0o700)
    (project := write_project(tmp_path)).run()
    for folder in (project.output, tmp_path / ".tokenloom/dagster"):
        assert sys.platform == "win32" or stat.S_IMODE(folder.stat().st_mode) == 0o700
    history = recorded(project)
    pictures = b"".join(map(base64.b64decode, re.findall(r"base64,([\w+/=]+)", history)))
    assert "(withheld)" in history
    assert WORD not in history
    assert b"LAB//sodium" in pictures
    assert WORD.encode() not in pictures
    for killed in (".tokenloom-work-readings.0", f".spill-{'0' * 32}"):
        shutil.copytree(tmp_path / "data/a", project.output / killed)
    write_patients(tmp_path, withdrawn=True)
    clean(tmp_path, dry_run=True)
    assert "still made from earlier data: meds[a]" in printed(capsys)
    run(project)
    before = traces(tmp_path)
    assert any(path.startswith("out/kept_tokenizers/") for path in before)
    clean(tmp_path, dry_run=True)
    assert traces(tmp_path) == before
    clean(tmp_path)
    assert traces(tmp_path) == set()
    assert not (tmp_path / ".tokenloom/dagster/history").exists()
    assert (tmp_path / ".tokenloom/dagster/dagster.yaml").exists()
    assert "warning" not in printed(capsys).lower()
    assert stale(project) == {}


@pytest.mark.slow
def test_a_withdrawn_patients_notes_and_labels_go_too(tmp_path):
    tokenizers = {"t": {"train_on": ["a"], "notes": {"corpora": ["notes"]}}}
    corpus = {"source": "notes.csv", "dataset": "a", "subject_column": "who", "time_column": "at"}
    corpus |= {"export": True, "train_tokenizer": {"model": "wordpiece", "min_frequency": 1}}
    sections = {"corpora": {"notes": corpus}, "tasks": {"task": {"labels": "labels.csv"}}}
    for withdrawn in (False, True):
        write_patients(tmp_path, withdrawn)
        texts = {"p0": "no fever", "p1": "rests"} | ({} if withdrawn else {ID: f"has {WORD}"})
        rows = pl.DataFrame({"who": texts.keys(), "text": texts.values()})
        rows = rows.with_columns(at=pl.lit("2020-01-01 08:00"))
        rows.write_csv(tmp_path / "notes.csv")
        labels = rows.select(subject_id="who", prediction_time="at", boolean_value=True)
        labels.write_csv(tmp_path / "labels.csv")
        run(write_project(tmp_path, tokenizers=tokenizers, **sections))
        if not withdrawn:
            holders = {path.split("/")[1] for path in traces(tmp_path) if path.startswith("out/")}
            assert {"corpora", "labels", "exports", "timelines"} <= holders
    clean(tmp_path)
    assert traces(tmp_path) == set()


def test_a_pinned_tokenizer_is_kept_and_named_once_its_data_changes(tmp_path, capsys):
    write_patients(tmp_path)
    run(project := write_project(tmp_path, tokenizers={"t": {"train_on": ["a"], "pinned": True}}))
    clean(tmp_path)
    assert printed(capsys) == "There is nothing to delete."
    write_patients(tmp_path, withdrawn=True)
    run(project)
    before = snapshot(project.output)
    clean(tmp_path)
    assert 'The pinned tokenizer "t" was learned from data that has since' in printed(capsys)
    assert snapshot(project.output) == before


@pytest.mark.slow
def test_a_pinned_tokenizer_that_is_renamed_stays_until_the_user_lets_it_go(tmp_path, capsys):
    for pinned in (False, True):  # the pin is set on a tokenizer that is up to date
        run(write_project(tmp_path, tokenizers={"t": {"train_on": ["a"], "pinned": pinned}}))
    before = snapshot(tmp_path / "out/tokenizers/t")
    run(write_project(tmp_path, tokenizers={"renamed": {"train_on": ["a"]}}))
    clean(tmp_path)
    said = printed(capsys)
    assert '"t" is no longer in the project file' in said
    assert "Check them" not in said
    assert snapshot(tmp_path / "out/tokenizers/t") == before
    assert not (tmp_path / "out/timelines/a@t").exists()
    (tmp_path / "out/kept_tokenizers/t/.pinned").unlink()
    clean(tmp_path)
    assert not list(tmp_path.glob("out/*/t"))


def test_a_kept_tokenizer_stays_while_frozen_names_it(tmp_path, capsys):
    run(write_project(tmp_path))
    write_dataset(tmp_path / "data/a", code="LAB//other")
    run(write_project(tmp_path))
    (old,) = (p for p in tmp_path.glob("out/kept_*/a/*/*.yaml") if p.parent.name != "current")
    write_project(tmp_path, tokenizers={"old": {"frozen": str(old), "apply_to": ["a"]}})
    clean(tmp_path)
    assert 'The tokenizer "old" is frozen from' in printed(capsys)
    assert list(tmp_path.glob("out/kept_*/a/*/*")) == [old]


def test_a_removed_dataset_is_named_and_deleted_but_not_the_users_files(tmp_path, capsys):
    run(write_project(tmp_path, datasets=("a", "b")))
    mine = [tmp_path / "out/timelines/b@b/code_map_draft.csv", tmp_path / "out/datasets/b/my.txt"]
    for path in mine:
        path.write_text("mine")
    project = write_project(tmp_path)
    status(tmp_path)
    assert "no longer in tokenloom.yaml: meds[b]" in printed(capsys)
    clean(tmp_path)
    assert "my.txt" in printed(capsys)
    left = {*tmp_path.glob("out/*/b/**/*"), *tmp_path.glob("out/*/b@b/**/*")}
    assert left == set(mine)
    assert not (tmp_path / "out/exports/b@b").exists()
    assert stale(project) == {}


def test_clean_removes_the_lock_and_folder_that_a_stopped_clean_left(tmp_path):
    run(write_project(tmp_path))
    (left := tmp_path / "out/datasets/b").mkdir()
    (left / ".meds.lock").touch()
    clean(tmp_path)
    assert not left.exists()


@posix
def test_a_removed_output_that_is_now_a_source_stays(tmp_path):
    run(write_project(tmp_path, datasets=("a", "b")))
    write_project(tmp_path)
    (source := tmp_path / "data/a/meds.parquet").unlink()
    source.symlink_to(tmp_path / "out/datasets/b/meds.parquet")
    clean(tmp_path)
    assert source.exists()
    assert not (tmp_path / "out/datasets/b/subject_splits.parquet").exists()


def test_clean_gives_way_to_a_run_and_to_a_steps_lock(tmp_path):
    run(write_project(tmp_path, datasets=("a", "b")))
    write_project(tmp_path)
    for busy in (using_instance(tmp_path), FileLock(tmp_path / "out/datasets/b/.meds.lock")):
        with busy, pytest.raises(TokenloomError, match="is in use"):
            clean(tmp_path)
        assert (tmp_path / "out/datasets/b/meds.parquet").exists()


@posix
def test_a_query_spills_to_a_private_folder_which_the_next_command_clears(tmp_path):
    run(project := write_project(tmp_path))
    query = "SELECT current_setting('temp_directory')"
    spill = Path(project.sql(query).item())
    assert spill.parent == project.output
    assert not spill.exists()
    for command in (lambda: project.sql(query), lambda: run(project)):
        shutil.copytree(tmp_path / "data/a", spill)
        command()
        assert not spill.exists()


@posix
@pytest.mark.parametrize(
    ("folder", "file", "expected"),
    [(0o755, 0o644, 0o755), (0o700, 0o644, 0o700), (0o755, 0o600, 0o700), (0o750, 0o640, 0o750)],
)
def test_a_new_folder_is_no_more_open_than_its_sources(tmp_path, folder, file, expected):
    umask = os.umask(0o022)
    try:
        project = write_project(tmp_path)
        (events := tmp_path / "data/a/meds.parquet").chmod(file)
        events.parent.chmod(folder)
        made = [project.output, tmp_path / "other"]
        project._pipeline.create_folder(project.output)
        with Job(tmp_path / "other", lambda: [events]).run(Compute.within()):
            pass
    finally:
        os.umask(umask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in made} == {expected}
