"""The steps of a run share one reading of each dataset, and give what they would give alone."""

import os
import shutil
import stat
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.project.hospitals import build, write_project
from tokenloom.events.engine.reading import shared_reading
from tokenloom.io.collated import EventsFile
from tokenloom.io.publishing import published_path
from tokenloom.project.runner import RunObserver, run_pipeline
from tokenloom.support.compute import MIN_MEMORY, Compute
from tokenloom.support.run_cache import RunCache, file_identity

EVENTS = 600
TOKENIZERS = {
    "plain": {"train_on": "a"},
    "timed": {"train_on": "a", "config": {"insert_spacers": True, "insert_clocks": True}},
    "mixed": {"train_on": "a", "config": {"shuffle_rows": True, "value_ranges": {"HR": [0, 1]}}},
    "pooled": {"train_on": ["a", "b"], "config": {"n_bins": 3}},
}
IN_MEMORY = Compute(threads=2, rows_per_task=100, memory=4 * MIN_MEMORY)
ON_DISK = Compute(threads=2, rows_per_task=100, memory=MIN_MEMORY)
# Room for a reading in memory, but not for all that a step makes of it.
BETWEEN = Compute(threads=2, rows_per_task=100, memory=550_000_000 + 70 * EVENTS)


def write_events(folder, seed):
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    minutes = random.integers(0, 3000, EVENTS).tolist()
    events = {
        "subject_id": [f"{seed}-{n}" for n in random.integers(0, 21, EVENTS)],
        "time": [datetime(2020, 1, 1) + timedelta(minutes=each) for each in minutes],
        "code": random.choice(["HR", "RR", f"LAB//{seed}"], EVENTS),
        "numeric_value": random.normal(size=EVENTS).astype(np.float32),
    }
    pl.DataFrame(events).write_parquet(folder / "meds.parquet", row_group_size=50)
    splits = {"subject_id": [f"{seed}-{n}" for n in range(20)], "split": ["train", "held_out"] * 10}
    pl.DataFrame(splits).write_parquet(folder / "subject_splits.parquet")


@pytest.fixture
def project(tmp_path):
    write_events(tmp_path / "data/a", 1)
    write_events(tmp_path / "data/b", 2)
    return write_project(tmp_path, ["a", "b"], tokenizers=TOKENIZERS)


@pytest.fixture
def decoded(monkeypatch):
    """The rows that were decoded, by the dataset's name."""
    rows, read = Counter(), EventsFile.read

    def counting(self, *arguments):
        for table in read(self, *arguments):
            rows[published_path(self.path).parent.name] += len(table)
            yield table

    monkeypatch.setattr(EventsFile, "read", counting)
    return rows


def results(project):
    wanted = [p for p in project.output.rglob("[!.]*") if p.suffix in (".parquet", ".safetensors")]
    return {
        p: pl.read_parquet(p).rows() if p.suffix == ".parquet" else p.read_bytes() for p in wanted
    }


def hidden(project):
    return list(project.output.glob(".tokenloom-work-*"))


@pytest.mark.slow
@pytest.mark.parametrize("compute", [IN_MEMORY, ON_DISK, BETWEEN], ids=["memory", "disk", "both"])
def test_a_run_decodes_each_event_once_and_equals_steps_built_alone(project, decoded, compute):
    run_pipeline(project._pipeline, compute=compute)
    assert decoded == {"a": EVENTS, "b": EVENTS}
    assert hidden(project) == []
    together = results(project)
    shutil.rmtree(project.output)
    build(project)
    assert str(results(project)) == str(together)


class Stopping(RunObserver):
    def before(self, step):
        if step.name == "lookup":
            raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize(("deleted", "again"), [(False, 0), (True, 2 * EVENTS)])
def test_a_stopped_run_s_reading_is_private_reused_and_safe_to_delete(
    project, decoded, deleted, again
):
    with pytest.raises(KeyboardInterrupt):
        run_pipeline(project._pipeline, Stopping(), compute=ON_DISK)
    [folder] = hidden(project)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    if deleted:
        shutil.rmtree(folder)
    decoded.clear()
    run_pipeline(project._pipeline, compute=ON_DISK)
    assert (decoded.total(), hidden(project)) == (again, [])


@pytest.mark.slow
def test_events_that_are_replaced_are_read_again(project):
    with pytest.raises(KeyboardInterrupt):
        run_pipeline(project._pipeline, Stopping(), compute=ON_DISK)
    path = project.folder / "data/a/meds.parquet"
    pl.read_parquet(path).with_columns(code=pl.lit("NEW")).write_parquet(path, row_group_size=50)
    run_pipeline(project._pipeline, compute=ON_DISK)
    words = pl.read_parquet(project.output / "tokenizers/plain/lookup.parquet")["word"]
    assert {word.partition("_")[0] for word in words} == {"UNK", "BOS", "EOS", "NEW"}


@pytest.mark.slow
def test_two_datasets_are_told_apart_where_their_files_have_one_number_and_time(
    tmp_path, monkeypatch
):
    """Some network drives number every file 0, and keep times in whole seconds."""
    project, real = write_project(tmp_path, ["a", "b"]), Path.stat

    def coarse(path, **options):
        found = real(path, **options)
        if path.name != "meds.parquet":
            return found
        times = {"st_mtime_ns": 0, "st_ctime_ns": 0}
        return os.stat_result((found.st_mode, 0, *found[2:]), times)

    monkeypatch.setattr(Path, "stat", coarse)
    run_pipeline(project._pipeline, compute=IN_MEMORY)
    words = pl.read_parquet(project.output / "tokenizers/b/lookup.parquet")["word"]
    assert {word.partition("_")[0] for word in words} == {"UNK", "BOS", "EOS", "LAB//b"}


def test_a_file_that_is_overwritten_with_its_old_size_and_time_has_a_new_identity(tmp_path):
    (path := tmp_path / "stays.csv").write_text("id\n1")
    before, identity = path.stat(), file_identity(path)
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the system's clock moves in ticks
        path.write_text("id\n2")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file_identity(path) != identity


def test_the_reading_of_a_replaced_file_gives_up_its_room(tmp_path):
    """A code map replaces the copy of a dataset's events that has just been read."""
    write_events(tmp_path / "a", 1)
    path, cache = tmp_path / "a/meds.parquet", RunCache(tmp_path, room=10**6)
    shared_reading(EventsFile(path), Compute(cache=cache))
    held = cache.held
    pl.read_parquet(path).head(5).write_parquet(path)
    reading = shared_reading(EventsFile(path), Compute(cache=cache))
    assert sum(len(chunk["times"]) for chunk in reading.chunks) == 5
    assert 0 < cache.held < held


def test_the_cache_keeps_to_its_room_and_two_runs_take_two_folders(tmp_path):
    first, second = RunCache(tmp_path, room=10), RunCache(tmp_path, room=10)
    first.put("small", 1, size=6)
    first.put("too much", 2, size=6)
    assert (first.get("small"), first.get("too much"), first.held) == (1, None, 6)
    assert first.folder() != second.folder()
    first.close(keep_files=False)
    assert second.folder().is_dir()
    second.close(keep_files=False)
    assert list(tmp_path.iterdir()) == []
