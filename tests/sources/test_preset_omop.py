from datetime import UTC, date, datetime

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sources.test_presets import EMPTY_TYPES, collate, under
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

PERSON = "person_id,gender_concept_id,year_of_birth\n1,8532,1970\n"
# As Athena writes it: tabs, and no quoting.
CONCEPT = """\
concept_id\tconcept_name\tvocabulary_id\tconcept_code
0\tNo matching concept\tNone\tNo matching concept
11\t"Pins and needles" sensation\tSNOMED\t62507009
12\t"Unclosed\tSNOMED\t2
13\tTube, 12"\tSNOMED\t3
14\tRetired parent\tSNOMED\t4
21\tTroponin\tLOINC\t6598-7
22\tnanogram per milliliter\tUCUM\tng/mL
23\tPositive\tLOINC\tLA6576-8
31\tInpatient Visit\tVisit\tIP
32\tHospice\tCMS Place of Service\t34
"""
CONDITIONS = """\
person_id,condition_concept_id,condition_start_date,condition_start_datetime,condition_source_value
1,11,2020-01-01,2020-01-01 09:30:00,R20.2
1,99,2020-01-02,2020-01-02 00:00:00,X1
1,0,2020-01-03,,250.01
"""


def small(folder, *overrides, **tables):
    return collate_tables("omop", folder, {"person": PERSON} | tables, *overrides)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("omop")


@pytest.fixture(scope="module")
def omop(shared, out):
    return collate("omop", shared / "data/omop_synthea", out, "extras=[visit_detail]")


@pytest.fixture(scope="module")
def raw(shared):
    with duckdb.connect() as connection:
        for path in (shared / "data/omop_synthea").glob("*.csv"):
            connection.read_csv(path, all_varchar=True).to_view(path.stem)
        yield connection


def test_every_row_of_synthea_is_accounted_for_with_no_warning(omop, raw):
    check_accounting(omop, raw)
    assert warnings_of(omop) == []
    assert omop.splits.height == 28


def test_counts_sums_and_times_equal_sql_on_the_raw_tables(omop, raw):
    def at(stem):
        clock, day = f"{stem}_datetime::TIMESTAMP", f"{stem}_date::TIMESTAMP"
        return f"CASE WHEN {clock} > {day} THEN {clock} ELSE {day} + INTERVAL 86399 SECONDS END"

    number = "coalesce(value_as_number::DOUBLE, try_cast(value_source_value AS DOUBLE))"
    expected = {
        "MEDS_BIRTH": ("birth_datetime", "NULL", "person"),
        **dict.fromkeys(("GENDER", "RACE", "ETHNICITY"), ("NULL", "NULL", "person")),
        "MEDS_DEATH": (at("death"), "NULL", "death"),
        "VISIT": (at("visit_start"), "NULL", "visit_occurrence"),
        "VISIT_END": (at("visit_end"), "NULL", "visit_occurrence"),
        "TRANSFER_TO": (at("visit_detail_start"), "NULL", "visit_detail"),
        "CONDITION": (at("condition_start"), "NULL", "condition_occurrence"),
        "DRUG": (at("drug_exposure_start"), "NULL", "drug_exposure"),
        "PROCEDURE": (at("procedure"), "NULL", "procedure_occurrence"),
        "DEVICE": (at("device_exposure_start"), "NULL", "device_exposure"),
        "MEASUREMENT": (at("measurement"), number, "measurement"),
        "OBSERVATION": (at("observation"), "value_as_number", "observation"),
    }
    check_totals(omop.events, raw, "person_id", expected)


def test_the_export_is_standard_meds(omop, out, tmp_path):
    check_export(omop, out, tmp_path / "meds")


