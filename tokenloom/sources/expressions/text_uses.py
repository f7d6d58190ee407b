"""Rewriting an expression's tree to fit the types of a table's columns.

The same table may store a column as text, floats or categories, and a writer that finds a column
empty types it as null, boolean or float. An expression must give the same result for all of them.
So text is parsed just where it is used as a number, a time or a boolean, and numbers are turned
into text where text is needed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import polars as pl

from tokenloom.io.tables.values import text_series
from tokenloom.sources.expressions import tree
from tokenloom.sources.expressions.tree import (
    ISO_DATE,
    Call,
    ColumnRef,
    Kind,
    TextReaders,
    call,
    column,
    constant,
    evaluate,
    literal,
)

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
_EXACT_FLOATS = 2**53
_ACROSS_COLUMNS = tree.names("coalesce concat_str max_horizontal min_horizontal", "pl.")

_DtypeOf = Callable[[Any], pl.DataType | None]

# Polars turns their other inputs into text if one input is text.
_MIXING = tree.CHOOSING | {"case", "pl.concat_list"}
_JOINING = tree.names("pl.concat_str pl.format")

_EACH_AS_TEXT: dict[str, Any] = {"return_dtype": pl.String, "is_elementwise": True}


class TypeRewriter:
    """Rewrites a tree with the conversions that it needs, and lists the columns in `converted`."""

    def __init__(
        self, schema: Mapping[str, pl.DataType], readers: TextReaders, is_sql: bool
    ) -> None:
        self._is_sql = is_sql
        self._frame = pl.LazyFrame(schema=dict(schema))
        self._readers = readers
        # By the id of a node, which is held so that no other takes that id.
        self._schemas: dict[int, tuple[Any, pl.Schema]] = {}
        self.converted: dict[str, Kind] = {}

    def rewrite(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.rewrite(item) for item in node]
        if not isinstance(node, Call):
            return node
        options = {name: self.rewrite(value) for name, value in node.options.items()}
        if node.name in tree.MAKING_TIMES:
            options = {name: self.read(value, "number") for name, value in options.items()}
        if node.name == "over" and options.get("order_by"):
            options["order_by"] = [self._ordered(key) for key in options["order_by"]]
        args = self.rewrite(list(node.args))
        if node.name in _ACROSS_COLUMNS:
            args = [each for arg in args for each in self._expand_pattern(arg)]
        if node.name == "cast" and args[1:] == [pl.Boolean] and not self._sources(args[0]):
            args[0] = self._computed_boolean(args[0], strict=options.get("strict", True))
        rewritten = Call(node.name, tuple(self._convert_inputs(node.name, args)), options)
        if self._is_sql:
            rewritten = _fit_sql(rewritten, self._dtype)
        return _fit_text(rewritten, self._dtype)

    def _expand_pattern(self, node: Any) -> list[Any]:
        """List the columns that a pattern picks, so that each is converted by its own type."""
        if isinstance(node, ColumnRef) and len(node.names) != 1:
            names = list(self._schema(node))
            if all(column(name).names for name in names):
                return [column(name) for name in names]
        return [node]

    def read(self, node: Any, kind: Kind, exact_integers: bool = False) -> Any:
        """Convert `node` to that kind, if it is text. `exact_integers` keeps all 64 bits."""
        if not isinstance(node, Call | ColumnRef) or self._dtype(node) != pl.String:
            return node
        if isinstance(node, ColumnRef):
            self.converted |= dict.fromkeys(self._schema(node), kind)
            return ColumnRef(self._read_column(node.expr, kind, exact_integers))
        if self._sources(node):
            positions = _value_positions(node)
            args = (
                self.read(a, kind, exact_integers) if i in positions else a
                for i, a in enumerate(node.args)
            )
            return replace(node, args=tuple(args))
        # Nobody counts the unreadable values of computed text, so they must stop the run.
        if kind == "boolean":
            return self._computed_boolean(node, strict=True)
        return call("cast", node, pl.Float64) if kind == "number" else call("str.to_datetime", node)

    def _computed_boolean(self, node: Any, strict: bool) -> Any:
        if self._dtype(node) != pl.String:
            return node
        words, others = call("str.to_lowercase", node), {} if strict else {"default": None}
        return call("replace_strict", words, _TRUTHS, return_dtype=pl.Boolean, **others)

    def _read_column(self, text: pl.Expr, kind: Kind, exact_integers: bool) -> pl.Expr:
        reader = {"number": self._readers.number, "time": self._readers.time, "boolean": as_boolean}
        values = reader[kind](text)
        if exact_integers:
            values = (values.round() if self._is_sql else values).cast(pl.Int64, strict=False)
            values = text.cast(pl.Int64, strict=False).fill_null(values)
        name = text.meta.output_name(raise_if_undetermined=False)
        return values.alias(name) if name else values.name.keep()

    def _convert_inputs(self, name: str, args: list[Any]) -> list[Any]:
        """Convert the arguments of the call `name` to the kinds that it works on."""
        if not args:
            return args
        first, *rest = args
        if name == "clip" or name in tree.INEQUALITIES:
            end = 3 if name == "is_between" else len(args)
            return [*self._compared(args[:end], ordered=True), *args[end:]]
        if name in tree.EQUALITIES:
            return self._compared(args, ordered=False)
        if name in tree.ON_NUMBERS or name in tree.MAKING_TIMES:
            return [self.read(arg, "number") for arg in args]
        if name in tree.ON_BOOLEANS:
            return [self.read(arg, "boolean") for arg in args]
        if name in tree.ON_TIMES:
            is_empty = self._dtype(first) == pl.Null
            return [
                call("cast", first, pl.Datetime) if is_empty else self.read(first, "time"),
                *rest,
            ]
        if name in tree.ON_QUANTITIES:
            return [self.read(first, self._inferred_kind([first]) or "number"), *rest]
        if name in tree.ORDERING:
            return [self._ordered(first), *rest]
        if name in tree.ORDERING_BY:
            return [first, *map(self._ordered, rest)]
        if name in tree.CHOOSING:
            return self._mixed(args)
        match name, rest:
            case "case", _:
                return [self.read(first, "boolean"), *self._mixed(rest)]
            case "filter", _:
                return [first, *(self.read(condition, "boolean") for condition in rest)]
            case "add" | "sub", [second]:
                return self._summed(name, first, second)
            case "cast", [dtype, *_] if self._sources(first) and (kind := _kind(dtype)):
                return [self.read(first, kind, exact_integers=dtype.is_integer()), *rest]
            case "is_in", [list() as values, *others]:
                return [*self._listed(first, values), *others]
            case "replace" | "replace_strict", [dict() as mapping, *_] if self._sources(first):
                if mapping and all(type(key) in (int, float) for key in mapping):
                    return [self.read(first, "number"), *rest]
        return args

    def _compared(self, nodes: list[Any], ordered: bool) -> list[Any]:
        """Convert the sides of a comparison to one kind. `ordered` is false for equality."""
        texts = [value for value in map(constant, nodes) if isinstance(value, str)]
        dated = bool(texts) and all(ISO_DATE.match(text) for text in texts)
        kind = self._typed_kind(nodes)
        if kind is None and (ordered or dated):
            kind = self._inferred_kind(nodes)
            if dated and ordered and any(map(self._sources, nodes)):
                kind = "time"
            elif texts and kind == "number":
                kind = None  # a quoted bound, such as the code "390", asks for the order of text
        if kind == "time":
            nodes = self._in_one_zone(nodes)
            zones = (getattr(self._dtype(node), "time_zone", None) for node in nodes)
            zone = next(filter(None, zones), None)
            nodes = [_time_literal(node, zone) for node in nodes]
        exact_integers = any(
            type(v) is int and abs(v) > _EXACT_FLOATS for v in map(constant, nodes)
        )
        return [self.read(node, kind, exact_integers) for node in nodes] if kind else nodes

    def _in_one_zone(self, nodes: list[Any]) -> list[Any]:
        """Read the columns among the nodes as times, all in one zone."""
        nodes = [self._as_times(node) if isinstance(node, ColumnRef) else node for node in nodes]
        columns = [node for node in nodes if isinstance(node, ColumnRef)]
        if len({getattr(self._dtype(node), "time_zone", None) for node in columns}) < 2:
            return nodes
        return [
            ColumnRef(self._read_column(node.expr, "time", exact_integers=False))
            if node in columns
            else node
            for node in nodes
        ]

    def _as_times(self, node: ColumnRef) -> Any:
        dtype = self._dtype(node)
        if dtype is None or dtype == pl.String or dtype.is_temporal():
            return self.read(node, "time")
        # Writers give an empty column any type. One that has values fails this conversion.
        values = node.expr.fill_nan(None) if dtype.is_float() else node.expr
        return ColumnRef(values.cast(pl.String).str.to_datetime("%F", time_unit="us"))

    def _mixed(self, nodes: list[Any]) -> list[Any]:
        """Convert alternatives, as in a coalesce, to the kind of the one that is not text."""
        kind = self._typed_kind(nodes)
        texts = [node for node in nodes if self._dtype(node) == pl.String]
        if kind and all(map(self._sources, texts)):
            return [self.read(node, kind) for node in nodes]
        return nodes

    def _summed(self, name: str, left: Any, right: Any) -> list[Any]:
        nodes = [left, right]
        kind = self._typed_kind(nodes)
        if any(self._dtype(node) == pl.Duration for node in nodes):
            kind = "time"
        elif kind is None and name == "sub":
            kind = self._inferred_kind(nodes) or "number"
        elif kind is None and all(map(self._sources, nodes)):
            kind = "number" if self._inferred_kind(nodes) == "number" else None
        elif kind == "boolean":
            kind = "number"
        return [self.read(node, kind) for node in nodes] if kind else nodes

    def _listed(self, node: Any, values: list[Any]) -> list[Any]:
        kind = self._typed_kind(values[:1])
        if kind is None or self._dtype(node) != pl.String:
            return [node, values]
        if kind == "number" and all(v is None or isinstance(v, int | float) for v in values):
            if any(type(v) is int and abs(v) > _EXACT_FLOATS for v in values):
                return [self.read(node, kind, exact_integers=True), values]
            values = [v if v is None else float(v) for v in values]
        return [self.read(node, kind), values]

    def _ordered(self, node: Any) -> Any:
        kind = self._inferred_kind([node])
        return self.read(node, kind) if kind else node

    def _typed_kind(self, nodes: Sequence[Any]) -> Kind | None:
        """Give the kind of the first node that is not text."""
        return next(filter(None, (_kind(self._dtype(node)) for node in nodes)), None)

    def _inferred_kind(self, nodes: Sequence[Any]) -> Kind | None:
        """Say what the text columns behind the nodes hold, or None for plain text."""
        kinds = {name: self._readers.kind_of(name) for n in nodes for name in self._sources(n)}
        if len(set(kinds.values())) > 1:
            held = " and ".join(f'"{name}" ({kind})' for name, kind in kinds.items())
            raise ValueError(f"{held} hold different kinds of value. Cast each to the one you mean")
        return next((kind for kind in kinds.values() if kind != "text"), None)

    def _sources(self, node: Any) -> list[str]:
        """Name the text columns whose values `node` passes on as is. Empty if it computes text."""
        if isinstance(node, ColumnRef):
            return list(self._schema(node)) if self._dtype(node) == pl.String else []
        if not isinstance(node, Call):
            return []
        values = [node.args[position] for position in _value_positions(node)]
        sources = [self._sources(value) for value in values if constant(value) is not None]
        return [name for names in sources for name in names] if all(sources) else []

    def _dtype(self, node: Any) -> pl.DataType | None:
        dtypes = set(self._schema(node).values())
        return dtypes.pop() if len(dtypes) == 1 else None

    def _schema(self, node: Any) -> pl.Schema:
        if id(node) not in self._schemas:
            schema = self._frame.select(evaluate(literal(node))).collect_schema()
            self._schemas[id(node)] = node, schema
        return self._schemas[id(node)][1]


def as_boolean(text: pl.Expr) -> pl.Expr:
    """Parse words such as true, no and 1. Anything else gives null."""
    words = text.str.strip_chars().str.to_lowercase()
    return words.replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)


def _value_positions(node: Call) -> range:
    """Give the positions of the arguments whose values the call passes on unchanged."""
    if node.name in tree.CHOOSING:
        return range(len(node.args))
    if node.name == "case":
        return range(1, 3)
    return range(node.name in tree.SELECTING)


def _kind(dtype: Any) -> Kind | None:
    if dtype in (pl.Date, pl.Datetime):
        return "time"
    if dtype == pl.Boolean:
        return "boolean"
    return "number" if dtype is not None and dtype.is_numeric() else None


def _time_literal(node: Any, zone: str | None) -> Any:
    """Turn a date in the expression into a time in the zone of the column it is compared with."""
    if isinstance(node, Call) and node.name == "pl.lit" and node.args[:1] == (None,):
        return literal(None)  # with no type, it fits any zone
    value = constant(node)
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise ValueError(f'"{value}" is compared with times. Write it as 2021-06-30') from None
    if not isinstance(value, datetime):
        return node
    if zone and value.tzinfo:
        return call("dt.convert_time_zone", literal(value), zone)
    return call("dt.replace_time_zone", literal(value), zone) if zone else literal(value)


def _fit_text(node: Call, dtype_of: _DtypeOf) -> Call:
    """Convert the inputs that a call needs as text, so that the float 5081 gives "5081"."""
    name, args = node.name, list(node.args)
    positions = range(0)
    if name.startswith("str.") or (name == "cast" and args[1:2] == [pl.String]):
        positions = range(1)
    elif name in _JOINING:
        positions = range(name == "pl.format", len(args))
    elif name in _MIXING:
        values = range(name == "case", len(args))
        if any(dtype_of(args[position]) == pl.String for position in values):
            positions = values
    for position in positions:
        dtype = dtype_of(args[position])
        if dtype is not None and (dtype.is_float() or dtype.is_decimal()):
            args[position] = call(
                "map_batches", literal(args[position]), _numbers_as_text, **_EACH_AS_TEXT
            )
        elif dtype is not None and dtype != pl.String and name.startswith("str."):
            args[position] = call("cast", args[position], pl.String)
    return replace(node, args=tuple(args))


def _numbers_as_text(values: pl.Series) -> pl.Series:
    # No id has over 20 digits, so a larger value is a measurement, which may be inexact.
    if values.dtype == pl.Float64 and values.abs().is_between(2.0**53, 1e20).any():
        raise ValueError(
            "an expression turns a float of 16 to 20 digits into text, and its last digits may be "
            "wrong. Store the column as text or whole numbers, or cast it to a whole number first"
        )
    # A batch function, since as_text repeats its input, and nested casts would multiply that.
    return text_series(values)


def _fit_sql(node: Call, dtype_of: _DtypeOf) -> Call:
    """Give a call DuckDB's meaning, where Polars has another for these types."""
    match node.name, node.args:
        case "cast", (value, target):
            return _sql_cast(node, value, dtype_of(value), target)
        case "sub", (left, right) if dtype_of(left) == dtype_of(right) == pl.Date:
            return call("dt.total_days", node)
        case "add", (left, right) if _is_number(dtype_of(left)) and dtype_of(right) == pl.Date:
            return _fit_sql(call("add", right, left), dtype_of)
        case "add" | "sub", (left, right) if dtype_of(left) == pl.Date:
            if _is_number(dtype_of(right)):
                return call(node.name, left, call("pl.duration", days=right))
            if dtype_of(right) == pl.Duration:  # Polars would drop the hours
                return call(node.name, call("cast", left, pl.Datetime("us")), right)
    return node


def _is_number(dtype: pl.DataType | None) -> bool:
    return dtype is not None and dtype.is_numeric()


def _sql_cast(node: Call, value: Call | ColumnRef, source: pl.DataType | None, target: Any) -> Call:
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
