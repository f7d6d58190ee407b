"""Costs that must not grow faster than the data. They are counted here, and timed in benchmarks."""

import tracemalloc
from collections import Counter

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from benchmarks.growth import write_events
from tests.project.hospitals import build, stale, write_dataset, write_project
from tokenloom.cli.app import app
from tokenloom.events import tokenizer_file
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.project.manifest import FileHashes, Manifest
from tokenloom.project.runner import RunObserver, run_pipeline
from tokenloom.project.summary import RunFailedError
from tokenloom.support.compute import Compute


@pytest.fixture
def look_ups(monkeypatch):
    """The calls of the functions that look at a project's files, by name."""
    calls = Counter()

    def count(owner, name):
        real = getattr(owner, name)

        def counted(*arguments, **options):
            calls[name] += 1
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    count(FileHashes, "of")
    count(Manifest, "model_validate_json")
    count(pq, "read_table")
    count(tokenizer_file, "from_yaml")
    return calls


def pooled_project(folder, names):
    for name in names:  # p2 has no split, so that steps have warnings to compare
        write_dataset(folder / "data" / name, splits=[("p1", "train")])
    return write_project(folder, names, tokenizers={"pooled": {"train_on": list(names)}})


@pytest.mark.slow
def test_each_further_pooled_dataset_adds_the_same_look_ups(tmp_path, look_ups):
    def measure(names):
        folder, found = pooled_project(tmp_path / names, names).folder, Counter()
        for case in ("first run", "status", "idle run", "changed run"):
            if case == "changed run":
                write_dataset(folder / "data/a", code="LAB//other", splits=[("p1", "train")])
            look_ups.clear()
            result = CliRunner().invoke(app, [case.split()[-1], "--project", str(folder)])
            assert result.exit_code == 0, result.output
            found.update({(case, name): calls for name, calls in look_ups.items()})
        return found

    two, three, four = map(measure, ["ab", "abc", "abcd"])
    assert four - three == three - two
    assert four["status", "of"] > three["status", "of"]
    assert four["first run", "from_yaml"] == 1


def test_a_stored_tokenizer_is_parsed_again_only_once_it_has_changed(tmp_path):
    build(project := write_project(tmp_path), "meds", "subject_splits", "bins", "lookup")
    first = project._pipeline.stored_tokenizer("a")
    assert project._pipeline.stored_tokenizer("a") is first
    write_dataset(tmp_path / "data/a", code="LAB//new")
    build(project, "meds", "bins", "lookup")
    assert "LAB//new" in project._pipeline.stored_tokenizer("a").bins.codes


@pytest.mark.parametrize("rebuilt_meanwhile", [False, True])
def test_a_pooled_source_that_changes_during_a_run_is_not_missed(tmp_path, rebuilt_meanwhile):
    project = pooled_project(tmp_path, "ab")

    class Interfering(RunObserver):
        def after(self, step, outcome):
            if step.name == "lookup":
                write_dataset(tmp_path / "data/a", code="LAB//new")
                if rebuilt_meanwhile:  # as by a second run
                    build(project, "meds", "subject_splits", "bins", "lookup")

    if rebuilt_meanwhile:
        run_pipeline(project._pipeline, Interfering())
        assert stale(project) == {}
    else:
        with pytest.raises(RunFailedError, match=r"needs meds\[a\], which is not up to date"):
            run_pipeline(project._pipeline, Interfering())
        assert "tokens_times[b@pooled]" in stale(project)


def test_clock_tokens_that_do_not_fit_in_memory_wait_on_disk(tmp_path):
    write_events(folder := tmp_path / "data", subjects=40, events=5, codes=5, days=3650)
    settings = load_settings({"insert_clocks": True, "insert_spacers": True})

    def tokenize(memory):
        tracemalloc.start()
        try:
            tokenize_folder(folder, settings, Compute(1, rows_per_task=10_000, memory=memory))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return peak, pq.read_table(folder / "tokens_times.parquet")

    # This leaves 5 MB to spare: room for the 200 events, and not for their 876,000 clocks.
    (ample, expected), (tight, found) = tokenize(10**10), tokenize(405_000_000)
    assert found == expected
    assert tight < 5_000_000 < ample
