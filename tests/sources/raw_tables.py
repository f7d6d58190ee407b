"""Raw tables written in place, and collated."""

from datetime import UTC, datetime

import polars as pl

from tokenloom.sources.collating.jobs import collate_folder
from tokenloom.sources.config import load_collation
from tokenloom.support.compute import Compute

STAYS = """id,patient,admitted,discharged
1,p,2020-01-02 00:00,2020-01-04 00:00
2,p,2020-01-10 00:00,2020-01-12 00:00
3,q,2020-01-20 00:00,2020-01-21 00:00
"""
REFERENCE = {"table": "stays", "start_time": "admitted", "end_time": "discharged"}
LABS = {"table": "labs", "prefix": "L", "code": "test", "time": "at"}


def day(number, hour=0, minute=0, second=0):
    return datetime(2020, 1, number, hour, minute, second, tzinfo=UTC)


class Collation:
    def __init__(self, folder, tables, entries, compute=None, **settings):
        raw, self.out = folder / "raw", folder / "out"
        raw.mkdir(exist_ok=True, parents=True)
        for name, table in {"stays": STAYS, **tables}.items():
            if isinstance(table, str):
                (raw / f"{name}.csv").write_text(table, "utf-8")
            else:
                table.write_parquet(raw / f"{name}.parquet")
        config = {"subject_id": "id", "reference": REFERENCE, "entries": entries, **settings}
        self.report = collate_folder(load_collation(config), raw, self.out, compute or Compute())
        self.totals = self.report.totals
        self.events = pl.read_parquet(self.out / "meds.parquet")
        self.splits = pl.read_parquet(self.out / "subject_splits.parquet")

    def rows(self, *columns):
        return self.events.select(columns).sort(columns).rows()
