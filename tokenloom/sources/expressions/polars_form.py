"""Parsing an expression written for Polars into a tree, refusing whatever is not allowed."""

import ast
from functools import reduce
from typing import Any

import polars as pl

from tokenloom.sources.expressions import tree
from tokenloom.sources.expressions.tree import Call, ColumnRef, call, column, constant, literal
from tokenloom.support.errors import nearest

MAX_COUNT = 1_000  # of characters to pad to, parts to split into, or intervals

_BUILT_IN_TYPES = {"str": pl.String, "int": pl.Int64, "float": pl.Float64, "bool": pl.Boolean}
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Invert: "not_",
    ast.USub: "neg",
}
# Calls that take lists of inputs, and calls that take text for a column's name, as Polars does.
_TAKE_LISTS = tree.names("over sort_by filter when pl.when pl.coalesce pl.concat_str")
_TAKE_LISTS |= {name for name in tree.CALLS if name.endswith("_horizontal")}
_TAKE_NAMES = _TAKE_LISTS | tree.MAKING_TIMES | tree.ORDERING_BY
_TAKE_NAMES |= tree.names("clip is_between otherwise then")
_KEYWORD_INPUTS = {
    **dict.fromkeys(("is_between", "clip"), ("lower_bound", "upper_bound")),
    **dict.fromkeys(tree.ORDERING_BY, ("by",)),
    **dict.fromkeys(tree.PADDING, ("length",)),
    **dict.fromkeys(tree.SPLITTING, ("by", "n")),
    **dict.fromkeys(("str.replace", "str.replace_all"), ("pattern", "value")),
    "str.replace_many": ("patterns", "replace_with"),
    "str.extract_groups": ("pattern",),
    "list.join": ("separator",),
    "bin_intervals": ("intervals",),
    "cast": ("dtype",),
    "fill_null": ("value",),
    "is_in": ("other",),
    "rank": ("method",),
    "pl.from_epoch": ("column",),
}
_STABLE = tree.names("list.unique sort_by unique")


def read_polars(text: str, **variables: Any) -> Any:
    """Parse `text` into a tree. `variables` are trees that it may refer to by name."""
    try:
        # The brackets let an expression run over several lines.
        parsed = ast.parse(f"({text}\n)", mode="eval")
    except SyntaxError as error:
        raise ValueError(f"not a valid Polars expression ({error.msg})") from None
    return _node(parsed.body, {**_BUILT_IN_TYPES, **variables})


def _node(source: ast.expr, names: dict[str, Any]) -> Any:
    match source:
        case ast.Constant(value) if value is None or isinstance(value, str | int | float):
            return value
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Attribute(ast.Name("pl"), name) if name in tree.DTYPES:
            return getattr(pl, name)
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_node(item, names) for item in items]
        case ast.Dict(keys, values) if all(keys):
            return {_plain(k, names): _plain(v, names) for k, v in zip(keys, values, strict=True)}
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return call(_OPERATORS[type(op)], _node(operand, names))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return call(_OPERATORS[type(op)], _node(left, names), literal(_node(right, names)))
        case ast.Compare(left, [test], [right]) if type(test) in _OPERATORS:
            return call(_OPERATORS[type(test)], _node(left, names), _node(right, names))
        case ast.Call(ast.Name("float"), [ast.Constant(str() as text)], []):
            return float(text)
        case ast.Call(ast.Attribute(owner, name), args, keywords) if all(k.arg for k in keywords):
            name, receiver = _callee(owner, name)
            inputs = [_node(arg, names) for arg in (*receiver, *args)]
            return _call(name, inputs, {str(k.arg): _node(k.value, names) for k in keywords})
        case ast.BoolOp() | ast.UnaryOp(ast.Not()) | ast.Compare():
            raise ValueError(
                "join conditions with &, | and ~, each in its own brackets, as in "
                "(a > 1) & (a < 5); for in and is, use .is_in() and .is_null()"
            )
    raise ValueError(f"{ast.unparse(source)[:80]} is not allowed: only column expressions are")


def _plain(source: ast.expr | None, names: dict[str, Any]) -> Any:
    value = source and _node(source, names)
    if isinstance(value, Call | ColumnRef | list | dict):
        raise ValueError("a mapping may hold only text, numbers, True, False and None")
    return value


