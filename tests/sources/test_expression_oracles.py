"""Every allowed function gives what DuckDB or plain Polars gives, on generated columns.

The cases are looked up by the product's own lists, so a function with no case fails its test.
"""

import ast
import inspect
import re
from datetime import datetime, timedelta
from random import Random

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tokenloom.sources.expressions import TextReaders, parse_expression, polars_form
from tokenloom.sources.expressions import sql_form as sql
from tokenloom.sources.expressions import tree as allowed

ROWS = 400
RNG = Random(0)
WORDS = ["", " ", "a", "A", "abcdef", "a.b.c", "..", " a b\t", "\u00a0é\u3000", "Straße", "İΟΣ"]
WORDS += ["日本語.x", "µg%_", "a\nb", "$0", "007", "😀b"]
FLOATS = [0.0, 1.0, -1.0, 0.5, 1.5, 2.5, -2.5, 7.0, 5081.0, 1e15]
FLOATS += [round(RNG.uniform(-50, 50), 3) for _ in range(10)]
TIMES = [
    datetime(2020, 2, 29),
    datetime(2021, 1, 3, 23, 59, 59, 500_000),
    datetime(1969, 12, 31, 1),
]
TIMES += [datetime(1990, 1, 1) + timedelta(seconds=RNG.randrange(10**9)) for _ in range(10)]
CHOICES = {
    **dict.fromkeys("xy", FLOATS),
    **dict.fromkeys("ij", range(-9, 10)),
    **dict.fromkeys("tu", TIMES),
    **dict.fromkeys("pq", (True, False)),
    "s": WORDS,
    "r": ["", "a", ".", "b", "é", " a"],
    "k": [1, 2, 3, 12],
    "n": ["1", "-7", " 12 ", "2.5", "1e2", "007", "x", "true", "F"],
    "d": ["2020-02-29", "1969-12-31"],
    "f": [0.0, -1.5, float("nan"), float("inf"), float("-inf")],
}
TYPED = pl.DataFrame(
    {name: RNG.choices([*values, None], k=ROWS) for name, values in CHOICES.items()}
).with_columns(row=pl.int_range(ROWS).shuffle(0))
# As a CSV file gives them. Text that spells a number which is not finite is read as missing.
TEXT = TYPED.with_columns(pl.exclude("f").cast(pl.String))
KINDS = {**dict.fromkeys([*"xyijk", "row"], "number"), **dict.fromkeys("tu", "time")}
READERS = TextReaders(
    number=lambda text: text.str.strip_chars().cast(pl.Float64, strict=False),
    time=lambda text: text.cast(str).str.to_datetime(time_unit="us", strict=False),
    kind_of=lambda name: KINDS.get(name, "text"),
)


def run(text, frame):
    return frame.select(parse_expression(text).build(frame.schema, READERS))


def each(names, *cases):
    return {name: [case.replace("@", name) for case in cases] for name in names.split()}


