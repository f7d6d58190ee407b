"""Parsing an expression written in SQL into a tree, with DuckDB's parser. No query is run.

Polars' own SQL reader gives no way to read a text column as a number in one place only.
"""

import json
import re
from datetime import datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

import polars as pl

from tokenloom.sources.expressions.polars_form import read_polars
from tokenloom.sources.expressions.tree import ISO_DATE, call, column, constant, literal
from tokenloom.support.errors import suggest

if TYPE_CHECKING:
    import duckdb

Json = dict[str, Any]

_PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
_UNITS = ("week", "day", "hour", "minute", "second")
_SAME_NAME = ("abs", "ceil", "exp", "floor", "log10", "sign", "sqrt")
_AGGREGATES = ("count", "first", "last", "max", "mean", "median", "min")
_TRIMS = {"trim": "strip_chars", "ltrim": "strip_chars_start", "rtrim": "strip_chars_end"}
# SQL trims Unicode's spaces, and not tabs or line ends.
_SPACES = " \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
# substr(a, b, c) counts b from 1, or from the end if it is negative. A negative c reaches back.
_SUBSTR = ("substr", "substring")
_START = "b.cast(int) + pl.when(b < 0).then(a.str.len_chars().cast(int)).otherwise(-1)"
_LOW = f"({_START} + c.cast(int).clip(None, 0)).clip(0)"
_HIGH = f"({_START} + c.cast(int).clip(0)).clip(0)"
# By name and number of arguments, which are a, b and c.
_FUNCTIONS = {
    **{(name, 1): f"a.{name}()" for name in (*_SAME_NAME, *_AGGREGATES)},
    **{(part, 1): f"a.dt.{part}()" for part in _PARTS},
    **{(f"to_{unit}s", 1): f"pl.duration({unit}s=pl.lit(0) + a)" for unit in _UNITS},
    **{(operator, 2): f"a {operator} b" for operator in ("+", "-", "*", "/")},
    **{(name, 2): f"a.str.{name}(b)" for name in ("starts_with", "ends_with")},
    **{(name, 2): "a.cast(float) ** b" for name in ("pow", "power", "**", "^")},
    **{(name, 1): f"a.str.{method}({_SPACES!a})" for name, method in _TRIMS.items()},
    **{(name, 2): f"a.str.{method}(b)" for name, method in _TRIMS.items()},
    **{(name, 2): f"a.str.slice(({_START}).clip(0))" for name in _SUBSTR},
    **{
        (name, 3): f"pl.when(c.is_not_null()).then(a.str.slice({_LOW}, {_HIGH} - {_LOW}))"
        for name in _SUBSTR
    },
    ("%", 2): "a.abs() % b.abs() * a.sign()",
    ("-", 1): "-a",
    ("||", 2): "a.cast(str) + b.cast(str)",
    ("avg", 1): "a.mean()",
    ("contains", 2): "a.str.contains(b, literal=True)",
    ("count_star", 0): "pl.len()",
    ("date", 1): "a.cast(pl.Date)",
    ("isfinite", 1): "a.is_finite()",
    ("isnan", 1): "a.is_nan()",
    ("left", 2): "a.str.head(b.cast(int))",
    ("length", 1): "a.str.len_chars()",
    ("ln", 1): "a.log()",
    ("lower", 1): "a.str.replace_many(['İ', 'Σ'], ['i', '\u03c3']).str.to_lowercase()",
    ("nullif", 2): "pl.when(a == b).then(None).otherwise(a)",
    ("regexp_matches", 2): "a.str.contains(b)",
    ("regexp_like", 2): "a.str.contains(b)",
    ("replace", 3): (
        "pl.when(b.is_null() | c.is_null()).then(None).when(b == '').then(a)"
        ".otherwise(a.str.replace_all(b, c, literal=True))"
    ),
    ("right", 2): "a.str.tail(b.cast(int))",
    ("split_part", 3): (
        "pl.when(a.is_not_null() & b.is_not_null() & c.is_not_null()).then(pl.when(c != 0)"
        ".then(a.str.split(b).list.get(c.cast(int) - (c > 0).cast(int), null_on_oob=True))"
        ".fill_null(''))"
    ),
    ("stddev", 1): "a.std()",
    ("sum", 1): "pl.when(a.count() > 0).then(a.sum())",
    ("trunc", 1): "a.abs().floor() * a.sign()",
    ("upper", 1): "a.str.replace_all('ß', 'ẞ', literal=True).str.to_uppercase()",
}
_COMPARISONS = {
    "EQUAL": "eq",
    "NOTEQUAL": "ne",
    "LESSTHAN": "lt",
    "GREATERTHAN": "gt",
    "LESSTHANOREQUALTO": "le",
    "GREATERTHANOREQUALTO": "ge",
    "DISTINCT_FROM": "ne_missing",
    "NOT_DISTINCT_FROM": "eq_missing",
}
_OPERATORS = {
    "NOT": "not_",
    "IS_NULL": "is_null",
    "IS_NOT_NULL": "is_not_null",
    "COALESCE": "pl.coalesce",
}
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("int", "integer", "bigint", "smallint", "tinyint"), pl.Int64),
    **dict.fromkeys(("double", "float", "real", "decimal", "numeric"), pl.Float64),
    **dict.fromkeys(("varchar", "text", "string"), pl.String),
    **dict.fromkeys(("timestamp", "datetime"), pl.Datetime("us")),
    **dict.fromkeys(("boolean", "bool"), pl.Boolean),
    "date": pl.Date,
}
_PLAIN_SELECT = {"type", "select_list", "from_table", "aggregate_handling", "cte_map"}


