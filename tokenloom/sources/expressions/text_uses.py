"""Finding where an expression uses a text column as a number, a time or a boolean."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import polars as pl

from tokenloom.sources.expressions import tree
from tokenloom.sources.expressions.tree import (
    ISO_DATE,
    Call,
    Column,
    Kind,
    TextReaders,
    call,
    column,
    constant,
    evaluate,
    literal,
)
from tokenloom.sources.expressions.typed import fit_sql, fit_text

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
_EXACT_FLOATS = 2**53
_ACROSS_COLUMNS = tree.names("coalesce concat_str max_horizontal min_horizontal", "pl.")


def as_boolean(text: pl.Expr) -> pl.Expr:
    """Null where unreadable."""
    words = text.str.strip_chars().str.to_lowercase()
    return words.replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)


class TextUses:
    """Rewrites a tree with a reader at each such use, and notes the columns in `converted`."""

    def __init__(
        self, schema: Mapping[str, pl.DataType], readers: TextReaders, is_sql: bool
    ) -> None:
        self._is_sql = is_sql
        self._frame = pl.LazyFrame(schema=dict(schema))
        self._readers = readers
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
            args = [each for arg in args for each in self._one_by_one(arg)]
        if node.name == "cast" and args[1:] == [pl.Boolean] and not self._sources(args[0]):
            args[0] = self._computed_boolean(args[0], strict=options.get("strict", True))
        rewritten = Call(node.name, tuple(self._inputs(node.name, args)), options)
        if self._is_sql:
            rewritten = fit_sql(rewritten, self._dtype)
        return fit_text(rewritten, self._dtype)

    def _one_by_one(self, node: Any) -> list[Any]:
        """The columns that a pattern picks, so that each is read by its own type and spelling."""
        if isinstance(node, Column) and len(node.names) != 1:
            names = list(self._schema(node))
            if all(column(name).names for name in names):
                return [column(name) for name in names]
        return [node]

    def read(self, node: Any, kind: Kind, whole: bool = False) -> Any:
        """`node` as that kind, if it is text. With `whole`, numbers keep all 64 bits."""
        if not isinstance(node, Call | Column) or self._dtype(node) != pl.String:
            return node
        if isinstance(node, Column):
            self.converted |= dict.fromkeys(self._schema(node), kind)
            return Column(self._read_column(node.expr, kind, whole))
        if self._sources(node):
            places = _value_places(node)
            args = (
                self.read(a, kind, whole) if i in places else a for i, a in enumerate(node.args)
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

    def _read_column(self, text: pl.Expr, kind: Kind, whole: bool) -> pl.Expr:
        reader = {"number": self._readers.number, "time": self._readers.time, "boolean": as_boolean}
        values = reader[kind](text)
        if whole:
            values = (values.round() if self._is_sql else values).cast(pl.Int64, strict=False)
            values = text.cast(pl.Int64, strict=False).fill_null(values)
        name = text.meta.output_name(raise_if_undetermined=False)
        return values.alias(name) if name else values.name.keep()

    def _inputs(self, name: str, args: list[Any]) -> list[Any]:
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
            return [self.read(first, self._held([first]) or "number"), *rest]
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
                return [self.read(first, kind, whole=dtype.is_integer()), *rest]
            case "is_in", [list() as values, *others]:
                return [*self._listed(first, values), *others]
            case "replace" | "replace_strict", [dict() as mapping, *_] if self._sources(first):
                if mapping and all(type(key) in (int, float) for key in mapping):
                    return [self.read(first, "number"), *rest]
        return args

    def _compared(self, nodes: list[Any], ordered: bool) -> list[Any]:
        texts = [value for value in map(constant, nodes) if isinstance(value, str)]
        dated = bool(texts) and all(ISO_DATE.match(text) for text in texts)
        kind = self._stated(nodes)
        if kind is None and (ordered or dated):
            kind = self._held(nodes)
            if dated and ordered and any(map(self._sources, nodes)):
                kind = "time"
            elif texts and kind == "number":
                kind = None  # a quoted bound, such as the code "390", asks for the order of text
        if kind == "time":
            nodes = self._on_one_clock(nodes)
            zones = (getattr(self._dtype(node), "time_zone", None) for node in nodes)
            zone = next(filter(None, zones), None)
            nodes = [_time_literal(node, zone) for node in nodes]
        whole = any(type(v) is int and abs(v) > _EXACT_FLOATS for v in map(constant, nodes))
        return [self.read(node, kind, whole) for node in nodes] if kind else nodes

    def _on_one_clock(self, nodes: list[Any]) -> list[Any]:
        """Reads the columns among the nodes as times, all in one zone."""
        nodes = [self._as_times(node) if isinstance(node, Column) else node for node in nodes]
        columns = [node for node in nodes if isinstance(node, Column)]
        if len({getattr(self._dtype(node), "time_zone", None) for node in columns}) < 2:
            return nodes
        return [
            Column(self._read_column(node.expr, "time", whole=False)) if node in columns else node
            for node in nodes
        ]

    def _as_times(self, node: Column) -> Any:
        dtype = self._dtype(node)
        if dtype is None or dtype == pl.String or dtype.is_temporal():
            return self.read(node, "time")
        # Writers give an empty column any type. One that has values fails this conversion.
        values = node.expr.fill_nan(None) if dtype.is_float() else node.expr
        return Column(values.cast(pl.String).str.to_datetime("%F", time_unit="us"))

    def _mixed(self, nodes: list[Any]) -> list[Any]:
        kind = self._stated(nodes)
        texts = [node for node in nodes if self._dtype(node) == pl.String]
        if kind and all(map(self._sources, texts)):
            return [self.read(node, kind) for node in nodes]
        return nodes

    def _summed(self, name: str, left: Any, right: Any) -> list[Any]:
        nodes = [left, right]
        kind = self._stated(nodes)
        if any(self._dtype(node) == pl.Duration for node in nodes):
            kind = "time"
        elif kind is None and name == "sub":
            kind = self._held(nodes) or "number"
        elif kind is None and all(map(self._sources, nodes)):
            kind = "number" if self._held(nodes) == "number" else None
        elif kind == "boolean":
            kind = "number"
        return [self.read(node, kind) for node in nodes] if kind else nodes

    def _listed(self, node: Any, values: list[Any]) -> list[Any]:
        kind = self._stated(values[:1])
        if kind is None or self._dtype(node) != pl.String:
            return [node, values]
        if kind == "number" and all(v is None or isinstance(v, int | float) for v in values):
            if any(type(v) is int and abs(v) > _EXACT_FLOATS for v in values):
                return [self.read(node, kind, whole=True), values]
            values = [v if v is None else float(v) for v in values]
        return [self.read(node, kind), values]

    def _ordered(self, node: Any) -> Any:
        kind = self._held([node])
        return self.read(node, kind) if kind else node

    def _stated(self, nodes: Sequence[Any]) -> Kind | None:
        """The kind of the first node that is not text."""
        return next(filter(None, (_kind(self._dtype(node)) for node in nodes)), None)

    def _held(self, nodes: Sequence[Any]) -> Kind | None:
        """What the text columns behind the nodes hold, or None for text."""
        kinds = {name: self._readers.kind_of(name) for n in nodes for name in self._sources(n)}
        if len(set(kinds.values())) > 1:
            held = " and ".join(f'"{name}" ({kind})' for name, kind in kinds.items())
            raise ValueError(f"{held} hold different kinds of value. Cast each to the one you mean")
        return next((kind for kind in kinds.values() if kind != "text"), None)

    def _sources(self, node: Any) -> list[str]:
        """The text columns whose values `node` hands on unchanged. Empty if it computes text."""
        if isinstance(node, Column):
            return list(self._schema(node)) if self._dtype(node) == pl.String else []
        if not isinstance(node, Call):
            return []
        values = [node.args[place] for place in _value_places(node)]
        sources = [self._sources(value) for value in values if constant(value) is not None]
        return [name for names in sources for name in names] if all(sources) else []

    def _dtype(self, node: Any) -> pl.DataType | None:
        dtypes = set(self._schema(node).values())
        return dtypes.pop() if len(dtypes) == 1 else None

    def _schema(self, node: Any) -> pl.Schema:
        return self._frame.select(evaluate(literal(node))).collect_schema()


def _value_places(node: Call) -> range:
    """The arguments that the call's values come from unchanged."""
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
    """A typed date as a time on the wall clock of the column that it is compared with."""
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
