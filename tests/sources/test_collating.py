from datetime import UTC, date, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.sources.raw_tables import LABS, REFERENCE, STAYS, Collation, day
from tokenloom import TokenloomError
from tokenloom.support.compute import Compute


def labs(*rows, header="id,at,test,value"):
    return {"labs": "\n".join([header, *rows]) + "\n"}


def test_codes_and_texts_are_respelled(tmp_path):
    run = Collation(
        tmp_path,
        labs('1,2020-01-03,"Na,  _Serum","Very  High,_x"'),
        [LABS | {"text_value": "value"}],
    )
    assert run.rows("code", "text_value") == [("L//na_serum", "very_high,_x")]
    assert run.events.schema["code"] == run.events.schema["subject_id"] == pl.String


def test_each_dropped_row_has_its_reason(tmp_path):
    rows = ["1,2020-01-03,a,1", ",2020-01-03,a,1", "1,,a,1", "1,2020-01-03,,1", "1,2020-01-03,b,1"]
    rows += ["1,2020-01-03,a,1", "1,2019-01-01,a,1", "1,2021-01-01,a,1", "1,soon,a,1", ",,,"]
    entry = LABS | {"filter_expr": "test IS NULL OR test <> 'b'", "on_bad_time": "drop"}
    limits = {"max_lookback_days": 1, "max_lookahead_days": 1, "drop_duplicate_events": True}
    totals = Collation(tmp_path, labs(*rows), [entry], **limits).totals
    reasons = "no_subject no_time no_code filtered_out duplicate before_lookback after_lookahead"
    assert totals.dropped == dict.fromkeys([*reasons.split(), "bad_time", "blank_row"], 1)
    assert (totals.read, totals.kept) == (10, 1)


def test_a_time_format_in_the_wrong_order_is_named_as_the_cause(tmp_path):
    tables = labs("1,1/3/2020,a,1", "1,soon,a,1", "1,1/13/2020,a,1")
    with pytest.raises(TokenloomError, match=r'row 4.*Set time_format to "%m/%d/%Y"'):
        Collation(tmp_path, tables, [LABS], time_format="%d/%m/%Y")


def test_stays_that_end_before_they_start_are_counted(tmp_path):
    stays = STAYS + "4,q,2020-01-25,2020-01-25\n5,q,2020-01-26,\n"
    swapped = REFERENCE | {"start_time": "discharged", "end_time": "admitted"}
    for reference, expected in ((REFERENCE, []), (swapped, [3])):
        tables = labs("1,2020-01-03,a,1") | {"stays": stays}
        notices = Collation(tmp_path, tables, [LABS], reference=reference).report.notices
        assert [n.count for n in notices if n.kind == "ends_before_start"] == expected


def test_a_result_that_is_not_a_number_keeps_its_event_after_many_clean_rows(tmp_path):
    rows = ["1,2020-01-03,k,4.5"] * 100_000 + ["1,2020-01-03,trop,<0.01", "1,2020-01-03,hcg,POS"]
    run = Collation(tmp_path, labs(*rows), [LABS | {"numeric_value": "value"}])
    assert run.events["numeric_value"].tail(3).to_list() == [4.5, None, None]
    assert run.totals.noted == {"not_a_number": 2}
    said = {notice.kind: notice.message for notice in run.report.notices}
    assert "L//trop (1)" in said["comparator"]
    assert "L//hcg (1)" in said["not_a_number"]


def test_an_integer_code_with_blanks_has_no_fraction(tmp_path):
    table = pl.DataFrame({"id": [1.0, 1.0], "at": [day(3)] * 2, "test": [123.0, float("nan")]})
    assert Collation(tmp_path, {"labs": table}, [LABS]).rows("subject_id", "code") == [
        ("1", "L//123")
    ]


def test_skipped_and_repeated_hours(tmp_path):
    tables = labs("1,2020-03-08 02:30,a,", "1,2020-11-01 01:30,b,")
    run = Collation(tmp_path, tables, [LABS], default_timezone="America/Chicago")
    instants = [datetime(2020, 3, 8, 8, tzinfo=UTC), datetime(2020, 11, 1, 7, 30, tzinfo=UTC)]
    assert run.events["time"].dt.convert_time_zone("UTC").to_list() == instants
    assert run.totals.noted == {"moved_out_of_skipped_hour": 1}


