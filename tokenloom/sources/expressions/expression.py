"""Parsing and checking one expression, and building it for a given table."""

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
from tokenloom.sources.expressions.text_uses import TypeRewriter
from tokenloom.sources.expressions.tree import (
    TOO_DEEP,
    Call,
    ColumnRef,
    Kind,
    KindOf,
    TextReaders,
    constant,
    evaluate,
    names,
)

# Forty replacements of "a" by "aa" are a short expression, and make a terabyte of one letter.
MAX_GROWTH = 10_000
_UNKNOWN_GROWTH = 100  # for a call whose growth depends on the data, which allows two in a chain

_REGEX_SIGN = re.compile(r"[\\.^$*+?()\[\]{}|]")
_GROUP = re.compile(r"\$(?:\w+|\{\w+\})")

MAX_LENGTH = 100_000

_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|#.*""")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_POLARS = re.compile(r"(?<![\w.])pl\s*\.")
_NEED_A_TABLE = names("bin_intervals list.all list.any list.n_unique list.reverse list.unique")


@dataclass(frozen=True, eq=False)
class Expression:
    """An expression that is known to be allowed, with what it reads and how it treats rows."""

    columns: frozenset[str]  # the input columns that it names
    patterns: tuple[pl.Expr, ...]  # where it picks columns by pattern or type
    row_wise: bool  # each output row depends on that input row alone
    keeps_rows: bool  # it gives a value for each row, or one for all
    _tree: Call | ColumnRef
    _is_sql: bool

    def build(
        self, schema: Mapping[str, pl.DataType], readers: TextReaders, condition: bool = False
    ) -> pl.Expr:
        """Build the Polars expression for these columns, or raise ValueError if it does not fit.

        A `condition` is a filter, so text that it gives is read as a boolean.
        """
        with _plain_errors():
            built: pl.Expr = evaluate(
                self._rewrite(TypeRewriter(schema, readers, self._is_sql), condition)
            )
        return built

    def converted(
        self,
        schema: Mapping[str, pl.DataType],
        kind_of: KindOf = lambda _: "text",
        condition: bool = False,
    ) -> dict[str, Kind]:
        """Name the text columns that `build` converts, and say to what."""
        readers = TextReaders(lambda x: x.cast(pl.Float64), lambda x: x.cast(pl.Datetime), kind_of)
        rewriter = TypeRewriter(schema, readers, self._is_sql)
        with _plain_errors():
            self._rewrite(rewriter, condition)
        return rewriter.converted

    def _rewrite(self, rewriter: TypeRewriter, condition: bool) -> Any:
        tree = rewriter.rewrite(self._tree)
        return rewriter.read(tree, "boolean") if condition else tree


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    """Parse Polars or SQL text. Anything but an allowed column expression raises ValueError.

    >>> for text in ("dose > 5", 'pl.col("dose") > pl.col("dose").mean()'):
    ...     expression = parse_expression(text)
    ...     print(*expression.columns, expression.row_wise)
    dose True
    dose False
    """
    if not text.strip():
        raise ValueError("the expression is empty")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the expression is longer than the limit of {MAX_LENGTH:,} characters")
    if found := _NOT_TEXT.search(text):
        raise ValueError(f"the expression holds {found[0]!a}, which is not text. Type it again")
    with _plain_errors():
        is_sql = not _POLARS.search(_QUOTED.sub("", text))
        tree = read_sql(text) if is_sql else read_polars(text)
        _check_growth(tree)
        expr = evaluate(tree)
        if not isinstance(expr, pl.Expr):
            raise ValueError(
                "expected one whole column expression. Give several as the items of a YAML list"
            )
        used: list[ColumnRef] = []

        def placeholder(column: ColumnRef) -> pl.Expr:
            # Without a table, Polars cannot analyze an expression over several columns.
            used.append(column)
            return pl.col("")

        meta = evaluate(_analyzable(tree), placeholder).meta
        keeps_rows = meta.is_length_preserving() or meta.is_scalar()
        return Expression(
            columns=frozenset(meta.root_names()).union(*(c.names for c in used)) - {""},
            patterns=tuple(column.expr for column in used if not column.names),
            row_wise=keeps_rows and meta.is_row_separable(),
            keeps_rows=keeps_rows,
            _tree=tree,
            _is_sql=is_sql,
        )