SQL = {
    **each("abs ceil floor sign trunc", "@(x)", "@(i)"),
    **each("exp", "@(i)", "@(x / 1e14)"),
    **each("ln log10 sqrt", "@(x)", "@(i)"),
    **each("isfinite isnan", "@(f)", "@(x)"),
    **each("round", "@(x)", "@(x, 1)", "@(i)", "@(x, -1)", "@(i, -1)"),
    **each("+ * /", "x @ y", "i @ j", "x @ 2"),
    "+": ["x + y", "i + j", "date(t) + 3", "3 + date(t)", "date(t) + interval 5 hour"],
    "-": ["x - y", "-x", "-i", "t - u", "date(t) - date(u)", "date(t) - 3"],
    "%": ["i % nullif(j, 0)", "x % 2", "x % -1.5", "7 % nullif(j, 0)"],
    **each("** ^", "i @ j", "x @ 2"),
    **each("pow power", "@(i, j)", "@(x, 0.5)"),
    **each("avg mean median stddev sum", "@(x)", "@(distinct i)", "@(i) filter (where i > 99)"),
    **each("min max", "@(x)", "@(s)", "@(t)", "@(i) filter (where p)"),
    **each("first last", "@(s order by row)", "@(s order by i desc nulls first, row)"),
    "count": ["count(s)", "count(distinct s)", "count(s) filter (where p)"],
    "count_star": ["count(*)", "count(*) filter (where p)"],
    **each(" ".join(sql._PARTS), "@(t)", "extract(@ from t)"),
    "date_part": ["date_part('YEAR', t)"],
    **each("to_weeks to_days to_hours to_minutes to_seconds", "t + @(i::int)", "t - @(2)"),
    "interval": ["t + interval '-90 minutes'", "t - interval 2 week"],
    "strftime": ["strftime(t, '%Y-%m-%d %H:%M:%S.%f %g %j %a %b %I %p %y %%f')"],
    "strptime": ["strptime(d, '%Y-%m-%d')", "strptime(d || ' 1:02:03.25', '%Y-%m-%d %H:%M:%S.%f')"],
    **each("lower upper length", "@(s)"),
    **each("trim ltrim rtrim", "@(s)", "@(s, 'a.')", "@(s, '')"),
    **each("starts_with ends_with contains", "@(s, r)", "@(s, '.')", "@('a.b', r)"),
    **each("left right", "@(s, i)", "@(s, -2)", "@(s, 0)", "@('abcdef', i)"),
    **each(
        "substr substring",
        "@(s, i)",
        "@(s, i, j)",
        "@('abcdef', i, j)",
        "@(s, 2, 3)",
        "@(s, 0, 3)",
        "@(s, -2)",
    ),
    **each("regexp_matches", "@(s, '^a.*[cf]$')", "@(s, '(?i)É')", "@(s, r)"),
    "regexp_like": ["regexp_like(s, 'b.')"],
    "replace": [
        "replace(s, '.', '$0')",
        "replace(s, '', 'x')",
        "replace(s, 'a', r)",
        "replace(s, '', r)",
    ],
    "split_part": ["split_part(s, r, i)", "split_part(s, '.', 2)", "split_part(s, '.', -4)"],
    "||": ["s || r", "s || i", "'x' || null", "s || p"],
    "concat": ["concat(s, r, i, null)"],
    "nullif": ["nullif(s, r)", "nullif(i, 0) + 1"],
    **each("greatest least", "@(x, y, 0)", "@(s, r)", "@(t, u)"),
    "~~": ["s like 'a%'", "s like '_'", "s like '%.%'", "s like ''", "s like 'a_b'"],
    "!~~": ["s not like '%b%'"],
    "~~*": ["s ilike 'A%'", "s ilike '%É_'"],
    "!~~*": ["s not ilike 'a'"],
    **{
        name: [f"x {sign} y", f"s {sign} r", f"t {sign} u", f"i {sign} 0", f"t {sign} '2020-02-29'"]
        for name, sign in {
            "EQUAL": "=",
            "NOTEQUAL": "<>",
            "LESSTHAN": "<",
            "GREATERTHAN": ">",
            "LESSTHANOREQUALTO": "<=",
            "GREATERTHANOREQUALTO": ">=",
            "DISTINCT_FROM": "is distinct from",
            "NOT_DISTINCT_FROM": "is not distinct from",
        }.items()
    },
    "NOT": ["not p"],
    "IS_NULL": ["s is null"],
    "IS_NOT_NULL": ["x is not null"],
    "COALESCE": ["coalesce(s, r, 'z')", "coalesce(x, i, 0)"],
    "CONJUNCTION": ["p and q", "p or q", "p is not true or q is false"],
    "BETWEEN": ["i between j and 3", "x not between -1 and 1", "s between 'a' and 'b'"],
    "IN": ["s in ('a', '')", "i in (1, null)", "s in ('a', null)", "s in (r, 'A')"],
    "NOT_IN": ["s not in ('a', '')", "i not in (1, null)", "i not in (j, 2)"],
    "CASE": ["case when p then s when i > 0 then r end", "case i when 1 then x else 0 end"],
    **each(
        "int integer bigint smallint tinyint",
        "(i / 2)::@",
        "2.5::@",
        "(i > 0)::@",
        "try_cast(n || '' as @)",
    ),
    **each(
        "double float real decimal numeric", "i::@", "try_cast(n as @)", "try_cast(n || '' as @)"
    ),
    "decimal": ["(i / 7)::decimal(9, 2)"],
    **each("varchar text string", "i::@", "p::@", "t::timestamp::@", "date(t)::@"),
    **each("timestamp datetime", "d::@", "date(t)::@", "'2020-01-02 03:04'::@", "(d || '')::@"),
    **each("boolean bool", "(i + 0)::@", "p::@", "try_cast(n || '' as @)"),
    "date": ["date(t)", "t::date", "d::date", "(d || '')::date", "'2020-01-02 03:04'::date"],
}
SQL["bigint"].append("x::bigint")
# The functions and forms that the reader names in its `match` statements.
MATCHED = {
    pattern.value.value
    for pattern in ast.walk(ast.parse(inspect.getsource(sql._apply)))
    if isinstance(pattern, ast.MatchValue) and pattern.value.value
}
SQL_NAMES = {*SQL, *MATCHED, *(name for name, _ in sql._FUNCTIONS)}
SQL_NAMES |= {*sql._COMPARISONS, *sql._OPERATORS, *sql._TYPES}