def test_conditions_have_the_codes_names_and_parents_of_the_vocabulary(omop, raw, out):
    code = "'CONDITION//' || {0}.vocabulary_id || '//' || {0}.concept_code"
    expected = raw.sql(f"""
        SELECT {code.format("c")}, c.concept_name,
            (SELECT coalesce(list({code.format("p")}), []) FROM concept_relationship
                JOIN concept p ON p.concept_id = concept_id_2
                WHERE concept_id_1 = c.concept_id AND relationship_id = 'Is a')
        FROM condition_occurrence JOIN concept c ON concept_id = condition_concept_id
        WHERE concept_id <> '0'""").fetchall()
    ours = under(omop.events, "CONDITION//SNOMED")["code"]
    assert sorted(ours) == sorted(code for code, _, _ in expected)
    codes = described(out)
    assert any(parents for _, _, parents in expected)
    for code, name, parents in expected:
        assert codes[code][0] == name
        assert sorted(each for each in codes[code][1] if "CONCEPT" not in each) == sorted(parents)


def test_typed_parquet_in_upper_case_gives_the_same(shared, omop, out, tmp_path):
    for path in (shared / "data/omop_synthea").glob("*.csv"):
        table = pl.read_csv(path, try_parse_dates=True, infer_schema_length=None)
        # As pandas stores them: whole numbers with gaps are floats.
        gapped = [c.name for c in table if c.dtype.is_integer() and c.has_nulls()]
        table = table.cast(dict.fromkeys(gapped, pl.Float64))
        table.rename(str.upper).write_parquet(tmp_path / f"{path.stem.lower()}.parquet")
    made = collate("omop", tmp_path, tmp_path / "out", "extras=[visit_detail]")
    assert_frame_equal(made.events, omop.events, check_row_order=False)
    assert_frame_equal(made.splits, omop.splits)
    assert described(tmp_path / "out") == described(out)


def test_athenas_vocabulary_names_codes_and_their_ancestors(tmp_path):
    links = "concept_id_1\tconcept_id_2\trelationship_id\tinvalid_reason\n"
    links += "11\t12\tIs a\t\n12\t13\tIs a\t\n11\t14\tIs a\tD\n11\t21\tMaps to\t\n"
    made = small(
        tmp_path, CONCEPT=CONCEPT, CONCEPT_RELATIONSHIP=links, condition_occurrence=CONDITIONS
    )
    assert [row[:2] for row in rows_of(made, "CONDITION")] == [
        ("2020-01-01 09:30:00", "CONDITION//SNOMED//62507009"),
        ("2020-01-02 23:59:59", "CONDITION//CONCEPT//99"),
        ("2020-01-03 23:59:59", "CONDITION//SOURCE//250.01"),
    ]
    assert {code: row for code, row in described(tmp_path / "out").items() if row[0]} == {
        "CONDITION//SNOMED//62507009": ('"Pins and needles" sensation', ["CONDITION//SNOMED//2"]),
        "CONDITION//SNOMED//2": ('"Unclosed', ["CONDITION//SNOMED//3"]),
        "CONDITION//SNOMED//3": ('Tube, 12"', []),
    }


def test_without_the_vocabulary_a_code_is_its_concept_id(tmp_path):
    made = small(tmp_path, condition_occurrence=CONDITIONS)
    assert sorted(made.events["code"]) == [
        "CONDITION//CONCEPT//11",
        "CONDITION//CONCEPT//99",
        "CONDITION//SOURCE//250.01",
        "GENDER//CONCEPT//8532",
        "MEDS_BIRTH",
    ]
    assert warnings_of(made) == []


@pytest.mark.parametrize("stem", ["condition", "visit"])
def test_a_table_without_its_concept_column_draws_a_warning(tmp_path, stem):
    table = f"person_id,{stem}_start_date\n1,2020-01-01\n"
    [warning] = warnings_of(small(tmp_path, **{f"{stem}_occurrence": table}))
    assert f'has no column "{stem}_concept_id"' in warning


