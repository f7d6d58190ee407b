import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tokenloom.events.settings import TokenizerSettings
from tokenloom.sources.accounting import Report
from tokenloom.sources.collating.jobs import collate_folder
from tokenloom.sources.config import PRESETS, load_collation
from tokenloom.sources.expressions import parse_expression
from tokenloom.support.compute import Compute

DERIVED = ("_converted", "_processed", "_sofa")

# How writers type a column with no values: pyarrow as null, R as boolean, pandas as float.
EMPTY_TYPES = [pl.String, pl.Null, pl.Boolean, pl.Float64]

CLIF_STAY = """\
hospitalization_id,patient_id,admission_dttm,discharge_dttm
1,1,2024-01-01 08:00,2024-01-02 08:00
"""
CLIF_DOSES = """\
hospitalization_id,admin_dttm,med_category,mar_action_category,med_dose,med_dose_unit
"""
EICU_PATIENT = """\
patientunitstayid,uniquepid,gender,age,ethnicity,unittype,unitadmitsource,unitadmittime24,\
admissionheight,admissionweight,unitdischargeoffset,unitdischargelocation,unitdischargestatus
1,002-1,Female,> 89,Asian,MICU,Floor,23:30:00,160,,600,Death,Expired
"""


class Collated(NamedTuple):
    events: pl.DataFrame
    splits: pl.DataFrame
    report: Report


def collate(config, raw, out, *overrides):
    report = collate_folder(load_collation(config, overrides), raw, out, Compute())
    events, splits = (pl.read_parquet(out / f"{n}.parquet") for n in ("meds", "subject_splits"))
    return Collated(events, splits, report)


def collate_texts(preset, folder, **tables):
    for name, text in tables.items():
        (folder / f"{name}.csv").write_text(text)
    return collate(preset, folder, folder / "out")


def under(events, prefix):
    return events.filter(pl.col("code").str.starts_with(prefix))


def eicu_events(folder, prefix, **tables):
    """The minute of the stay, code and value of each event under `prefix`."""
    events = collate_texts("eicu", folder, patient=EICU_PATIENT, **tables).events
    minute = (pl.col("time") - datetime(2000, 1, 1, 23, 30, tzinfo=UTC)).dt.total_minutes()
    return under(events, prefix).sort("time", "code").select(minute, "code", "numeric_value").rows()


@pytest.fixture(scope="module")
def clif_tables(shared):
    paths = (shared / "data/clif_demo/raw").glob("*.parquet")
    return {path.stem: pl.read_parquet(path) for path in paths if not path.stem.endswith(DERIVED)}


@pytest.fixture(scope="module")
def clif(clif_tables, tmp_path_factory):
    raw = tmp_path_factory.mktemp("clif")
    for name, table in clif_tables.items():
        table.write_parquet(raw / f"{name}.parquet")
    return collate("clif", raw, raw / "out")


@pytest.fixture(scope="module")
def eicu(shared, tmp_path_factory):
    return collate("eicu", shared / "data/eicu_demo", tmp_path_factory.mktemp("eicu"))


@pytest.mark.parametrize("preset", ["clif", "eicu"])
def test_every_prefix_has_a_place_in_the_default_ordering(preset):
    prefixes = {entry.prefix for entry in load_collation(preset).entries}
    assert prefixes <= set(TokenizerSettings().ordering)


@pytest.mark.parametrize("preset", PRESETS)
def test_no_expression_of_a_preset_needs_its_whole_table_in_memory(preset):
    for entry in load_collation(preset).entries:
        for table in (entry, *entry.augmentation_tables):
            for text in (*table.filter_expr, *table.with_col_expr):
                assert parse_expression(text).row_wise, text


@pytest.mark.slow
def test_every_clif_entry_finds_events_in_the_base_tables(clif):
    assert len(clif.report.entries) == len(load_collation("clif").entries)
    assert [ledger.name for ledger in clif.report.entries if not ledger.kept] == []
    assert clif.splits.height == 310


