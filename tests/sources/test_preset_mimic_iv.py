from datetime import datetime

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sources.test_presets import collate, under
from tests.sources.whole_patients import (
    check_accounting,
    check_export,
    check_totals,
    collate_tables,
    described,
    rows_of,
    warnings_of,
)

pytestmark = pytest.mark.slow

PATIENTS = "subject_id,gender,anchor_age,anchor_year,dod\n1,F,50,2150,{}\n"
STAYS = """\
subject_id,hadm_id,admittime,dischtime,deathtime,admission_type,admission_location,\
discharge_location,edregtime,edouttime
1,10,2150-03-01 08:00:00,{},{},URGENT,,{},,
"""


def small(folder, dod="", discharge="2150-03-05 12:00:00", death="", **tables):
    tables = {name.replace("_", "/", 1): text for name, text in tables.items()}
    tables["hosp/patients"] = PATIENTS.format(dod)
    tables["hosp/admissions"] = STAYS.format(discharge, death, "DIED" if death else "HOME")
    return collate_tables("mimic_iv", folder, tables)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("mimic")


@pytest.fixture(scope="module")
def mimic(shared, out):
    return collate("mimic_iv", shared / "data/mimic_iv_demo", out, "extras=[microbiology]")


@pytest.fixture(scope="module")
def raw(shared):
    with duckdb.connect() as connection:
        for path in (shared / "data/mimic_iv_demo").glob("*/*.csv.gz"):
            connection.read_csv(path, all_varchar=True).to_view(path.name.removesuffix(".csv.gz"))
        yield connection


def test_every_row_of_the_demo_is_accounted_for_with_no_warning(mimic, raw):
    check_accounting(mimic, raw)
    assert warnings_of(mimic) == []
    assert mimic.splits.height == 100


def test_counts_sums_and_times_equal_sql_on_the_raw_tables(mimic, raw):
    stored = "greatest(charttime::TIMESTAMP, storetime::TIMESTAMP)"
    left = "greatest(dischtime::TIMESTAMP, deathtime::TIMESTAMP)"
    billed = "JOIN admissions USING (subject_id, hadm_id)"
    active = "prescriptions WHERE (stoptime IS NULL OR starttime IS NULL OR starttime <= stoptime)"
    result = "coalesce(nullif(value, '___'), rtrim(split_part(comments, '. ', 1), ' *.'))"
    bound = f"if({result}[1] IN ('<', '>'), try_cast(ltrim({result}, '<>=') AS DOUBLE), NULL)"
    day = "::TIMESTAMP + INTERVAL 86399 SECONDS"
    born = "make_date(anchor_year::INT - anchor_age::INT, 1, 1)"
    deaths = "patients LEFT JOIN (FROM admissions WHERE deathtime > '') USING (subject_id)"
    parts = "(SELECT *, unnest(split(result_value, '/')) AS part FROM omr)"
    # For each start of a code, as a pattern: its time, its value and its rows.
    expected = {
        "MEDS_BIRTH": (born, "NULL", "patients"),
        "GENDER": ("NULL", "NULL", "patients"),
        "MEDS_DEATH": (
            f"coalesce(deathtime::TIMESTAMP, dod{day})",
            "NULL",
            f"{deaths} WHERE dod > ''",
        ),
        "ED_REGISTRATION": ("edregtime", "NULL", "admissions WHERE edregtime > ''"),
        "ED_OUT": ("edouttime", "NULL", "admissions WHERE edouttime > ''"),
        "HOSPITAL_ADMISSION": ("admittime", "NULL", "admissions"),
        "HOSPITAL_DISCHARGE": (left, "NULL", "admissions"),
        "TRANSFER_TO": ("intime", "NULL", "transfers"),
        "ICU_ADMISSION": ("intime", "NULL", "icustays"),
        "ICU_DISCHARGE": ("outtime", "NULL", "icustays"),
        "LAB": (stored, f"coalesce(valuenum::DOUBLE, {bound})", "labevents"),
        "SUBJECT_FLUID_OUTPUT": (stored, "value", "outputevents"),
        "MEDICATION//START": ("starttime", "NULL", f"{active} AND starttime > ''"),
        "MEDICATION//STOP": ("stoptime", "NULL", f"{active} AND stoptime > ''"),
        "MEDICATION": (stored, "NULL", "emar"),
        "INFUSION_START": ("starttime", "rate", "inputevents"),
        "INFUSION_END": ("endtime", "amount", "inputevents"),
        "PROCEDURE//START": ("starttime", "NULL", "procedureevents"),
        "PROCEDURE//END": ("endtime", "NULL", "procedureevents"),
        "DIAGNOSIS": (left, "NULL", f"diagnoses_icd {billed}"),
        "PROCEDURE//ICD": (left, "NULL", f"procedures_icd {billed}"),
        "DRG": (left, "NULL", f"drgcodes {billed}"),
        "MICROBIOLOGY": (
            f"coalesce(storetime::TIMESTAMP, storedate{day})",
            "NULL",
            "microbiologyevents WHERE storedate > ''",
        ),
        "(BMI|Blood Pressure|Height|Weight|eGFR).*": (f"chartdate{day}", "part", parts),
    }
    check_totals(mimic.events, raw, "subject_id", expected)