@pytest.fixture(scope="module")
def database():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("generated", TYPED.to_arrow())
        connection.execute("create macro regexp_like(a, b) as regexp_matches(a, b)")
        yield connection


def comparable(value):
    if isinstance(value, bool | str | datetime | timedelta | None) or hasattr(value, "year"):
        return value
    return pytest.approx(float(value), rel=1e-9, nan_ok=True)


@pytest.mark.parametrize("name", sorted(SQL_NAMES))
def test_each_sql_function_gives_what_duckdb_gives(name, database):
    for text in SQL[name]:
        expected = database.execute(f"select {text} from generated").fetchall()
        for frame in (TYPED, TEXT):
            found = run(text, frame).to_series().to_list()
            found *= len(expected) // len(found)  # a constant stands for every row
            pairs = enumerate(zip(found, expected, strict=True))
            wrong = [(row, a, b) for row, (a, (b,)) in pairs if a != comparable(b)]
            assert not wrong[:3], (text, frame.schema["x"])


POLARS = {
    **each(
        """abs arccos arcsin arctan cbrt ceil cos cum_prod cum_sum exp floor log log10 log1p neg
        pct_change product sign sin sqrt std sum tan var diff interpolate mean median arg_max
        arg_min cum_max cum_min max min nan_max nan_min rank sort round""",
        "x.@()",
    ),
    **each("is_finite is_infinite is_nan is_not_nan drop_nans", "f.@()", "x.@()"),
    **each("add sub mul truediv floordiv mod pow is_close", "x.@(y)", "x.@(2)"),
    **each("rolling_mean rolling_median rolling_sum rolling_max rolling_min", "x.@(3)"),
    **each("round_sig_figs", "x.@(2)"),
    **each("ge gt le lt", "x.@(y)", "s.@(r)", "t.@(u)", "i.@(0)"),
    **each("eq ne eq_missing ne_missing", "s.@(r)", "i.@(0)", "p.@(True)"),
    **each("all any not_", "p.@()"),
    **each("and_ or_ xor", "p.@(q)"),
    **each("max_by min_by sort_by", "s.@('row')"),
    **each(
        """backward_fill drop_nulls first forward_fill head last limit reverse shift tail count
        cum_count has_nulls implode is_duplicated is_first_distinct is_last_distinct is_not_null
        is_null is_unique len n_unique null_count rle_id name.keep""",
        "s.@()",
    ),
    **each("alias name.prefix name.suffix fill_null", "s.@('z')"),
    **each("get slice", "s.@(3)"),
    "mode": ["s.mode().sort()"],
    "unique": ["s.unique(maintain_order=True)"],
    "filter": ["s.filter(p)", "s.filter(p, i > 0)", "s.filter(k=1)"],
    "over": ["x.sum().over('s')", "s.shift().over('k', order_by='row')"],
    "clip": ["x.clip(-1, 1)", "x.clip(upper_bound=y)"],
    "cut": ["x.cut([0, 1])"],
    "bin_intervals": ["x.bin_intervals([0, 1], labels=False)"],
    "quantile": ["x.quantile(0.3)"],
    "fill_nan": ["f.fill_nan(1)"],
    "is_between": ["x.is_between(-1, 'y', closed='left')"],
    "is_in": ["s.is_in(['a', ''])", "i.is_in([1, -2])"],
    "cast": ["x.cast(int)", "i.cast(str)", "i.cast(float)", "t.cast(pl.Date)"],
    "exclude": ["pl.col('s', 'r').exclude('r')"],
    "replace": ["s.replace({'a': 'b'})", "i.replace({1: 2})"],
    "replace_strict": ["s.replace_strict({'a': 1}, default=0)"],
    **each(
        "when then otherwise pl.when", "pl.when(p).then(x).when(q, i > 0).then('y').otherwise(0)"
    ),
    **each("struct.field pl.struct", "pl.struct('s', 'r').struct.field('r')"),
    **each(
        """dt.date dt.day dt.days_in_month dt.epoch dt.hour dt.is_leap_year dt.iso_year
        dt.microsecond dt.millisecond dt.minute dt.month dt.month_end dt.month_start dt.ordinal_day
        dt.quarter dt.second dt.time dt.timestamp dt.to_string dt.week dt.weekday dt.year""",
        "t.@()",
    ),
    **each(
        """dt.total_days dt.total_hours dt.total_microseconds dt.total_milliseconds
        dt.total_minutes dt.total_seconds""",
        "(t - u).@()",
    ),
    **each("dt.offset_by dt.round dt.truncate", "t.@('1d')"),
    **each("dt.convert_time_zone dt.replace_time_zone", "t.@('Asia/Tokyo')"),
    "dt.cast_time_unit": ["t.dt.cast_time_unit('ms')"],
    "dt.combine": ["t.dt.combine(pl.time(1, 2))"],
    "dt.replace": ["t.dt.replace(day=1)"],
    "dt.strftime": ["t.dt.strftime('%d/%m/%Y')"],
    **each(
        """str.escape_regex str.join str.len_bytes str.len_chars str.normalize str.reverse
        str.strip_chars str.strip_chars_end str.strip_chars_start str.to_lowercase
        str.to_titlecase str.to_uppercase""",
        "s.@()",
    ),
    **each(
        """str.contains str.count_matches str.ends_with str.extract_all str.find str.split
        str.starts_with str.strip_prefix str.strip_suffix""",
        "s.@('a')",
        "s.@(r)",
    ),
    **each("str.head str.tail str.slice", "s.@(2)", "s.@(-2)", "s.@(0)"),
    **each("str.pad_end str.pad_start str.zfill", "s.@(4)", "s.@(length=0)"),
    **each("str.split_exact str.splitn", "s.@('.', 2)", "s.@(by='.', n=1)"),
    **each("str.extract str.extract_groups", "s.@('(.)b')"),
    **each("str.replace str.replace_all", "s.@('.', '$0_')", "s.@('.', value=r, literal=True)"),
    **each("str.to_date str.to_datetime", "d.@('%Y-%m-%d')"),
    "str.contains_any": ["s.str.contains_any(['a', 'é'])"],
    "str.json_path_match": ["n.str.json_path_match('$')"],
    "str.replace_many": ["s.str.replace_many({'a': 'b', 'b': ''})"],
    "str.strptime": ["d.str.strptime(pl.Date, '%F')"],
    "str.to_decimal": ["n.str.to_decimal(scale=2)"],
    "str.to_integer": ["n.str.to_integer(strict=False)"],
    "str.to_time": ["(k.cast(str) + ':30').str.to_time('%H:%M')"],
    **each(
        """list.drop_nulls list.first list.head list.last list.len list.max list.min list.n_unique
        list.reverse list.sort list.tail""",
        "s.str.split('.').@()",
    ),
    **each("list.contains list.join", "s.str.split('.').@('a')"),
    **each("list.get list.slice", "s.str.split('.').@(-1)"),
    **each("list.all list.any", "pl.concat_list(i > 0, j > 0).@()"),
    **each(
        "list.mean list.median list.sum pl.concat_list", "pl.concat_list(x * 1, y * 1).list.sum()"
    ),
    "list.mean": ["pl.concat_list(x * 1, y * 1).list.mean()"],
    "list.median": ["pl.concat_list(x * 1, y * 1).list.median()"],
    "list.unique": ["s.str.split('.').list.unique(maintain_order=True)"],
    **each("pl.max pl.mean pl.median pl.min pl.std pl.sum pl.var", "@('x')"),
    **each("pl.col pl.count pl.first pl.last pl.n_unique pl.lit", "@('s')"),
    **each("pl.all pl.any", "@('p')"),
    **each("pl.all_horizontal pl.any_horizontal", "@('p', q)"),
    **each(
        "pl.max_horizontal pl.min_horizontal pl.sum_horizontal pl.mean_horizontal", "@(['x', y])"
    ),
    "pl.coalesce": ["pl.coalesce('s', r, pl.lit('z'))", "pl.coalesce(x, 0)"],
    "pl.concat_str": ["pl.concat_str(['s', i, r], separator='_')"],
    "pl.format": ["pl.format('{}: {}', 's', i)"],
    "pl.exclude": ["pl.exclude('^[^s].*$')"],
    "pl.len": ["pl.len()"],
    "pl.from_epoch": ["pl.from_epoch('i', time_unit='d')", "pl.from_epoch(i)"],
    **each("pl.date pl.datetime", "@(2020, 'k', day=k)"),
    "pl.time": ["pl.time(k, minute='k')"],
    "pl.duration": ["pl.duration(days='i', minutes=j)"],
}
OPERATORS = {
    **{
        sign: [f"x {sign} y", f"x {sign} 2", f"2 {sign} x"]
        for sign in ["+", "-", "*", "/", "**", "//", "%", "<", "<=", ">", ">="]
    },
    **{sign: [f"s {sign} r", f"0 {sign} i"] for sign in ("==", "!=")},
    **{sign: [f"p {sign} q", f"True {sign} q"] for sign in "&|^"},
    "unary": ["~p", "-x"],
}