@pytest.mark.slow
def test_clif_gives_the_same_events_and_splits_from_csv(clif, clif_tables, tmp_path):
    texts = {name: table.write_csv() for name, table in clif_tables.items()}
    from_csv = collate_texts("clif", tmp_path, **texts)
    assert_frame_equal(from_csv.events, clif.events, check_row_order=False)
    assert_frame_equal(from_csv.splits, clif.splits, check_row_order=False)


@pytest.mark.slow
def test_clif_needs_only_the_hospitalization_table_and_names_the_rest(clif_tables, tmp_path):
    stays = clif_tables["clif_hospitalization"].write_csv()
    events, _, report = collate_texts("clif", tmp_path, clif_hospitalization=stays)
    assert set(events["code"].str.split("//").list.first()) == {"AGE", "ADMN", "DSCG", "LABEL"}
    said = " ".join(notice.message for notice in report.notices)
    assert [name for name in clif_tables if name not in said + "clif_hospitalization"] == []


@pytest.mark.slow
def test_clif_billing_codes_wait_for_discharge(clif, clif_tables):
    late = under(clif.events, "DSCG").filter(pl.col("code") != "DSCG//expired")
    late = late.join(clif.splits, on="subject_id")
    assert (late["time"] == late["end_time"]).all()
    assert under(late, "DSCG//dx_").height == clif_tables["clif_hospital_diagnosis"].height
    assert "DSCG//px_icd9_0139" in late["code"]


@pytest.mark.slow
def test_five_deaths_of_the_clif_demo_follow_their_discharge(clif):
    for code in ("LABEL//death", "DSCG//expired"):
        deaths = under(clif.events, code).join(clif.splits, on="subject_id")
        assert deaths.height == (deaths["time"] >= deaths["end_time"]).sum() == 17
        assert (deaths["time"] > deaths["end_time"]).sum() == 5


@pytest.mark.parametrize("stays_as", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("death", "hour"),
    [
        (pl.Series([datetime(2024, 1, 2, 20, tzinfo=UTC)]), 20),
        (pl.Series([datetime(2024, 1, 2, 20, tzinfo=UTC)]).dt.convert_time_zone("Asia/Tokyo"), 20),
        (pl.Series([datetime(2024, 1, 2, 20)]), 20),
        (pl.Series(["2024-01-02 20:00"]), 20),
        (pl.Series(["2024-01-02 03:00"]), 8),
        (pl.Series([datetime(2024, 1, 2).date()]), 8),
        *((pl.Series([None], dtype=dtype), 8) for dtype in EMPTY_TYPES),
    ],
)
def test_a_clif_death_stands_at_the_later_of_its_two_times(tmp_path, stays_as, death, hour):
    stays = pl.DataFrame(
        {
            "hospitalization_id": ["earlier", "last"],
            "patient_id": ["1", "1"],
            "admission_dttm": [datetime(2023, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)],
            "discharge_dttm": [datetime(y, 1, 2, 8, tzinfo=UTC) for y in (2023, 2024)],
            "discharge_category": ["Home", "Expired"],
        }
    )
    getattr(stays, f"write_{stays_as}")(tmp_path / f"clif_hospitalization.{stays_as}")
    patient = pl.DataFrame({"patient_id": ["1"], "death_dttm": death})
    patient.write_parquet(tmp_path / "clif_patient.parquet")
    assert sorted(collate_texts("clif", tmp_path).events.select("code", "time").rows()) == [
        ("DSCG//expired", datetime(2024, 1, 2, hour, tzinfo=UTC)),
        ("DSCG//home", datetime(2023, 1, 2, 8, tzinfo=UTC)),
        ("LABEL//death", datetime(2024, 1, 2, hour, tzinfo=UTC)),
    ]


