"""What the tests of the presets `mimic_iv` and `omop` share."""

import re

import polars as pl
import pytest

from tests.sources.test_meds_export import check_standard
from tests.sources.test_presets import collate, under
from tokenloom.sources.meds.exporting import export_folder
from tokenloom.support.compute import Compute


def collate_tables(preset, folder, tables, *overrides):
    for name, text in tables.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.csv").write_text(text)
    return collate(preset, folder, folder / "out", *overrides)


def rows_of(made, prefix):
    """The time, code, number and text of each event under `prefix`."""
    events = under(made.events, prefix).sort("time", "code")
    time = pl.col("time").dt.strftime("%F %T")
    return events.select(time, "code", "numeric_value", "text_value").rows()


def warnings_of(made):
    return [notice.message for notice in made.report.notices if notice.needs_action]


def described(folder):
    rows = pl.read_parquet(folder / "code_descriptions.parquet").rows()
    return {code: (description, parents or []) for code, description, parents in rows}


def check_accounting(made, raw):
    """Each entry read all of its table, and kept, merged or dropped every row."""
    for ledger in made.report.entries:
        assert ledger.read == ledger.kept + ledger.merged + ledger.dropped.total()
        table = re.search(r"(\w+)\)$", ledger.name)[1]
        rows = made.splits.height if table == "REFERENCE" else len(raw.table(table))
        assert ledger.read == rows, ledger.name
    assert sum(ledger.kept for ledger in made.report.entries) == made.events.height


def check_export(made, folder, target):
    """The export passes the MEDS schemas, and has every event, description and parent."""
    export_folder(folder, target, Compute())
    check_standard(target)
    assert pl.read_parquet(target / "data/*/*.parquet").height == made.events.height
    rows = pl.read_parquet(target / "metadata/codes.parquet").rows()
    exported = {code: (description, parents or []) for code, description, parents in rows}
    assert described(folder).items() <= exported.items()


def check_totals(events, raw, subject, expected):
    """Compare each subject's counts, and sums of times and values, with those of SQL.

    `expected` maps a pattern for the start of a code to SQL for its time, value and rows.
    The first that fits takes an event, and none may be left.
    """
    totals = """
        SELECT {}::TEXT AS id, count(*), sum(epoch_us(({})::TIMESTAMP)), count({value}),
            sum(({value})::FLOAT)
        FROM {} GROUP BY 1 ORDER BY 1"""
    events = events.with_columns(pl.col("time").dt.replace_time_zone(None))
    for start, (time, value, rows) in expected.items():
        is_own = pl.col("code").str.contains(f"^{start}(//|$)")
        raw.register("ours", events.filter(is_own))
        ours = raw.sql(
            totals.format("subject_id", "time", "ours", value="numeric_value")
        ).fetchall()
        theirs = raw.sql(totals.format(subject, time, rows, value=value)).fetchall()
        assert theirs, start
        assert [row[:4] for row in ours] == [row[:4] for row in theirs], start
        assert [row[4] for row in ours] == pytest.approx([row[4] for row in theirs]), start
        events = events.filter(~is_own)
    assert events["code"].unique().to_list() == []
