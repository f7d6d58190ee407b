"""The steps of a run share one reading of each dataset, and give what they would give alone."""

import shutil
import stat
from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tests.project.hospitals import build, write_project
from tokenloom.io.collated import EventsFile
from tokenloom.project.runner import RunObserver, run_pipeline
from tokenloom.support.compute import MIN_MEMORY, Compute
from tokenloom.support.run_cache import RunCache

EVENTS = 600
TOKENIZERS = {
    "plain": {"train_on": "a"},
    "timed": {"train_on": "a", "config": {"insert_spacers": True, "insert_clocks": True}},
    "mixed": {"train_on": "a", "config": {"shuffle_rows": True, "value_ranges": {"HR": [0, 1]}}},
    "pooled": {"train_on": ["a", "b"], "config": {"n_bins": 3}},
}
IN_MEMORY = Compute(threads=2, rows_per_task=100, memory=4 * MIN_MEMORY)
ON_DISK = Compute(threads=2, rows_per_task=100, memory=MIN_MEMORY)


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
            rows[self.path.parent.name] += len(table)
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
@pytest.mark.parametrize("compute", [IN_MEMORY, ON_DISK], ids=["in memory", "on disk"])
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