@pytest.mark.parametrize("zone", ["UTC", "America/Sao_Paulo"])
def test_a_date_is_not_known_before_its_day_ends(tmp_path, zone):
    # São Paulo skipped this midnight.
    table = pl.DataFrame({"id": [1], "at": [date(2018, 11, 4)], "test": ["a"]})
    entry = LABS | {"fix_date_to_time": True}
    run = Collation(tmp_path, {"labs": table}, [entry], default_timezone=zone)
    assert run.events["time"].dt.strftime("%F %T").to_list() == ["2018-11-04 23:59:59"]


def test_a_missing_or_midnight_time_falls_back_to_the_end_of_its_date(tmp_path):
    table = """id,at,on,test
1,2020-01-02 08:00,soon,a
1,,31/01/2020,b
1,1900-01-01 00:00,03/01/2020,c
1,2020-01-04 00:00,,d
1,,,e
1,,soon,f
"""
    entry = LABS | {"fallback_date": "on"}
    run = Collation(tmp_path, {"labs": table}, [entry], on_bad_time="drop")
    ends = [day(number, 23, 59, 59) for number in (31, 3, 4)]
    assert [time for _, time in run.rows("code", "time")] == [day(2, 8), *ends]
    assert run.totals.dropped == {"no_time": 1, "bad_time": 1}
    with pytest.raises(TokenloomError, match='row 7, column "on": this cannot be read as a time'):
        Collation(tmp_path, {"labs": table}, [entry])


def test_a_row_with_only_a_date_takes_its_fallback_time(tmp_path):
    table = """id,at,on,clock,test
1,2020-01-02 08:00,2020-01-02,09:00,a
1,,2020-01-03,9:30,b
1,2020-01-04 00:00,2020-01-04,14:05:10,c
1,,2020-01-05,00:00:00,d
1,,2020-01-06,9:30 PM,e
1,,2020-01-07,2020-01-07,f
1,,2020-01-08,,g
"""
    entry = LABS | {"fallback_date": "on", "fallback_time": "clock"}
    run = Collation(tmp_path, {"labs": table}, [entry])
    later = [day(5, 23, 59, 59), day(6, 21, 30), day(7, 23, 59, 59), day(8, 23, 59, 59)]
    timed = [day(2, 8), day(3, 9, 30), day(4, 14, 5, 10)]
    assert [time for _, time in run.rows("code", "time")] == timed + later


@pytest.mark.parametrize(
    ("clock", "expected", "unreadable"),
    [
        ("2020-01-03 14:30:00", day(3, 14, 30), []),
        ("1899-12-30T14:30", day(3, 14, 30), []),
        ("1/3/2020 2:30 PM", day(3, 14, 30), []),
        ("0 days 14:30:00", day(3, 14, 30), []),
        ("2020-01-03", day(3, 23, 59, 59), []),
        ("00:00", day(3, 23, 59, 59), []),
        ("1430", day(3, 23, 59, 59), [1]),
        ("14.30.00", day(3, 23, 59, 59), [1]),
        ("14:30:00+02", day(3, 23, 59, 59), [1]),
    ],
)
def test_a_fallback_time_is_read_or_warned_of(tmp_path, clock, expected, unreadable):
    table = f"id,at,on,clock,test\n1,,2020-01-03,{clock},a\n1,2020-01-04 08:00,2020-01-04,?,b\n"
    entry = LABS | {"fallback_date": "on", "fallback_time": "clock"}
    run = Collation(tmp_path, {"labs": table}, [entry])
    assert run.rows("time") == [(expected,), (day(4, 8),)]
    assert [n.count for n in run.report.notices if n.kind == "unreadable_time_of_day"] == unreadable


def test_a_reference_key_gives_rows_to_the_stays_that_they_fall_in(tmp_path):
    rows = ["p,2020-01-02,a", "p,2020-01-12,b", "p,2020-01-07,between", "nobody,2020-01-02,c"]
    run = Collation(
        tmp_path, labs(*rows, header="patient,at,test"), [LABS | {"reference_key": "patient"}]
    )
    assert run.rows("subject_id", "code") == [("1", "L//a"), ("2", "L//b")]
    assert run.totals.added_by_joins == 3
    assert run.totals.dropped == {"outside_start_and_end": 4, "key_not_in_reference": 1}


def test_aggregation_sees_rows_in_time_order_whatever_their_spelling(tmp_path):
    tables = labs("1,13/01/2020,late,10", "1,02/02/2019,early,9", "2,14/01/2020,only,1")
    first = ['pl.col("test").first()', 'pl.col("at").min()', 'pl.col("value").max()']
    run = Collation(tmp_path, tables, [LABS | {"agg_expr": first, "numeric_value": "value"}])
    early = datetime(2019, 2, 2, tzinfo=UTC)
    expected = [("L//early", early, 10.0), ("L//only", day(14), 1.0)]
    assert run.rows("code", "time", "numeric_value") == expected
    assert run.totals.merged == 1


