"""One checked expression: what it reads, and the Polars expression for a given table."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import polars as pl

from tokenloom.sources.expressions.polars_form import read_polars
from tokenloom.sources.expressions.sql_form import read_sql
from tokenloom.sources.expressions.text_uses import TextUses
from tokenloom.sources.expressions.tree import (
    TOO_DEEP,
    Call,
    Column,
    Kind,
    KindOf,
    TextReaders,
    constant,
    evaluate,
    names,
)

# Forty replacements of "a" by "aa" are a short expression, and make a terabyte of one letter.


MAX_GROWTH = 10_000
_UNKNOWN = 100  # for a call whose growth depends on the data, which allows two in a chain

_REGEX_SIGN = re.compile(r"[\\.^$*+?()\[\]{}|]")
_GROUP = re.compile(r"\$(?:\w+|\{\w+\})")


class _Growth(NamedTuple):
    times: float  # the longest that one character of the input can become
    inserted: frozenset[str]  # the characters that replacements have put in


def check_growth(tree: Any) -> None:
    if _growth(tree).times > MAX_GROWTH:
        raise ValueError(
            f"this chain of calls could make text longer than the limit of {MAX_GROWTH:,} times "
            "its length. For many replacements, use .str.replace_many(), which makes one pass"
        )


def _growth(node: Any) -> _Growth:
    if not isinstance(node, Call):
        return _Growth(1, frozenset())
    inputs = [_growth(inner) for inner in node.inner_calls]
    times = max((each.times for each in inputs), default=1)
    inserted = frozenset[str]().union(*(each.inserted for each in inputs))
    match node.name, [constant(arg) for arg in node.args]:
        case "str.replace" | "str.replace_all", [_, str() as pattern, str() as value]:
            if not node.options.get("literal") and (_REGEX_SIGN.search(pattern) or "$" in value):
                times *= _regex_factor(pattern, value)
            else:
                times = _replaced(times, inserted, pattern, value)
            inserted |= set(value.casefold())
        case "str.replace_many", [_, *given] if pairs := _pairs(given):
            times = max(_replaced(times, inserted, *pair) for pair in pairs)
            inserted = inserted.union(*(value.casefold() for _, value in pairs))
        case "list.join", [_, str() as separator]:
            times, inserted = times * (1 + len(separator)), inserted | set(separator.casefold())
        case "str.escape_regex", _:
            times, inserted = times * 2, inserted | {"\\"}
        case "str.extract_groups", [_, str() as pattern]:
            times *= max(pattern.count("("), 1)
        case "pl.format", [str() as template, *values]:
            times *= max(template.count("{") - len(values) + 1, 1)  # as in "{0}{0}"
        case "str.replace" | "str.replace_all" | "str.replace_many", _:
            times *= _UNKNOWN
        case "str.join" | "list.join" | "implode", _:
            times *= _UNKNOWN
        case "over", _ if node.options.get("mapping_strategy") == "join":
            times *= _UNKNOWN
    return _Growth(times, inserted)


def _replaced(times: float, inserted: frozenset[str], pattern: str, value: str) -> float:
    if len(value) <= len(pattern):
        return times
    if not pattern:
        return times * (1 + len(value))
    if inserted.issuperset(pattern.casefold()):
        return times * len(value) / len(pattern)
    return times + len(value) - 1  # each match uses up a character of the original text


def _regex_factor(pattern: str, value: str) -> int:
    written, groups = _GROUP.subn("", value)
    # Without look-around, a pattern that can match nothing does so on one of these.
    matches = pl.Series(["", "a", "ab"]).str.extract_all(pattern)
    matches_nothing = matches.list.contains("").any()
    return max(len(written) + groups + matches_nothing, 1)


def _pairs(given: list[Any]) -> list[tuple[str, str]]:
    """The patterns of `replace_many` with their replacements, if all are plain text."""
    match given:
        case [dict() as mapping]:
            pairs = list(mapping.items())
        case [list() as patterns, list() as values] if len(patterns) == len(values):
            pairs = list(zip(patterns, values, strict=True))
        case [list() as patterns, [value] | (str() as value)]:
            pairs = [(pattern, value) for pattern in patterns]
        case _:
            return []
    return pairs if all(isinstance(text, str) for pair in pairs for text in pair) else []


MAX_LENGTH = 100_000

_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|#.*""")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_POLARS = re.compile(r"(?<![\w.])pl\s*\.")
_NEED_A_TABLE = names("bin_intervals list.all list.any list.n_unique list.reverse list.unique")