def test_measurement_time_gives_a_date_its_local_time_of_day(tmp_path):
    table = "person_id,measurement_concept_id,measurement_date,measurement_time\n"
    table += "1,5,2020-07-01,08:15:00\n"
    made = small(tmp_path, "default_timezone=America/Chicago", measurement=table)
    assert rows_of(made, "MEASUREMENT")[0][0] == "2020-07-01 08:15:00"


def test_a_measurement_has_its_unit_and_its_operator_or_answer(tmp_path):
    results = """\
person_id,measurement_concept_id,measurement_date,operator_concept_id,value_as_number,\
value_as_concept_id,unit_concept_id,unit_source_value,value_source_value
1,21,2020-01-01,4172703,0.5,0,22,NG/ML,0.50
1,21,2020-01-02,4171756,0.25,,22.0,,<0.25
1,21,2020-01-03,,,,0,ug/L,>= 50
1,21,2020-01-04,0,,23,,,POS
1,21,2020-01-05,0,,0,77,,hemolyzed
1,21,2020-01-06,,,,22,,-7.5
"""
    made = small(tmp_path, concept=CONCEPT, measurement=results)
    code = "MEASUREMENT//LOINC//6598-7//"
    assert [row[1:] for row in rows_of(made, "MEASUREMENT")] == [
        (f"{code}ng/mL", 0.5, None),
        (f"{code}ng/mL", 0.25, "<"),
        (f"{code}ug/L", 50, ">="),
        (f"{code}UNK", None, "Positive"),
        (f"{code}77", None, "hemolyzed"),
        (f"{code}ng/mL", -7.5, None),
    ]
    assert warnings_of(made) == []


@pytest.mark.parametrize(
    "places",
    [
        "admitting_source_concept_id,admitting_source_value,discharge_to_concept_id",
        "admitted_from_concept_id,admitted_from_source_value,discharged_to_concept_id",
    ],
    ids=["5.3", "5.4"],
)
def test_a_destination_is_known_only_when_the_visit_ends(tmp_path, places):
    visits = f"person_id,visit_concept_id,visit_start_date,visit_end_date,{places}\n"
    visits += "1,31,2020-01-01,2020-01-09,0,Home,32\n"
    made = small(tmp_path, concept=CONCEPT, visit_occurrence=visits)
    assert [row[:2] for row in rows_of(made, "")][2:] == [
        ("2020-01-01 23:59:59", "ADMITTED_FROM//SOURCE//Home"),
        ("2020-01-01 23:59:59", "VISIT//Visit//IP"),
        ("2020-01-09 23:59:59", "DISCHARGED_TO//CMS Place of Service//34"),
        ("2020-01-09 23:59:59", "VISIT_END//Visit//IP"),
    ]
    assert warnings_of(made) == []


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_ids_keep_all_64_bits_and_their_sign(tmp_path, form):
    ids = [2**63 - 1, 2**63 - 2, -(2**63)]
    tables = {
        "person": {"person_id": ids, "gender_concept_id": 0, "year_of_birth": 1980},
        "drug_exposure": {"person_id": ids, "drug_concept_id": ids},
        "concept": {"concept_id": ids[:1], "concept_code": "x", "vocabulary_id": "Local"},
    }
    tables["drug_exposure"]["drug_exposure_start_date"] = "2020-01-01"
    tables["concept"]["concept_name"] = "Drug"
    for name, columns in tables.items():
        getattr(pl.DataFrame(columns), f"write_{form}")(tmp_path / f"{name}.{form}")
    drugs = under(collate("omop", tmp_path, tmp_path / "out").events, "DRUG")
    assert dict(drugs.select("subject_id", "code").rows()) == {
        str(ids[0]): "DRUG//Local//x",
        **{str(each): f"DRUG//CONCEPT//{each}" for each in ids[1:]},
    }


