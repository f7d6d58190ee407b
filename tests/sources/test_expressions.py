"""Expressions give on text columns what Polars and DuckDB give on typed ones, and run no code."""

from datetime import datetime

import duckdb
import polars as pl
import pytest

from tokenloom.sources.expressions import TextReaders, parse_expression

TYPED = pl.DataFrame(
    {
        "id": ["007", "7", "007", "pl.x"],
        "a": [10.0, 9.0, None, -2.5],
        "b": [9, 10, 100, 2],
        "t": [datetime(2020, 1, 2, 5), datetime(2019, 12, 31), datetime(2019, 2, 3), None],
        "u": [datetime(2019, 3, 30)] * 4,
        "flag": [True, False, None, True],
    }
)
DAY_FIRST = "%d/%m/%Y %H:%M"
TEXT = TYPED.with_columns(pl.col("t", "u").dt.strftime(DAY_FIRST)).cast(pl.String)
KINDS = {"a": "number", "b": "number", "t": "time", "u": "time"}
READERS = TextReaders(
    number=lambda text: text.cast(pl.Float64, strict=False),
    time=lambda text: text.str.to_datetime(DAY_FIRST, strict=False),
    kind_of=lambda name: KINDS.get(name, "text"),
)
a, b, t, u, flag, id_ = map(pl.col, ("a", "b", "t", "u", "flag", "id"))


def run(text, frame=TEXT, **options):
    return frame.select(parse_expression(text).build(frame.schema, READERS, **options))


POLARS = {
    'pl.col("a") >= 9.5': a >= 9.5,
    '(5 < pl.col("b")).alias("x")': (b > 5).alias("x"),
    'pl.col("a") * 2 + 60 * 60': a * 2 + 3600,
    'pl.col("a").is_finite()': a.is_finite(),
    'pl.col("a").is_between(1, 9, closed="left")': a.is_between(1, 9, closed="left"),
    'pl.col("a").is_between(0, "b")': a.is_between(0, "b"),
    'pl.col("b").is_in([2, 10])': b.is_in([2, 10]),
    'pl.col("id").is_in(["007"])': id_.is_in(["007"]),
    'pl.col("id") == "007"': id_ == "007",
    'pl.col("id") + "_" + pl.col("b").cast(str)': id_ + "_" + b.cast(str),
    '~(pl.col("a") < pl.col("b"))': ~(a < b),
    'pl.col("a") + pl.col("b")': a + b,
    '(pl.col("t") - pl.col("u")).dt.total_days()': (t - u).dt.total_days(),
    'pl.col("t") > pl.col("u")': t > u,
    'pl.col("t") > pl.datetime(2020, 1, 1)': t > datetime(2020, 1, 1),
    'pl.col("t") >= "2019-06-01"': t >= datetime(2019, 6, 1),
    'pl.col("t") + pl.duration(days="b")': t + pl.duration(days="b"),
    'pl.col("t").dt.hour()': t.dt.hour(),
    'pl.col("t").cast(pl.Datetime("us"))': t,
    'pl.col("t").min()': t.min(),
    'pl.max("b")': b.max(),
    'pl.col("a").mean().over("id")': a.mean().over("id"),
    'pl.col("b").cum_sum().over("id", order_by="t")': b.cum_sum().over("id", order_by="t"),
    'pl.col("id").sort_by("b").last()': id_.sort_by("b").last(),
    'pl.col("b").sort_by(by=["t"]).first() * 1': b.sort_by("t").first(),
    'pl.col("b").cast(int)': b,
    'pl.col("b").clip(upper_bound=9)': b.clip(upper_bound=9),
    'pl.col("id").mode().first()': id_.mode().first(),
    'pl.col("flag") == True': flag,
    'pl.col("flag") & (pl.col("b") > 2)': flag & (b > 2),
    'pl.col("a").fill_null(0)': a.fill_null(0),
    'pl.coalesce("a", "b") > 9': pl.coalesce("a", "b") > 9,
    'pl.max_horizontal(["a", "b"])': pl.max_horizontal("a", "b"),
    'pl.any_horizontal(pl.col("^[ab]$") > 9)': pl.any_horizontal(a > 9, b > 9),
    'pl.col("a", "b") * 2': pl.col("a", "b") * 2,
    'pl.col("id").replace({"7": "x"})': id_.replace({"7": "x"}),
    'pl.col("id").str.contains("\\d")': id_.str.contains(r"\d"),
    'pl.format("{}!", "id").alias("x")': pl.format("{}!", "id").alias("x"),
    'pl.when("flag").then("a")\n.when(pl.col("b") > 50).then("b")\n.otherwise(0)': (
        pl.when("flag").then("a").when(b > 50).then("b").otherwise(0)
    ),
}


