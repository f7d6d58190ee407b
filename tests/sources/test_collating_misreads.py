"""Ordinary input that could be misread: each gives the right events, or a warning that mends it."""

from datetime import UTC, date, datetime

import polars as pl
import pytest

from tests.sources.raw_tables import LABS, REFERENCE, Collation, day
from tokenloom import TokenloomError
from tokenloom.sources.collating import jobs
from tokenloom.sources.config import load_collation
from tokenloom.support.compute import Compute

STAYS = """id,patient,admitted,discharged,born
1,p,2020-01-02 08:00,2020-01-04 12:00,1950-03-04
2,q,2020-01-10 08:00,2020-01-12 12:00,1960-03-04
"""
AT = "2020-01-03 09:10"
VALUES = LABS | {"numeric_value": "value"}


@pytest.fixture
def collate(tmp_path_factory):
    def run(rows, *entries, tables=None, **settings):
        labs = "\n".join(["id,at,test,value", *rows, ""]) if isinstance(rows, list) else rows
        tables = {"stays": STAYS, "labs": labs, **(tables or {})}
        settings.setdefault("subject_splits", {"train_frac": 1.0, "tuning_frac": 0})
        return Collation(tmp_path_factory.mktemp("c"), tables, entries or [LABS], **settings)

    return run


def warnings(run):
    return {notice.kind: notice.count for notice in run.report.notices if notice.needs_action}


def message(run, kind):
    return next(notice.message for notice in run.report.notices if notice.kind == kind)


def clocks(run):
    return run.events["time"].dt.strftime("%F %T%:z").to_list()


def test_a_databases_null_is_missing_and_counted(collate):
    rows = [f"1,{AT},Na,NULL", f"1,{AT},NULL,3", rf"\N,{AT},K,4", f'1,{AT},"NULL",5']
    flagged = LABS | {"prefix": "F", "filter_expr": "value IS NOT NULL"}
    run = collate(rows, VALUES, flagged)
    assert run.rows("code", "numeric_value") == [("F//null", None), ("L//na", None), ("L//null", 5)]
    assert run.report.entries[0].noted == {"null_text": 3}
    assert warnings(run) == {}
    assert len(collate(rows[:2], null_values=[]).events) == 2


def test_subjects_with_a_null_group_do_not_form_one(collate):
    stays = {"stays": STAYS.replace(",p,", ",NULL,").replace(",q,", ",NULL,")}
    halves = {"train_frac": 0.5, "tuning_frac": 0}
    run = collate([f"1,{AT},a,"], tables=stays, group_id="patient", subject_splits=halves)
    assert run.splits["split"].to_list() == ["train", "held_out"]


@pytest.mark.parametrize(
    ("row", "kind"),
    [(f"1,{AT},7,NA", "na_text"), (f"NA,{AT},7,1", "na_text"), (f"1,{AT},NA,1", "na_code")],
)
def test_rs_na_draws_a_warning_where_it_cannot_be_sodium(collate, row, kind):
    rows = [f"1,{AT},7,1", row]
    assert warnings(collate(rows, VALUES))[kind] == 1
    assert warnings(collate(rows, VALUES, null_values="NA")) == {}


def test_rs_na_in_a_text_value_draws_a_warning_in_a_text_file_only(collate):
    entry = LABS | {"text_value": "value"}
    assert warnings(collate([f"1,{AT},a,NA"], entry)) == {"na_text": 1}
    stored = pl.DataFrame({"id": [1], "at": [AT], "test": ["a"], "value": ["NA"]})
    assert warnings(collate(stored, entry)) == {}


def test_na_among_other_names_is_sodium(collate):
    run = collate([f"1,{AT},NA,140", f"1,{AT},K,4"], VALUES)
    assert (run.rows("code"), warnings(run)) == ([("L//k",), ("L//na",)], {})


