"""Folders that several jobs share, and commits that cannot simply be completed."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.events.tiny import contents
from tests.project import hospitals
from tokenloom import Project
from tokenloom.io.publishing import RECORD_FILE, finish_commit, publish
from tokenloom.support.errors import ClusterError, TokenloomError
from tokenloom.support.scratch import scratch_folder

pytestmark = pytest.mark.slow


def write(folder, text, retire=()):
    with publish(folder) as staging:
        for name in "ab":
            staging.path(name).write_text(text)
        staging.retire(*retire)


def abandon(folder, key):
    with pytest.raises(KeyboardInterrupt), scratch_folder(folder, key) as scratch:
        raise KeyboardInterrupt
    return scratch


@pytest.fixture
def cut_short(tmp_path, monkeypatch):
    """A commit whose record is written, and none of whose files could move."""
    write(tmp_path, "old")
    (tmp_path / "report").write_text("old")
    replace = Path.replace

    def refusing(path, target):
        if path.name != RECORD_FILE:
            raise PermissionError(errno.EACCES, "Permission denied")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refusing)
        with pytest.raises(TokenloomError, match="cannot be completed"):
            write(tmp_path, "new", retire=["report"])
    return tmp_path


def test_outdated_files_leave_in_the_same_commit(cut_short):
    assert (cut_short / "report").exists()
    finish_commit(cut_short)
    assert contents(cut_short) == {"a": b"new", "b": b"new"}


def test_a_file_put_there_since_is_not_overwritten(cut_short):
    (cut_short / "a").write_text("the user's")
    with pytest.raises(TokenloomError, match="a has been changed since"):
        finish_commit(cut_short)
    assert (cut_short / "a").read_text() == "the user's"
    (cut_short / RECORD_FILE).unlink()
    write(cut_short, "newer", retire=["report"])
    assert contents(cut_short) == {"a": b"newer", "b": b"newer"}


@pytest.mark.parametrize(
    "change", [{"format_version": 2}, {"staged": ".."}, {"old": {"../a": None}}, {"new": 1}, None]
)
def test_a_bad_record_is_refused(cut_short, change):
    record = cut_short / RECORD_FILE
    record.write_text(json.dumps(json.loads(record.read_text()) | change) if change else "")
    cause = "has format version 2" if change == {"format_version": 2} else "record is damaged"
    with pytest.raises(TokenloomError, match=cause):
        finish_commit(cut_short)
    assert (cut_short / "a").read_text() == "old"


def test_publishers_of_one_folder_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            list(pool.map(lambda text: write(tmp_path, text), "wxyz"))
            found = contents(tmp_path)
            assert found == dict.fromkeys("ab", found["a"])


def test_identical_jobs_take_turns(tmp_path):
    def job(_):
        with scratch_folder(tmp_path, "same") as scratch, (scratch / "mine").open("x") as file:
            os.fsync(file.fileno())
            return (scratch / "mine").exists()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(job, range(40)))
    assert not contents(tmp_path)


def test_only_this_jobs_abandoned_scratch_is_cleared(tmp_path):
    other_job, outdated = abandon(tmp_path, "lookup.1"), abandon(tmp_path, "bins.1")
    with scratch_folder(tmp_path, "bins.2") as live, scratch_folder(tmp_path, "bins.3"):
        write(tmp_path, "new")
        assert (other_job.exists(), outdated.exists(), live.exists()) == (True, False, True)


def test_a_run_with_nothing_to_build_clears_what_was_left(tmp_path):
    hospitals.write_project(tmp_path)
    project = Project.load(tmp_path)
    project.run()
    step = project._pipeline.steps[0]
    scratch = abandon(step.folder, f"{step.name}.1")
    project.run()
    assert not scratch.exists()


def test_finished_shards_outlive_a_lost_cluster(tmp_path):
    with pytest.raises(ClusterError), scratch_folder(tmp_path, "job") as folder:
        (folder / "shard").touch()
        raise ClusterError("lost")
    with scratch_folder(tmp_path, "job") as folder:
        assert (folder / "shard").exists()