def test_a_clif_label_stands_at_the_earliest_row_that_has_a_time(tmp_path):
    def rows(values):
        return "".join(f"1,{at},{values}\n" for at in ("2024-01-01 11:00", "", "2024-01-01 10:00"))

    events, _, _ = collate_texts(
        "clif",
        tmp_path,
        clif_hospitalization=CLIF_STAY,
        clif_adt="hospitalization_id,in_dttm,location_category\n" + rows("icu"),
        clif_respiratory_support="hospitalization_id,recorded_dttm,device_category\n" + rows("IMV"),
        clif_medication_admin_continuous=CLIF_DOSES + rows("dopamine,verify,5,mcg/kg/min"),
    )
    assert sorted(events.select("code", pl.col("time").dt.hour()).rows()) == [
        ("LABEL//icu_admission", 10),
        ("LABEL//invasive_ventilation", 10),
        ("LABEL//vasopressor", 10),
        ("MED-CTS//dopamine_mcg/kg/min", 10),
        ("MED-CTS//dopamine_mcg/kg/min", 11),
        ("RESP//imv", 10),
        ("RESP//imv", 11),
        ("XFR-IN//icu", 10),
        ("XFR-IN//icu", 11),
    ]


@pytest.mark.parametrize("dtype", EMPTY_TYPES[1:], ids=str)
@pytest.mark.parametrize(
    "emptied",
    ["_category|_unit", "_set|_value|_dose$|_numeric", "(out|order|death|discharge)_dttm"],
)
@pytest.mark.slow
def test_a_wholly_empty_clif_column_gives_the_same_events_in_any_type(
    clif_tables, tmp_path, emptied, dtype
):
    def events(dtype):
        raw = tmp_path / str(dtype)
        raw.mkdir()
        for name, table in clif_tables.items():
            names = [column for column in table.columns if re.search(emptied, column)]
            table = table.head(400).with_columns(pl.lit(None, dtype).alias(n) for n in names)
            table.write_parquet(raw / f"{name}.parquet")
        return collate("clif", raw, raw / "out").events.cast({"code": str, "text_value": str})

    expected = events(pl.String)
    assert "AGE//years" in expected["code"]
    assert_frame_equal(events(dtype), expected)


def test_a_clif_patient_who_is_still_admitted_keeps_their_code_status(tmp_path):
    events, _, _ = collate_texts(
        "clif",
        tmp_path,
        clif_hospitalization="hospitalization_id,patient_id,admission_dttm,discharge_dttm,"
        "discharge_category\n1,1,2024-01-01,2024-01-03,Home\n2,1,2024-02-01,,Still Admitted\n",
        clif_code_status="patient_id,start_dttm,code_status_category\n"
        "1,2024-01-02,Full\n1,2024-02-02,DNR\n",
    )
    found = under(events, "CODE").select("subject_id", "code")
    assert sorted(found.rows()) == [("1", "CODE//full"), ("2", "CODE//dnr")]


def test_a_clif_result_beyond_the_assays_range_keeps_its_bound(tmp_path):
    labs = (
        "hospitalization_id,lab_result_dttm,lab_category,lab_value,lab_value_numeric\n"
        "1,2024-01-01 09:00,a,<0.02,\n1,2024-01-01 10:00,a,>50,51\n1,2024-01-01 11:00,a,clotted,\n"
    )
    found = collate_texts("clif", tmp_path, clif_hospitalization=CLIF_STAY, clif_labs=labs).events
    assert found.sort("time")["numeric_value"].to_list() == [pytest.approx(0.02), 51, None]


@pytest.mark.slow
def test_clif_lab_values_wait_for_their_result(clif, clif_tables):
    reported = clif_tables["clif_labs"]["lab_result_dttm"]
    assert under(clif.events, "LAB-RES")["time"].sort().equals(reported.sort())
    assert under(clif.events, "LAB-ORD")["numeric_value"].is_null().all()


@pytest.mark.slow
def test_a_clif_label_marks_only_the_first_time(clif, clif_tables):
    in_icu = clif_tables["clif_adt"].filter(location_category="icu")
    first = in_icu.group_by("hospitalization_id").agg(pl.min("in_dttm"))
    labels = under(clif.events, "LABEL//icu_admission").select("subject_id", "time")
    assert sorted(labels.rows()) == sorted(first.rows())
    assert first.height < in_icu.height


