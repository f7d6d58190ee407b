"""Clinical notes about the simulated stays, each written from what was charted by its time."""

from datetime import timedelta
from random import Random

import polars as pl

from tokenloom.demo.simulate import Tables
from tokenloom.demo.wording import Chart, write_note

# By then the first vitals and labs are in, and no stay has ended.
FIRST_NOTE = timedelta(hours=3)


def write_notes(tables: Tables, seed: int) -> pl.DataFrame:
    """A note on admission, one every 24 hours, and one at discharge."""
    due = _due(tables.stays)
    latest = _latest(due, pl.concat([tables.vitals, tables.labs]))
    given = _given_in_the_last_day(due, tables.medications)
    units = due.join_asof(
        tables.transfers.sort("time"),
        left_on="written_at",
        right_on="time",
        by="stay_id",
        check_sortedness=False,
    )
    texts = [
        write_note(
            Chart(
                day=note["day"],
                age=note["age"],
                sex=note["sex"],
                planned=note["admission_type"] == "elective",
                in_icu=note["location"] == "icu",
                readings=latest.get(note["id"], {}),
                drugs=given.get(note["id"], []),
                outcome=note["outcome"],
            ),
            # A stream of chance for each, so that no note depends on how many others there are.
            of_stay=Random(f"{seed} {note['stay_id']}"),
            of_note=Random(f"{seed} {note['id']}"),
        )
        for note in units.iter_rows(named=True)
    ]
    return units.select("id", "stay_id", "written_at", text=pl.Series(texts)).sort("id")


def _due(stays: pl.DataFrame) -> pl.DataFrame:
    rounds = pl.datetime_ranges(
        pl.col("admitted_at") + FIRST_NOTE, "discharged_at", "24h", closed="left"
    )
    during = stays.with_columns(written_at=rounds, outcome=pl.lit(None, pl.String))
    at_the_end = stays.with_columns(written_at="discharged_at")
    number = pl.int_range(1, pl.len() + 1).over("stay_id").cast(pl.String).str.zfill(2)
    return (
        pl.concat([during.explode("written_at"), at_the_end])
        .sort("written_at", "stay_id")
        .with_columns(
            id=pl.col("stay_id") + "-" + number,
            day=(pl.col("written_at") - pl.col("admitted_at")).dt.total_hours() // 24,
        )
    )


def _charted(due: pl.DataFrame, rows: pl.DataFrame, within: timedelta) -> pl.DataFrame:
    recent = pl.col("time").is_between(pl.col("written_at") - within, pl.col("written_at"))
    notes = due.select("id", "stay_id", "written_at")
    return notes.join(rows, on="stay_id").filter(recent).sort("time", "name")


def _latest(due: pl.DataFrame, readings: pl.DataFrame) -> dict[str, dict[str, float]]:
    charted = _charted(due, readings, timedelta(hours=26)).group_by("id").agg("name", "value")
    return {note: dict(zip(names, values, strict=True)) for note, names, values in charted.rows()}


def _given_in_the_last_day(due: pl.DataFrame, doses: pl.DataFrame) -> dict[str, list[str]]:
    charted = _charted(due, doses, timedelta(hours=24))
    return dict(charted.group_by("id").agg(pl.col("name").unique().sort()).iter_rows())
