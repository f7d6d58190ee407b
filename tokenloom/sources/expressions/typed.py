"""Adjusting the calls whose right meaning depends on the types of a table's columns.

The same table may store a column as text, floats or categories, and a writer that finds a column
empty types it as null, boolean or float. An expression must give the same result for all of them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import polars as pl

from tokenloom.io.tables.values import as_text
from tokenloom.sources.expressions import tree
from tokenloom.sources.expressions.tree import Call, Column, call, constant, literal

DtypeOf = Callable[[Any], pl.DataType | None]

# Polars turns their other inputs into text if one input is text.
_MIXING = tree.CHOOSING | {"case", "pl.concat_list"}
_JOINING = tree.names("pl.concat_str pl.format")


def fit_text(node: Call, dtype_of: DtypeOf) -> Call:
    """Converts the inputs that a call needs as text, so that the float 5081 gives "5081"."""
    name, args = node.name, list(node.args)
    places = range(0)
    if name.startswith("str.") or (name == "cast" and args[1:2] == [pl.String]):
        places = range(1)
    elif name in _JOINING:
        places = range(name == "pl.format", len(args))
    elif name in _MIXING:
        values = range(name == "case", len(args))
        if any(dtype_of(args[place]) == pl.String for place in values):
            places = values
    for place in places:
        dtype = dtype_of(args[place])
        if dtype is not None and (dtype.is_float() or dtype.is_decimal()):
            args[place] = call("map_batches", literal(args[place]), _text, **_EACH_AS_TEXT)
        elif dtype is not None and dtype != pl.String and name.startswith("str."):
            args[place] = call("cast", args[place], pl.String)
    return replace(node, args=tuple(args))


_EACH_AS_TEXT: dict[str, Any] = {"return_dtype": pl.String, "is_elementwise": True}


def _text(values: pl.Series) -> pl.Series:
    # No id has over 20 digits, so a larger value is a measurement, which may be inexact.
    if values.dtype == pl.Float64 and values.abs().is_between(2.0**53, 1e20).any():
        raise ValueError(
            "an expression turns a float of 16 to 20 digits into text, and its last digits may be "
            "wrong. Store the column as text or whole numbers, or cast it to a whole number first"
        )
    # A batch function, since as_text repeats its input, and nested casts would multiply that.
    return values.to_frame("value").select(as_text(pl.col("value"), values.dtype)).to_series()


def fit_sql(node: Call, dtype_of: DtypeOf) -> Call:
    """Gives a call DuckDB's meaning, where Polars has another for these types."""
    match node.name, node.args:
        case "cast", (value, target):
            return _sql_cast(node, value, dtype_of(value), target)
        case "sub", (left, right) if dtype_of(left) == dtype_of(right) == pl.Date:
            return call("dt.total_days", node)
        case "add", (left, right) if _is_number(dtype_of(left)) and dtype_of(right) == pl.Date:
            return fit_sql(call("add", right, left), dtype_of)
        case "add" | "sub", (left, right) if dtype_of(left) == pl.Date:
            if _is_number(dtype_of(right)):
                return call(node.name, left, call("pl.duration", days=right))
            if dtype_of(right) == pl.Duration:  # Polars would drop the hours
                return call(node.name, call("cast", left, pl.Datetime("us")), right)
    return node


def _is_number(dtype: pl.DataType | None) -> bool:
    return dtype is not None and dtype.is_numeric()


def _sql_cast(node: Call, value: Call | Column, source: pl.DataType | None, target: Any) -> Call:
    if source is None:
        return node
    if target == pl.String and source == pl.Datetime:
        written = call("dt.strftime", value, "%F %T%.6f")
        return call("str.strip_suffix", call("str.strip_chars_end", written, "0"), ".")
    if source == pl.String and target.is_temporal():
        read = call("str.to_datetime", value, time_unit="us", **node.options)
        return call("cast", read, target)
    if source == pl.String and target.is_numeric():
        text = call("str.strip_chars", value)
        number = call("cast", text, pl.Float64, **node.options)
        if target.is_float():
            return number
        rounded = call("round", number, mode="half_away_from_zero")
        exact = call("cast", text, target, strict=False)
        return call("fill_null", exact, call("cast", rounded, target, **node.options))
    if target.is_integer() and (source.is_float() or source.is_decimal()):
        # To DuckDB, a number typed in the expression is a decimal and not a float.
        is_float = source.is_float() and constant(value) is value
        mode = "half_to_even" if is_float else "half_away_from_zero"
        return replace(node, args=(call("round", value, mode=mode), target))
    return node
