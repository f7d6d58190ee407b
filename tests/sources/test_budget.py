import tempfile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sources.raw_tables import LABS, REFERENCE, Collation, day
from tokenloom import TokenloomError
from tokenloom.io.spill import SpillStore
from tokenloom.sources.budget import KeyBuckets, size_of
from tokenloom.sources.meds.exporting import export_folder
from tokenloom.sources.meds.importing import import_folder
from tokenloom.support.compute import Compute

TINY = Compute(threads=1, memory=2_000_000)
LAST = {"agg_expr": ['pl.col("at").last()', 'pl.col("value").last()'], "key": ["id", "test"]}


def labs(rows, tests):
    random = np.random.default_rng(0)
    columns = {"id": (1, 4), "test": (0, tests), "value": (0, 3)}
    drawn = {name: random.integers(*span, rows) for name, span in columns.items()}
    return {"labs": pl.DataFrame(drawn).with_columns(at=day(3))}


def test_a_tiny_budget_gives_the_same_rows_in_the_same_order(tmp_path):
    entries = [LABS | {"numeric_value": "value"}, LABS | LAST | {"text_value": "value"}]
    roomy, tight = (
        Collation(tmp_path / name, labs(3000, 500), entries, compute, drop_duplicate_events=True)
        for name, compute in (("roomy", Compute()), ("tight", TINY))
    )
    assert_frame_equal(roomy.events, tight.events)
    assert roomy.totals == tight.totals
    assert roomy.totals.dropped["duplicate"] > 0


def test_large_buckets_are_split_and_keep_their_order(tmp_path):
    rows = pl.DataFrame({"key": np.random.default_rng(0).integers(0, 5000, 20_000)})
    rows = rows.with_columns(wide=pl.col("key").cast(pl.Int128))
    drained = []
    for compute in (Compute(), Compute(memory=100_000)):
        buckets = KeyBuckets("labs", ["key"], SpillStore(tmp_path), compute)
        buckets.add(rows.with_row_index())
        drained.append(list(buckets.drain()))
    [roomy], tight = drained
    assert_frame_equal(roomy, pl.concat(tight))
    assert max(map(size_of, tight)) < size_of(rows.with_row_index()) / 64
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("entry", "settings", "cause"),
    [
        (LABS | LAST, {}, "share one value of"),
        (LABS | {"filter_expr": 'pl.col("value") == pl.col("value").max().over("id")'}, {}, "over"),
        (
            LABS,
            {"reference": REFERENCE | {"table": "labs", "start_time": "at", "end_time": "at"}},
            "reference's rows",
        ),
    ],
)
def test_what_cannot_spill_is_refused_past_the_budget(tmp_path, entry, settings, cause):
    compute = Compute(threads=1, memory=8_000_000)
    with pytest.raises(TokenloomError, match=f"{cause}.*budget of 8 MB. Raise --memory"):
        Collation(tmp_path, labs(200_000, 1), [entry], compute, **settings)


def test_rows_spill_beside_the_output_and_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    seen = []

    def look(*_):
        seen.extend(path for path in tmp_path.glob("out/*/*/*") if path.is_file())

    Collation(tmp_path, labs(5000, 20), [LABS | LAST], Compute(1, look, memory=TINY.memory))
    assert seen
    assert not any(path.exists() for path in seen)


def test_meds_export_and_import_ignore_the_budget(tmp_path):
    run = Collation(tmp_path, labs(100_000, 50), [LABS | {"numeric_value": "value"}])
    export_folder(run.out, tmp_path / "roomy", Compute())
    export_folder(run.out, tmp_path / "tight", Compute.within(memory=500_000_000))
    import_folder(tmp_path / "roomy", tmp_path / "a", None, Compute())
    import_folder(tmp_path / "tight", tmp_path / "b", None, TINY)
    for name in ("meds.parquet", "subject_splits.parquet"):
        assert_frame_equal(*(pl.read_parquet(tmp_path / side / name) for side in "ab"))