def test_na_as_a_time_is_refused_with_the_setting_that_reads_it(collate):
    with pytest.raises(TokenloomError, match="null_values"):
        collate([f"1,{AT},a,", "1,NA,a,"])


def test_a_sql_clients_closing_lines_are_counted(collate):
    run = collate([f"1,{AT},a,1", "(1 row affected)"])
    assert (run.totals.kept, run.totals.dropped) == (1, {"closing_line": 1})


def test_comparators_give_their_limit_or_a_warning(collate):
    rows = [f"1,{AT},a,{value}" for value in ("<0.5", "> 50", "<=2", "≥3", "=<-1", "4", "<LOD")]
    run = collate(rows, VALUES)
    assert warnings(run) == {"comparator": 5, "not_a_number": 1}
    assert 'column "value" of entry 1 (L, labs)' in message(run, "comparator")
    run = collate(rows, VALUES | {"text_value": "value"}, comparators="bound")
    assert run.events["numeric_value"].to_list() == [0.5, 50, 2, 3, -1, 4, None]
    assert (run.totals.noted, warnings(run)) == ({"read_as_bound": 5, "not_a_number": 1}, {})


def test_a_limit_may_keep_its_dot_among_decimal_commas(collate):
    run = collate([f'1,{AT},a,"1,25"', f"1,{AT},a,<0.5"], VALUES, comparators="bound")
    assert run.events["numeric_value"].to_list() == [1.25, 0.5]


def test_a_result_that_gives_neither_a_number_nor_a_text_is_warned_of(collate):
    words = {"with_col_expr": "nullif(value, '(2.5)') AS words", "text_value": "words"}
    run = collate([f"1,{AT},a,(2.5)", f"1,{AT},a,POS"], VALUES | words)
    assert warnings(run) == {"not_a_number": 1}


def test_codes_saved_as_floats_stay_as_typed_with_a_warning(collate):
    rows = [f"1,{AT},5081.0,", f"1,{AT},5081,"]
    run = collate(rows)
    assert (run.rows("code"), warnings(run)) == ([("L//5081",), ("L//5081.0",)], {"float_codes": 1})
    run = collate(rows, LABS | {"with_col_expr": "CAST(test AS BIGINT) AS test"})
    assert (run.rows("code"), warnings(run)) == ([("L//5081",)] * 2, {})
    assert warnings(collate([f"1,{AT},{code}," for code in ("250", "250.0", "401.9")])) == {}
    assert warnings(collate([f"1,{AT},1.23457E+11,"])) == {"float_codes": 1}


@pytest.mark.parametrize(
    "expression", ["test * 1.0 AS test", "coalesce(test * 1.0, 0) || '' AS test"]
)
def test_a_whole_float_never_gains_a_fraction(collate, expression):
    run = collate([f"1,{AT},5081,"], LABS | {"with_col_expr": expression})
    assert run.rows("code") == [("L//5081",)]


@pytest.mark.parametrize("column", ["id", "test"])
@pytest.mark.parametrize(("dtype", "value"), [(pl.Float64, 2.0**53), (pl.Float32, 2e7)])
def test_an_id_or_code_too_large_for_its_float_is_refused(collate, column, dtype, value):
    labs = pl.DataFrame({"id": [1], "at": [AT], "test": [1]})
    with pytest.raises(TokenloomError, match=f'entry 1.*"{column}".*too large to be exact'):
        collate(labs.with_columns(pl.lit(value, dtype).alias(column)))


def test_codes_merged_by_case_draw_a_warning_that_keep_case_mends(collate):
    rows = [f"1,{AT},{code},Weak Pos" for code in ("Anti-C", "Anti-c", "SODIUM", "Sodium")]
    run = collate(rows, compute=Compute(rows_per_task=1))
    assert warnings(run) == {"letter_case": 2}
    assert "keep_case" in message(run, "letter_case")
    assert warnings(collate(rows, LABS | {"keep_case": False})) == {}
    run = collate(rows[:2], LABS | {"keep_case": True, "text_value": "value"})
    assert run.rows("code", "text_value") == [("L//Anti-C", "Weak Pos"), ("L//Anti-c", "Weak Pos")]
    assert warnings(run) == {}


