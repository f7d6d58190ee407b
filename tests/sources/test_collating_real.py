"""The command, on the shared awkward tables and on the CLIF demo beside cocoa."""

import json
import os
import subprocess
import sys
from importlib.resources import files

import polars as pl
import pytest
import yaml
from cocoa.collator import Collator
from polars.testing import assert_frame_equal

from tokenloom import TokenloomError
from tokenloom.sources.collating.jobs import collate_folder
from tokenloom.sources.config import load_collation
from tokenloom.support.compute import Compute

pytestmark = pytest.mark.slow

COCOA_CONFIG = files("cocoa.config") / "collation.yaml"
MENDED_BY = {
    "day_first": "time_format=%d/%m/%Y %H:%M",
    "latin1": "encoding=latin-1",
    "bad_time": "on_bad_time=drop",
}
READABLE = "clean bom_crlf blank_rows header_case utc_offsets semicolons title_row"


@pytest.mark.parametrize("case", [*READABLE.split(), *MENDED_BY])
def test_each_spelling_of_the_tables_gives_the_expected_events(shared, tmp_path, case):
    cases = shared / "cases" / "tables"

    def collate(*overrides):
        config = load_collation(cases / "collation.yaml", overrides)
        collate_folder(config, cases / case, tmp_path, Compute())

    if mend := MENDED_BY.get(case):
        with pytest.raises(TokenloomError, match=mend.partition("=")[0]):
            collate()
    collate(*filter(None, [mend]))
    events = pl.read_parquet(tmp_path / "meds.parquet").drop("text_value")
    expected = pl.read_csv(cases / "expected.csv", schema=events.schema)
    assert_frame_equal(events, expected, check_row_order=False)


def test_the_machines_zone_changes_nothing(shared, tmp_path):
    cases = shared / "cases" / "tables"
    for zone in ("UTC", "Asia/Tokyo"):
        flags = ["-c", cases / "collation.yaml", "-r", cases / "clean", "-p", tmp_path / zone]
        command = [sys.executable, "-m", "tokenloom", "collate", *flags]
        done = subprocess.run(
            command, env=os.environ | {"TZ": zone}, capture_output=True, text=True
        )
        assert "5 rows read + 0 added by joins = 5 events" in done.stdout
    for name in ("meds.parquet", "subject_splits.parquet", "collation_report.json"):
        assert (tmp_path / "UTC" / name).read_bytes() == (
            tmp_path / "Asia/Tokyo" / name
        ).read_bytes()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "default_timezone": "America/Chicago",
            "default_time_unit": "ms",
            "drop_duplicate_events": True,
            "max_lookback_days": 0.1,
            "max_lookahead_days": 0,
        },
    ],
)
def test_cocoas_config_gives_cocoas_events_and_splits(shared, tmp_path, changes):
    raw, config = shared / "data" / "clif_demo" / "raw", COCOA_CONFIG
    if changes:
        config = tmp_path / "changed.yaml"
        config.write_text(yaml.safe_dump(yaml.safe_load(COCOA_CONFIG.read_text()) | changes))
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    theirs.mkdir()
    Collator(str(config), raw_data_home=raw, processed_data_home=theirs).save_all()
    collate_folder(load_collation(str(config)), raw, ours, Compute())

    events = pl.read_parquet(ours / "meds.parquet")
    assert changes or len(events) == 297_060
    expected = pl.read_parquet(theirs / "meds.parquet")
    assert_frame_equal(events, expected, check_row_order=False, check_exact=True)
    assert json.loads((ours / "collation_report.json").read_text())["totals"]["events_kept"] == len(
        events
    )

    splits, their_splits = (
        pl.read_parquet(folder / "subject_splits.parquet").sort("subject_id")
        for folder in (ours, theirs)
    )
    assert_frame_equal(splits, their_splits)


def test_the_clif_tables_as_csv_give_the_same_events(shared, tmp_path):
    raw, config = shared / "data" / "clif_demo" / "raw", load_collation(str(COCOA_CONFIG))
    for table in raw.iterdir():
        pl.read_parquet(table).write_csv(tmp_path / f"{table.stem}.csv")
    for source, out in ((raw, "parquet"), (tmp_path, "csv")):
        collate_folder(config, source, tmp_path / out, Compute())
    left, right = (pl.read_parquet(tmp_path / out / "meds.parquet") for out in ("parquet", "csv"))
    assert_frame_equal(left, right, check_row_order=False)