@cache
def _empty_database() -> "duckdb.DuckDBPyConnection":
    """Open one database for all expressions, since that takes far longer than parsing one."""
    import duckdb  # here, so that a config with no SQL starts faster

    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


def read_sql(text: str) -> Any:
    """Parse one SQL expression into a tree."""
    with _empty_database().cursor() as parser:
        rows = parser.execute(
            "select json_serialize_sql(?, skip_empty := true, skip_null := true)",
            [f"select {text}"],
        ).fetchall()
    parsed = json.loads(rows[0][0])
    if parsed["error"]:
        raise ValueError(
            f'has no "pl.", and is not valid SQL ({parsed["error_message"]}). A column whose name '
            'is a word of SQL, such as "at" or "end", needs double quotes'
        )
    match parsed["statements"]:
        case [{"node": {"select_list": [item], "from_table": {"type": "EMPTY"}} as select}] if (
            select.keys() <= _PLAIN_SELECT
        ):
            node = literal(_node(item))
            return call("alias", node, item["alias"]) if "alias" in item else node
    raise ValueError("expected one SQL expression, with no comma, FROM or other clause after it")


def _node(item: Json) -> Any:
    kind = item.get("type", "").partition("_")[2]
    children = [_node(child) for child in item.get("children", ())]
    match item["class"]:
        case "COLUMN_REF":
            return column(".".join(item["column_names"]))
        case "CONSTANT":
            return literal(_constant(item["literal"]))
        case "COMPARISON" if kind in _COMPARISONS:
            return call(_COMPARISONS[kind], _node(item["left"]), _node(item["right"]))
        case "CONJUNCTION":
            return call("pl.all_horizontal" if kind == "AND" else "pl.any_horizontal", *children)
        case "BETWEEN":
            return call("is_between", *(_node(item[key]) for key in ("input", "lower", "upper")))
        case "OPERATOR" if kind in ("IN", "NOT_IN"):
            found = _among(children[0], children[1:])
            return found if kind == "IN" else call("not_", found)
        case "OPERATOR" if kind in _OPERATORS:
            return call(_OPERATORS[kind], *children)
        case "CASE":
            node = _node(item["else_expr"])
            for check in reversed(item["case_checks"]):
                node = call("case", _node(check["when_expr"]), _node(check["then_expr"]), node)
            return node
        case "CAST":
            return _cast(_node(item["child"]), item["type_expr"], not item["try_cast"])
        case "FUNCTION":
            return _function(item)
    raise ValueError(f"this kind of SQL ({item['class'].lower()}) is not allowed in an expression")


def _among(node: Any, choices: list[Any]) -> Any:
    values = [constant(choice) for choice in choices]
    if all(isinstance(value, str) and not ISO_DATE.match(value) for value in values):
        return call("is_in", node, values)
    return call("pl.any_horizontal", *(call("eq", node, choice) for choice in choices))


def _constant(value: Json) -> Any:
    text = value.get("text", "")
    match value["kind"]:
        case "INTEGER":
            return int(text)
        case "NUMERIC":
            return float(text)
        case "BOOLEAN":
            return text == "true"
        case "STRING":
            return text
        case kind if "NULL" in kind:
            return None
    raise ValueError(f"this kind of SQL value ({value['kind'].lower()}) is not allowed")