def test_expressions_compare_text_columns_as_numbers_and_count_what_is_not(tmp_path):
    tables = labs("1,2020-01-03,a,10", "1,2020-01-03,b,9", "1,2020-01-03,c,high")
    run = Collation(tmp_path, tables, [LABS | {"filter_expr": 'pl.col("value") > 9.5'}])
    assert run.rows("code") == [("L//a",)]
    assert run.totals.noted == {"unreadable_in_expression": 1}


def test_an_expression_over_the_whole_table_is_not_cut_at_batches(tmp_path):
    tables = labs(*(f"1,2020-01-03,t{n},{n}" for n in range(20)))
    entry = LABS | {"filter_expr": 'pl.col("value") == pl.col("value").max()'}
    assert Collation(tmp_path, tables, [entry], Compute(rows_per_task=4)).rows("code") == [
        ("L//t19",)
    ]


def test_epochs_offsets_and_static_entries(tmp_path):
    entries = [
        LABS | {"prefix": "E", "time": "value", "epoch_unit": "s"},
        LABS | {"prefix": "O", "offset_unit": "minutes"},
        LABS | {"prefix": "P", "offset_unit": "hours", "offset_from": "discharged"},
        {"table": "REFERENCE", "code": "patient", "static": True, "filter_expr": "id = 3"},
    ]
    run = Collation(tmp_path, labs("1,-1.5,a,1577836800", "9,0,a,"), entries)
    expected = [
        ("E//a", day(1)),
        ("O//a", day(1, 23, 58, 30)),
        ("P//a", day(3, 22, 30)),
        ("q", None),
    ]
    assert run.rows("code", "time") == expected
    assert run.totals.dropped["no_time_to_count_from"] == 2


def test_subjects_that_the_reference_lacks_are_kept_and_counted(tmp_path):
    run = Collation(tmp_path, labs("9,2020-01-03,a,", "1,2020-01-03,a,"), [LABS])
    assert (run.totals.kept, run.totals.noted) == (2, {"subject_not_in_reference": 1})


def test_augmented_columns_reach_entries_and_the_splits_file(tmp_path):
    reference = REFERENCE | {"augmentation_tables": [{"table": "people", "key": "patient"}]}
    entry = {"table": "REFERENCE", "prefix": "SEX", "code": "sex", "time": "admitted"}
    tables = {"people": "PATIENT,Sex\np,F\n"}
    run = Collation(tmp_path, tables, [entry], reference=reference, pass_through_columns=["sex"])
    assert run.rows("subject_id", "code") == [("1", "SEX//f"), ("2", "SEX//f")]
    assert run.splits["sex"].to_list() == ["F", "F", None]


def test_splits_can_come_from_a_table_of_groups(tmp_path):
    tables = labs("1,2020-01-03,a,") | {"arms": "patient,split\np,Held Out\nq,train\n"}
    splits = {"method": "file", "table": "arms"}
    run = Collation(tmp_path, tables, [LABS], group_id="patient", subject_splits=splits)
    assert run.splits["split"].to_list() == ["held_out", "held_out", "train"]


def test_every_missing_table_and_column_is_reported_at_once(tmp_path):
    entries = [LABS | {"code": "tset", "filter_expr": "valeu > 1"}, LABS | {"table": "lab"}]
    with pytest.raises(TokenloomError) as refusal:
        Collation(tmp_path, labs(), entries, reference=REFERENCE | {"end_time": "discharge"})
    for meant in ("test", "value", "labs", "discharged"):
        assert f'Did you mean "{meant}"?' in str(refusal.value)
    assert not (tmp_path / "out").exists()


def test_an_optional_entry_is_skipped_by_name(tmp_path):
    run = Collation(
        tmp_path, labs("1,2020-01-03,a,"), [LABS, LABS | {"table": "x", "optional": True}]
    )
    assert 'no table "x"' in run.report.notices[0].message


@pytest.mark.parametrize(
    ("tables", "entry", "message"),
    [
        ({"stays": STAYS + "3,secret,2020-01-01,\n"}, {}, "row 5 repeats the subject of .*row 4"),
        (labs("1,2020-01-03,a,", "1,secret,a,"), {}, 'labs.csv, row 3, column "at"'),
        (labs("1,secret,a,"), {"offset_unit": "days"}, 'row 2, column "at"'),
        (labs("1,1e30,a,"), {"offset_unit": "days"}, 'row 2, column "at"'),
        (
            labs("1,2020-01-03,secret,"),
            {"with_col_expr": 'pl.col("test").str.to_integer()'},
            "entry 1 .* an expression",
        ),
    ],
)
def test_a_refusal_names_the_place_hides_the_value_and_keeps_old_outputs(
    tmp_path, tables, entry, message
):
    good = labs("1,2020-01-03,a,")
    out = Collation(tmp_path, good, [LABS]).out
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(TokenloomError, match=message) as refusal:
        Collation(tmp_path, good | tables, [LABS | entry])
    assert "secret" not in refusal.value.shareable
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before