def test_a_table_that_grows_while_it_is_read_is_refused(collate, monkeypatch):
    out = collate([f"1,{AT},a,"]).out
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    raw, write_events = out.parent / "raw", jobs._write_events

    def write_then_grow(*arguments):
        report = write_events(*arguments)
        with (raw / "labs.csv").open("a") as file:
            file.write(f"2,{AT},b,\n")
        return report

    monkeypatch.setattr(jobs, "_write_events", write_then_grow)
    config = {"subject_id": "id", "reference": REFERENCE, "entries": [LABS | {"prefix": "M"}]}
    with pytest.raises(TokenloomError, match=r"labs\.csv changed while"):
        jobs.collate_folder(load_collation(config), raw, out, Compute())
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before


@pytest.mark.parametrize("entry", [LABS, LABS | {"reference_key": "id"}])
def test_a_header_in_the_wrong_order_is_refused(collate, entry):
    with pytest.raises(TokenloomError, match=r'"labs", column "id": none of 2 rows.*header'):
        collate([f"Na,{AT},1,140", f"K,{AT},2,4"], entry)


@pytest.mark.parametrize(
    "spelling",
    [
        {"literal_code": "MEDS_BIRTH"},
        {"literal_code": "meds_birth"},
        {"prefix": "MEDS_BIRTH"},
        {"prefix": "MEDS_BIRTH", "code": "patient"},
        {"code": "c", "with_col_expr": "'MEDS_BIRTH' AS c"},
        {"prefix": "DEMO", "code": "c", "with_col_expr": "'MEDS_BIRTH' AS c"},
        {"prefix": "MEDS", "code": "c", "with_col_expr": "'birth' AS c"},
    ],
)
def test_a_birth_keeps_its_standard_code_and_is_never_too_early(collate, spelling):
    birth = {"table": "REFERENCE", "time": "born"} | spelling
    run = collate([f"1,{AT},MEDS_DEATH,"], birth, LABS, max_lookback_days=1)
    assert run.rows("code") == [("MEDS_BIRTH",), ("MEDS_BIRTH",), ("MEDS_DEATH",)]
    assert warnings(run) == {}


def test_a_standard_code_named_as_a_column_is_pointed_to_literal_code(collate):
    with pytest.raises(TokenloomError, match="literal_code: MEDS_DEATH"):
        collate([], LABS | {"code": "MEDS_DEATH"})


@pytest.mark.parametrize("time", ["1900-01-01 00:00", "9999-12-31 00:00", "2055-01-03 00:00"])
def test_a_time_that_cannot_be_true_of_its_subject_draws_a_warning(collate, time):
    rows = [f"2,{AT},a,", f"1,{time},dx,", f"1,{AT},a,"]
    run = collate(rows)
    assert warnings(run) == {"impossible_times": 1}
    assert "L//dx (1)" in message(run, "impossible_times")
    assert 'See column "at" of entry 1 (L, labs).' in message(run, "impossible_times")
    assert warnings(collate(rows, LABS | {"filter_expr": "test <> 'dx'"})) == {}


@pytest.mark.parametrize("start", ["1900-01-01 00:00", "1970-01-01 00:00", "1753-01-01 00:00"])
def test_a_placeholder_for_a_start_draws_a_warning(collate, start):
    run = collate([f"1,{AT},a,"], tables={"stays": STAYS.replace("2020-01-02 08:00", start)})
    assert warnings(run) == {"impossible_start": 1}
    assert 'column "admitted" of "stays"' in message(run, "impossible_start")