def test_clif_doses_share_a_code_only_if_given_and_in_the_same_unit(tmp_path):
    events, _, _ = collate_texts(
        "clif",
        tmp_path,
        clif_hospitalization=CLIF_STAY,
        clif_medication_admin_intermittent=f"{CLIF_DOSES}"
        "1,2024-01-01 09:00,cefepime,given,2,g\n"
        "1,2024-01-01 10:00,cefepime,Given,2000,mg\n"
        "1,2024-01-01 11:00,cefepime,given,1,\n"
        "1,2024-01-01 12:00,cefepime,not_given,2,g\n",
        clif_medication_admin_continuous=f"{CLIF_DOSES}"
        "1,2024-01-01 13:00,propofol,start,20,mcg/kg/min\n"
        "1,2024-01-01 14:00,propofol,stop,0,mcg/kg/min\n",
    )
    assert events.sort("time").select("code", "numeric_value").rows() == [
        ("MED-INT//cefepime_g", 2),
        ("MED-INT//cefepime_mg", 2000),
        ("MED-INT//cefepime_no_unit", None),
        ("MED-CTS//propofol_mcg/kg/min", 20),
        ("MED-CTS//propofol_stop", None),
    ]


@pytest.mark.slow
def test_eicu_stays_keep_their_clock_their_length_and_their_patients_split(eicu, shared):
    patient = pl.read_csv(shared / "data/eicu_demo/patient.csv", infer_schema=False)
    stays = eicu.splits.join(patient, left_on="subject_id", right_on="patientunitstayid")
    assert stays.height == eicu.splits.height == 174
    assert (stays["start_time"].dt.strftime("%T") == stays["unitadmittime24"]).all()
    minutes = (stays["end_time"] - stays["start_time"]) / timedelta(minutes=1)
    assert (minutes == stays["unitdischargeoffset"].cast(int)).all()
    assert stays.n_unique(["uniquepid", "split"]) == stays["uniquepid"].n_unique() < stays.height
    assert set(stays["split"]) == {"train", "tuning", "held_out"}


@pytest.mark.slow
def test_eicu_timelines_end_with_the_unit_stay(eicu):
    last = eicu.events.group_by("subject_id").agg(pl.max("time")).join(eicu.splits, on="subject_id")
    assert (last["time"] == last["end_time"]).all()
    assert {"LAB-RES//bun", "LAB-RES//anion_gap"} <= set(eicu.events["code"])


def test_an_eicu_stay_shows_its_hidden_age_first_and_its_outcome_last(tmp_path):
    assert eicu_events(tmp_path, "") == [
        (0, "ADMN//floor", None),
        (0, "AGE//years", 90),
        (0, "RACE//asian", None),
        (0, "SEX//female", None),
        (0, "VTL//height_cm", 160),
        (0, "XFR-IN//micu", None),
        (600, "DSCG//death", None),
        (600, "LABEL//death", None),
    ]


def test_eicu_orders_count_once_written_and_due_unless_cancelled(tmp_path):
    medication = (
        "patientunitstayid,drugorderoffset,drugstartoffset,drugordercancelled,drugname,drughiclseqno\n"
        "1,9,100,No,ASPIRIN,1820\n1,20,-60,No,,2812.0\n1,30,30,Yes,HEPARIN,2810\n1,40,40,No,,2812\n"
    )
    assert eicu_events(tmp_path, "MED", medication=medication) == [
        (20, "MED-INT//hicl_2812", None),
        (40, "MED-INT//hicl_2812", None),
        (100, "MED-INT//aspirin", None),
    ]


def test_an_eicu_lab_value_waits_until_it_is_entered_and_never_precedes_its_sample(tmp_path):
    lab = (
        "patientunitstayid,labresultoffset,labresultrevisedoffset,labname,labresult\n"
        "1,9,100,BUN,31\n1,200,150,sodium,140\n"
    )
    assert eicu_events(tmp_path, "LAB-", lab=lab) == [
        (9, "LAB-ORD//bun", None),
        (100, "LAB-RES//bun", 31),
        (200, "LAB-ORD//sodium", None),
        (200, "LAB-RES//sodium", 140),
    ]


