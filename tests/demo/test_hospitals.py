import polars as pl
import pytest

from tokenloom import TokenloomError
from tokenloom.demo.collate import events, splits
from tokenloom.demo.hospitals import HILLCREST, HOSPITALS, LAKESIDE
from tokenloom.demo.project import write_demo
from tokenloom.demo.simulate import simulate
from tokenloom.events.settings import TokenizerSettings


@pytest.fixture(scope="module", params=HOSPITALS, ids=lambda hospital: hospital.name)
def tables(request):
    return simulate(request.param)


def test_a_hospital_is_the_same_every_time():
    assert events(simulate(LAKESIDE)).equals(events(simulate(LAKESIDE)))


def test_events_lie_within_their_stay_and_use_the_default_prefixes(tables):
    found = events(tables).join(splits(tables), on="subject_id")
    assert found["time"].is_between(found["start_time"], found["end_time"]).all()
    assert set(found["code"].str.split("//").list.first()) <= set(TokenizerSettings().ordering)


def test_patients_return_only_after_leaving_alive_and_stay_in_one_split(tables):
    stays = tables.stays.with_columns(splits(tables)["split"])
    before = pl.col("discharged_at", "outcome", "split").shift().over("patient_id")
    returns = stays.with_columns(before.name.prefix("last_")).drop_nulls()
    assert len(returns) > 30
    assert (returns["admitted_at"] > returns["last_discharged_at"]).all()
    assert "expired" not in returns["last_outcome"]
    assert (returns["split"] == returns["last_split"]).all()


def test_first_vitals_and_labs_foretell_death(tables):
    died = tables.stays.select("stay_id", died=pl.col("outcome") == "expired")
    assert 0.03 < died["died"].mean() < 0.2
    for table, name in [(tables.vitals, "heart_rate"), (tables.labs, "creatinine")]:
        first = table.filter(name=name).unique("stay_id", keep="first").join(died, on="stay_id")
        three_standard_errors = 3 / len(first) ** 0.5
        correlation = first.select(pl.corr("value", pl.col("died").cast(int))).item()
        assert correlation > three_standard_errors


def test_the_second_hospital_differs_in_three_codes_and_one_unit():
    first, second = (
        dict(events(simulate(hospital)).group_by("code").agg(pl.median("numeric_value")).rows())
        for hospital in (LAKESIDE, HILLCREST)
    )
    assert second.keys() - first.keys() == {
        "LAB-RES//haemoglobin",
        "MED-CTS//noradrenaline",
        "MED-INT//paracetamol",
    }
    rescaled = [code for code in first if first[code] and (second.get(code) or 0) > 2 * first[code]]
    assert rescaled == ["LAB-RES//creatinine"]


def test_writing_again_keeps_edits_and_restores_what_is_missing(tmp_path):
    write_demo(tmp_path)
    edited = [tmp_path / "tokenloom.yaml", tmp_path / "data/lakeside/meds.parquet"]
    deleted = tmp_path / "data/lakeside/subject_splits.parquet"
    original = deleted.read_bytes()
    deleted.unlink()
    for path in edited:
        path.write_text("mine")
    write_demo(tmp_path)
    assert [path.read_text() for path in edited] == ["mine", "mine"]
    assert deleted.read_bytes() == original


@pytest.mark.parametrize("target", [".", "notes.txt"])
def test_a_place_that_is_in_use_is_left_alone(tmp_path, target):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(TokenloomError, match="new or empty folder"):
        write_demo(tmp_path / target)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
