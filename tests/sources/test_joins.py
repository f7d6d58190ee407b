"""Joins on entries, codes of several columns, optional columns and extra entries."""

import random

import duckdb
import polars as pl
import pytest

from tests.sources.raw_tables import LABS, REFERENCE, Collation, day
from tokenloom.sources.collating import joins
from tokenloom.sources.collating.jobs import event_files
from tokenloom.sources.config import load_collation
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

RESULTS = """id,item,unit,at
1,10,20,2020-01-03 08:00
1,11,,2020-01-03 09:00
2,99,20,2020-01-11 08:00
"""
CONCEPT = "concept_id,name\n10,Urea\n11,Sodium\n20,mg/dL\n30,unused\n"
ITEM = {"table": "concept", "key": "concept_id", "left_key": "item"}
UNIT = ITEM | {"left_key": "unit", "column_prefix": "unit_"}
NAMED = LABS | {"code": "name", "keep_case": True, "augmentation_tables": [ITEM]}


def collate(folder, entry=NAMED, compute=None, **tables):
    return Collation(folder, {"labs": RESULTS, "concept": CONCEPT, **tables}, [entry], compute)


def codes(run):
    return sorted(run.events["code"])


def warnings(run):
    return [notice.kind for notice in run.report.notices if notice.needs_action]


def test_one_table_is_joined_twice_and_a_missing_part_of_a_code_is_unk(tmp_path):
    entry = NAMED | {"code": ["name", "unit_name"], "augmentation_tables": [ITEM, UNIT]}
    run = collate(tmp_path, entry)
    assert codes(run) == ["L//Sodium//UNK", "L//UNK//mg/dL", "L//Urea//mg/dL"]
    assert (run.totals.read, run.totals.kept, run.totals.added_by_joins) == (3, 3, 0)
    assert +run.totals.noted == {"no_match": 1}  # item 99; an empty unit is no key
    assert warnings(run) == []


def test_a_row_whose_time_is_in_no_joined_row_is_counted(tmp_path):
    tables = {
        "diagnoses": "visit,icd\na,E11\nb,I10\nz,J45\n",
        "visits": "VISIT,ID,left\na,1,03/01/2020 10:00\nb,2,11/01/2020 10:00\nc,3,21/01/2020\n",
    }
    entry = {"table": "diagnoses", "code": "icd", "time": "left"}
    entry["augmentation_tables"] = [{"table": "visits", "key": "visit"}]
    run = Collation(tmp_path, tables, [entry])
    # The subject comes from the join too, and only the unused row proves that days come first.
    assert run.rows("subject_id", "time", "code") == [
        ("1", day(3, 10), "e11"),
        ("2", day(11, 10), "i10"),
    ]
    assert run.totals.dropped == {"no_subject": 1}


def test_expressions_read_joined_columns_in_the_formats_of_their_own_table(tmp_path):
    factors = "concept_id;factor;since\n10;0,5;02/01/2020\n11;2,25;05/01/2020\n"
    join = ITEM | {"time_format": "%d/%m/%Y"}
    entry = LABS | {"code": "item", "numeric_value": "x", "augmentation_tables": [join]}
    entry |= {"filter_expr": '"at" > since', "with_col_expr": "factor * item AS x"}
    run = collate(tmp_path, entry, concept=factors)
    assert run.rows("code", "numeric_value") == [("L//10", 5.0)]


def test_a_key_may_come_from_an_earlier_join_and_a_taken_name_gets_a_suffix(tmp_path):
    maps = {"table": "maps", "key": "old", "left_key": "item"}
    entry = NAMED | {"code": ["name", "unit_right"]}
    entry["augmentation_tables"] = [maps, ITEM | {"left_key": "new"}]
    run = collate(tmp_path, entry, maps="old,new,unit\n99,30,g\n10,11,kg\n")
    assert codes(run) == ["L//Sodium//kg", "L//UNK//UNK", "L//unused//g"]


