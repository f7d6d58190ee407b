import polars as pl
import pytest

from tests.sources.test_presets import collate
from tokenloom import TokenloomError
from tokenloom.demo.project import write_demo
from tokenloom.demo.simulate import HOSPITALS, LAKESIDE, simulate
from tokenloom.events.settings import TokenizerSettings


@pytest.fixture(scope="module", params=HOSPITALS, ids=lambda hospital: hospital.name)
def hospital(request):
    return request.param


@pytest.fixture(scope="module")
def tables(hospital):
    return simulate(hospital)


@pytest.fixture(scope="module")
def collated(tmp_path_factory):
    demo = tmp_path_factory.mktemp("demo")
    write_demo(demo)
    return {
        name: collate(demo / f"{name}.yaml", demo / "data" / name, demo / "out" / name)
        for name in (hospital.name for hospital in HOSPITALS)
    }


def test_a_hospital_is_the_same_every_time():
    first, second = vars(simulate(LAKESIDE)), vars(simulate(LAKESIDE))
    assert all(table.equals(second[name]) for name, table in first.items())


def test_every_recorded_fact_becomes_one_event_at_the_time_on_the_wards_clock(
    hospital, tables, collated
):
    stays = tables.stays
    recorded = pl.concat(
        [table["time"] for table in vars(tables).values() if "time" in table.columns]
        + [stays["admitted_at"]] * 3
        + [stays["discharged_at"]]
    )
    found = collated[hospital.name].events["time"]
    assert found.dtype == pl.Datetime("us", hospital.zone)
    assert (
        found.dt.replace_time_zone(None).sort().equals(recorded.dt.replace_time_zone(None).sort())
    )


def test_events_lie_within_their_stay_and_use_the_default_prefixes(hospital, collated):
    events, splits, _ = collated[hospital.name]
    found = events.join(splits, on="subject_id")
    assert found["time"].is_between(found["start_time"], found["end_time"]).all()
    assert set(found["code"].str.split("//").list.first()) <= set(TokenizerSettings().ordering)


def test_patients_return_only_after_leaving_alive_and_stay_in_one_split(hospital, tables, collated):
    splits = collated[hospital.name].splits.select("split", stay_id="subject_id")
    stays = tables.stays.join(splits, on="stay_id", maintain_order="left")
    before = pl.col("discharged_at", "outcome", "split").shift().over("patient_id")
    returns = stays.with_columns(before.name.prefix("last_")).drop_nulls()
    assert len(returns) > 30
    assert (returns["admitted_at"] > returns["last_discharged_at"]).all()
    assert "expired" not in returns["last_outcome"]
    assert (returns["split"] == returns["last_split"]).all()


def test_a_date_of_birth_gives_the_age_at_each_admission(tables):
    stays = tables.stays.join(tables.patients, on="patient_id", validate="m:1")
    day = pl.col("admitted_at").dt.date()
    born = pl.col("born_on")
    reached = born.dt.offset_by(pl.format("{}y", "age"))
    assert stays.select(day.is_between(reached, reached.dt.offset_by("1y1d")).all()).item()
    assert len(stays) == len(tables.stays)


def test_first_vitals_and_labs_foretell_death(tables):
    died = tables.stays.select("stay_id", died=pl.col("outcome") == "expired")
    assert 0.03 < died["died"].mean() < 0.2
    for table, name in [(tables.vitals, "heart_rate"), (tables.labs, "creatinine")]:
        first = table.filter(name=name).unique("stay_id", keep="first").join(died, on="stay_id")
        three_standard_errors = 3 / len(first) ** 0.5
        correlation = first.select(pl.corr("value", pl.col("died").cast(int))).item()
        assert correlation > three_standard_errors


def test_the_second_hospital_differs_in_three_codes_and_one_unit(collated):
    first, second = (
        dict(collated[name].events.group_by("code").agg(pl.median("numeric_value")).rows())
        for name in ("lakeside", "hillcrest")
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
    edited = [
        tmp_path / name for name in ("tokenloom.yaml", "lakeside.yaml", "data/hillcrest/labs.csv")
    ]
    deleted = tmp_path / "data/hillcrest/stays.csv"
    original = deleted.read_bytes()
    deleted.unlink()
    for path in edited:
        path.write_text("mine")
    write_demo(tmp_path)
    assert [path.read_text() for path in edited] == ["mine"] * 3
    assert deleted.read_bytes() == original


@pytest.mark.parametrize("target", [".", "notes.txt"])
def test_a_place_that_is_in_use_is_left_alone(tmp_path, target):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(TokenloomError, match="new or empty folder"):
        write_demo(tmp_path / target)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