def _cast(node: Any, target: Json, strict: bool) -> Any:
    name, value = target["type_name"].lower(), constant(node)
    if name == "interval":
        amount = re.fullmatch(rf"\s*(-?\d+)\s*({'|'.join(_UNITS)})s?\s*", str(value).lower())
        if not amount:
            raise ValueError("write an interval in weeks, days, hours, minutes or seconds")
        return literal(timedelta(**{f"{amount[2]}s": int(amount[1])}))
    if name not in _TYPES:
        raise ValueError(f'no SQL type "{name}". {suggest(name, _TYPES)}')
    if _TYPES[name].is_temporal() and isinstance(value, str):
        node = literal(datetime.fromisoformat(value))
        return call("cast", node, pl.Date) if name == "date" else node
    if len(digits := target.get("children", ())) == 2 and name in ("decimal", "numeric"):
        number = call("cast", node, pl.Float64, strict=strict)
        return call("round", number, _constant(digits[1]["literal"]), mode="half_away_from_zero")
    return call("cast", node, _TYPES[name], strict=strict)


def _function(item: Json) -> Any:
    name = item["function_name"].lower()
    args = [_node(argument["expression"]) for argument in item.get("arguments", ())]
    orders = item.get("order_bys", {}).get("orders", ())
    keys = [_node(order["expression"]) for order in orders]
    if not args and (orders or item["distinct"]):
        raise ValueError(f"{name.removesuffix('_star')}() needs a column before ORDER BY")
    if "filter" in item:
        condition = _node(item["filter"])
        if not args:
            name, args = "count", [condition]
        args[0], *keys = (call("filter", values, condition) for values in (args[0], *keys))
    if orders:
        descending = [order["type"].startswith("DESC") for order in orders]
        last = ["FIRST" not in order["null_order"] for order in orders]
        args[0] = call(
            "sort_by", args[0], *keys, descending=descending, nulls_last=last, maintain_order=True
        )
    if item["distinct"]:
        args[0] = call("unique", args[0], maintain_order=True)
    return _apply(name, args)


def _time_pattern(pattern: str) -> str:
    """Translate DuckDB's time format for Polars. They differ in the fractions of a second."""
    fractions = {"%g": "%3f", "%f": "%6f", "%n": "%9f"}
    return re.sub("%.", lambda part: fractions.get(part[0], part[0]), pattern)


def _apply(name: str, args: list[Any]) -> Any:
    """Translate a call of a SQL function into a tree."""
    match name, [constant(arg) for arg in args]:
        case "~~" | "~~*" | "!~~" | "!~~*", [_, str() as pattern]:
            pieces = ({"%": ".*", "_": "."}.get(part, pl.escape_regex(part)) for part in pattern)
            flags = "(?si)" if name.endswith("*") else "(?s)"
            found = call("str.contains", args[0], f"{flags}^{''.join(pieces)}$")
            return call("not_", found) if name.startswith("!") else found
        case "date_part", [str() as part, _] if part.lower() in _PARTS:
            return call(f"dt.{part.lower()}", args[1])
        case "round", [_, int() as digits] if -19 < digits < 0:
            units = _apply(name, [call("truediv", args[0], 10**-digits)])
            return call("mul", units, 10**-digits)
        case "round", [_] | [_, int()]:
            return call("round", args[0], *map(constant, args[1:]), mode="half_away_from_zero")
        case "strptime", [_, str() as pattern]:
            return call("str.to_datetime", args[0], _time_pattern(pattern.replace(".%f", "%.f")))
        case "strftime", [_, str() as pattern]:
            return call("dt.strftime", args[0], _time_pattern(pattern))
        case "replace", [_, "", str()]:
            return call("cast", args[0], pl.String)
        case "replace", [_, str() as old, str() as new]:
            return call("str.replace_all", args[0], old, new, literal=True)
        case "substr" | "substring", [_, int() as start, int() as count] if (
            min(start - 1, count) >= 0
        ):
            return call("str.slice", args[0], start - 1, count)  # the usual case, made quick
        case "concat", _:
            texts = (call("cast", arg, pl.String) for arg in args)
            return call("pl.concat_str", *texts, ignore_nulls=True)
        case "greatest" | "least", _:
            return call("pl.max_horizontal" if name == "greatest" else "pl.min_horizontal", *args)
    if template := _FUNCTIONS.get((name, len(args))):
        return read_polars(template, **dict(zip("abc", args, strict=False)))
    raise ValueError(
        f"the SQL function {name}() is not allowed, or not with these arguments. "
        "The Polars form of expressions has more functions"
    )