@settings(max_examples=10)
@given(
    st.lists(
        st.tuples(*map(st.sampled_from, ["129", ["2020-01-03", "2020-01-04", ""], "abC", "12x"])),
        min_size=10,
        max_size=40,
    )
)
def test_batches_threads_and_spilling_change_nothing(tmp_path_factory, rows):
    tables = labs(*map(",".join, rows))
    last = {"agg_expr": ['pl.col("at").last()', 'pl.col("value").last()'], "key": ["id", "test"]}
    entries = [
        LABS | {"numeric_value": "value"},
        LABS | last | {"prefix": "A", "text_value": "value"},
    ]
    roomy, tight = (
        Collation(
            tmp_path_factory.mktemp("t"), tables, entries, compute, drop_duplicate_events=True
        )
        for compute in (Compute(threads=1), Compute(threads=2, rows_per_task=6))
    )
    assert_frame_equal(roomy.events, tight.events)
    assert roomy.totals == tight.totals


def test_the_cells_of_a_file_with_no_header_stay_private(tmp_path):
    with pytest.raises(TokenloomError, match="MRN77") as refusal:
        Collation(tmp_path, {"labs": "MRN77,2020-01-03,HIV,1\n"}, [LABS])
    assert "MRN77" not in refusal.value.shareable


def test_a_new_column_counts_in_any_letter_case(tmp_path):
    entry = LABS | {"with_col_expr": "value * 2 AS Value", "numeric_value": "value"}
    assert Collation(tmp_path, labs("1,2020-01-03,a,5"), [entry]).rows("numeric_value") == [(10,)]


def test_a_joined_column_in_another_case_does_not_hide_the_references_own(tmp_path):
    reference = REFERENCE | {"augmentation_tables": [{"table": "more", "key": "id"}]}
    entries = [
        {"table": "REFERENCE", "code": code, "static": True, "filter_expr": "id = 1"}
        for code in ("Patient", "patient_right")
    ]
    run = Collation(tmp_path, {"more": "id,PATIENT\n1,other\n"}, entries, reference=reference)
    assert run.events["code"].to_list() == ["p", "other"]


def test_an_expression_does_not_hide_a_bad_time(tmp_path):
    entry = LABS | {"with_col_expr": 'pl.col("at") + pl.duration(minutes=1)'}
    with pytest.raises(TokenloomError, match='row 3, column "at"'):
        Collation(tmp_path, labs("1,2020-01-03,a,", "1,pending,a,"), [entry])


def test_an_aggregated_time_is_ordered_by_its_time_column(tmp_path):
    later = '(pl.duration(hours=pl.col("value").min()) + pl.col("at").last()).alias("w")'
    entry = LABS | {"time": "w", "agg_expr": [later, 'pl.col("test").last()']}
    run = Collation(tmp_path, labs("1,2020-01-04,b,1", "1,2020-01-03,a,2"), [entry])
    assert run.rows("code", "time") == [("L//b", day(4, 1))]


def test_a_value_too_large_for_float32_is_counted(tmp_path):
    run = Collation(tmp_path, labs("1,2020-01-03,a,1e40"), [LABS | {"numeric_value": "value"}])
    assert run.totals.noted == {"not_finite": 1}


def test_accents_stored_apart_are_the_same_in_names_and_csv_values(tmp_path):
    labs = "id,at,libelle\u0301\n1,2020-01-03,Cre\u0301at\n1,2020-01-03,Cr\xe9at\n"
    entry = LABS | {"table": "r\xe9sultats", "code": "libell\xe9", "text_value": "libell\xe9"}
    result = Collation(tmp_path, {"re\u0301sultats": labs}, [entry])
    assert result.rows("code", "text_value") == [("L//cr\xe9at", "cr\xe9at")] * 2


def test_both_outputs_carry_their_format_version(tmp_path):
    out = Collation(tmp_path, {"labs": "id,at,test\n1,2020-01-03,a\n"}, [LABS]).out
    for name in ("meds.parquet", "subject_splits.parquet"):
        assert pl.read_parquet_metadata(out / name)["tokenloom.format_version"] == "1"