@pytest.fixture(scope="module")
def both(shared, mimic):
    """The events of the 20 patients of the MEDS release: ours, and theirs."""
    columns = ["subject_id", "time", "code", "numeric_value", "text_value"]
    theirs = pl.read_parquet(shared / "data/meds_demo/data/*/*.parquet", columns=columns)
    theirs = theirs.with_columns(pl.col("subject_id").cast(str))
    ours = mimic.events.filter(pl.col("subject_id").is_in(theirs["subject_id"].implode()))
    return ours.with_columns(pl.col("time").dt.replace_time_zone(None)), theirs


@pytest.mark.parametrize(
    ("prefix", "columns"),
    [
        ("MEDS_BIRTH", ["time"]),
        ("GENDER", ["time"]),
        ("ED_", ["time"]),
        ("HOSPITAL_ADMISSION", ["time"]),
        ("HOSPITAL_DISCHARGE", []),
        ("TRANSFER_TO", ["time"]),
        ("ICU_", ["time"]),
        ("DIAGNOSIS", []),
        ("PROCEDURE//ICD", []),
        ("DRG", []),
        ("INFUSION_", ["time", "numeric_value"]),
        ("SUBJECT_FLUID_OUTPUT", ["numeric_value"]),
    ],
)
def test_events_equal_those_of_the_meds_release(both, prefix, columns):
    ours, theirs = (under(each, prefix).select("subject_id", "code", *columns) for each in both)
    assert ours.height
    assert_frame_equal(ours, theirs, check_row_order=False)


def test_hospital_labs_differ_from_the_meds_release_only_as_the_manual_says(both, raw):
    ours, theirs = (under(each, "LAB//5") for each in both)
    text, number = pl.col("text_value"), pl.col("numeric_value")
    theirs = theirs.with_columns(
        pl.col("code").str.replace("// $", "//UNK"),
        number.fill_null(text.str.extract("^[<>]=?([0-9.]+)$").cast(pl.Float32)),
        pl.when(number.is_null() & (text != "___")).then(text),
    )
    columns = ["subject_id", "code", "numeric_value", "text_value"]
    ours_only, theirs_only = (
        one[columns].join(other, on=columns, how="anti", nulls_equal=True)
        for one, other in ((ours, theirs), (theirs, ours))
    )
    # What differs has no result there, and here the opening of its comment.
    assert theirs_only.drop("subject_id", "code").unique().rows() == [(None, None)]
    comments = raw.sql("SELECT DISTINCT subject_id, itemid, comments FROM labevents").pl()
    commented = ours_only.with_columns(itemid=pl.col("code").str.split("//").list[1]).join(
        comments, on=["subject_id", "itemid"]
    )
    commented = commented.filter(pl.col("comments").str.starts_with(text))
    assert_frame_equal(commented[columns].unique(), ours_only.unique(), check_row_order=False)
    assert_frame_equal(
        ours[columns[:2]].unique(), theirs[columns[:2]].unique(), check_row_order=False
    )
    repeats = raw.execute(
        """SELECT count(*)
            - count(DISTINCT (subject_id, charttime, itemid, value, valuenum, priority))
        FROM labevents WHERE list_contains(?, subject_id)""",
        [theirs["subject_id"].unique().to_list()],
    ).fetchone()[0]
    assert (theirs.height, ours.height) == (11_064, 11_064 + repeats)


def test_the_export_is_standard_meds(mimic, out, tmp_path):
    check_export(mimic, out, tmp_path / "meds")


def test_a_lab_with_no_value_has_the_result_that_opens_its_comment(tmp_path):
    results = {
        ",,<0.25*.  Above 0.10 suggests damage.": (0.25, "<0.25"),
        "___,,NEG.": (None, "NEG"),
        ",,1+*.": (None, "1+"),
        "___,4,<5. Hemolyzed.": (4, None),
        "TRACE,,<5.": (None, "TRACE"),
        ",,Told to ___.": (None, None),
        ",,An estimate that rests on age and sex.": (None, None),
    }
    labs = "subject_id,itemid,valueuom,charttime,storetime,value,valuenum,comments\n"
    labs += "".join(f"1,5,,2150-03-01 09:0{n}:00,,{row}\n" for n, row in enumerate(results))
    made = small(tmp_path, hosp_labevents=labs)
    assert [row[2:] for row in rows_of(made, "LAB")] == list(results.values())
    assert warnings_of(made) == []