def test_records_that_start_at_birth_may_start_on_a_placeholders_day(collate):
    stays = STAYS.replace("2020-01-02 08:00", "1970-01-01").replace(
        "2020-01-10 08", "1955-01-10 00"
    )
    assert warnings(collate([f"1,{AT},a,"], tables={"stays": stays})) == {}


@pytest.mark.parametrize(("name", "expected"), [("vlaue", {"skipped": 1}), ("value_unit", {})])
def test_an_absent_optional_column_draws_a_warning_only_if_it_seems_a_typo(collate, name, expected):
    optional = LABS | {"optional": True, "text_value": name}
    assert warnings(collate([f"1,{AT},a,"], LABS, optional)) == expected


def test_an_absent_column_that_loses_every_event_of_a_prefix_draws_a_warning(collate):
    optional = LABS | {"optional": True, "prefix": "UNIT", "code": "value_unit"}
    assert warnings(collate([f"1,{AT},a,"], LABS, optional)) == {"skipped": 1}


def test_an_event_long_after_death_draws_a_warning(collate):
    rows = [f"1,{AT},MEDS_DEATH,", "1,2020-09-01 10:00,a,"]
    assert warnings(collate(rows)) == {"impossible_times": 1}


@pytest.mark.parametrize(
    ("text", "hint"),
    [("03-JAN-55", "%d-%b-%y"), ("03.01.55", "%d.%m.%y"), ("03-JAN-55 09.30.00.0 AM", "%d-%b-%y")],
)
def test_a_year_of_two_digits_gets_a_hint_that_fits_and_then_a_warning(collate, text, hint):
    with pytest.raises(TokenloomError, match=f'"{hint}"'):
        collate([f"1,{text},a,"])
    assert warnings(collate([f"1,{text},a,"], time_format=hint)) == {"impossible_times": 1}


@pytest.mark.parametrize(
    ("stored", "settings"),
    [
        (pl.Series(["2020-01-03"]), {}),
        (pl.Series(["2020-01-03T00:00:00Z"]), {}),
        (pl.Series([date(2020, 1, 3)]), {}),
        (pl.Series([datetime(2020, 1, 3)]), {}),
        (pl.Series([day(3)]), {}),
        (pl.Series([datetime(2020, 1, 3)]).dt.replace_time_zone("Asia/Tokyo"), {}),
        (pl.Series([1578009600]), {"epoch_unit": "s"}),
    ],
)
def test_bare_dates_draw_a_warning_that_fix_date_to_time_mends(collate, stored, settings):
    tables = {"px": pl.DataFrame({"id": [1], "at": stored, "test": ["died"]})}
    entry = LABS | {"table": "px"} | settings
    zone = {"default_timezone": "America/Chicago", "tables": tables}
    assert warnings(collate([f"1,{AT},hr,"], entry, LABS, **zone)) == {"date_only": 1}
    run = collate([f"1,{AT},hr,"], entry | {"fix_date_to_time": True}, LABS, **zone)
    assert (clocks(run)[0], warnings(run)) == ("2020-01-03 23:59:59-06:00", {})


def test_midnight_in_utc_among_timed_rows_is_no_date(collate):
    rows = ["1,2020-01-03T00:00Z,a,", "1,2020-01-03T01:00Z,a,"]
    run = collate(rows, LABS | {"fix_date_to_time": True}, default_timezone="America/Chicago")
    assert clocks(run) == ["2020-01-02 18:00:00-06:00", "2020-01-02 19:00:00-06:00"]


@pytest.mark.parametrize("key", [{}, {"reference_key": "id"}])
def test_a_date_on_the_first_or_last_day_is_inside_the_stay(collate, key):
    rows = [f"1,2020-01-0{number},a," for number in (1, 2, 4, 5)]
    entry = LABS | {"fix_date_to_time": True} | key
    run = collate(rows, entry, max_lookback_days=0, max_lookahead_days=0)
    assert run.rows("time") == [(day(2, 23, 59, 59),), (day(4, 23, 59, 59),)]