@pytest.mark.parametrize("left", ["text", "float text", "whole", "float"])
@pytest.mark.parametrize("right", ["text", "float text", "whole"])
def test_keys_match_however_each_side_types_them(tmp_path, left, right):
    def typed(kind, numbers):
        text = [f"{n}.0" if kind == "float text" else str(n) for n in numbers]
        return {"whole": numbers, "float": [float(n) for n in numbers]}.get(kind, text)

    labs = pl.DataFrame({"id": "1", "item": typed(left, [10, -3]), "at": day(3, 1)})
    concept = pl.DataFrame({"concept_id": typed(right, [-3, 10, 100]), "name": ["a", "b", "c"]})
    assert codes(collate(tmp_path, labs=labs, concept=concept)) == ["L//a", "L//b"]


def test_keys_keep_all_64_bits_their_leading_zeros_and_the_decimals_of_codes(tmp_path):
    big = 2**63 - 1
    labs = f"id,item,at\n1,{big},2020-01-03 01:00\n1,{big - 2},2020-01-03 01:00\n"
    concept = pl.DataFrame({"concept_id": [big - 1, big], "name": ["near", "exact"]})
    run = collate(tmp_path / "a", labs=labs, concept=concept)
    assert (codes(run), run.totals.dropped) == (["L//exact"], {"no_code": 1})

    labs = "id,item,at\n" + "".join(f"1,{key},2020-01-03 01:00\n" for key in ("250.0", "090"))
    concept = "concept_id,name\n250,whole\n250.0,point\n250.1,other\n90,short\n090,padded\n"
    assert codes(collate(tmp_path / "b", labs=labs, concept=concept)) == ["L//padded", "L//point"]


def test_a_float_key_that_may_be_rounded_is_refused(tmp_path):
    labs = pl.DataFrame({"id": "1", "item": [2.0**60], "at": day(3)})
    with pytest.raises(TokenloomError, match=r'entry 1 .*"item" holds ids or codes as floats'):
        collate(tmp_path, labs=labs)


def test_a_repeated_key_is_refused_only_if_it_is_used_and_its_rows_differ(tmp_path):
    harmless = "concept_id,name,note\n10,Urea,a\n10,Urea,b\n30,x,\n30,y,\n"
    assert codes(collate(tmp_path, concept=harmless)) == ["L//Urea"]
    with pytest.raises(TokenloomError, match=r"row 6 repeats the concept_id of .*row 2") as error:
        collate(tmp_path, concept=CONCEPT + "10,BUN\n")
    assert error.value.private == "The key is 10."


@pytest.mark.parametrize(
    ("remedy", "expected", "added"),
    [
        ({"filter_expr": "name <> 'Urea'"}, ["L//BUN", "L//Sodium"], 0),
        ({"agg_expr": "first(name) AS name"}, ["L//Sodium", "L//Urea"], 0),
        ({"validation": "m:m"}, ["L//BUN", "L//Sodium", "L//Urea"], 1),
    ],
)
def test_each_remedy_for_a_repeated_key_works(tmp_path, remedy, expected, added):
    entry = NAMED | {"augmentation_tables": [ITEM | remedy]}
    run = collate(tmp_path, entry, concept=CONCEPT + "10,BUN\n")
    assert (codes(run), run.totals.added_by_joins) == (expected, added)


def test_a_join_that_multiplies_rows_without_bound_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(joins, "MOST_MATCHES", 5)
    entry = NAMED | {"augmentation_tables": [ITEM | {"validation": "m:m"}]}
    with pytest.raises(TokenloomError, match="would make 6 rows of a batch of 3"):
        collate(tmp_path, entry, concept=CONCEPT + "10,a\n10,b\n10,c\n")


def test_a_join_that_multiplies_the_reference_without_bound_is_refused(tmp_path):
    keys = pl.DataFrame(
        {"id": range(1500), "patient": "p", "admitted": day(1), "discharged": day(2)}
    )
    join = {"table": "notes", "key": "patient", "validation": "m:m"}
    tables = {"many": keys, "notes": keys.select("patient"), "labs": RESULTS}
    reference = REFERENCE | {"table": "many", "augmentation_tables": [join]}
    with pytest.raises(TokenloomError, match="would make 2,250,000 rows of the reference"):
        Collation(tmp_path, tables, [LABS | {"code": "item"}], reference=reference)


def test_too_many_joins_are_refused(tmp_path):
    with pytest.raises(TokenloomError, match="limit of 100 tables"):
        collate(tmp_path, NAMED | {"augmentation_tables": [ITEM] * 101})