@pytest.mark.parametrize(("column", "warnings"), [("itemid", 0), ("label", 1)])
def test_labs_are_kept_whatever_column_their_dictionary_lacks(tmp_path, column, warnings):
    labs = "subject_id,itemid,valueuom,charttime,storetime,value,valuenum\n"
    labs += "1,5,mg,2150-03-01 09:00:00,,4,4\n"
    made = small(tmp_path, hosp_labevents=labs, hosp_d_labitems=f"{column},fluid\n5,Blood\n")
    assert rows_of(made, "LAB") == [("2150-03-01 09:00:00", "LAB//5//mg", 4, None)]
    assert len(warnings_of(made)) == warnings


def test_codes_have_descriptions_and_icd_codes_have_ancestors(mimic, out):
    codes = described(out)
    assert codes["LAB//50912//mg/dL"][0] == "Creatinine"
    assert codes["INFUSION_START//221906"][0] == "Norepinephrine"
    assert codes["DIAGNOSIS//ICD//10//I2510"][1] == ["DIAGNOSIS//ICD//10//I251"]
    assert codes["DIAGNOSIS//ICD//10//I251"][1] == ["DIAGNOSIS//ICD//10//I25"]
    assert codes["DIAGNOSIS//ICD//10//I25"] == ("Chronic ischemic heart disease", [])
    assert codes["DIAGNOSIS//ICD//9//E8497"][1] == ["DIAGNOSIS//ICD//9//E849"]
    assert "DIAGNOSIS//ICD//9//E84" not in codes
    assert codes["PROCEDURE//ICD//9//396"][1] == ["PROCEDURE//ICD//9//39"]
    for code in under(mimic.events, "DIAGNOSIS")["code"].unique():
        assert codes[code][0]


def test_charted_values_wait_until_they_are_stored(tmp_path):
    charted = """\
subject_id,hadm_id,stay_id,caregiver_id,charttime,storetime,itemid,value,valuenum,valueuom,warning
1,10,5,7,2150-03-01 09:00:00,2150-03-02 00:00:00,220045,80,80,bpm,0
1,10,5,,2150-03-01 10:00:00,,220048,SR (Sinus Rhythm),,,0
1,10,5,7,2150-03-01 11:00:00,2150-03-01 10:50:00,220739,To Speech,3,,0
1,10,5,7,2150-03-01 12:00:00,2150-03-01 12:30:00,227429,<0.01,,ng/mL,1
1,10,5,7,2150-03-01 13:00:00,2150-03-01 13:00:00,226228,___,,,0
"""
    items = "itemid,label\n220045,Heart Rate\n"
    made = small(tmp_path, icu_chartevents=charted, icu_d_items=items)
    assert rows_of(made, "LAB") == [
        ("2150-03-01 10:00:00", "LAB//220048//UNK", None, "SR (Sinus Rhythm)"),
        ("2150-03-01 11:00:00", "LAB//220739//UNK", 3, None),
        ("2150-03-01 12:30:00", "LAB//227429//ng/mL", pytest.approx(0.01), "<0.01"),
        ("2150-03-01 13:00:00", "LAB//226228//UNK", None, None),
        ("2150-03-02 00:00:00", "LAB//220045//bpm", 80, None),
    ]
    assert described(tmp_path / "out")["LAB//220045//bpm"][0] == "Heart Rate"
    assert warnings_of(made) == []


@pytest.mark.parametrize(
    ("dod", "discharge", "death", "left", "died"),
    [
        ("2150-09-01", "05 12:00:00", "", "05 12:00:00", "2150-09-01 23:59:59"),
        ("2150-03-05", "05 12:00:00", "05 11:00:00", "05 12:00:00", "2150-03-05 11:00:00"),
        ("2150-03-05", "05 00:01:00", "05 23:08:00", "05 23:08:00", "2150-03-05 23:08:00"),
        ("2150-03-01", "01 02:00:00", "", "01 08:00:00", "2150-03-01 23:59:59"),
        ("", "05 00:00:00", "05 00:00:00", "05 23:59:59", "2150-03-05 23:59:59"),
    ],
)
def test_no_discharge_or_bill_foretells_a_death(tmp_path, dod, discharge, death, left, died):
    bills = "subject_id,hadm_id,seq_num,icd_code,icd_version\n1,10,1,0389,9\n"
    stay = (dod, f"2150-03-{discharge}", death and f"2150-03-{death}")
    made = small(tmp_path, *stay, hosp_diagnoses_icd=bills)
    assert rows_of(made, "MEDS_DEATH") == [(died, "MEDS_DEATH", None, None)]
    assert rows_of(made, "DIAGNOSIS") == [
        (f"2150-03-{left}", "DIAGNOSIS//ICD//9//0389", None, None)
    ]
    assert rows_of(made, "HOSPITAL_DISCHARGE")[0][0] == f"2150-03-{left}"


def test_two_tables_are_enough(tmp_path):
    made = small(tmp_path)
    assert sorted(made.events["code"]) == [
        "GENDER//F",
        "HOSPITAL_ADMISSION//URGENT//UNK",
        "HOSPITAL_DISCHARGE//HOME",
        "MEDS_BIRTH",
    ]
    assert made.splits["start_time"].dt.replace_time_zone(None).item() == datetime(2100, 1, 1)
    assert warnings_of(made) == []