def test_an_eicu_result_beyond_the_assays_range_keeps_its_bound(tmp_path):
    lab = (
        "patientunitstayid,labresultoffset,labresultrevisedoffset,labname,labresult,labresulttext\n"
        "1,1,1,a,,<0.5\n1,2,2,a,,>50\n1,3,3,a,5,1.25\n1,4,4,a,,1.25\n"
    )
    assert [value for *_, value in eicu_events(tmp_path, "LAB-RES", lab=lab)] == [0.5, 50, 5, None]


def test_eicu_orders_are_cancelled_also_where_yes_was_stored_as_true(tmp_path):
    orders = {"drugordercancelled": [True, False, None], "drugname": ["a", "b", "c"]}
    pl.DataFrame(orders).with_columns(
        patientunitstayid=1, drugorderoffset=5, drugstartoffset=5, drughiclseqno=None
    ).write_parquet(tmp_path / "medication.parquet")
    assert eicu_events(tmp_path, "MED") == [(5, "MED-INT//b", None), (5, "MED-INT//c", None)]


@pytest.mark.parametrize(("ending", "deaths"), [("Death,", 1), ("Floor,", 0), ("Floor,Alive", 0)])
def test_an_eicu_stay_with_no_status_is_a_death_if_its_destination_is(tmp_path, ending, deaths):
    patient = EICU_PATIENT.replace("Death,Expired", ending)
    assert under(collate_texts("eicu", tmp_path, patient=patient).events, "LABEL").height == deaths


def test_eicu_diagnoses_and_treatments_stand_where_they_were_entered(tmp_path):
    assert eicu_events(
        tmp_path,
        "ASMT",
        diagnosis="patientunitstayid,diagnosisoffset,diagnosisstring\n1,70,renal|failure\n",
        treatment="patientunitstayid,treatmentoffset,treatmentstring\n1,80,renal|dialysis\n",
    ) == [(70, "ASMT//dx_renal|failure", None), (80, "ASMT//plan_renal|dialysis", None)]


def test_eicu_vitals_come_from_the_monitor_and_the_cuff(tmp_path):
    found = eicu_events(
        tmp_path,
        "VTL",
        vitalPeriodic="patientunitstayid,observationoffset,temperature,sao2,heartrate,respiration,"
        "systemicsystolic,systemicdiastolic,systemicmean\n1,5,37.5,97,80,18,120,60,81\n1,10,,,82,,,,\n",
        vitalAperiodic="patientunitstayid,observationoffset,noninvasivesystolic,"
        "noninvasivediastolic,noninvasivemean\n1,15,110,70,83\n",
    )
    assert [(minute, code.removeprefix("VTL//"), value) for minute, code, value in found] == [
        (0, "height_cm", 160),
        (5, "dbp", 60),
        (5, "heart_rate", 80),
        (5, "map", 81),
        (5, "respiratory_rate", 18),
        (5, "sbp", 120),
        (5, "spo2", 97),
        (5, "temp_c", 37.5),
        (10, "heart_rate", 82),
        (15, "dbp", 70),
        (15, "map", 83),
        (15, "sbp", 110),
    ]


def test_an_eicu_infusion_keeps_its_rate_only_with_a_unit(tmp_path):
    infusions = (
        "patientunitstayid,infusionoffset,drugname,drugrate\n"
        '1,5,Propofol (ml/hr),12\n1,6,Propofol (),30\n1,7,Propofol (ml/hr),ERROR\n1,8,Insulin,""\n'
    )
    assert eicu_events(tmp_path, "MED", infusiondrug=infusions) == [
        (5, "MED-CTS//propofol_(ml/hr)", 12),
        (6, "MED-CTS//propofol_()", None),
        (7, "MED-CTS//propofol_(ml/hr)", None),
        (8, "MED-CTS//insulin", None),
    ]


def clif_extra(folder, extra, **tables):
    """The hour, code, value and text of the events that `extra` adds. Without it there are none."""
    assert collate_texts("clif", folder, clif_hospitalization=CLIF_STAY, **tables).events.is_empty()
    events = collate("clif", folder, folder / "out", f"extras=[{extra}]").events.sort(
        "time", "code"
    )
    return events.select(pl.col("time").dt.hour(), "code", "numeric_value", "text_value").rows()