def test_an_end_that_is_a_bare_date_draws_a_warning_when_rows_are_dropped(collate):
    rows = [f"1,{AT},a,", "1,2020-01-04 09:10,a,"]
    settings = {"tables": {"stays": STAYS.replace(" 12:00", "")}, "max_lookahead_days": 0}
    assert warnings(collate(rows, **settings)) == {"date_only_end": 1}
    later = {"with_col_expr": "discharged + INTERVAL '86399 seconds' AS discharged"}
    run = collate(rows, reference=REFERENCE | later, **settings)
    assert (run.totals.kept, warnings(run)) == (2, {})


def test_a_table_with_zones_beside_one_without_draws_a_warning(collate):
    rows = [f"1,{AT}-06:00,a,"]
    assert warnings(collate(rows)) == {"mixed_zones": 4}
    assert warnings(collate(rows, default_timezone="UTC")) == {}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('greatest("at", value) AS t', "01:10:00-06:00"),
        ('least("at", value) AS t', "01:20:00-05:00"),
        ("\"at\" + INTERVAL '5 minutes' AS t", "01:25:00-05:00"),
        ('pl.coalesce("at", "value").alias("t")', "01:20:00-05:00"),
        ("CAST(value AS TIMESTAMP) AS t", "01:10:00-06:00"),
    ],
)
def test_an_expression_tells_the_two_passes_of_a_repeated_hour_apart(collate, expression, expected):
    entry = LABS | {"with_col_expr": expression, "time": "t"}
    rows = ["1,2020-11-01T06:20:00Z,a,2020-11-01T07:10:00Z"]
    run = collate(rows, entry, default_timezone="America/Chicago")
    assert clocks(run) == [f"2020-11-01 {expected}"]


def test_a_typed_time_is_compared_on_the_local_clock(collate):
    rows = ["1,2020-01-03T05:00Z,a,", "1,2020-01-03T07:00Z,b,"]
    entry = LABS | {"filter_expr": "\"at\" >= '2020-01-03'"}
    run = collate(rows, entry, default_timezone="America/Chicago")
    assert run.events["time"].to_list() == [datetime(2020, 1, 3, 7, tzinfo=UTC)]


def test_losing_every_row_is_a_warning_but_a_filter_that_finds_none_is_a_note(collate):
    assert warnings(collate([f"1,{AT},,"])) == {"all_rows_dropped": 1}
    assert warnings(collate([f"1,{AT},a,"], LABS | {"filter_expr": "test = 'b'"})) == {}


def test_an_augmentation_table_that_matches_nothing_draws_a_warning(collate):
    reference = REFERENCE | {"augmentation_tables": [{"table": "people", "key": "patient"}]}
    for listed, expected in (("x", {"nothing_joined": 2}), ("p", {})):
        tables = {"people": f"patient,sex\n{listed},F\n"}
        assert warnings(collate([f"1,{AT},a,"], tables=tables, reference=reference)) == expected


def test_new_settings_are_dumped_only_where_they_are_used():
    config = {"subject_id": "id", "reference": REFERENCE, "entries": [LABS]}
    plain = load_collation(config).model_dump_json()
    assert not any(n in plain for n in ("null_values", "comparators", "literal_code", "keep_case"))
    used = load_collation(config, ["comparators=bound", "null_values=[NA, -999]"]).model_dump()
    assert used["entries"][0]["comparators"] == "bound"
    assert used["reference"]["null_values"] == ("NA", "-999")


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "folder"), [("clif", "clif_demo/raw"), ("eicu", "eicu_demo")])
def test_clean_data_draws_no_warning(shared, tmp_path, preset, folder):
    raw = shared / "data" / folder
    report = jobs.collate_folder(load_collation(preset), raw, tmp_path, Compute())
    assert [notice.message for notice in report.notices if notice.needs_action] == []
