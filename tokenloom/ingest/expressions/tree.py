"""The tree that both forms of expression become, and the Polars expression that it stands for."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

import polars as pl

MAX_DEPTH = 150
MAX_CALLS = 5_000
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels. Split the expression"
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")

Kind = Literal["number", "time", "boolean"]
KindOf = Callable[[str], Literal["number", "time", "text"]]


@dataclass(frozen=True)
class TextReaders:
    """How a table's text is read. Unreadable text gives null; times are on the wall clock."""

    number: Callable[[pl.Expr], pl.Expr]
    time: Callable[[pl.Expr], pl.Expr]
    kind_of: KindOf  # what a text column holds, asked only where the expression does not tell


@dataclass(frozen=True, eq=False)
class Column:
    """One column, or several by name or pattern."""

    expr: pl.Expr
    names: tuple[str, ...] = ()  # empty for a pattern


@dataclass(frozen=True, eq=False)
class Call:
    """`pl.name(*args)`, or a method of the first argument. Other arguments may be plain values.

    "case" is a condition, a value and the value otherwise.
    """

    name: str
    args: tuple[Any, ...]
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if self.size > MAX_CALLS:
            raise ValueError(f"more than the limit of {MAX_CALLS:,} operations. Split it")

    @cached_property
    def inner_calls(self) -> list["Call"]:
        return list(_calls([*self.args, *self.options.values()]))

    @cached_property
    def depth(self) -> int:
        return 1 + max((inner.depth for inner in self.inner_calls), default=0)

    @cached_property
    def size(self) -> int:
        return 1 + sum(inner.size for inner in self.inner_calls)


def _calls(values: list[Any]) -> Iterator[Call]:
    for value in values:
        if isinstance(value, Call):
            yield value
        elif isinstance(value, list):
            yield from _calls(value)


def column(*names: Any) -> Column:
    exact = all(
        isinstance(name, str) and name != "*" and not (name.startswith("^") and name.endswith("$"))
        for name in names
    )
    return Column(pl.col(*names), names if exact else ())


def call(name: str, *args: Any, **options: Any) -> Call:
    return Call(name, args, options)


def literal(value: Any) -> Any:
    """`value` as an expression, so that text is not taken for the name of a column."""
    return value if isinstance(value, Column | Call) else call("pl.lit", value)


def constant(node: Any) -> Any:
    """The plain value of a literal. Any other node is returned as it is."""
    is_literal = isinstance(node, Call) and node.name == "pl.lit" and len(node.args) == 1
    return node.args[0] if is_literal else node


def evaluate(node: Any, select: Callable[[Column], pl.Expr] = attrgetter("expr")) -> Any:
    if isinstance(node, Column):
        return select(node)
    if isinstance(node, list):
        return [evaluate(item, select) for item in node]
    if not isinstance(node, Call):
        return node
    args = evaluate(list(node.args), select)
    options = {name: evaluate(value, select) for name, value in node.options.items()}
    if node.name == "case":
        return pl.when(args[0]).then(args[1]).otherwise(args[2])
    if node.name.startswith("pl."):
        return getattr(pl, node.name.removeprefix("pl."))(*args, **options)
    receiver = args[0] if isinstance(args[0], pl.Expr) else pl.lit(args[0])
    return attrgetter(node.name)(receiver)(*args[1:], **options)
