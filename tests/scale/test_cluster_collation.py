import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.scale.clusters import loopback
from tests.sources.raw_tables import LABS, Collation, day
from tokenloom import TokenloomError
from tokenloom.support.cluster import open_cluster
from tokenloom.support.compute import Compute

pytestmark = pytest.mark.slow

SMALL_TASKS = Compute(rows_per_task=1000)
ENTRIES = [
    LABS | {"numeric_value": "value", "filter_expr": 'pl.col("value") > 1'},
    LABS | {"table": "notes", "numeric_value": "value", "reference_key": "id"},
    LABS | {"table": "notes", "agg_expr": ['pl.col("at").min()'], "key": ["id", "test"]},
    LABS | {"filter_expr": 'pl.col("value") == pl.col("value").max().over("id")'},
    {"table": "REFERENCE", "prefix": "P", "code": "patient", "time": "admitted"},
]


@pytest.fixture(scope="module")
def address():
    with loopback(1) as cluster:  # another process, with its own working folder
        yield cluster.scheduler_address


def write_tables(raw, last_line=""):
    random = np.random.default_rng(0)
    spans = {"id": (1, 5), "test": (0, 9), "value": (0, 5)}  # subject 4 is not in the reference
    rows = pl.DataFrame({name: random.integers(*span, 3000) for name, span in spans.items()})
    raw.mkdir(parents=True)
    rows.with_columns(at=day(3)).write_parquet(raw / "labs.parquet", row_group_size=700)
    text = rows.with_columns(value=pl.format("{},5", "value"), at=pl.lit("20/01/2020 08:00"))
    (raw / "notes.csv.gz").write_bytes(gzip.compress((text.write_csv() + last_line).encode()))


@pytest.mark.parametrize("drop_duplicates", [False, True])
def test_a_cluster_gives_the_same_events_and_report(
    address, tmp_path, monkeypatch, drop_duplicates
):
    monkeypatch.chdir(tmp_path)
    write_tables(tmp_path / "raw")
    alone = Collation(Path(), {}, ENTRIES, drop_duplicate_events=drop_duplicates)
    with open_cluster(address) as cluster:
        compute = replace(SMALL_TASKS, cluster=cluster)
        spread = Collation(Path(), {}, ENTRIES, compute, drop_duplicate_events=drop_duplicates)
    assert cluster.used
    assert_frame_equal(spread.events, alone.events, check_row_order=False)
    assert [each.as_json() for each in spread.report.entries] == [
        each.as_json() for each in alone.report.entries
    ]
    assert spread.report.notices == alone.report.notices
    assert "subject_not_in_reference" in {notice.kind for notice in spread.report.notices}
    assert all(each.kept for each in spread.report.entries)
    assert not list(spread.out.glob(".*"))


def test_a_bad_row_on_a_worker_is_named(address, tmp_path):
    write_tables(tmp_path / "raw", last_line='1,1,"1,5",soon\n')
    cause = r'notes.csv.gz, row 3002, column "at": this cannot be read as a time'
    with open_cluster(address) as cluster, pytest.raises(TokenloomError, match=cause):
        Collation(tmp_path, {}, ENTRIES, replace(SMALL_TASKS, cluster=cluster))