@pytest.mark.parametrize("frame", [TEXT, TYPED], ids=["text", "typed"])
@pytest.mark.parametrize("text", POLARS)
def test_the_polars_form_gives_what_polars_gives_on_typed_columns(text, frame):
    assert run(text, frame).to_dicts() == TYPED.select(POLARS[text]).to_dicts()


@pytest.mark.parametrize("frame", [TEXT, TYPED], ids=["text", "typed"])
@pytest.mark.parametrize(
    "text",
    [
        "a > 2 AND t >= '2020-01-01' OR NOT flag",
        "id = 'pl.x' or id like '0_7%' or id not ilike 'PL%'",
        "a < b",
        "b not in (2, 10)",
        "a between -3 and 9",
        "flag is true",
        "a is not null",
        "case when flag then a when b > 50 then b else 0 end",
        "case b when 9 then 'nine' end",
        "coalesce(a, 0) / b + a % 2",
        "round(a) + abs(a) + power(b, 2)",
        "cast(b as double)",
        "extract(hour from t) + year(t)",
        "t + interval '1 day' > date '2020-01-01'",
        "t - interval 2 hour",
        "upper(substr(id, 2, 2)) || trim(id) || concat(id, null, 'x')",
        "nullif(id, '7')",
        "greatest(a, b)",
        "split_part(id, '.', 2) || split_part(id, '.', -1)",
        "sum(a) + avg(b) + count(*) + count(distinct id)",
        "count(*) filter (where b > 9)",
        "first(id order by b desc)",
        "max(t)",
    ],
)
def test_the_sql_form_gives_what_duckdb_gives_on_typed_columns(text, frame):
    expected = duckdb.from_arrow(TYPED.to_arrow()).query("typed", f"select {text} from typed")
    assert run(text, frame).rows() == expected.fetchall()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("substr('abcdef', -2)", "ef"),
        ("substr('abcdef', 0, 3)", "ab"),
        ("substr('abc', 3, -2)", "ab"),
    ],
)
def test_substr_counts_from_one_or_from_the_end(text, expected):
    assert run(text).item() == expected


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Decimal(9, 1)], ids=str)
@pytest.mark.parametrize(
    "text",
    [
        "n::varchar",
        "n || ''",
        "concat(n)",
        "trim(n)",
        "coalesce(n, 'none')",
        "case when n > 0 then n else 'none' end",
        'pl.col("n").cast(pl.Utf8)',
        'pl.col("n").fill_null("none")',
        'pl.concat_str("n")',
        'pl.concat_str([pl.col("^n$")])',
        'pl.format("{}", "n")',
    ],
)
def test_a_whole_float_becomes_text_with_no_fraction(text, dtype):
    frame = pl.DataFrame({"n": [5081.0, 2.5]}).cast(dtype)
    assert run(text, frame).to_series().to_list() == ["5081", "2.5"]


def test_an_id_too_long_for_its_float_does_not_become_text():
    frame = pl.DataFrame({"n": [str(2**60 + 1)]})
    with pytest.raises(ValueError, match="last digits"):
        run("n::double::text", frame)
    assert run("n::bigint::text", frame).item() == str(2**60 + 1)


def test_text_keeps_its_fraction_unless_it_is_used_as_a_number():
    frame = pl.DataFrame({"n": ["250.0", "250"]})
    assert run("n || ''", frame).to_series().to_list() == ["250.0", "250"]
    assert run("(n + 1) || ''", frame).to_series().to_list() == ["251", "251"]


def test_a_sql_alias_names_the_result():
    assert run('b * 2 AS "twice b"').columns == ["twice b"]


def test_a_typed_date_is_on_the_wall_clock_of_a_zoned_column():
    frame = TYPED.with_columns(t.dt.replace_time_zone("Asia/Tokyo"))
    assert run("t >= '2020-01-02 05:00'", frame)["t"].to_list() == [True, False, False, None]


@pytest.mark.parametrize("text", ["flag", 'pl.col("flag")'])
def test_a_bare_text_column_is_a_boolean_in_a_condition(text):
    assert run(text, condition=True)["flag"].to_list() == [True, False, None, True]


@pytest.mark.parametrize("text", ["n = {0}", 'pl.col("n").is_in([{0}])', "n::bigint = {0}"])
def test_long_whole_numbers_keep_every_digit(text):
    frame = pl.DataFrame({"n": [str(2**60), str(2**60 + 1)]})
    assert run(text.format(2**60 + 1), frame)["n"].to_list() == [False, True]


def test_converted_names_only_the_text_that_is_read_as_something_else():
    expression = parse_expression("id = '7' and a < b and flag and hour(t) > 1")
    assert expression.columns == {"id", "a", "b", "flag", "t"}
    expected = {"a": "number", "b": "number", "flag": "boolean", "t": "time"}
    assert expression.converted(TEXT.schema, READERS.kind_of) == expected
    assert expression.converted(TYPED.schema, READERS.kind_of) == {}


