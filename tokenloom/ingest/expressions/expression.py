"""One checked expression: what it reads, and the Polars expression for a given table."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import polars as pl

from tokenloom.ingest.expressions.allowed import names
from tokenloom.ingest.expressions.growth import check_growth
from tokenloom.ingest.expressions.polars_form import read_polars
from tokenloom.ingest.expressions.sql_form import read_sql
from tokenloom.ingest.expressions.text_uses import TextUses
from tokenloom.ingest.expressions.tree import (
    TOO_DEEP,
    Call,
    Column,
    Kind,
    KindOf,
    TextReaders,
    evaluate,
)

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