def _analyzable(node: Any) -> Any:
    """Swap each call that Polars cannot analyze without a table for one that it can.

    The substitute depends on the same rows, which is all that the analysis asks.
    """
    if isinstance(node, list):
        return [_analyzable(item) for item in node]
    if not isinstance(node, Call):
        return node
    args = _analyzable(list(node.args))
    if node.name in _NEED_A_TABLE:
        from_all_rows = node.name == "bin_intervals" and not isinstance(args[-1], list)
        return Call("rank" if from_all_rows else "abs", (args[0],))
    options = {name: _analyzable(value) for name, value in node.options.items()}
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


def _check_growth(tree: Any) -> None:
    if _growth(tree).factor > MAX_GROWTH:
        raise ValueError(
            f"this chain of calls could make text longer than the limit of {MAX_GROWTH:,} times "
            "its length. For many replacements, use .str.replace_many(), which makes one pass"
        )


class _Growth(NamedTuple):
    factor: float  # the longest that one character of the input can become
    inserted: frozenset[str]  # the characters that replacements have put in


def _growth(node: Any) -> _Growth:
    """Bound how much longer a tree's calls can make text, whatever the data."""
    if not isinstance(node, Call):
        return _Growth(1, frozenset())
    inputs = [_growth(inner) for inner in node.inner_calls]
    factor = max((each.factor for each in inputs), default=1)
    inserted = frozenset[str]().union(*(each.inserted for each in inputs))
    match node.name, [constant(arg) for arg in node.args]:
        case "str.replace" | "str.replace_all", [_, str() as pattern, str() as value]:
            if not node.options.get("literal") and (_REGEX_SIGN.search(pattern) or "$" in value):
                factor *= _regex_factor(pattern, value)
            else:
                factor = _replaced(factor, inserted, pattern, value)
            inserted |= set(value.casefold())
        case "str.replace_many", [_, *given] if pairs := _pairs(given):
            factor = max(_replaced(factor, inserted, *pair) for pair in pairs)
            inserted = inserted.union(*(value.casefold() for _, value in pairs))
        case "list.join", [_, str() as separator]:
            factor, inserted = factor * (1 + len(separator)), inserted | set(separator.casefold())
        case "str.escape_regex", _:
            factor, inserted = factor * 2, inserted | {"\\"}
        case "str.extract_groups", [_, str() as pattern]:
            factor *= max(pattern.count("("), 1)
        case "pl.format", [str() as template, *values]:
            factor *= max(template.count("{") - len(values) + 1, 1)  # as in "{0}{0}"
        case "str.replace" | "str.replace_all" | "str.replace_many", _:
            factor *= _UNKNOWN_GROWTH
        case "str.join" | "list.join" | "implode", _:
            factor *= _UNKNOWN_GROWTH
        case "over", _ if node.options.get("mapping_strategy") == "join":
            factor *= _UNKNOWN_GROWTH
    return _Growth(factor, inserted)


def _replaced(factor: float, inserted: frozenset[str], pattern: str, value: str) -> float:
    """Give the growth factor after one more replacement of plain text."""
    if len(value) <= len(pattern):
        return factor
    if not pattern:
        return factor * (1 + len(value))
    if inserted.issuperset(pattern.casefold()):
        return factor * len(value) / len(pattern)
    return factor + len(value) - 1  # each match uses up a character of the original text


def _regex_factor(pattern: str, value: str) -> int:
    written, groups = _GROUP.subn("", value)
    # Without look-around, a pattern that can match nothing does so on one of these.
    matches = pl.Series(["", "a", "ab"]).str.extract_all(pattern)
    matches_nothing = matches.list.contains("").any()
    return max(len(written) + groups + matches_nothing, 1)


def _pairs(given: list[Any]) -> list[tuple[str, str]]:
    """List the patterns of `replace_many` with their replacements, if all are plain text."""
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