def test_joins_of_one_table_with_different_filters_stay_apart(tmp_path):
    tables = [ITEM | {"filter_expr": "name = 'Urea'"}, UNIT | {"filter_expr": "name = 'mg/dL'"}]
    entry = NAMED | {"code": ["name", "unit_name"], "augmentation_tables": tables}
    assert codes(collate(tmp_path, entry)) == ["L//UNK//UNK", "L//UNK//mg/dL", "L//Urea//mg/dL"]


def test_an_empty_key_in_parquet_matches_nothing_as_in_csv(tmp_path):
    labs = pl.DataFrame({"id": "1", "item": ["", "10"], "at": day(3, 1)})
    concept = pl.DataFrame({"concept_id": ["", "10"], "name": ["blank", "Urea"]})
    run = collate(tmp_path, labs=labs, concept=concept)
    assert (codes(run), +run.totals.noted) == (["L//Urea"], {})


def test_a_part_of_a_code_that_was_saved_as_a_float_draws_a_warning(tmp_path):
    labs = "id,item,at\n1,10.0,2020-01-03 01:00\n"
    run = collate(tmp_path, NAMED | {"code": ["item", "name"]}, labs=labs)
    assert (codes(run), warnings(run)) == (["L//10.0//Urea"], ["float_codes"])


def test_a_joined_table_may_compute_its_key_and_compare_its_rows(tmp_path):
    computed = ITEM | {"with_col_expr": "concept_id - 10 AS concept_id"}
    assert codes(collate(tmp_path, NAMED | {"augmentation_tables": [computed]})) == ["L//mg/dL"]
    comparing = ITEM | {"with_col_expr": 'pl.col("name").last()'}
    run = collate(tmp_path, NAMED | {"augmentation_tables": [comparing]})
    assert codes(run) == ["L//unused", "L//unused"]


def test_a_join_that_matches_nothing_draws_a_warning(tmp_path):
    entry = NAMED | {"code": ["item", "name"]}
    assert warnings(collate(tmp_path, entry, concept="concept_id,name\n5,x\n")) == [
        "nothing_joined"
    ]


def test_a_missing_table_or_column_is_named_with_the_nearest_joined_one(tmp_path):
    with pytest.raises(TokenloomError, match=r'no table "concepts".*"concept".*entry 1'):
        collate(tmp_path, NAMED | {"augmentation_tables": [ITEM | {"table": "concepts"}]})
    with pytest.raises(TokenloomError, match=r'no column "unit_nme". Did you mean "unit_name"'):
        collate(tmp_path, NAMED | {"code": "unit_nme", "augmentation_tables": [UNIT]})
    with pytest.raises(TokenloomError, match=r'labs.csv has no column "itm". Did you mean "item"'):
        collate(tmp_path, NAMED | {"augmentation_tables": [ITEM | {"left_key": "itm"}]})


def test_the_prefixed_columns_of_a_missing_optional_table_are_null(tmp_path):
    join = UNIT | {"table": "units", "optional": True}
    entry = NAMED | {"code": ["item", "u"], "augmentation_tables": [join]}
    run = collate(tmp_path, entry | {"with_col_expr": "coalesce(unit_name, unit) AS u"})
    assert codes(run) == ["L//10//20", "L//11//UNK", "L//99//20"]
    assert [(n.kind, n.needs_action) for n in run.report.notices] == [("skipped", False)]


@pytest.mark.parametrize("parquet", [False, True])
def test_optional_columns_that_are_missing_are_null_as_keys_times_and_numbers(tmp_path, parquet):
    labs = pl.DataFrame({"id": "1", "item": 10, "date": [day(3).date()]})
    entry = NAMED | {"code": ["name", "unit_name"], "augmentation_tables": [ITEM, UNIT]}
    entry |= {"optional_columns": ["unit", "datetime", "value"], "numeric_value": "value"}
    entry |= {"with_col_expr": 'coalesce(datetime, date) AS "at"', "fix_date_to_time": True}
    run = collate(tmp_path, entry, labs=labs if parquet else labs.write_csv())
    assert run.rows("code", "time", "numeric_value") == [("L//Urea//UNK", day(3, 23, 59, 59), None)]
    [note] = run.report.notices
    assert (note.count, note.needs_action) == (3, False)


