from datetime import timedelta

import polars as pl
import pytest

from tests.sources.test_presets import collate
from tokenloom.demo.notes import write_notes
from tokenloom.demo.project import write_demo
from tokenloom.demo.simulate import LAKESIDE, Tables, simulate


@pytest.fixture(scope="module")
def tables():
    return simulate(LAKESIDE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    write_demo(folder := tmp_path_factory.mktemp("demo"))
    return folder


@pytest.fixture(scope="module")
def notes(demo):
    return pl.read_parquet(demo / "data/lakeside_notes.parquet")


def test_each_note_lies_within_its_stay(demo, notes):
    splits = collate(demo / "lakeside.yaml", demo / "data/lakeside", demo / "out").splits
    found = notes.join(splits, left_on="stay_id", right_on="subject_id")
    assert notes.columns == ["id", "stay_id", "written_at", "text"]
    assert (len(found), found["stay_id"].n_unique()) == (len(notes), len(splits))
    assert found["written_at"].is_between(found["start_time"], found["end_time"]).all()


def test_notes_are_the_same_whatever_happens_after_them(tables, notes):
    cutoffs = tables.stays.select("stay_id", cutoff=pl.col("admitted_at") + timedelta(hours=27))

    def until_cutoff(rows, time):
        joined = rows.join(cutoffs, on="stay_id", maintain_order="left")
        return joined.filter(pl.col(time) <= pl.col("cutoff")).drop("cutoff")

    charted = {name: until_cutoff(t, "time") for name, t in vars(tables).items() if "time" in t}
    stays = tables.stays.with_columns(
        pl.col("discharged_at") + timedelta(days=3), outcome=pl.lit("expired")
    )
    rewritten = write_notes(Tables(tables.patients, stays, **charted), LAKESIDE.seed)
    earlier = until_cutoff(notes, "written_at").filter(~pl.col("text").str.starts_with("End of"))
    assert len(earlier) > 1.5 * len(stays)
    assert earlier.join(rewritten, on=["id", "text"], how="anti").is_empty()


def test_notes_quote_the_chart_and_the_last_tells_the_outcome(tables, notes):
    rates = tables.vitals.filter(name="heart_rate").sort("time")
    quoted = notes.sort("written_at").join_asof(
        rates, left_on="written_at", right_on="time", by="stay_id", check_sortedness=False
    )
    assert quoted["text"].str.extract(r"HR (\d+)").cast(float).equals(quoted["value"])
    deaths = notes.filter(pl.col("text").str.contains("died|Death"))
    assert sorted(deaths["stay_id"]) == sorted(tables.stays.filter(outcome="expired")["stay_id"])


def test_notes_vary_and_hold_what_cleaning_has_to_handle(notes):
    assert notes["id"].is_unique().all()
    assert notes["text"].is_unique().all()
    for awkward in ["\n\n", "Hx. ", "é", "@example.org", "https://example.org"]:
        assert notes["text"].str.contains(awkward, literal=True).any()