def _callee(owner: ast.expr, name: str) -> tuple[str, list[ast.expr]]:
    """Give the full name of an allowed call, and the expression that it is called on, if any."""
    receiver = [owner]
    match owner:
        case ast.Name("pl"):
            name, receiver = f"pl.{name}", []
        case ast.Attribute(inner, namespace) if namespace in tree.NAMESPACES:
            name, receiver = f"{namespace}.{name}", [inner]
    if name not in tree.CALLS and not (not receiver and name[3:] in tree.DTYPES):
        near = nearest(name, sorted(tree.CALLS))
        advice = f" The nearest that is allowed is {near}()." if near else ""
        raise ValueError(f"{name}() is not allowed in an expression.{advice}")
    return name, receiver


def _call(name: str, args: list[Any], options: dict[str, Any]) -> Any:
    """Make a call's node, with its inputs in order and column names turned into columns."""
    if name.removeprefix("pl.") in tree.DTYPES:
        return getattr(pl, name.removeprefix("pl."))(*args, **options)
    for keyword in _KEYWORD_INPUTS.get(name, ()):
        if keyword in options:
            args.append(options.pop(keyword))
        elif name == "clip" and len(args) == 1:
            args.append(None)
    if name in _TAKE_LISTS:
        args = _flat(args)
    if name in _TAKE_NAMES:
        end = 3 if name == "is_between" else len(args)
        args[:end] = map(_named_column, args[:end])
    if name == "pl.format":
        args[1:] = map(_named_column, args[1:])
    if name in tree.MAKING_TIMES:
        settings = ("time_unit", "time_zone", "ambiguous")
        options = {k: v if k in settings else _named_column(v) for k, v in options.items()}
    if name in ("pl.when", "when", "filter"):
        args += [call("eq", column(key), value) for key, value in options.items()]
        options = {}
    _check(name, args)
    return _simplify(name, args, {"maintain_order": True} | options if name in _STABLE else options)


def _check(name: str, args: list[Any]) -> None:
    second = constant(args[1]) if len(args) > 1 else None
    if name in tree.PADDING | tree.SPLITTING | {"bin_intervals"} and args:
        count = second if name in tree.PADDING else constant(args[-1])
        listed = name == "bin_intervals" and isinstance(count, list)
        if not listed and not (isinstance(count, int) and count <= MAX_COUNT):
            raise ValueError(f"{name}() takes a count of at most {MAX_COUNT:,}, as a plain number")
    if name == "rank" and second == "random":
        raise ValueError("a random rank is not allowed: each run must give the same events")


def _simplify(name: str, args: list[Any], options: dict[str, Any]) -> Any:
    """Rewrite calls that mean the same into one form, so that later steps have fewer cases."""
    match name, args:
        case "pl.col", _:
            return column(*_flat(args))
        case "pl.all", []:
            return ColumnRef(pl.all())
        case "pl.exclude", _:
            return ColumnRef(pl.exclude(*args))
        case "exclude", [ColumnRef(columns), *excluded]:
            return ColumnRef(columns.exclude(*excluded))
        case "pl.count", []:
            return call("pl.len")
        case _ if name in tree.SHORTHANDS:
            return Call(name.removeprefix("pl."), (column(*_flat(args)),), options)
        case "pl.from_epoch", [epochs, *rest]:
            return Call(name, (call("cast", _named_column(epochs), pl.Int64), *rest), options)
        case "over", _ if keys := options.get("order_by"):
            options["order_by"] = [_named_column(key) for key in _flat([keys])]
        case "mode", [values]:
            # Polars returns tied modes in any order.
            return call("mode", call("sort_by", values, values), maintain_order=True)
        case "then", [Call("pl.when", conditions), value]:
            return call("case", _all(conditions), literal(value), None)
        case "then", [Call("when", (Call("case") as earlier, *conditions)), value]:
            return _otherwise(earlier, call("case", _all(conditions), literal(value), None))
        case "otherwise", [Call("case") as earlier, value]:
            return _otherwise(earlier, literal(value))
    return Call(name, tuple(args), options)


def _flat(args: list[Any]) -> list[Any]:
    return [item for arg in args for item in (arg if isinstance(arg, list) else [arg])]


def _named_column(value: Any) -> Any:
    return column(value) if isinstance(value, str) else value


def _all(conditions: Any) -> Any:
    return reduce(lambda left, right: call("and_", left, right), conditions)


def _otherwise(case: Call, value: Any) -> Call:
    condition, chosen, rest = case.args
    return call("case", condition, chosen, value if rest is None else _otherwise(rest, value))
