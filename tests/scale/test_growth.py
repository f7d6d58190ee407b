"""Costs that must not grow faster than the data. They are counted here, and timed in benchmarks."""

import tracemalloc

import pyarrow.parquet as pq

from benchmarks.growth import write_events
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.support.compute import Compute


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