def test_the_reference_takes_keys_of_other_names_a_prefix_and_optional_columns(tmp_path):
    join = {"table": "people", "key": "who", "left_key": "patient", "column_prefix": "p_"}
    run = Collation(
        tmp_path,
        {"people": "who,sex\np,F\nq,M\n"},
        [{"table": "REFERENCE", "code": ["p_sex", "ward"], "static": True, "keep_case": True}],
        reference=REFERENCE | {"augmentation_tables": [join], "optional_columns": "ward"},
    )
    assert codes(run) == ["F//UNK", "F//UNK", "M//UNK"]


def test_only_the_rows_in_use_count_against_the_budget(tmp_path):
    concept = pl.select(concept_id=pl.int_range(50_000), name=pl.lit("a long name " * 4))
    small = Compute(memory=4_000_000, threads=1)
    assert collate(tmp_path, compute=small, concept=concept).totals.kept == 3
    labs = concept.select(id=pl.lit("1"), item="concept_id", at=day(3))
    with pytest.raises(
        TokenloomError, match=r"table concept: the rows .* outgrow a budget of 4 MB"
    ):
        collate(tmp_path / "all", compute=small, concept=concept, labs=labs)


@pytest.mark.parametrize("compute", [Compute(), Compute(rows_per_task=100, memory=400_000)])
def test_a_join_on_two_keys_equals_sql_under_any_budget(tmp_path, compute):
    chance = random.Random(0)
    keys = [(chance.choice([None, 9, 10]), chance.randrange(2000)) for _ in range(1500)]
    labs = pl.DataFrame(keys, ["v", "n"], orient="row").with_columns(id=pl.lit("1"), at=day(3, 1))
    pairs = [(chance.choice([None, 9, 10]), chance.randrange(200), i) for i in range(500)]
    names = pl.DataFrame(pairs, ["v", "n", "name"], orient="row")
    join = {"table": "names", "key": ["v", "n"], "validation": "m:m"}
    entry = LABS | {"code": ["n", "name"], "keep_case": True, "augmentation_tables": [join]}
    run = Collation(tmp_path, {"labs": labs, "names": names.write_csv()}, [entry], compute)
    expected = duckdb.sql(
        "SELECT concat_ws('//', 'L', n, coalesce(name::TEXT, 'UNK')) "
        "FROM labs LEFT JOIN names USING (v, n)"
    ).fetchall()
    assert codes(run) == sorted(code for (code,) in expected)
    assert run.totals.added_by_joins == len(expected) - len(labs) > 0


def test_joined_files_are_among_the_inputs(tmp_path):
    collate(tmp_path, is_a="child,parent\n")
    hierarchy = {"column": "item", "table": "is_a", "key": "child", "parent": "parent"}
    entries = [NAMED | {"hierarchy": hierarchy}]
    config = load_collation({"subject_id": "id", "reference": REFERENCE, "entries": entries})
    files = event_files(config, tmp_path / "raw")
    assert [file.stem for file in files] == ["concept", "is_a", "labs", "stays"]


def test_an_extra_entry_leaves_no_trace_in_the_config_until_it_is_named():
    plain = {"subject_id": "id", "reference": REFERENCE, "entries": [LABS]}
    extra = plain | {"entries": [LABS, LABS | {"table": "cultures", "extra": "microbiology"}]}
    assert load_collation(extra).model_dump() == load_collation(plain).model_dump()
    switched = load_collation(extra, ["extras=Microbiology"])
    assert [entry.table for entry in switched.entries] == ["labs", "cultures"]
    with pytest.raises(TokenloomError, match='Did you mean "microbiology"'):
        load_collation(extra, ["extras=[microbio]"])


@pytest.mark.parametrize(
    ("join", "cause"),
    [
        ({"left_key": ["a", "b"]}, "Give each as many columns"),
        ({"validation": "1:1"}, 'Set validation to "m:1" or "m:m"'),
    ],
)
def test_a_join_that_cannot_work_is_refused_with_the_config(join, cause):
    entries = [NAMED | {"augmentation_tables": [ITEM | join]}]
    with pytest.raises(TokenloomError, match=cause):
        load_collation({"subject_id": "id", "reference": REFERENCE, "entries": entries})
