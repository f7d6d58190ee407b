"""The simulated tables as a collated dataset, in which a subject is a stay."""

from pathlib import Path

import polars as pl

from tokenloom.collated.dataset import EVENTS_FILE, SPLITS_FILE
from tokenloom.demo.simulate import Tables
from tokenloom.support.publishing import publish


def write_collated(tables: Tables, folder: Path) -> None:
    """Write whichever of the two files is missing. One that is there may be the user's."""
    with publish(folder) as staging:
        for name, collate in ((EVENTS_FILE, events), (SPLITS_FILE, splits)):
            if not (folder / name).exists():
                with staging.path(name).open("wb") as file:
                    collate(tables).write_parquet(file)


def events(tables: Tables) -> pl.DataFrame:
    infusions = tables.medications.filter("infusion")
    single_doses = tables.medications.filter(~pl.col("infusion"))
    parts = [
        _events(tables.stays, pl.lit("AGE//years"), time="admitted_at", value="age"),
        _events(tables.stays, pl.format("SEX//{}", "sex"), time="admitted_at"),
        _events(tables.stays, pl.format("ADMN//{}", "admission_type"), time="admitted_at"),
        _events(tables.transfers, pl.format("XFR-IN//{}", "location")),
        _events(infusions, pl.format("MED-CTS//{}", "name"), value="dose"),
        _events(single_doses, pl.format("MED-INT//{}", "name")),
        _events(tables.labs, pl.format("LAB-RES//{}", "name"), value="value"),
        _events(tables.vitals, pl.format("VTL//{}", "name"), value="value"),
        _events(tables.stays, pl.format("DSCG//{}", "outcome"), time="discharged_at"),
    ]
    return pl.concat(parts).sort("subject_id", "time", maintain_order=True)


def splits(tables: Tables) -> pl.DataFrame:
    """70% train, 10% tuning, 20% held out. By patient, so that nobody is on both sides."""
    tenth = pl.col("patient_id") % 10
    return tables.stays.select(
        subject_id="stay_id",
        split=tenth.replace_strict({7: "tuning", 8: "held_out", 9: "held_out"}, default="train"),
        start_time="admitted_at",
        end_time="discharged_at",
    )


def _events(
    table: pl.DataFrame, code: pl.Expr, time: str = "time", value: str | None = None
) -> pl.DataFrame:
    return table.select(
        subject_id="stay_id",
        time=time,
        code=code,
        numeric_value=(pl.col(value) if value else pl.lit(None)).cast(pl.Float32),
        text_value=pl.lit(None, pl.String),
    )
