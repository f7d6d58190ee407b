import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from tests.project.hospitals import build, snapshot, stale, write_dataset, write_project
from tokenloom import Project, TokenloomError
from tokenloom.project.runner import build_step
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomWarning

THREE_BINS = {"a": {"train_on": ["a"], "config": {"n_bins": 3}}}


@pytest.fixture
def project(tmp_path):
    built = write_project(tmp_path / "it's [a] été")
    build(built)
    return built


def test_an_unchanged_project_reads_and_writes_no_data(project, monkeypatch):
    before = snapshot(project.output)
    monkeypatch.setattr(
        "tokenloom.project.manifest.hash_file", lambda path: pytest.fail(f"read {path}")
    )
    assert build(project) == []
    assert snapshot(project.output) == before


def test_moving_the_project_or_touching_a_source_leaves_it_fresh(project, tmp_path):
    moved = shutil.move(project.folder, tmp_path / "moved", copy_function=shutil.copyfile)
    (moved / "data/a/meds.parquet").touch()
    assert stale(Project.load(moved)) == {}


def test_new_events_rebuild_only_what_depends_on_them(tmp_path):
    project = write_project(tmp_path, ["a", "b"])
    build(project)
    source = tmp_path / "data/b/meds.parquet"
    old = source.stat()
    write_dataset(source.parent, code="LAB//c")
    os.utime(source, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert source.stat().st_size == old.st_size
    assert stale(project)["meds[b]"] == ["source events changed"]
    assert build(project) == [
        "meds[b]",
        "bins[b]",
        "lookup[b]",
        "tokens_times[b@b]",
        "transfer_report[b@b]",
        "training_export[b@b]",
    ]


def test_a_changed_setting_is_given_as_the_reason(project):
    assert stale(write_project(project.folder, tokenizers=THREE_BINS)) == {
        "bins[a]": ["settings changed"],
        "lookup[a]": ["settings changed", "bins[a] changed"],
        "tokens_times[a@a]": ["lookup[a] changed"],
        "transfer_report[a@a]": ["lookup[a] changed", "tokens_times[a@a] changed"],
        "training_export[a@a]": ["lookup[a] changed", "tokens_times[a@a] changed"],
    }


def test_a_step_refuses_an_upstream_that_is_missing_or_stale(tmp_path):
    project = write_project(tmp_path)
    with pytest.raises(TokenloomError, match=r"needs meds\[a\].*not been built"):
        build(project, "tokens_times")
    build(project)
    with pytest.raises(TokenloomError, match=r"needs lookup\[a\].*settings changed"):
        build(write_project(tmp_path, tokenizers=THREE_BINS), "tokens_times")


def test_a_file_that_its_manifest_does_not_record_is_refused_and_rebuilt(project):
    (project.output / "timelines/a@a/tokens_times.parquet").write_bytes(b"other")
    with pytest.raises(TokenloomError, match="not the file that its manifest records"):
        project.timelines("a")
    assert build(project) == ["tokens_times[a@a]"]
    assert project.timelines("a").collect()["subject_id"].to_list() == ["p1", "p2"]


def test_old_timelines_are_never_read_with_a_new_lookup(project):
    changed = write_project(project.folder, tokenizers=THREE_BINS)
    assert changed.sql("SELECT count(*) FROM tokens").item() == 7
    build(changed, "bins", "lookup")
    with pytest.raises(TokenloomError, match=r"made with another lookup\[a\]"):
        changed.timelines("a")
    with pytest.warns(TokenloomWarning, match="left out of the views"):
        assert changed.sql("SELECT count(*) FROM tokens").item() == 0


@pytest.mark.parametrize("spoil", [os.remove, lambda path: path.write_bytes(b"PAR1")])
def test_a_broken_source_is_named_and_changes_no_output(project, spoil):
    before = snapshot(project.output)
    source = project.folder / "data/a/meds.parquet"
    spoil(source)
    with pytest.raises(TokenloomError) as raised:
        build(project)
    assert str(source) in raised.value.shareable
    assert snapshot(project.output) == before
    assert project.events("a").collect().height == 3


def test_an_error_in_a_later_step_does_not_blame_the_stored_copy(project):
    write_dataset(project.folder / "data/a", splits=[("p1", "tuning"), ("p9", "train")])
    with pytest.raises(TokenloomError) as raised:
        build(project)
    assert str(project.folder / "data/a") in raised.value.shareable
    assert str(project.output) not in raised.value.shareable


def test_a_source_that_changes_during_the_build_publishes_nothing(tmp_path):
    project = write_project(tmp_path)
    step = project._pipeline.step("meds", "a")

    def interfered_with(staging, compute):
        made = step.build(staging, compute)
        write_dataset(tmp_path / "data/a", code="LAB//longer")
        return made

    with pytest.raises(TokenloomError, match="changed while it was being built"):
        build_step(replace(step, build=interfered_with), project._pipeline.hashes, Compute.within())
    assert snapshot(project.output) == {}


def test_two_runs_at_once_build_each_step_once(tmp_path):
    project = write_project(tmp_path)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(build, [project, Project.load(tmp_path)])
    assert sorted(first + second) == sorted(step.label for step in project._pipeline.steps)


def test_a_damaged_manifest_is_rebuilt_and_a_newer_one_is_refused(project):
    path = project._pipeline.step("tokens_times", "a@a").manifest_path
    path.write_text("{")
    assert build(project) == ["tokens_times[a@a]"]
    path.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(TokenloomError, match="Upgrade Tokenloom"):
        build(project)


def test_events_are_stored_under_the_standard_column_names(project):
    source = project.folder / "data/a/meds.parquet"
    clean = project.timelines("a").collect()
    table = pq.read_table(source)
    pq.write_table(table.rename_columns([name.upper() for name in table.column_names]), source)
    build(project)
    assert project.events("a").collect().to_dicts() == table.to_pylist()
    assert project.timelines("a").collect().equals(clean)


def test_a_pooled_tokenizer_knows_the_words_of_each_dataset(tmp_path):
    project = write_project(tmp_path, ["a", "b"], tokenizers={"t": {"train_on": ["a", "b"]}})
    build(project)
    tokenizer = project.tokenizer("t")
    assert "LAB//a_Q9" in tokenizer
    assert "LAB//b_Q9" in tokenizer


@pytest.mark.slow
def test_reading_a_project_does_not_import_dagster(project):
    code = (
        "import sys; from tokenloom import Project; "
        "assert not Project.load(sys.argv[1]).run().built; assert 'dagster' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, project.folder], check=True)