def assert_as_polars(case):
    text = re.sub(rf"""'[^']*'|(?<![\w.])([{"".join(CHOICES)}])\b(?!=)""", _as_column, case)
    expected = TYPED.select(eval(text, {"pl": pl}))
    for frame in (TYPED, TEXT):
        found = run(text, frame)
        # Python turns 2 < x round, which changes only the name of the result.
        is_turned = case[0] in "02"
        found = found.select(pl.first().alias(expected.columns[0])) if is_turned else found
        assert_frame_equal(found, expected, check_dtypes=frame is TYPED)


def _as_column(match):
    return f"pl.col('{match[1]}')" if match[1] else match[0]


@pytest.mark.parametrize("name", sorted(allowed.CALLS))
def test_each_polars_function_gives_what_polars_gives(name):
    for case in POLARS[name]:
        assert name in case
        assert_as_polars(case)


@pytest.mark.parametrize("operator", polars_form._OPERATORS, ids=lambda kind: kind.__name__)
def test_each_polars_operator_gives_what_polars_gives(operator):
    cases = [case for listed in OPERATORS.values() for case in listed]
    using = [c for c in cases if any(isinstance(n, operator) for n in ast.walk(ast.parse(c)))]
    assert using
    for case in using:
        assert_as_polars(case)