@dataclass(frozen=True, eq=False)
class Expression:
    columns: frozenset[str]  # the input columns that it names
    patterns: tuple[pl.Expr, ...]  # where it picks columns by pattern or type
    row_wise: bool  # each output row depends on that input row alone
    keeps_rows: bool  # it gives a value for each row, or one for all
    _tree: Call | Column
    _is_sql: bool

    def build(
        self, schema: Mapping[str, pl.DataType], readers: TextReaders, condition: bool = False
    ) -> pl.Expr:
        """Raises ValueError if the expression does not fit the columns."""
        with _plain_errors():
            built: pl.Expr = evaluate(
                self._rewrite(TextUses(schema, readers, self._is_sql), condition)
            )
        return built

    def converted(
        self,
        schema: Mapping[str, pl.DataType],
        kind_of: KindOf = lambda _: "text",
        condition: bool = False,
    ) -> dict[str, Kind]:
        """The text columns that `build` reads as something else."""
        readers = TextReaders(lambda x: x.cast(pl.Float64), lambda x: x.cast(pl.Datetime), kind_of)
        uses = TextUses(schema, readers, self._is_sql)
        with _plain_errors():
            self._rewrite(uses, condition)
        return uses.converted

    def _rewrite(self, uses: TextUses, condition: bool) -> Any:
        tree = uses.rewrite(self._tree)
        return uses.read(tree, "boolean") if condition else tree


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    """Raises ValueError, with a plain message, for anything but an allowed column expression."""
    if not text.strip():
        raise ValueError("the expression is empty")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the expression is longer than the limit of {MAX_LENGTH:,} characters")
    if found := _NOT_TEXT.search(text):
        raise ValueError(f"the expression holds {found[0]!a}, which is not text. Type it again")
    with _plain_errors():
        is_sql = not _POLARS.search(_QUOTED.sub("", text))
        tree = read_sql(text) if is_sql else read_polars(text)
        check_growth(tree)
        expr = evaluate(tree)
        if not isinstance(expr, pl.Expr):
            raise ValueError(
                "expected one whole column expression. Give several as the items of a YAML list"
            )
        used: list[Column] = []

        def stand_in(column: Column) -> pl.Expr:
            # Without a table, Polars cannot judge an expression over several columns.
            used.append(column)
            return pl.col("")

        meta = evaluate(_judgeable(tree), stand_in).meta
        keeps_rows = meta.is_length_preserving() or meta.is_scalar()
        return Expression(
            columns=frozenset(meta.root_names()).union(*(c.names for c in used)) - {""},
            patterns=tuple(column.expr for column in used if not column.names),
            row_wise=keeps_rows and meta.is_row_separable(),
            keeps_rows=keeps_rows,
            _tree=tree,
            _is_sql=is_sql,
        )


def _judgeable(node: Any) -> Any:
    """The tree, with each call that Polars cannot judge without a table swapped for one it can.

    The stand-in takes the same rows into account, which is all that the judgement is about.
    """
    if isinstance(node, list):
        return [_judgeable(item) for item in node]
    if not isinstance(node, Call):
        return node
    args = _judgeable(list(node.args))
    if node.name in _NEED_A_TABLE:
        from_all_rows = node.name == "bin_intervals" and not isinstance(args[-1], list)
        return Call("rank" if from_all_rows else "abs", (args[0],))
    options = {name: _judgeable(value) for name, value in node.options.items()}
    return replace(node, args=tuple(args), options=options)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        # Python warns of "\d" in a pattern, and Polars of names that it has replaced.
        with warnings.catch_warnings(action="ignore"):
            yield
    except (RecursionError, MemoryError):  # Python's parser reports deep nesting as either
        raise ValueError(TOO_DEEP) from None
    except (pl.exceptions.PolarsError, TypeError, AttributeError, OverflowError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"Polars cannot use this expression ({cause})") from None