@pytest.mark.parametrize(("text", "cause"), [("a < t", "kinds"), ("t > '1/2/2020'", "2021-06-30")])
def test_an_order_that_has_no_clear_kind_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        run(text)


@pytest.mark.parametrize(
    ("text", "row_wise", "keeps_rows", "all_columns"),
    [
        ("a in (1, 2)", True, True, False),
        ('pl.lit("x")', True, True, False),
        ("a > min(a)", False, True, False),
        ('pl.col("a").fill_null(strategy="forward")', False, True, False),
        ('pl.col("a").drop_nulls()', False, False, False),
        ("pl.any_horizontal(pl.all().is_null())", True, True, True),
        ('pl.concat_str("a", "b")', True, True, False),
    ],
)
def test_an_expression_knows_what_it_needs(text, row_wise, keeps_rows, all_columns):
    found = parse_expression(text)
    assert (found.row_wise, found.keeps_rows) == (row_wise, keeps_rows)
    assert bool(found.patterns) == all_columns


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('pl.read_csv("x")', "not allowed"),
        ('pl.col("a").__class__', "not allowed"),
        ('pl.col("a").map_elements(str)', "not allowed"),
        ('pl.col("a").shuffle()', "not allowed"),
        ('pl.col("a").rank(method="random")', "not allowed"),
        ('pl.col("a").is_in([x for x in "ab"])', "not allowed"),
        ('pl.col("a").str.zfill(1000000000)', "at most"),
        ('pl.col("a") > 1 and pl.col("b")', "&"),
        ('pl.col("a"', "not a valid"),
        ('pl.col("a").round(1, 2, 3)', "cannot use"),
        ('pl.when(pl.col("a"))', "whole"),
        ('pl.col("a"), pl.col("b")', "YAML list"),
        ('pl.col("a")' + ".abs()" * 200, "limit"),
        ('pl.col("a")' + " + 1" * 5000, "limit"),
        ("nullif(" * 30 + "a" + ", 1)" * 30, "limit"),
        ("a" * 100_001, "limit"),
        ("a in (select 1)", "not allowed"),
        ("random() < 0.5", "not allowed"),
        ("a from labs", "one SQL expression"),
        ("a limit 1", "one SQL expression"),
        ("a >", "not valid SQL"),
        ("count(order by a)", "needs a column"),
        ("a\udcff", "not text"),
        ("a > 1\0 and b", "not text"),
        ('pl.col("a").str.split_exact("", n=1000000000)', "at most"),
        ('pl.col("a").bin_intervals(1000000000, labels=False)', "at most"),
        ("pl.concat_str([" * 40 + 'pl.col("a")' + "]).mode()" * 40, "operations"),
        (" ", "empty"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_anything_but_a_column_expression_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_expression(text)


def test_a_long_chain_of_cases_is_within_the_limits():
    text = "pl" + "".join(f'.when(pl.col("b") == {n}).then({n * 2})' for n in range(60))
    assert run(text).to_series().to_list() == [18, 20, None, 4]


@pytest.mark.parametrize(
    "link",
    [
        '{}.str.replace_all("a", "aa")',
        '{}.str.replace_all(pattern="a", value="b").str.replace_all("b", "aa")',
        '{}.str.replace_all("a", "AA", literal=True).str.to_lowercase()',
        '{}.str.replace_all("", "x")',
        '{}.str.replace_all("y*", "x")',
        '{}.str.replace(".+", "$0$0")',
        '{}.str.replace_all("a", pl.col("id"))',
        '{}.str.replace_many({{"a": "aa"}})',
        '{}.str.replace_many(["a"], "aa")',
        "{}.str.escape_regex()",
        '{}.str.split("").list.join("x")',
        '{}.str.join().over("b")',
        'pl.format("{{0}}{{0}}", {})',
        'pl.concat_str([{}.str.replace_all("a", "aa")])',
    ],
)
def test_a_chain_that_multiplies_the_length_of_text_is_refused(link):
    text = 'pl.col("id")'
    for _ in range(30):
        text = link.format(text)
    with pytest.raises(ValueError, match="10,000 times"):
        parse_expression(text)


def test_a_long_chain_of_replacements_that_do_not_feed_each_other_runs():
    text = "id"
    for sign in "%/+#&<>=!?@^~*.7":
        text = f"replace({text}, '{sign}', '_sign_')"
    assert run(text).to_series().to_list() == ["00_sign_", "_sign_", "00_sign_", "pl_sign_x"]
    tidied = 'pl.col("id")' + '.str.replace_all("[0.]+", "_")' * 40
    assert run(tidied).to_series().to_list() == ["_7", "7", "_7", "pl_x"]