def test_each_person_has_one_birth_and_at_most_one_death(tmp_path):
    person = """\
"person_id","gender_concept_id","year_of_birth","month_of_birth","day_of_birth","birth_datetime"
1,0,1950,6,7,1950-06-07 04:05:00
2,0,1951,6,,
3,0,1952,0,0,
"""
    deaths = "person_id,death_date,death_datetime,cause_concept_id\n"
    deaths += "1,2020-01-01,,11\n1,2020-01-01,,12\n2,2021-01-01,2021-01-01 10:00:00,\n"
    deaths += "1,2022-01-01,2022-01-01 08:00:00,\n2,2021-01-01,,\n"
    assert [row[:2] for row in rows_of(small(tmp_path, person=person, death=deaths), "")] == [
        ("1950-06-07 04:05:00", "MEDS_BIRTH"),
        ("1951-06-01 00:00:00", "MEDS_BIRTH"),
        ("1952-01-01 00:00:00", "MEDS_BIRTH"),
        ("2020-01-01 23:59:59", "MEDS_DEATH"),
        ("2021-01-01 10:00:00", "MEDS_DEATH"),
    ]


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize(("zone", "hour"), [(None, 15), ("America/Chicago", 9)])
def test_a_warehouses_midnight_in_utc_is_a_date_in_any_zone(tmp_path, form, zone, hour):
    times = [datetime(2020, 1, 1, tzinfo=UTC), None, datetime(2020, 1, 3, 15, tzinfo=UTC)]
    days = [date(2020, 1, day) for day in (1, 2, 3)]
    drugs = pl.DataFrame({"drug_exposure_start_datetime": times, "drug_exposure_start_date": days})
    drugs = drugs.with_columns(person_id=1, drug_concept_id=5)
    getattr(drugs, f"write_{form}")(tmp_path / f"drug_exposure.{form}")
    made = small(tmp_path, *([f"default_timezone={zone}"] if zone else []))
    assert [row[0] for row in rows_of(made, "DRUG")] == [
        "2020-01-01 23:59:59",
        "2020-01-02 23:59:59",
        f"2020-01-03 {hour:02}:00:00",
    ]
    assert warnings_of(made) == []


@pytest.mark.parametrize("dtype", EMPTY_TYPES, ids=str)
def test_a_wholly_empty_column_may_have_any_type(tmp_path, dtype):
    day = date(2020, 1, 1)
    tables = {
        "person": ({"year_of_birth": 1970}, "birth_datetime month_of_birth race_concept_id"),
        "death": ({"death_date": day}, "death_datetime"),
        "measurement": (
            {"measurement_date": day, "measurement_concept_id": 5},
            "measurement_datetime measurement_source_value operator_concept_id value_as_number "
            "measurement_time "
            "value_as_concept_id value_source_value unit_concept_id unit_source_value",
        ),
    }
    for name, (columns, empty) in tables.items():
        nulls = (pl.lit(None, dtype).alias(column) for column in empty.split())
        table = pl.DataFrame({"person_id": 1, **columns}).with_columns(nulls)
        table.write_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "concept.csv").write_text(CONCEPT)
    assert rows_of(collate("omop", tmp_path, tmp_path / "out"), "") == [
        ("1970-01-01 00:00:00", "MEDS_BIRTH", None, None),
        ("2020-01-01 23:59:59", "MEASUREMENT//CONCEPT//5//UNK", None, None),
        ("2020-01-01 23:59:59", "MEDS_DEATH", None, None),
    ]


def test_a_year_of_birth_and_the_concepts_names_may_be_left_out(tmp_path):
    person = "person_id,gender_concept_id,birth_datetime\n1,8532,1970-02-03\n"
    concept = "concept_id,vocabulary_id,concept_code\n8532,Gender,F\n"
    assert [row[:2] for row in rows_of(small(tmp_path, person=person, concept=concept), "")] == [
        (None, "GENDER//Gender//F"),
        ("1970-02-03 00:00:00", "MEDS_BIRTH"),
    ]