def test_a_clif_culture_tells_what_grew_only_when_it_is_reported(tmp_path):
    cultures = """\
hospitalization_id,organism_id,order_dttm,result_dttm,fluid_category,method_category,organism_category
1,a,2024-01-01 09:00,2024-01-01 20:00,blood,culture,escherichia_coli
1,b,2024-01-01 09:00,2024-01-01 21:00,blood,culture,candida
"""
    others = """\
hospitalization_id,result_dttm,fluid_category,method_category,organism_category,result_category
1,2024-01-01 12:00,nasopharynx,pcr,sars_cov2,Not Detected
"""
    assert clif_extra(
        tmp_path,
        "microbiology",
        clif_microbiology_culture=cultures,
        clif_microbiology_nonculture=others,
        clif_microbiology_susceptibility=(
            "organism_id,antimicrobial_category,susceptibility_category\na,cefepime,susceptible\n"
        ),
    ) == [
        (9, "LAB-ORD//micro//culture//blood", None, None),
        (12, "LAB-RES//micro//pcr//nasopharynx//sars_cov2", None, "not_detected"),
        (20, "LAB-RES//micro//culture//blood//escherichia_coli", None, None),
        (20, "LAB-RES//susceptibility//cefepime", None, "susceptible"),
        (21, "LAB-RES//micro//culture//blood//candida", None, None),
    ]


@pytest.mark.parametrize("settings", ["sweep,fdO2", "sweep_set,fdO2_set"])
def test_clif_ecmo_gives_the_device_and_its_settings(tmp_path, settings):
    table = f"hospitalization_id,recorded_dttm,device_category,flow,{settings}\n"
    assert clif_extra(
        tmp_path, "ecmo", clif_ecmo_mcs=f"{table}1,2024-01-01 09:00,ECMO,4.5,3,1\n"
    ) == [
        (9, "RESP//mcs//ecmo", None, None),
        (9, "RESP//mcs_fdo2//ecmo", 1, None),
        (9, "RESP//mcs_flow//ecmo", 4.5, None),
        (9, "RESP//mcs_sweep//ecmo", 3, None),
    ]


def test_clif_fluids_go_in_or_out(tmp_path):
    fluids = "hospitalization_id,intake_dttm,fluid_name,amount,in_out_flag\n"
    fluids += "1,2024-01-01 09:00,Normal Saline,500,1\n1,2024-01-01 10:00,Urine,200,0\n"
    assert clif_extra(tmp_path, "intake_output", clif_intake_output=fluids) == [
        (9, "VTL//intake//normal_saline", 500, None),
        (10, "VTL//output//urine", 200, None),
    ]


def test_eicu_charting_is_off_until_named_and_waits_until_it_is_entered(tmp_path):
    nurse = """\
patientunitstayid,nursingchartoffset,nursingchartentryoffset,nursingchartcelltypevallabel,\
nursingchartcelltypevalname,nursingchartvalue
1,9,100,Glasgow coma score,GCS Total,14
1,120,110,O2 Admin Device,Value,nasal cannula
"""
    breathing = """\
patientunitstayid,respchartoffset,respchartentryoffset,respchartvaluelabel,respchartvalue
1,130,140,FiO2,35%
"""
    tables = {"patient": EICU_PATIENT, "nurseCharting": nurse, "respiratoryCharting": breathing}
    without = collate_texts("eicu", tmp_path, **tables).events
    extras = "extras=[nurse_charting, respiratory_charting]"
    added = collate("eicu", tmp_path, tmp_path / "out", extras).events.join(without, "code", "anti")
    minute = (pl.col("time") - datetime(2000, 1, 1, 23, 30, tzinfo=UTC)).dt.total_minutes()
    assert added.sort("time").select(minute, "code", "numeric_value", "text_value").rows() == [
        (100, "ASMT//glasgow_coma_score//gcs_total", 14, None),
        (120, "ASMT//o2_admin_device//value", None, "nasal_cannula"),
        (140, "RESP//fio2", 35, None),
    ]
